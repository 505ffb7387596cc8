"""The page's last answer: what happens if nobody acts."""

from datetime import datetime

from onceward.record import COULD_SEND, State
from workflows.lifecycle import fallback, timers
from workflows.lifecycle.state import RunState
from workflows.lifecycle.timing import in_utc


def what_happens_next(run: RunState, now: datetime) -> list[str]:
    """Empty once the run has closed."""
    record, lines = run.record, []
    if record.state in COULD_SEND:
        end = "ends as unresolved, and nothing more is sent" if record.maybe_sent else "expires"
        deadline = f"If it is still waiting at its deadline, {in_utc(run.deadline)}, it {end}."
        lines += [_while_it_could_send(run, now), deadline]
    elif (until := timers.tracked_until(run)) and until > now:
        lines.append(
            f"It is not sent again. It takes the provider's reports until {in_utc(until)},"
            " and then closes."
        )
    if (due := fallback.silence_ends_at(run)) and now < due < run.deadline:
        lines.append(f"With no delivery by {in_utc(due)}, its fallback starts.")
    lines += [
        f"The step `{step.activity}` is failing, and is tried again at {in_utc(retry.at)}."
        for step, retry in run.finishing.retries.items()
    ]
    return lines


def _while_it_could_send(run: RunState, now: datetime) -> str:
    state, resume_at = run.record.state, run.sending.resume_at
    if run.sending.flight:
        return "It is being sent."
    if state is State.SCHEDULED:
        return f"It is sent at {in_utc(resume_at)}."
    if state is State.PENDING:
        return f"It is tried at {in_utc(max(resume_at, now))}."
    if state is State.HELD:
        return "It goes out by itself once the cause is gone."
    if state is State.PARKED:
        return "It is not sent."
    return f"A report from the provider would settle it. {_in_doubt(run)}"


def _in_doubt(run: RunState) -> str:
    doubt, is_in_review = run.permits.doubt, run.record.state is State.REVIEW
    may_be_proved_absent = doubt and doubt.look_in and doubt.rule != "review"
    if is_in_review or not doubt:
        if may_be_proved_absent:
            return "**It may still be sent again by itself**, if a later lookup proves it absent."
        return "It is not sent again by itself."
    if doubt.rule == "resend":
        return f"With none, **it is sent again** by {in_utc(doubt.give_up_at)}."
    review = f"it goes to review by {in_utc(doubt.give_up_at)}."
    if may_be_proved_absent:
        absent = f"If the provider's log lacks it after {in_utc(doubt.settled_at)}"
        return f"{absent}, **it is sent again**. Otherwise {review}"
    return f"With none, {review}"
