"""Everything that can happen to a notification: results of activities, and signals."""

from collections.abc import Sequence
from datetime import datetime
from enum import StrEnum
from typing import Literal, Self

from pydantic import BaseModel, Field, field_serializer

from onceward.record import (
    Attempt,
    Decision,
    Event,
    Lookup,
    Original,
    Outcome,
    Permit,
    Record,
    Reply,
)
from workflows.lifecycle.plan import LIFECYCLE_VERSION, DoubtPolicy, FileMark, Plan

Park = Literal["require_approval", "recipient_cap"]
NOT_NOW = "not_now"
"""The code of a notification that is held by `Blame.RECIPIENT`."""
_LOST = "dispatch_lost"


class HoldCode(StrEnum):
    """What keeps a notification from being sent. It becomes the record's `code`."""

    PAUSED = "paused"
    BREAKER = "breaker"
    ACCOUNT_FAULT = "account_fault"
    UNRECOGNISED_REFUSAL = "unrecognised_refusal"
    RATE_LIMITED = "rate_limited"
    RATE = "rate"
    BUSY = "busy"
    DRAINING = "draining"
    EVIDENCE = "evidence"
    SETTINGS = "settings"
    MISSING_KEY = "missing_key"
    REDIS = "redis"
    DATABASE = "database"
    TEMPORAL = "temporal"
    FILE_STORE = "file_store"
    WORKER_ERROR = "worker_error"


class Blame(StrEnum):
    """Whose fault a failed call was, judged by how other messages fare at that provider."""

    SHARED = "shared"
    """An outage or a limit. A breaker or a shared wait now covers it."""
    UNCLEAR = "unclear"
    """Its first failure there, and too few others have failed to call it an outage."""
    CULPRIT = "culprit"
    """It failed again after another message had succeeded."""
    ALONE = "alone"
    """It waits by itself, but this failure does not count against it."""
    RECIPIENT = "recipient"
    """The recipient's side said "not now"."""


class Stamped(BaseModel):
    """An activity's result, stored with the lifecycle version of its worker."""

    version: int = 1

    @field_serializer("version")
    def _this_workers(self, _: int) -> int:
        return LIFECYCLE_VERSION


class Blocked(Stamped):
    """Nothing was sent, and nothing can be for now."""

    fact: Literal["blocked"] = "blocked"
    code: HoldCode
    reason: str
    listed: bool = False
    """On a waiting list, so a wake will come. Otherwise the workflow must try again itself."""
    lost_task_at: datetime | None = None
    """From `admit` only. See `Admitted`."""


class Admitted(Stamped):
    fact: Literal["admitted"] = "admitted"
    plan: Plan
    blocked: Blocked | None = None
    """Set if the key could not be checked, so `admit` must run again."""
    original: Original | None = None
    park: Park | None = None
    rendered: str | None = None
    """The request with its template filled in, as a sealed payload in base64."""
    rendered_fields: str | None = None
    """In place of a large `rendered`: only the fields that came from the template."""
    abandoned: Decision | None = None
    """The decision that had stopped it before a reset."""
    key_saved: bool = False
    first_call: FirstCallMade | None = None
    lost_task_at: datetime | None = None
    """When a first workflow task began that was lost, and may have made the first call."""

    def held(self, blocked: Blocked) -> Admitted:
        """Without the rendering, or the history would gain a copy of it with every try."""
        return Admitted(plan=self.plan, blocked=blocked, lost_task_at=self.lost_task_at)


class Invalid(BaseModel):
    """The workflow fails with this error."""

    fact: Literal["invalid"] = "invalid"
    error: Literal["InvalidRequest", "KeyConflict"]
    field: str
    problem: str
    original_run_id: str | None = None
    record: Record | None = None
    """As it was saved. Lifecycle version 1 saved none."""


class Clear(Stamped):
    fact: Literal["clear"] = "clear"


class NewSuppression(BaseModel):
    """A provider's answer has shown that the recipient should get no more."""

    reason: str
    provider: str
    at: datetime


