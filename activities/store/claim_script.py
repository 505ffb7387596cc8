"""What `lua/claim.lua` is given, and each answer that it can give."""

from typing import Annotated, Literal

from pydantic import BaseModel, BeforeValidator, Field, Json

from onceward.record import Event, LeftOut
from workflows.lifecycle.facts import HoldCode


class Block(BaseModel):
    hold: str
    code: HoldCode
    reason: str


class RateBuckets(BaseModel):
    """Intervals are in milliseconds. `critical` has its own bucket, and may use the shared one."""

    shared_interval: float
    critical_interval: float
    burst: int
    queues: bool
    """Whether a newcomer waits behind those that the rate holds already."""


class Option(BaseModel):
    """One provider that could send the message."""

    provider: str
    account: str | None = None
    """Its fingerprint, if the provider has a log that a lost call could be looked for in."""
    breakers: list[str]
    """Their holds, from the broadest to the narrowest."""
    failure_hold: str
    """The one among them that an outage counts against."""
    slot_hold: str
    busy: bool
    """This worker has no free slot for it."""
    timeout: int
    answers_ping: bool | None = None
    """None until the script has asked for a ping."""
    pause: Block | None = None
    rate: RateBuckets | None = None
    same_text: str | None = None
    conversation: str | None = None


class Window(BaseModel):
    """When a first call may be claimed, by Redis's clock. Its recovery relies on both ends."""

    opens_at: int
    closes_at: int


class ClaimRequest(BaseModel):
    """Times are in milliseconds."""

    workflow_id: str
    run_id: str
    reference: str
    attempt: int
    dispatch: int
    is_resend: bool = False
    probe_after: int | None = None
    started_at: int
    keep_until: int
    rank: int
    """Of its priority. 0 is `critical`."""
    suppressed: bool = False
    """The recipient must get nothing. An earlier call, or evidence of one, is told first."""
    left_out: list[LeftOut] | None = None
    options: list[Option]
    holds: list[str]
    """Every hold whose waiting list it could be on."""
    pause: Block | None = None
    series: list[str] = []
    primary: str | None = None
    """The hash of `to`, if there are copies, so that events about a copy can be told apart."""
    longest_wait: int
    first_call: Window | None = None
    """Set for a call inside a workflow task, which never waits for the rate."""
    peek: bool = False
    may_wait: bool = False
    """It can wait in the worker for a free slot."""
    rate_token_for: str | None = None
    """The provider whose rate it has already waited for."""


class Go(BaseModel):
    verdict: Literal["go"]
    provider: str
    at: int
    probe: str | None = None
    """If the call is a probe, the breaker's clock that gave it its turn."""


class Ping(BaseModel):
    """Find out, without sending, whether the provider is up. Then ask again."""

    verdict: Literal["ping"]
    provider: str


class WaitForSlot(BaseModel):
    verdict: Literal["busy"]
    provider: str


class WaitForRate(BaseModel):
    verdict: Literal["wait"]
    provider: str
    wait: float


class Clear(BaseModel):
    verdict: Literal["clear"]


class Declined(BaseModel):
    verdict: Literal["declined"]


class Held(BaseModel):
    verdict: Literal["held"]
    code: HoldCode
    reason: str


class AlreadyClaimed(BaseModel):
    verdict: Literal["claimed"]
    claim: str


class HasEvidence(BaseModel):
    verdict: Literal["evidence"]
    events: Annotated[list[Json[Event]], BeforeValidator(list)]  # Lua writes an empty list as {}
    """Empty while the event is still in the inbox."""


class Cancelled(BaseModel):
    verdict: Literal["cancelled"]


class Superseded(BaseModel):
    verdict: Literal["superseded"]
    by: str


class Suppressed(BaseModel):
    verdict: Literal["suppressed"]


Refusal = Held | HasEvidence | Cancelled | Superseded | Suppressed
ClaimAnswer = Annotated[
    Go | Ping | WaitForSlot | WaitForRate | Clear | Declined | AlreadyClaimed | Refusal,
    Field(discriminator="verdict"),
]
