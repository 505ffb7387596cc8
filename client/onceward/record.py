"""What is known about a notification. It holds no content and no full address."""

from datetime import datetime
from enum import StrEnum
from typing import Literal

from pydantic import BaseModel

from onceward.content import Channel
from onceward.request import Priority


class State(StrEnum):
    SCHEDULED = "scheduled"
    PENDING = "pending"
    HELD = "held"
    PARKED = "parked"
    UNKNOWN = "unknown"
    REVIEW = "review"
    ACCEPTED = "accepted"
    DELIVERED = "delivered"
    UNDELIVERED = "undelivered"
    REJECTED = "rejected"
    EXPIRED = "expired"
    CANCELLED = "cancelled"
    DUPLICATE = "duplicate"
    UNRESOLVED = "unresolved"


UNDER_WAY = frozenset({State.SCHEDULED, State.PENDING, State.HELD})
COULD_SEND = UNDER_WAY | {State.PARKED, State.UNKNOWN, State.REVIEW}
TAKEN = frozenset({State.ACCEPTED, State.DELIVERED, State.UNDELIVERED})
MAYBE_SENT = TAKEN | {State.UNKNOWN, State.REVIEW, State.UNRESOLVED}
RESENDABLE = frozenset({State.REJECTED, State.EXPIRED, State.CANCELLED})
CERTAINLY_UNSENT = RESENDABLE | {State.DUPLICATE}


class Outcome(StrEnum):
    """How one provider call ended."""

    ACCEPTED = "accepted"
    REJECTED = "rejected"
    ACCOUNT_FAULT = "account_fault"
    RATE_LIMITED = "rate_limited"
    RETRYABLE = "retryable"
    UNKNOWN = "unknown"


class Rule(StrEnum):
    """What can permit a send after one that may have arrived."""

    OPERATOR = "operator"
    PROVIDER_DEDUPLICATES = "provider_deduplicates"
    RETRY_AFTER_503 = "retry_after_503"
    RESEND_IF_ABSENT = "resend_if_absent"
    RESEND = "resend"


class Permit(BaseModel):
    rule: Rule
    evidence: str
    at: datetime
    by: str | None = None
    provider: str | None = None
    """Set when the permit is good for this provider only."""
    until: datetime | None = None


class LeftOut(BaseModel):
    """An address that a call did not go to, because of the suppression list or `[staging]`."""

    field: str
    """`cc` or `bcc`, or `to` if the call was redirected."""
    index: int
    """Its place in that list, from 0, once repeated addresses are dropped."""
    address: str
    """Masked."""
    reason: str


class Attempt(BaseModel):
    number: int
    provider: str
    outcome: Outcome
    at: datetime
    provider_id: str | None = None
    permit: Permit | None = None
    maybe_sent: bool = False
    code: str = ""
    detail: str = ""
    possible_providers: list[str] = []
    """Set if a worker was lost with the call, and it is not known which provider it called."""
    left_out: list[LeftOut] = []


class EventKind(StrEnum):
    """What a provider reported. Every kind proves that it took the message."""

    ACCEPTED = "accepted"
    DEFERRED = "deferred"
    DELIVERED = "delivered"
    UNDELIVERED = "undelivered"
    COMPLAINED = "complained"
    UNSUBSCRIBED = "unsubscribed"
    OTHER = "other"


class Event(BaseModel):
    id: str
    provider: str
    kind: EventKind
    name: str
    """The provider's own word for it."""
    received_at: datetime
    occurred_at: datetime | None = None
    attempt: int | None = None
    provider_id: str | None = None
    detail: str = ""
    via: Literal["webhook", "lookup"] = "webhook"
    about_copy: bool = False
    """About a cc or bcc address, so it says nothing of delivery to the recipient."""


class Reply(BaseModel):
    id: str
    provider: str
    received_at: datetime
    occurred_at: datetime | None = None
    text: str | None = None
    """Never stored here. `Client.replies` fills it in for a reader who has the key."""


class Lookup(BaseModel):
    """A search of the provider's log that did not find the message. A hit is an `Event`."""

    attempt: int
    answer: Literal["absent", "failed"]
    at: datetime
    detail: str = ""


class Signal(StrEnum):
    APPROVE = "approve"
    MARK_SENT = "mark_sent"
    ABANDON = "abandon"


class Decision(BaseModel):
    signal: Signal
    at: datetime
    by: str | None = None
    reason: str | None = None
    attempt: int | None = None
    id: str | None = None
    applied: bool = False
    cause: str | None = None
    """Why it did not apply."""


class Change(BaseModel):
    at: datetime
    state: State
    reason: str


class Original(BaseModel):
    """The run that first used a key."""

    run_id: str
    state: State | None = None


class Resend(BaseModel):
    """An operator's decision to try again, under the same key, what was certainly not sent."""

    of: str
    """The reference of the run that was not sent."""
    by: str
    reason: str | None = None
    first_started_at: datetime
    """When the caller asked for it."""


class FallbackSent(BaseModel):
    workflow_id: str
    at: datetime
    reason: str
    permit: Permit | None = None


class Record(BaseModel):
    workflow_id: str
    reference: str
    """The first run's id, which providers carry back to us. A reset keeps it."""
    started_at: datetime
    state: State = State.PENDING
    code: str = "new"
    """The reason as a short word, for grouping."""
    reason: str = "not yet checked"
    maybe_sent: bool = False
    channel: Channel | None = None
    priority: Priority | None = None
    purpose: str | None = None
    summary: str | None = None
    """The caller's own line about it."""
    template: str | None = None
    sender: str | None = None
    to: str | None = None
    """Masked."""
    batch: str | None = None
    customer: str | None = None
    send_at: datetime | None = None
    deadline: datetime | None = None
    attempts: list[Attempt] = []
    events: list[Event] = []
    replies: list[Reply] = []
    lookups: list[Lookup] = []
    decisions: list[Decision] = []
    timeline: list[Change] = []
    duplicate_of: Original | None = None
    resend: Resend | None = None
    """Set if this run is a resend."""
    resent_as: str | None = None
    """The reference of its resend. Only the database's record has it."""
    fallback: FallbackSent | None = None
    fallback_error: str | None = None
    """Why a fallback that was due has not been started."""
    run_id: str | None = None
    """The run that the client read. The client sets this and the next field."""
    interrupted: str | None = None
    """`terminated` or `timed_out`, if Temporal ended the run and so froze the record."""

    @property
    def provider(self) -> str | None:
        """The one that took it, or else the last that was called."""
        if self.events:
            return self.events[0].provider
        if not self.attempts:
            return None
        name = next(iter(self.attempts[-1].possible_providers), self.attempts[-1].provider)
        return None if name == "?" else name

    @property
    def provider_id(self) -> str | None:
        """That provider's id for it."""
        known: list[Attempt | Event] = [*reversed(self.attempts), *self.events]
        return next((one.provider_id for one in known if one.provider_id), None)


class Answer(Record):
    """What `Client.send` returns: the record, and what the call did."""

    repeated: bool = False
    """The key was used before, so nothing new was sent, and this is the first use's record."""
