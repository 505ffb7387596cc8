"""A chore is a step that follows from the state, whatever led to it, and never sends."""

from collections.abc import Sized
from datetime import datetime, timedelta

from onceward.record import (
    CERTAINLY_UNSENT,
    COULD_SEND,
    TAKEN,
    UNDER_WAY,
    FallbackSent,
    Outcome,
    Record,
    State,
)
from onceward.request import Priority
from workflows.lifecycle import evidence, facts, fallback, steps, timers, timing
from workflows.lifecycle.state import Retry, RunState
from workflows.lifecycle.transitions import Cause


def needed(run: RunState, now: datetime) -> list[steps.Task]:
    """In the order in which they must run."""
    record, plan, doubt = run.record, run.plan, run.permits.doubt
    if plan is None:
        return _saving(run, now)
    reference, state = record.reference, record.state
    chores: list[steps.Task] = []
    # Closing comes first, as it may show that a reset has hidden a send.
    is_over = state not in COULD_SEND and not timers.pending(run, now)
    if is_over and run.finishing.closed_as is not state and _may_have_hidden_calls(run):
        chores.append(
            steps.Close(
                reference=reference,
                state=state,
                fingerprint=plan.fingerprint,
                calls_seen=len(record.attempts),
                deadline=plan.deadline,
            )
        )
    if doubt and doubt.look_in and not doubt.lookup_asked and state not in TAKEN:
        chores.append(
            steps.AskLookup(
                reference=reference,
                attempt=doubt.attempt,
                priority=plan.priority,
                sender=plan.sender,
                providers=doubt.look_in,
                accounts=run.permits.policy.accounts,
                ended_at=doubt.began_at,
                since=min(attempt.at for attempt in record.attempts if attempt.maybe_sent),
                settled_at=doubt.settled_at,
                until=max(run.deadline, doubt.give_up_at),
                needs_later_control=doubt.needs_later_control,
            )
        )
    if trigger := fallback.trigger(run, now):
        chores.append(
            steps.StartFallback(
                reference=reference,
                deadline=run.deadline,
                reason=trigger.value,
                permit=fallback.permit_for(run),
            )
        )
    if state in plan.confirm_states and run.finishing.confirmed is not state:
        chores.append(steps.Confirm(reference=reference, record=record))
    return chores + _saving(run, now)


def _may_have_hidden_calls(run: RunState) -> bool:
    """No run calls again after an accepted call. Version 1 also needed `Close` to keep its key."""
    attempts = run.record.attempts
    return run.version == 1 or not attempts or attempts[-1].outcome is not Outcome.ACCEPTED


def _saving(run: RunState, now: datetime) -> list[steps.Task]:
    if not _is_worth_saving(run, now):
        return []
    record, plan, finishing = run.record, run.plan, run.finishing
    has_new_key = run.sending.admitted and not record.duplicate_of and not finishing.key_saved
    save = steps.SaveRecord(
        reference=record.reference,
        record=record,
        # A reset starts the count again, and time stands still within a workflow task.
        revision=int(now.timestamp() * 1e6) + finishing.saves,
        provider=plan.provider if plan else None,
        address_hash=plan.address_hash if plan else None,
        fingerprint=plan.fingerprint if plan and has_new_key else None,
        suppressions=finishing.unsaved_suppressions,
    )
    return [save]


def _is_worth_saving(run: RunState, now: datetime) -> bool:
    """Not just before a try at sending, unless the database has no record of it at all."""
    record, saved = run.record, run.finishing.saved
    if run.version == 1 or saved == _outline(record):
        return False
    if record.state in UNDER_WAY and run.sending.resume_at <= now:
        return saved is None and record.priority is not Priority.CRITICAL
    return True


def _outline(record: Record) -> tuple[object, ...]:
    """It changes whenever the record does."""
    lists: list[Sized] = [record.attempts, record.events, record.replies, record.lookups]
    latest = (*record.decisions[-1:], record.fallback, record.fallback_error)
    return (record.state, record.code, *latest, len(record.timeline), *map(len, lists))


def finished(run: RunState, chore: steps.Task, result: facts.Result, now: datetime) -> None:
    finishing = run.finishing
    # Staying open keeps Temporal's own guard on the key, which an unsent message does not need.
    is_optional = isinstance(chore, steps.Close) and chore.state in CERTAINLY_UNSENT
    if isinstance(result, facts.Blocked) and not is_optional:
        if isinstance(chore, steps.StartFallback):
            run.record.fallback_error = result.reason
        since = finishing.retries.get(type(chore), Retry(now, now)).failing_since
        finishing.retries[type(chore)] = Retry(since, now + _delay(run, now - since, now))
        return
    finishing.retries.pop(type(chore), None)
    match chore, result:
        case steps.Close(), facts.Closed(unseen=[_, *_] as unseen):
            _add_hidden_calls(run, unseen, now)
        case steps.Close(state=state), _:
            finishing.closed_as = state
        case steps.AskLookup(), _ if run.permits.doubt:
            run.permits.doubt.lookup_asked = True
        case steps.SaveRecord(fingerprint=fingerprint), _:
            finishing.saved, finishing.saves = _outline(run.record), finishing.saves + 1
            finishing.key_saved |= fingerprint is not None
            finishing.unsaved_suppressions = []
        case steps.Confirm(), _:
            finishing.confirmed = run.record.state
        case steps.StartFallback(reason=why, permit=permit), facts.Done(workflow_id=str(id_)):
            run.fallback.available, run.record.fallback_error = False, None
            run.record.fallback = FallbackSent(workflow_id=id_, at=now, reason=why, permit=permit)
        case steps.StartFallback(), facts.NoFallback(problem=problem):
            run.fallback.available, run.record.fallback_error = False, problem


def _delay(run: RunState, failing_for: timedelta, now: datetime) -> timedelta:
    """Each try adds to the history and a chore never gives up, so the delay keeps growing."""
    delay = timing.retry_delay(failing_for, run.random())
    if run.version == 1:
        return delay
    rest = failing_for / 20
    if now < run.deadline:  # a fallback or a lookup is of use only until then
        rest = timing.before(run.deadline - now, rest)
    return max(delay, rest)


def _add_hidden_calls(run: RunState, calls: list[facts.Called], now: datetime) -> None:
    run.record.attempts += [called.attempt for called in calls]
    if any(called.attempt.maybe_sent for called in calls):
        run.record.maybe_sent, run.fallback.refused = True, False
        reason = "it was tried before a reset"
        run.move(Cause.CALL_HIDDEN_BY_RESET, State.UNRESOLVED, "reset", reason, now)
    evidence.weigh(run, now)
