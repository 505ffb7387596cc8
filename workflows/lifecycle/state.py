"""All that the lifecycle remembers of one run, and the only code that changes its state."""

from collections.abc import Callable
from dataclasses import dataclass, field
from datetime import datetime

from onceward.record import Change, Permit, Record, State
from workflows.lifecycle import facts, steps, timing
from workflows.lifecycle.doubt import Doubt
from workflows.lifecycle.plan import DoubtPolicy, Plan
from workflows.lifecycle.transitions import Cause, is_allowed


@dataclass
class Flight:
    """A dispatch whose outcome is not known yet."""

    dispatch: steps.Dispatch
    scheduled_at: datetime
    withdrawn: bool = False
    lost: bool = False
    """Temporal has given up on it, so its outcome must be recovered from Redis."""
    recover_at: datetime | None = None
    """Set while a lost first call may still be under way, or Redis is down."""
    deferred: list[facts.Incoming] = field(default_factory=list)
    """Signals that take effect once the outcome is known."""


@dataclass
class Sending:
    resume_at: datetime
    """No try at sending is made before this."""
    admitted: bool = False
    lost_task_at: datetime | None = None
    park: facts.Park | None = None
    """It applies once a lost first task is known to have made no call."""
    flight: Flight | None = None
    attempts_used: int = 0
    held_since: datetime | None = None
    alone_since: datetime | None = None
    """When it began to fail by itself, and not in an outage."""
    dispatches: int = 0
    call_timeout: float = 0
    tries: int = 0
    """Calls, and checks that found it held."""
    first_try_at: datetime | None = None
    rests_until: datetime | None = None
    """After very many tries, not even a wake brings the next before this."""


@dataclass
class Permits:
    policy: DoubtPolicy = field(default_factory=DoubtPolicy)
    """For the latest call that may have arrived."""
    doubt: Doubt | None = None
    granted: Permit | None = None
    resends: int = 0
    """How many permits `resend` and `resend_if_absent` have given."""
    refunded_at: datetime | None = None
    """When one of them was given back, because its call met an outage."""


@dataclass
class FallbackState:
    available: bool = False
    """The request has a fallback, which has been neither started nor ruled out."""
    due_at: datetime | None = None
    """When to fall back if there has been no delivery."""
    refused: bool = False
    """The last try was refused for good."""


@dataclass
class Retry:
    failing_since: datetime
    at: datetime


@dataclass
class Finishing:
    awaits_evidence: bool = True
    confirmed: State | None = None
    closed_as: State | None = None
    saved: tuple[object, ...] | None = None
    """What the record was when it was last written to the database."""
    saves: int = 0
    key_saved: bool = False
    unsaved_suppressions: list[facts.NewSuppression] = field(default_factory=list)
    """They are written with the record, and so wait here while the database is down."""
    retries: dict[type[steps.Task], Retry] = field(default_factory=dict)


@dataclass(frozen=True)
class Unheeded:
    """A signal that is no decision, and that changed nothing."""

    at: datetime
    name: str
    answer: str


class RunState:
    def __init__(
        self, record: Record, random: Callable[[], float], on_illegal_move: Callable[[str], None]
    ) -> None:
        self.record = record
        self.random = random
        self.version = 1
        """The newest version among its activities' results. Newer rules apply from there on."""
        self.plan: Plan | None = None
        self.cause: Cause | None = None
        """Of the latest move."""
        self.sending = Sending(resume_at=record.started_at)
        self.permits = Permits()
        self.fallback = FallbackState()
        self.finishing = Finishing()
        self.unheeded: list[Unheeded] = []
        """Only the latest, for the page. They are no part of the record."""
        self._on_illegal_move = on_illegal_move

    @property
    def deadline(self) -> datetime:
        """Until a worker has read the request, the request's own deadline is not known."""
        return self.plan.deadline if self.plan else self.record.started_at + timing.LONGEST_UNREAD

    def ignore(self, name: str, answer: str, now: datetime) -> None:
        self.unheeded = [*self.unheeded[-4:], Unheeded(now, name[:60], answer)]

    def move(self, cause: Cause, state: State, code: str, reason: str, now: datetime) -> None:
        """`code` and `reason` are for people. No rule reads them."""
        record = self.record
        if not is_allowed(cause, record.state, state):
            self._on_illegal_move(f"{cause.name} cannot lead from {record.state} to {state}")
        if state is not record.state or not record.timeline:
            record.timeline.append(Change(at=now, state=state, reason=reason))
            if self.version > 1:
                self.finishing.confirmed = None
        self.cause, record.state, record.code, record.reason = cause, state, code, reason

    def stop(self, cause: Cause, state: State, code: str, reason: str, now: datetime) -> None:
        """End all sending. A message that may have arrived is never shown as unsent."""
        if self.record.maybe_sent:
            state, reason = State.UNRESOLVED, f"{reason}; an earlier attempt may have arrived"
        self.move(cause, state, code, reason, now)

    def go_ahead(self, cause: Cause, code: str, reason: str, now: datetime) -> None:
        """Send now, or at `send_at` if that is still to come."""
        self.sending.resume_at = max(now, self.record.send_at or now)
        if self.sending.resume_at > now:
            self.move(cause, State.SCHEDULED, "send_at", "waits for send_at", now)
        else:
            self.move(cause, State.PENDING, code, reason, now)
