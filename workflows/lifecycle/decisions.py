"""Reads an operator's signal, and says whether it applies."""

from collections.abc import Sequence
from datetime import datetime
from typing import Annotated

from pydantic import Field, TypeAdapter, ValidationError

from onceward.fields import Strict, problems
from onceward.record import COULD_SEND, Decision, Record, Signal, State
from workflows.lifecycle.timing import in_utc

APPLIES_IN = {
    Signal.APPROVE: frozenset({State.PARKED, State.REVIEW, State.UNKNOWN}),
    Signal.MARK_SENT: frozenset({State.UNKNOWN, State.REVIEW, State.UNRESOLVED}),
    Signal.ABANDON: COULD_SEND,
}
KEPT_CHARACTERS = 500


class _Payload(Strict):
    by: str | None = None
    reason: str | None = None
    attempt: Annotated[int, Field(ge=0, lt=10**6)] | None = None
    id: str | None = None
    """Lets the sender find its own decision in the record."""


_BARE = TypeAdapter[str | None](str | None)


def read_decision(signal: Signal, payloads: Sequence[bytes], now: datetime) -> Decision:
    if len(payloads) > 1:
        return Decision(signal=signal, at=now, cause="unreadable: more than one payload")
    data = (payloads[0].strip() if payloads else b"") or b"null"
    try:
        if data.startswith(b"{"):
            given = _Payload.model_validate_json(data)
        else:
            given = _Payload(reason=_BARE.validate_json(data))
    except ValidationError as error:
        field, problem = problems(error)[0]
        expected = 'expected {"by", "reason", "attempt"} or a quoted string'
        cause = f"unreadable: {field}: {problem}" if field else f"unreadable: {expected}"
        return Decision(signal=signal, at=now, cause=cause)
    by, reason, id_ = (
        text and text[:KEPT_CHARACTERS] for text in (given.by, given.reason, given.id)
    )
    return Decision(signal=signal, at=now, by=by, reason=reason, attempt=given.attempt, id=id_)


def _already_approved(record: Record) -> str | None:
    """It names no attempt to copy if a send may have arrived, as that would invite another."""
    approvals = [one for one in record.decisions if one.applied and one.signal is Signal.APPROVE]
    if not approvals:
        return None
    last = approvals[-1]
    said = f"already approved by {last.by or 'an operator'} at {in_utc(last.at)}"
    if record.state is State.PARKED and not record.maybe_sent:
        return f"{said}, and parked again. A new approval must give attempt {len(record.attempts)}"
    return said


def was_applied(signal: Signal, record: Record) -> bool:
    return any(one.applied and one.signal is signal for one in record.decisions)


def must_name_attempt(record: Record) -> bool:
    """Whether `approve` must show that the operator has seen the latest attempt."""
    return record.state is State.UNKNOWN or was_applied(Signal.APPROVE, record)


def objection(decision: Decision, record: Record, *, past_deadline: bool) -> str | None:
    """Why the decision does not apply now, if it does not."""
    if decision.cause:
        return decision.cause
    is_approval, latest = decision.signal is Signal.APPROVE, len(record.attempts)
    repeat = _already_approved(record) if is_approval and record.state in COULD_SEND else None
    if record.state not in APPLIES_IN[decision.signal]:
        if is_approval and past_deadline:
            return "past the deadline"
        return repeat or f"wrong state: it is {record.state}"
    if decision.attempt is None:
        if is_approval and must_name_attempt(record):
            return repeat or f'this approval must name the attempt: {{"attempt": {latest}}}'
    elif decision.attempt < latest:
        return repeat or f"stale attempt: the latest is {latest}"
    elif decision.attempt > latest:
        remedy = f"the latest is {latest}" if latest else "leave the attempt out"
        return f"there has been no attempt {decision.attempt}: {remedy}"
    return None
