"""What follows from a signal: a provider's evidence, a wake, a newer message or a decision."""

from datetime import datetime
from difflib import get_close_matches

from onceward.record import COULD_SEND, Decision, Permit, Record, Rule, Signal, State
from workflows.lifecycle import evidence, facts, permits, timers
from workflows.lifecycle.decisions import objection
from workflows.lifecycle.state import RunState
from workflows.lifecycle.transitions import Cause

_REFUSED_DECISIONS_KEPT = 50
_OWN_SIGNALS = ("evidence", "supersede")


def receive(run: RunState, signal: facts.Incoming, now: datetime) -> None:
    timers.let_time_pass(run, now)
    match signal:
        case _ if run.sending.flight and _waits_for_outcome(run, signal):
            if isinstance(signal, facts.Decided) and run.version > 1:
                signal.decision.attempt = None  # it was the latest, and must not turn stale now
            run.sending.flight.deferred.append(signal)
        case facts.Evidence() if signal.reference == run.record.reference:
            _add_evidence(run, signal, now)
        case facts.Evidence():
            run.ignore("evidence", "it is about another run", now)
        case facts.Woken():
            _wake(run, now)
        case facts.Superseded():
            run.fallback.available = False
            if run.record.state in COULD_SEND:
                reason = f"superseded by {signal.by}"
                run.stop(Cause.STOPPED, State.CANCELLED, "superseded", reason, now)
        case facts.Decided():
            _decide(run, signal.decision, now)


def turn_away(run: RunState, name: str, now: datetime) -> None:
    """Answer a signal that has an unknown name, or that only Onceward itself may send."""
    if name in _OWN_SIGNALS:
        answer = "only Onceward itself sends it"
    elif meant := get_close_matches(name[:60].lower(), list(Signal), 1):
        answer = f"there is no such signal. Did you mean `{meant[0]}`?"
    else:
        answer = "the signals are `approve`, `mark_sent` and `abandon`"
    run.ignore(name, answer, now)


def _waits_for_outcome(run: RunState, signal: facts.Incoming) -> bool:
    """A stop lets the call finish. A wake can overtake the result that says it is held."""
    if isinstance(signal, facts.Decided):
        return _objection(run, signal.decision) is None
    return not isinstance(signal, facts.Evidence)


def _add_evidence(run: RunState, signal: facts.Evidence, now: datetime) -> None:
    record = run.record
    evidence.add_events(record, signal.events)
    if signal.reply and all(signal.reply.id != known.id for known in record.replies):
        record.replies.append(signal.reply)
    if not run.sending.flight:
        evidence.weigh(run, now)
    if signal.lookup and signal.lookup not in record.lookups:
        record.lookups.append(signal.lookup)
        permits.weigh_lookup(run, signal.lookup, now)


def _wake(run: RunState, now: datetime) -> None:
    if run.record.state is State.HELD:
        run.sending.resume_at = max(now, run.sending.rests_until or now)
    elif run.permits.doubt and run.record.state in permits.IN_DOUBT:
        run.permits.doubt.lookup_asked = False  # Redis has lost its queue of lookups
    else:
        run.ignore("wake", "it was not held", now)


def _decide(run: RunState, decision: Decision, now: datetime) -> None:
    record, cause = run.record, _objection(run, decision)
    record.decisions.append(decision.model_copy(update={"applied": cause is None, "cause": cause}))
    if cause:
        _forget_old_refusals(record)
        return
    by = decision.by or "an operator"
    match decision.signal:
        case Signal.APPROVE:
            run.sending.attempts_used = 0
            seen = f"it was {record.state}: {record.reason}"
            permit = Permit(rule=Rule.OPERATOR, by=decision.by, evidence=seen, at=now)
            permits.grant(run, permit, now)
        case Signal.MARK_SENT:
            reason = f"marked as sent by {by}"
            run.move(Cause.MARKED_SENT, State.ACCEPTED, "marked_sent", reason, now)
        case Signal.ABANDON:
            run.stop(Cause.STOPPED, State.CANCELLED, "abandoned", f"abandoned by {by}", now)


def _forget_old_refusals(record: Record) -> None:
    """A script that signals in a loop must not grow the record. Applied decisions all stay."""
    refused = [decision for decision in record.decisions if not decision.applied]
    if len(refused) > _REFUSED_DECISIONS_KEPT:
        record.decisions.remove(refused[0])


def _objection(run: RunState, decision: Decision) -> str | None:
    return objection(decision, run.record, past_deadline=run.cause is Cause.DEADLINE)
