"""The moments that a run waits for, and what happens when they pass."""

from datetime import datetime, timedelta

from onceward.record import COULD_SEND, UNDER_WAY, State
from workflows.lifecycle import fallback, permits
from workflows.lifecycle.state import RunState
from workflows.lifecycle.steps import Wait
from workflows.lifecycle.transitions import Cause

_RESUMING = {
    State.SCHEDULED: "Wait to send",
    State.PENDING: "Wait, then try again",
    State.HELD: "Wait, then look again",
}


def pending(run: RunState, now: datetime) -> list[Wait]:
    """Those that are still to come. With none, the run can close."""
    state, doubt, timers = run.record.state, run.permits.doubt, []
    if state in COULD_SEND:
        timers.append(Wait(run.deadline, "Wait until the deadline"))
    elif until := tracked_until(run):
        timers.append(Wait(until, "Take the provider's reports, then close"))
    if state in UNDER_WAY:
        timers.append(Wait(run.sending.resume_at, _RESUMING[state]))
    if doubt and (state is State.UNKNOWN or permits.doubt_beside_retries(run)):
        timers.append(Wait(doubt.give_up_at, "Wait for evidence that it arrived"))
    if (fallback_at := fallback.silence_ends_at(run)) and fallback_at < run.deadline:
        timers.append(Wait(fallback_at, "Wait, then fall back if it is not delivered"))
    return [timer for timer in timers if timer.until > now]


def let_time_pass(run: RunState, now: datetime) -> None:
    """Nothing expires during a dispatch, as its call may already have been made."""
    record = run.record
    if record.state not in COULD_SEND or run.sending.flight:
        return
    if now >= run.deadline:
        reason = f"the deadline passed while it was {record.state}"
        run.stop(Cause.DEADLINE, State.EXPIRED, "deadline", reason, now)
        return
    permits.unpin_if_permitted(run, now)
    permit = run.permits.granted
    if record.state in UNDER_WAY and permit and permit.until and now >= permit.until:
        permits.begin_doubt(run, now)
    doubt = run.permits.doubt
    if record.state is State.UNKNOWN and doubt and now >= doubt.give_up_at:
        permits.end_doubt(run, doubt, None, now)
    fallback_at = fallback.silence_ends_at(run)
    if record.state in COULD_SEND and fallback_at and now >= fallback_at:
        reason = "gave way to its fallback"
        run.stop(Cause.GAVE_WAY_TO_FALLBACK, State.CANCELLED, "fell_back", reason, now)


def tracked_until(run: RunState) -> datetime | None:
    record = run.record
    if not (record.maybe_sent and run.plan and run.finishing.awaits_evidence):
        return None
    if run.version > 1 and not run.plan.track_for:  # a call's time can be ahead of the run's
        return None
    last_call = record.attempts[-1].at if record.attempts else record.started_at
    return last_call + timedelta(seconds=run.plan.track_for)
