"""When a second channel may take over from the first."""

from datetime import datetime
from enum import StrEnum

from onceward.record import Permit, Record, Signal, State
from workflows.lifecycle.decisions import was_applied
from workflows.lifecycle.state import RunState
from workflows.lifecycle.transitions import Cause

_WAITING = (State.PENDING, State.HELD, State.PARKED)


class Trigger(StrEnum):
    REJECTED = "it was rejected"
    UNDELIVERED = "it was undelivered"
    RESEND_REJECTED = "a permitted resend was rejected"
    SILENCE = "there was no delivery in time"


def silence_ends_at(run: RunState) -> datetime | None:
    """When the lack of a delivery will bring the fallback, if the record stays as it is."""
    possible = run.fallback.available and _may_follow_silence(run.record, run.permits.granted)
    return run.fallback.due_at if possible else None


def permit_for(run: RunState) -> Permit | None:
    """After a call that may have arrived, the fallback uses the permit meant for the resend.

    Once there are events, that permit was used, and the fallback follows their silence.
    """
    is_unused = run.record.state is State.UNRESOLVED and not run.record.events
    return run.permits.granted if is_unused else None


def trigger(run: RunState, now: datetime) -> Trigger | None:
    """Why the fallback should start now, if it should."""
    record, fallback, permit = run.record, run.fallback, permit_for(run)
    if not fallback.available or now >= run.deadline or was_applied(Signal.ABANDON, record):
        return None
    if record.state is State.REJECTED:
        return Trigger.REJECTED
    if record.state is State.UNDELIVERED:
        return Trigger.UNDELIVERED
    if record.state is State.UNRESOLVED and fallback.refused and _is_free_to_send(record, permit):
        return Trigger.RESEND_REJECTED
    overdue = fallback.due_at is not None and now >= fallback.due_at
    if run.cause is Cause.GAVE_WAY_TO_FALLBACK or (overdue and _may_follow_silence(record, permit)):
        return Trigger.SILENCE
    return None


def _may_follow_silence(record: Record, permit: Permit | None) -> bool:
    resend_failed = record.state is State.UNRESOLVED and record.events
    if record.state is State.ACCEPTED or resend_failed:
        return not was_applied(Signal.MARK_SENT, record)
    return record.state in _WAITING and _is_free_to_send(record, permit)


def _is_free_to_send(record: Record, permit: Permit | None) -> bool:
    # One provider's promise to drop repeats is worth nothing on another channel.
    return not record.maybe_sent or (permit is not None and permit.provider is None)