class Called(Stamped):
    fact: Literal["called"] = "called"
    attempt: Attempt
    doubt: DoubtPolicy | None = None
    wait: float | None = None
    """A wait that the workflow must keep itself."""
    blame: Blame | None = None
    suppression: NewSuppression | None = None
    events: list[Event] = []
    """Those that beat an unclear answer. Their signals wait until this workflow task ends."""
    is_last_word: bool = False
    """The provider took it, and has no way to tell us more."""
    gated: bool = Field(False, exclude=True)
    """What lifecycle version 1 stored in place of `blame`."""

    @property
    def is_lost(self) -> bool:
        return self.attempt.code == _LOST

    @classmethod
    def lost(
        cls, number: int, providers: Sequence[str], at: datetime, permit: Permit | None
    ) -> Self:
        """A call that may have been made, at any of `providers`, by a worker that was lost."""
        attempt = Attempt(
            number=number,
            provider=" or ".join(providers) or "?",
            possible_providers=list(providers) if len(providers) > 1 else [],
            outcome=Outcome.UNKNOWN,
            at=at,
            code=_LOST,
            detail="the worker did not report how the call ended",
            maybe_sent=True,
            permit=permit,
        )
        return cls(attempt=attempt)


class DispatchLost(BaseModel):
    """Temporal has given up on the dispatch: its worker died, or took too long."""

    fact: Literal["dispatch_lost"] = "dispatch_lost"


class NotCalled(Stamped):
    """Redis proves that the lost dispatch had not begun its call, and now it never can."""

    fact: Literal["not_called"] = "not_called"


class NeedsMoreTime(Stamped):
    """The settings now allow the call more time than the dispatch was given."""

    fact: Literal["needs_more_time"] = "needs_more_time"
    call_timeout: float


class PermitVoid(Stamped):
    """The permit is for the same request to the same provider, which can no longer be made."""

    fact: Literal["permit_void"] = "permit_void"


class Deferred(Stamped):
    fact: Literal["deferred"] = "deferred"
    until: datetime


class TooLate(BaseModel):
    fact: Literal["too_late"] = "too_late"
    at: datetime


class Suppressed(BaseModel):
    fact: Literal["suppressed"] = "suppressed"
    code: Literal["suppressed", "staging", "check"] = "suppressed"
    why: str
    unwanted: bool = False
    """The person does not want the message itself, so it must not follow on another channel."""


class FilesHashed(BaseModel):
    """No call was made, so that the history has each file's digest before one is."""

    fact: Literal["files_hashed"] = "files_hashed"
    files: list[FileMark]


class FileFailed(BaseModel):
    """An attachment is gone, or is no longer the file that was admitted."""

    fact: Literal["file_failed"] = "file_failed"
    code: str
    problem: str


class Withdrawn(BaseModel):
    """The call was not made, because the workflow took it back."""

    fact: Literal["withdrawn"] = "withdrawn"


class EvidenceArrived(BaseModel):
    """The resend was not made, because events show that an earlier call arrived."""

    fact: Literal["withdrawn"] = "withdrawn"  # as histories store it; the events tell them apart
    events: list[Event] = Field(min_length=1)


class Superseded(BaseModel):
    fact: Literal["superseded"] = "superseded"
    by: str

    @property
    def was_sent_by_hand(self) -> bool:
        """For a signal. Onceward's own spell out every field."""
        return "fact" not in self.model_fields_set


class Closed(Stamped):
    fact: Literal["closed"] = "closed"
    unseen: list[Called] = []
    """Calls made before a reset, which this run's history lacks."""


class Done(Stamped):
    fact: Literal["done"] = "done"
    workflow_id: str | None = None


class NoFallback(Stamped):
    """The fallback can never be started."""

    fact: Literal["no_fallback"] = "no_fallback"
    problem: str


class Woken(BaseModel):
    fact: Literal["woken"] = "woken"


class Evidence(BaseModel):
    """What one signal brings from a provider."""

    fact: Literal["evidence"] = "evidence"
    reference: str
    events: list[Event] = []
    reply: Reply | None = None
    lookup: Lookup | None = None


class Decided(BaseModel):
    fact: Literal["decided"] = "decided"
    decision: Decision


NoCall = (
    Blocked
    | Deferred
    | TooLate
    | PermitVoid
    | Suppressed
    | FileFailed
    | Superseded
    | EvidenceArrived
    | Withdrawn
)
"""Why a try at sending made no call."""

AdmitResult = Admitted | Invalid | Blocked
CheckResult = Clear | NoCall
CallResult = Called | NotCalled | NeedsMoreTime | FilesHashed | NoCall
CloseResult = Closed | Blocked
ChoreResult = Done | NoFallback | Blocked


class FirstCallMade(BaseModel):
    """How the try at sending ended that `admit` went on to make."""

    result: CallResult
    ended_at: datetime
    record_saved: bool = False


Result = AdmitResult | CheckResult | CallResult | CloseResult | ChoreResult | DispatchLost
"""How any step can end."""

Incoming = Woken | Evidence | Decided | Superseded
"""What a signal can bring."""
