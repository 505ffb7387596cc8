"""What follows from a provider call, or from a try that made none. See docs/guarantees.md."""

from datetime import datetime, timedelta

from onceward.record import Attempt, Outcome, State
from workflows.lifecycle import evidence, facts, permits, timing
from workflows.lifecycle.facts import Blame, HoldCode
from workflows.lifecycle.state import RunState
from workflows.lifecycle.transitions import Cause

MAX_ATTEMPTS = 5
_WAITS_FOR_THE_PROVIDER = (Outcome.ACCOUNT_FAULT, Outcome.RATE_LIMITED)


def after_call(run: RunState, called: facts.Called, now: datetime) -> None:
    attempt, sending, blame = called.attempt, run.sending, _blame(called)
    run.finishing.awaits_evidence = run.record.maybe_sent or not called.is_last_word
    run.record.attempts.append(attempt)
    evidence.add_events(run.record, called.events)
    run.record.maybe_sent |= attempt.maybe_sent
    sending.held_since = None
    if called.suppression:
        run.finishing.unsaved_suppressions.append(called.suppression)
    sending.alone_since = None if blame is Blame.SHARED else sending.alone_since or now
    if evidence.verdict(run):  # it was accepted, or an event has beaten the answer
        return
    if attempt.maybe_sent:
        permits.after_unclear_call(run, called, now)
    if blame in (Blame.UNCLEAR, Blame.CULPRIT):
        sending.attempts_used += 1
    counts = blame is Blame.CULPRIT or (called.gated and attempt.outcome is Outcome.UNKNOWN)
    used_up = counts and sending.attempts_used >= MAX_ATTEMPTS

    match attempt.outcome, blame:
        case Outcome.REJECTED, Blame.CULPRIT:
            refuse(run, attempt.code or "rejected", f"refused by {_said(attempt)}", now)
        case _ if attempt.maybe_sent and not run.permits.granted:
            permits.begin_doubt(run, now)
        case Outcome.UNKNOWN, _ if used_up:
            permits.begin_doubt(run, now)
        case _ if used_up:
            _park(run, attempt, now)
        case _, Blame.SHARED:
            least = timedelta(seconds=0 if called.blame or called.gated else 1)
            _hold_after(run, called, max(timing.probe_delay(len(run.record.attempts)), least), now)
        case _, Blame.ALONE | Blame.RECIPIENT:
            _hold_after(run, called, _delay_alone(run, blame, now), now)
        case Outcome.RETRYABLE | Outcome.UNKNOWN, _:
            _retry_after(run, called, _backoff(run, blame, now), now)
        case _:
            _hold_after(run, called, _backoff(run, blame, now), now)
    count_try(run, now)


def hold(run: RunState, blocked: facts.Blocked, now: datetime) -> None:
    sending = run.sending
    sending.held_since = sending.held_since or now
    waited = now - sending.held_since
    if not blocked.listed:
        delay = timing.retry_delay(waited, run.random())
    elif run.version > 1:
        delay = timing.before(run.deadline - now, timing.self_check_delay(waited, run.random()))
    else:
        delay = timing.self_check_delay(waited, run.random())
    if blocked.code is HoldCode.BUSY and run.plan and run.plan.files:  # each try costs a dispatch
        delay = max(delay, timing.before(run.deadline - now, timing.wait_for_room(run.random())))
    sending.resume_at = now + delay
    if blocked.code is HoldCode.BREAKER:  # the failures so far were the outage's
        sending.attempts_used, sending.alone_since = 0, None
    run.move(Cause.BLOCKED, State.HELD, blocked.code.value, blocked.reason, now)
    count_try(run, now)


def refuse(run: RunState, code: str, reason: str, now: datetime) -> None:
    run.fallback.refused = True
    run.stop(Cause.REFUSED, State.REJECTED, code, reason, now)


def count_try(run: RunState, now: datetime) -> None:
    """Each try adds to the history, so after very many they are spaced ever more widely."""
    sending = run.sending
    sending.tries, sending.first_try_at = sending.tries + 1, sending.first_try_at or now
    if run.version > 1 and (rest := timing.rest(sending.tries, now - sending.first_try_at)):
        sending.rests_until = now + timing.before(run.deadline - now, rest)
        sending.resume_at = max(sending.resume_at, sending.rests_until)


def _blame(called: facts.Called) -> Blame:
    """A lost call comes with none, and neither did any call in lifecycle version 1."""
    if called.blame:
        return called.blame
    is_shared = called.gated or called.attempt.outcome in _WAITS_FOR_THE_PROVIDER
    return Blame.SHARED if is_shared else Blame.CULPRIT


def _backoff(run: RunState, blame: Blame, now: datetime) -> timedelta:
    delay = timing.backoff(run.sending.attempts_used, run.random())
    if blame is Blame.UNCLEAR and run.sending.attempts_used == 1:  # always leave it a second try
        return min(delay, timing.last_try_by(run.deadline, now) - now)
    return delay


def _delay_alone(run: RunState, blame: Blame, now: datetime) -> timedelta:
    failing_for = now - (run.sending.alone_since or now)
    delay = timing.patient_delay(failing_for, not_now=blame is Blame.RECIPIENT)
    return timing.before(run.deadline - now, delay)


def _hold_after(run: RunState, called: facts.Called, delay: timedelta, now: datetime) -> None:
    attempt = called.attempt
    run.sending.resume_at = now + max(delay, timedelta(seconds=called.wait or 0))
    if called.blame is Blame.RECIPIENT:
        code = facts.NOT_NOW
    elif attempt.outcome is Outcome.REJECTED:
        code = HoldCode.UNRECOGNISED_REFUSAL.value
    else:
        code = attempt.outcome.value
    run.move(Cause.CALL_FAILED, State.HELD, code, _said(attempt), now)


def _retry_after(run: RunState, called: facts.Called, delay: timedelta, now: datetime) -> None:
    run.sending.resume_at = now + max(delay, timedelta(seconds=called.wait or 0))
    reason = f"will retry after {_said(called.attempt)}"
    run.move(Cause.CALL_FAILED, State.PENDING, "backing_off", reason, now)


def _park(run: RunState, attempt: Attempt, now: datetime) -> None:
    reason = f"{MAX_ATTEMPTS} attempts failed while others were sent; the last at {_said(attempt)}"
    run.move(Cause.ATTEMPTS_USED_UP, State.PARKED, attempt.code or "attempts_used_up", reason, now)


def _said(attempt: Attempt) -> str:
    return ": ".join(part for part in (attempt.provider, attempt.code, attempt.detail) if part)
