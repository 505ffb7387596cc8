"""What the lifecycle asks for. Each step but `Wait` and `Finish` is one activity's argument."""

from dataclasses import dataclass
from datetime import datetime
from typing import Any, ClassVar

from pydantic import BaseModel

from onceward.record import LeftOut, Permit, Record, Resend, State
from onceward.request import Priority
from workflows.lifecycle import facts
from workflows.lifecycle.plan import FileMark


class Task(BaseModel):
    activity: ClassVar[str]
    """Its name, which histories store."""
    result_type: ClassVar[Any] = facts.ChoreResult
    reference: str


class Admit(Task):
    """Check the request. In the first workflow task, it can go on to make the first call."""

    activity = "admit"
    result_type = facts.AdmitResult
    arguments: int = 1
    started_at: datetime
    scheduled_at: datetime
    resend: Resend | None = None
    in_first_task: bool = False
    is_retry: bool = False
    lost_task_at: datetime | None = None
    """What an earlier try at this step has found."""


class CallSpec(Task):
    """One provider call, as each step that concerns it must know it."""

    version: int = 1
    """The run's lifecycle version."""
    attempt: int
    sender: str
    started_at: datetime
    deadline: datetime
    keep_until: datetime
    """How long Redis must remember this call."""
    permit: Permit | None = None
    failed_at: list[str] = []
    """The provider of each earlier call, so that the next may try another."""
    dispatch: int = 0
    """Counts the run's dispatches. A later one proves that an earlier one left its claim unused."""
    is_resend: bool = False
    """The permit is good for one call, which must not be wasted on a provider that is down."""
    probe_after: datetime | None = None
    """Until then, this resend may not be a probe."""
    left_out: list[LeftOut] = []
    """The copies that the last call which may have arrived did not have."""
    files: list[FileMark] = []

    @property
    def call_by(self) -> datetime:
        until = self.permit and self.permit.until
        return min(until, self.deadline) if until else self.deadline


class CheckHold(CallSpec):
    """See whether a held notification could be sent now, without sending it."""

    activity = "check_gate"
    result_type = facts.CheckResult


class Dispatch(CallSpec):
    """The only kind of step that can send."""

    activity = "dispatch"
    result_type = facts.CallResult


class FirstCall(Dispatch):
    """A dispatch that `admit` makes inside the first workflow task."""

    scheduled_at: datetime


class Withdraw(CallSpec):
    """Stop a dispatch that is still in its queue."""

    activity = "withdraw"


class Recover(CallSpec):
    """Stop a lost dispatch from calling later, and fetch its answer if it left one in Redis."""

    activity = "recover"
    result_type = facts.CallResult
    scheduled_at: datetime
    was_first_call: bool = False
    may_wait: bool = False
    """For a Redis that is down, since its claim may hold the answer."""


class AskLookup(Task):
    activity = "ask_lookup"
    attempt: int
    priority: Priority
    sender: str
    providers: list[str]
    accounts: dict[str, str] = {}
    since: datetime
    """When the first call that may have arrived began."""
    ended_at: datetime | None = None
    """When the last had ended."""
    settled_at: datetime
    until: datetime
    needs_later_control: bool = False
    """An empty log counts only if it shows a message that was sent after `ended_at`."""


class StartFallback(Task):
    activity = "start_fallback"
    reason: str
    permit: Permit | None
    deadline: datetime


class Confirm(Task):
    activity = "confirm"
    record: Record


class SaveRecord(Task):
    activity = "save_record"
    record: Record
    revision: int
    provider: str | None
    """None if no worker could read the request."""
    address_hash: str | None
    fingerprint: str | None
    """Set until this run's key is known to be in the database."""
    suppressions: list[facts.NewSuppression] = []


class Close(Task):
    activity = "close"
    result_type = facts.CloseResult
    state: State
    fingerprint: str
    calls_seen: int
    deadline: datetime


@dataclass(frozen=True)
class Wait:
    until: datetime
    why: str


@dataclass(frozen=True)
class Finish:
    pass


Step = Task | Wait | Finish
