"""The lifecycle as the workflow sees it: facts go in, and steps come out."""

from collections.abc import Callable
from datetime import datetime, timedelta
from typing import Any

from onceward.record import COULD_SEND, UNDER_WAY, Record, State
from workflows.lifecycle import (
    chores,
    evidence,
    facts,
    outcomes,
    permits,
    signals,
    steps,
    timers,
    timing,
)
from workflows.lifecycle.plan import LIFECYCLE_VERSION, Plan
from workflows.lifecycle.state import Flight, RunState
from workflows.lifecycle.transitions import Cause

_WAIT_FOR_REDIS = timedelta(minutes=10)
_PARK_REASONS = {
    "require_approval": "the request asks for an operator's approval",
    "recipient_cap": "this recipient has had too many notifications lately",
}


class NewerLifecycle(Exception):
    """Fails the workflow task, so that Temporal offers the run to another worker."""


class Lifecycle:
    """Ask `next_step`, run the step, and give its result to `finished`.

    Give each signal to `on_signal`. During a dispatch, ask `withdrawal` after each signal.
    """

    def __init__(
        self, record: Record, random: Callable[[], float], on_illegal_move: Callable[[str], None]
    ) -> None:
        self._run = RunState(record, random, on_illegal_move)

    @property
    def plan(self) -> Plan | None:
        return self._run.plan

    @property
    def time_for_a_dispatch(self) -> timedelta:
        return timedelta(seconds=self._run.sending.call_timeout + timing.DISPATCH_MARGIN_SECONDS)

    @property
    def run(self) -> RunState:
        """To be read, for showing it."""
        return self._run

    def admission(self, now: datetime) -> steps.Admit:
        """The first step, which is taken however late a worker comes to it."""
        record, sending = self._run.record, self._run.sending
        return steps.Admit(
            reference=record.reference,
            started_at=record.started_at,
            scheduled_at=now,
            resend=record.resend,
            is_retry=sending.tries > 0,
            lost_task_at=sending.lost_task_at,
        )

    def first_call(self, admit: steps.Admit, admitted: facts.Admitted) -> steps.FirstCall:
        """In place of `finished`, for an admission that goes on to make the first call."""
        self._admit(admitted, now := admit.scheduled_at)
        call = steps.FirstCall(scheduled_at=now, **self._begin_dispatch(now))
        self._run.sending.flight = Flight(call, now)
        return call

    def save_due(self, now: datetime) -> steps.SaveRecord | None:
        """The next step, if it is to write the record."""
        timers.let_time_pass(self._run, now)
        first = next(iter(chores.needed(self._run, now)), None)
        return first if isinstance(first, steps.SaveRecord) else None

    def next_step(self, now: datetime) -> steps.Step:
        run = self._run
        if (flight := run.sending.flight) and flight.lost:
            return _recovery(run, flight, now)
        timers.let_time_pass(run, now)
        waits = []
        for chore in chores.needed(run, now):
            retry = run.finishing.retries.get(type(chore))
            if not retry or retry.at <= now:
                return chore
            waits.append(steps.Wait(retry.at, f"Retry {chore.activity}"))
        if run.record.state in UNDER_WAY and run.sending.resume_at <= now:
            return self._try_to_send(now)
        waits += timers.pending(run, now)
        return min(waits, key=lambda wait: wait.until) if waits else steps.Finish()

    def withdrawal(self) -> steps.Withdraw | None:
        """Once, if the dispatch under way should be stopped in case it has not begun its call."""
        record, flight = self._run.record, self._run.sending.flight
        if not flight or flight.withdrawn:
            return None
        told_to_stop = any(not isinstance(signal, facts.Woken) for signal in flight.deferred)
        resend_is_needless = bool(record.attempts and record.events)
        flight.withdrawn = told_to_stop or resend_is_needless
        return steps.Withdraw(**dict(flight.dispatch)) if flight.withdrawn else None

    def on_signal(self, signal: facts.Incoming, now: datetime) -> None:
        by_hand = isinstance(signal, facts.Superseded) and signal.was_sent_by_hand
        if by_hand and self._run.version > 1:
            self.on_stray_signal("supersede", now)
        else:
            signals.receive(self._run, signal, now)

    def on_stray_signal(self, name: str, now: datetime) -> None:
        signals.turn_away(self._run, name, now)

    def finished(self, step: steps.Task, result: facts.Result, now: datetime) -> None:
        flight = self._run.sending.flight
        if isinstance(result, facts.Stamped):
            self._adopt(result.version)
        match step, result:
            case steps.Withdraw(), _:
                pass  # the dispatch itself will say whether it was stopped
            case steps.Admit() as admit, facts.Admitted(first_call=made) as admitted if made:
                self.finished(self.first_call(admit, admitted), made.result, made.ended_at)
                if made.record_saved and (save := self.save_due(made.ended_at)):
                    self.finished(save, facts.Done(), made.ended_at)
            case steps.Dispatch(), facts.DispatchLost() if flight:
                flight.lost = True
            case steps.Recover(may_wait=True), facts.Blocked(code=facts.HoldCode.REDIS) if flight:
                delay = timing.retry_delay(now - flight.scheduled_at, self._run.random())
                flight.recover_at = now + timing.before(self._run.deadline - now, delay)
            case steps.Recover() as recover, facts.Blocked():
                self.finished(
                    step, facts.Called.lost(recover.attempt, [], now, recover.permit), now
                )
            case steps.Recover(was_first_call=True), facts.Called(is_lost=True) if (
                flight and now < (over_by := flight.scheduled_at + self.time_for_a_dispatch)
            ):
                # Temporal gives up on a workflow task sooner than on a dispatch.
                flight.recover_at = over_by
            case steps.Admit() | steps.CallSpec(), _:
                self._tried(result, now)
            case _:
                chores.finished(self._run, step, result, now)

    def _adopt(self, version: int) -> None:
        if version > LIFECYCLE_VERSION:
            raise NewerLifecycle(
                f"this run has lifecycle version {version}, and this worker knows only"
                f" {LIFECYCLE_VERSION}. Upgrade the worker"
            )
        self._run.version = max(self._run.version, version)

    def _try_to_send(self, now: datetime) -> steps.Task:
        run = self._run
        if not run.sending.admitted:
            return self.admission(now)
        if run.record.state is State.HELD:  # a local check is one history event; a dispatch, seven
            return steps.CheckHold(**self._call_spec(now))
        dispatch = steps.Dispatch(**self._begin_dispatch(now))
        run.sending.flight = Flight(dispatch, now)
        return dispatch

    def _begin_dispatch(self, now: datetime) -> dict[str, Any]:
        run = self._run
        if run.version > 1:  # version 1 left no number in its claims
            run.sending.dispatches += 1
        spec = self._call_spec(now) | {"dispatch": run.sending.dispatches}
        reason = f"making attempt {spec['attempt']}"
        run.move(Cause.DISPATCHED, State.PENDING, "sending", reason, now)
        return spec

    def _call_spec(self, now: datetime) -> dict[str, Any]:
        run = self._run
        record, plan = run.record, run.plan
        assert plan
        if plan.fallback_after is not None and run.fallback.due_at is None:
            run.fallback.due_at = now + timedelta(seconds=plan.fallback_after)
        return {
            "version": run.version,
            "reference": record.reference,
            "attempt": len(record.attempts) + 1,
            "sender": plan.sender,
            # A resend keeps its place, so that whatever came after it still supersedes it.
            "started_at": plan.resend.first_started_at if plan.resend else record.started_at,
            "deadline": plan.deadline,
            "keep_until": timing.keep_until(plan.deadline, plan.track_for),
            "permit": run.permits.granted,
            "failed_at": [one.provider for one in record.attempts[-outcomes.MAX_ATTEMPTS :]],
            "is_resend": permits.is_for_one_call(run),
            "probe_after": permits.may_probe_after(run),
            "left_out": next((one.left_out for one in record.attempts[::-1] if one.maybe_sent), []),
            "files": plan.files,
        }

    def _tried(self, result: facts.Result, now: datetime) -> None:
        run = self._run
        deferred = run.sending.flight.deferred if run.sending.flight else []
        park, run.sending.park, run.sending.flight = run.sending.park, None, None
        match result:
            case facts.Admitted():
                self._admit(result, now)
                deferred += [facts.Decided(decision=result.abandoned)] if result.abandoned else []
            case facts.Called():
                outcomes.after_call(run, result, now)
            case facts.Blocked():
                if result.lost_task_at:
                    run.record.maybe_sent, run.sending.lost_task_at = True, result.lost_task_at
                outcomes.hold(run, result, now)
            case facts.NotCalled() if park:
                self._park(park, now)
            case facts.NotCalled():
                outcomes.count_try(run, now)
            case facts.NeedsMoreTime():
                run.sending.call_timeout = result.call_timeout
            case facts.FilesHashed() if run.plan:
                run.plan.files = result.files
            case facts.PermitVoid():
                permits.begin_doubt(run, now)
            case facts.Clear():
                run.move(Cause.RELEASED, State.PENDING, "released", "no longer held", now)
            case facts.Deferred():
                run.sending.resume_at, run.fallback.due_at = result.until, None
                reason = "it is quiet hours for them"
                run.move(Cause.QUIET_HOURS, State.SCHEDULED, "quiet_hours", reason, now)
            case facts.TooLate():
                timers.let_time_pass(run, max(now, result.at))
            case facts.Suppressed():
                run.fallback.available &= not result.unwanted
                outcomes.refuse(run, result.code, f"{result.code}: {result.why}", now)
            case facts.FileFailed():
                outcomes.refuse(run, result.code, result.problem, now)
            case facts.Superseded():
                deferred.append(result)
            case facts.EvidenceArrived():
                evidence.add_events(run.record, result.events)
        evidence.weigh(run, now)
        for signal in deferred:
            signals.receive(run, signal, now)
        # The stop that withdrew it is not in this history, so a reset has removed it.
        if isinstance(result, facts.Withdrawn) and run.record.state in COULD_SEND:
            reason = "it was withdrawn before a reset"
            run.stop(Cause.STOPPED, State.CANCELLED, "withdrawn", reason, now)

    def _admit(self, admitted: facts.Admitted, now: datetime) -> None:
        run, plan = self._run, admitted.plan
        self._adopt(plan.version)
        run.plan, run.sending.call_timeout, record = plan, plan.call_timeout, run.record
        record.channel, record.priority, record.purpose = plan.channel, plan.priority, plan.purpose
        record.sender, record.to, record.send_at = plan.sender, plan.to, plan.send_at
        record.batch, record.customer, record.deadline = plan.batch, plan.customer, plan.deadline
        record.resend = plan.resend
        record.summary, record.template = plan.summary, plan.template
        # Until it can be recovered, a lost first task counts as a call that may have arrived.
        record.maybe_sent = bool(admitted.blocked and admitted.lost_task_at)
        run.sending.lost_task_at = admitted.lost_task_at
        run.finishing.key_saved = admitted.key_saved
        if admitted.blocked:
            outcomes.hold(run, admitted.blocked, now)
            return
        run.sending.admitted, run.fallback.available = True, plan.has_fallback
        if admitted.original:
            record.duplicate_of, run.finishing.closed_as = admitted.original, State.DUPLICATE
            reason = "an earlier run has used this key"
            run.move(Cause.KEY_ALREADY_USED, State.DUPLICATE, "duplicate", reason, now)
        elif admitted.lost_task_at:  # no signal and no deadline may hide its call
            run.go_ahead(Cause.ADMITTED, "admitted", "passed its checks", now)
            call = steps.FirstCall(scheduled_at=admitted.lost_task_at, **self._begin_dispatch(now))
            run.sending.flight = Flight(call, call.scheduled_at, lost=True)
            run.sending.park = admitted.park
        elif admitted.park:
            self._park(admitted.park, now)
        else:
            run.go_ahead(Cause.ADMITTED, "admitted", "passed its checks", now)

    def _park(self, park: facts.Park, now: datetime) -> None:
        self._run.move(Cause.NEEDS_APPROVAL, State.PARKED, park, _PARK_REASONS[park], now)


def _recovery(run: RunState, flight: Flight, now: datetime) -> steps.Recover | steps.Wait:
    if flight.recover_at and now < flight.recover_at:
        return steps.Wait(flight.recover_at, "Wait to learn how a lost worker's call ended")
    was_first_call = isinstance(flight.dispatch, steps.FirstCall)
    spec = dict(flight.dispatch) | {"scheduled_at": flight.scheduled_at}
    may_wait = run.version > 1 and now < min(run.deadline, flight.scheduled_at + _WAIT_FOR_REDIS)
    return steps.Recover(was_first_call=was_first_call, may_wait=may_wait, **spec)
