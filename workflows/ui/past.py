"""The page's third answer: what has happened, by time."""

from datetime import UTC, datetime

from onceward.markdown import literal
from onceward.record import Attempt, Decision, Event, Record, State
from workflows.lifecycle.state import Unheeded
from workflows.ui.words import aside, ending

_RECENT_FACTS = 8
_RECENT_REFUSALS = 3
# The other changes of state follow from an attempt or an event, which has a line of its own.
_TOLD_STATES = {State.SCHEDULED, State.HELD, State.PARKED, State.REVIEW, State.EXPIRED}

type _Line = tuple[datetime, str]


def what_happened(record: Record, unheeded: list[Unheeded]) -> list[str]:
    """Applied decisions and the fallback always stay. Of the rest, only the latest do."""
    facts = sorted(_facts(record), key=_time)
    refused = [(one.at, decision_line(one)) for one in record.decisions if not one.applied]
    refused = sorted([*refused, *((one.at, unheeded_line(one)) for one in unheeded)], key=_time)
    shown = [
        (record.started_at, _start(record)),
        *((one.at, decision_line(one)) for one in record.decisions if one.applied),
        *facts[-_RECENT_FACTS:],
        *refused[-_RECENT_REFUSALS:],
    ]
    if fallback := record.fallback:
        started = f"fallback {literal(fallback.workflow_id)} started, as {fallback.reason}"
        shown.append((fallback.at, started))
    lines = [
        f"{at.astimezone(UTC):%b %d %H:%M:%S} · {what}" for at, what in sorted(shown, key=_time)
    ]
    if len(facts) > _RECENT_FACTS or len(refused) > _RECENT_REFUSALS:
        lines.append("Some earlier lines are left out. See `onceward show ID` and Event History.")
    if first := record.duplicate_of:
        state = f", which was {first.state} then" if first.state else ""
        lines.append(f"Its key was first used by run {literal(first.run_id)}{state}.")
    return lines


def decision_line(decision: Decision) -> str:
    who = f" by {literal(decision.by)}" if decision.by else ""
    if decision.applied:
        return f"**{decision.signal}**{who}{aside(decision.reason)}"
    return f"`{decision.signal}`{who} did not apply: {literal(decision.cause)}"


def unheeded_line(signal: Unheeded) -> str:
    return f"{literal(signal.name)} did nothing: {signal.answer}"


def _start(record: Record) -> str:
    if not (resend := record.resend):
        return "started"
    return f"**resend** by {literal(resend.by)}{aside(resend.reason)} of {literal(resend.of)}"


def _time(line: _Line) -> datetime:
    return line[0]


def _facts(record: Record) -> list[_Line]:
    answers = tuple({f"{one.provider}: {one.code}" for one in record.attempts})
    return [
        *((one.at, _attempt(one)) for one in record.attempts),
        *((one.received_at, _event(one)) for one in record.events),
        *(
            (one.at, f"lookup in the provider's log: {one.answer}{aside(one.detail)}")
            for one in record.lookups
        ),
        *((one.received_at, "a reply came") for one in record.replies),
        *(
            (one.at, f"{one.state}{aside(one.reason if one is not record.timeline[-1] else None)}")
            for one in record.timeline
            if one.state in _TOLD_STATES and not one.reason.startswith(answers)
        ),
    ]


def _attempt(attempt: Attempt) -> str:
    permit = f", permit: {attempt.permit.rule}" if attempt.permit else ""
    said = f"{ending(attempt)}{aside(attempt.provider_id or attempt.code)}"
    copies = f", addresses left out: {len(attempt.left_out)}" if attempt.left_out else ""
    return f"attempt {attempt.number} at {literal(attempt.provider)} {said}{permit}{copies}"


def _event(event: Event) -> str:
    teller = "the log of " if event.via == "lookup" else ""
    return f"{teller}{literal(event.provider)} said {literal(event.name)}{aside(event.detail)}"
