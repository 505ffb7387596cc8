"""Drives the pure lifecycle by hand, with a clock that only the test moves."""

from datetime import UTC, datetime, timedelta

from onceward.record import Attempt, Decision, Event, Lookup, Record
from workflows.lifecycle import facts, steps
from workflows.lifecycle.machine import Lifecycle
from workflows.lifecycle.plan import LIFECYCLE_VERSION, DoubtPolicy, Plan

START = datetime(2027, 1, 1, tzinfo=UTC)
REFERENCE = "0" * 32


def raise_illegal_move(problem):
    raise AssertionError(problem)


def plan(**changes):
    return Plan(
        **{
            "version": LIFECYCLE_VERSION,
            "source": "statements",
            "key": "k",
            "channel": "email",
            "priority": "normal",
            "purpose": "statement",
            "sender": "bank-mail",
            "provider": "mail",
            "to": "z***@example.com",
            "to_digest": "k1:0",
            "fingerprint": "k1:1",
            "deadline": START + timedelta(hours=72),
            "track_for": 3600,
            "call_timeout": 10,
        }
        | changes
    )


def event(kind, number=0, **fields):
    fields = {"provider": "mail", "name": kind, "received_at": START} | fields
    return Event(id=f"{kind}-{number}", kind=kind, **fields)


def answer(order, now, outcome, *, blame="culprit", wait=None, **policy):
    """`outcome` may also be "503": retryable, and maybe sent."""
    attempt = Attempt(
        number=order.attempt,
        provider="mail",
        outcome="retryable" if outcome == "503" else outcome,
        at=now,
        permit=order.permit,
        maybe_sent=outcome in ("accepted", "unknown", "503"),
    )
    doubt = DoubtPolicy(**{"settle": 60, "on_unknown": "resend_if_absent"} | policy)
    return facts.Called(attempt=attempt, doubt=doubt, blame=blame, wait=wait)


def routine_result(step):
    results = {
        steps.CheckHold: facts.Clear(),
        steps.Close: facts.Closed(),
        steps.StartFallback: facts.Done(workflow_id="statements:sms:k"),
    }
    return results.get(type(step), facts.Done())


class Story:
    def __init__(self, park=None, first_task=None, **changes):
        self.now, self.done = START, []
        self.record = Record(
            workflow_id="statements:email:k", reference=REFERENCE, started_at=START
        )
        self.life = Lifecycle(self.record, lambda: 0.5, raise_illegal_move)
        admitted = facts.Admitted(
            plan=plan(**changes),
            park=park,
            lost_task_at=START if first_task == "was lost" else None,
        )
        admit, self.first_call = self.life.admission(START), None
        if first_task == "calls":
            self.first_call = self.life.first_call(admit, admitted)
        else:
            self.life.finished(admit, admitted, START)

    def next(self):
        """The next wait, dispatch or end, with the chores before it done."""
        while isinstance(step := self.life.next_step(self.now), steps.Task):
            if isinstance(step, steps.Dispatch):
                break
            self.done += [] if isinstance(step, steps.SaveRecord) else [step]
            self.life.finished(step, routine_result(step), self.now)
        return step

    def dispatch(self):
        """Let time pass until the lifecycle asks for a call."""
        while isinstance(step := self.next(), steps.Wait):
            self.now = step.until
        assert isinstance(step, steps.Dispatch), self.record
        return step

    def call(self, outcome, **details):
        order = self.dispatch()
        self.life.finished(order, answer(order, self.now, outcome, **details), self.now)
        return self

    def wait(self, seconds):
        self.now += timedelta(seconds=seconds)
        return self.next()

    def finish(self):
        """Let all the time pass. No call may be asked for."""
        while isinstance(step := self.next(), steps.Wait):
            self.now = step.until
        assert isinstance(step, steps.Finish), step
        return self.record

    def decide(self, signal, **payload):
        decision = Decision(signal=signal, at=self.now, **payload)
        self.life.on_signal(facts.Decided(decision=decision), self.now)
        return self.record.decisions[-1] if self.record.decisions else None

    def hear(self, *events):
        self.life.on_signal(facts.Evidence(reference=REFERENCE, events=list(events)), self.now)

    def looked(self, found, attempt=1):
        lookup = Lookup(attempt=attempt, answer=found, at=self.now)
        self.life.on_signal(facts.Evidence(reference=REFERENCE, lookup=lookup), self.now)
