"""Which notifications a decision would touch. It needs no worker."""

from collections import Counter
from collections.abc import AsyncIterator
from datetime import UTC, datetime
from pathlib import Path

from pydantic import BaseModel

from activities.database.record_scope import REFUSED
from onceward import OncewardError, Priority, State
from onceward.record import RESENDABLE, Signal
from workers.operations.backlog.candidates import Candidates
from workers.operations.backlog.plan import PlanHeading, PlanLine, ReplayPlan
from workers.operations.selection import ListedRun, SelectedRun, Selection
from workflows.lifecycle.decisions import APPLIES_IN

_DEFAULT_STATES = {
    Signal.APPROVE: [State.PARKED],
    Signal.MARK_SENT: [State.REVIEW],
    Signal.ABANDON: sorted(APPLIES_IN[Signal.ABANDON]),
}
# An `unknown` is still being reconciled, and a replay must not cut that short.
_ALLOWED_STATES = APPLIES_IN | {Signal.APPROVE: RESENDABLE | {State.PARKED, State.REVIEW}}
_PARKED_ON_PURPOSE = ("require_approval", "recipient_cap")

WHY_LEFT_OUT = {
    "critical": "codes are never replayed; the customer asks for a new one",
    "expired": "past the deadline; --state expired resends those that were never sent",
    "fell_back": "its fallback was started; `onceward resend` takes it by id",
    "superseded": "a newer notification has replaced it",
    "refused": "the request was refused, so its key is free",
    "unresolved": "can no longer send, and may have arrived",
    "review": "may have arrived; --state review takes them",
    "require_approval": "awaiting approval; --code require_approval takes them",
    "recipient_cap": "parked by the recipient cap; --code recipient_cap takes them",
    "closed": "closed, so nothing more can be recorded",
    "no_attempt": "the index lacks the attempt; approve them by id",
}


class PlanPreview(BaseModel):
    signal: Signal
    count: int = 0
    may_have_arrived: int = 0
    arrival_not_indexed: int = 0
    """Still under way, where only the notification itself knows if a call may have arrived."""
    by_state: Counter[str] = Counter()
    by_channel: Counter[str] = Counter()
    by_priority: Counter[str] = Counter()
    by_reason: Counter[str] = Counter()
    left_out: Counter[str] = Counter()


async def make_plan(
    candidates: Candidates, signal: Signal, selection: Selection, path: Path
) -> ReplayPlan:
    if signal is Signal.ABANDON and selection == Selection():
        raise OncewardError("give an ID, or at least one filter such as --batch or --state")
    if not set(selection.state) <= (allowed := _ALLOWED_STATES[signal]):
        raise OncewardError(f"--state must be one of {', '.join(sorted(allowed))} here")
    selection = selection.in_states(*selection.state or _DEFAULT_STATES[signal])
    heading = PlanHeading(
        onceward_plan=1,
        signal=signal,
        namespace=candidates.namespace,
        made_at=datetime.now(UTC),
        selection=selection,
    )
    if signal is Signal.APPROVE:
        heading.not_listed = {
            state: await candidates.count(selection.in_states(state))
            for state in (State.EXPIRED, State.UNRESOLVED, State.REVIEW)
            if state not in selection.state
        }

    async def entries() -> AsyncIterator[PlanLine]:
        async for found in candidates.find(selection):
            why = _why_not_planned(found) or why_left_out(found, heading)
            yield PlanLine(left_out=why, **dict(found))

    return await ReplayPlan.write(path, heading, entries())


def _why_not_planned(found: ListedRun) -> str | None:
    if found.state not in (*RESENDABLE, REFUSED):
        return "closed" if found.closed_at else None
    reasons = {
        "refused": found.state == REFUSED,
        "superseded": found.code == "superseded",
        "fell_back": found.fell_back,
    }
    return next((why for why, applies in reasons.items() if applies), None)


def why_left_out(one: SelectedRun, heading: PlanHeading) -> str | None:
    if heading.signal is not Signal.APPROVE:
        return None
    if one.priority == Priority.CRITICAL:
        return "critical"
    if one.state in RESENDABLE:
        return None
    if one.deadline and one.deadline <= datetime.now(UTC):
        return "expired"
    if one.code in _PARKED_ON_PURPOSE and one.code not in heading.selection.code:
        return one.code
    return "no_attempt" if one.attempt is None else None


def preview(plan: ReplayPlan) -> PlanPreview:
    """Counted from the file, so it describes just what would be applied, and checks every line."""
    total = PlanPreview(signal=plan.heading.signal, left_out=+Counter(plan.heading.not_listed))
    for entry in plan.entries():
        if why := entry.left_out or why_left_out(entry, plan.heading):
            total.left_out[why] += 1
            continue
        total.count += 1
        total.may_have_arrived += entry.maybe_sent is True
        total.arrival_not_indexed += entry.maybe_sent is None
        total.by_state[entry.state] += 1
        total.by_channel[entry.channel or "unread"] += 1
        total.by_priority[entry.priority or "unread"] += 1
        if entry.code:
            total.by_reason[entry.code] += 1
    return total
