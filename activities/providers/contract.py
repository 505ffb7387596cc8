"""What an adapter is given, what it answers, and what it declares. See docs/adapters.md."""

import copy
from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from enum import StrEnum
from typing import Any, ClassVar, Literal, Self

from pydantic import Field

from activities.recipients.addresses import mailbox, phone_number
from activities.setting_types import Duration, Name, Plain, Rate, Section
from onceward.content import Channel, Content
from onceward.record import EventKind, Outcome
from onceward.request import Priority
from workflows.lifecycle.plan import OnUnknown

LONGEST_TIMEOUT = 600
TOO_LATE = "too_late"
"""The code of an answer that gave up at the deadline. It is no fault of the provider's."""


class ProviderSettings(Section):
    """What every `[providers.<name>]` takes. An adapter adds its own and may change defaults."""

    kind: str
    timeout: Duration = Field(10, gt=0, le=LONGEST_TIMEOUT)
    settle: Duration = 30 * 60
    on_unknown: OnUnknown | None = None
    rate: Rate | None = None
    drain_rate: Rate = 100
    concurrency: int = Field(50, ge=1, le=500)
    lookup_rate: Rate = 5
    poll_after: Duration | None = None
    """When to ask by id about an accepted message that has no final report. 0 is never."""


class SettingsWithTemplates(ProviderSettings):
    """For a provider that keeps templates. It is given only the messages whose template it has."""

    templates: dict[Name, Plain] = {}
    """The provider's id for each name that a request's `provider_template` may give."""


@dataclass(frozen=True, kw_only=True)
class Capabilities:
    channel: Channel
    options: frozenset[str]
    """The content fields that it honours. A request that sets another one is refused."""
    max_attachment_bytes: int | None = None
    """The provider's limit for a message's files together, before they are encoded."""
    reference: bool = False
    """Our reference comes back in events or lookups."""
    ttl: bool = False
    collapses: bool = False
    dedupe_window: float | None = None
    """Seconds for which the provider promises to send identical requests only once."""
    lookup: Literal["reference", "text"] | None = None
    lookup_batch: int = 1
    lookups_share_rate: bool = False
    """Lookups count against the same limit as sends."""
    log_kept_for: float = 24 * 3600
    """Seconds for which the log keeps a message on every plan. Later, a gap proves nothing."""
    events: bool = False
    replies: bool = False
    routes_fail_alone: bool = False
    """Each route is a server of its own, so each has its own breaker."""
    retries_until_deadline: bool = False
    """The receiver expects a failed message to be retried for days, so failures never park it."""


class Scope(StrEnum):
    """How much a fault affects, and so what must be held."""

    PROVIDER = "provider"
    SENDER = "sender"
    ROUTE = "route"
    RECIPIENT = "recipient"
    """This recipient says "not now", as in greylisting. No other message is held."""


class Suppression(StrEnum):
    """Why an address should get no more."""

    BOUNCE = "bounce"
    DEAD = "dead"
    COMPLAINT = "complaint"
    STOP = "stop"
    UNSUBSCRIBE = "unsubscribe"


UNREACHABLE = (Suppression.BOUNCE, Suppression.DEAD)
"""The reasons that are no wish of the recipient's. The others are opt-outs."""


@dataclass(frozen=True, kw_only=True)
class Message[C: Content]:
    reference: str
    """32 hex digits that name the notification, the same on every attempt."""
    attempt: int
    from_: str
    to: str
    content: C
    priority: Priority
    created_at: datetime
    deadline: datetime

    @property
    def seconds_left(self) -> int:
        return max(1, int((self.deadline - datetime.now(UTC)).total_seconds()))


@dataclass(frozen=True)
class Answer:
    outcome: Outcome
    code: str = ""
    """A short word that is safe to log, such as the provider's error code."""
    detail: str = ""
    """The provider's own words. They are masked before they are stored."""
    provider_id: str | None = None
    wait: float | None = None
    """Seconds that this very answer told us to wait. Everything in `scope` keeps the wait."""
    maybe_sent: bool = False
    """Set on a retryable answer that does not promise that nothing was sent: HTTP 503."""
    scope: Scope = Scope.PROVIDER
    suppress: Suppression | None = None
    backoff: float | None = None
    """Seconds that the provider's documents advise before a retry. Only this message waits."""
    recognised: bool = True
    """False on a refusal that is not a known, permanent fault of this message or recipient.

    Such a refusal is final only if it repeats after the sender has sent another message.
    """
    report: Report | None = None
    """What an accepting answer already says of the delivery, such as that it will not happen."""

    def __post_init__(self) -> None:
        # An adapter may turn the unrecognised refusal from `by_status` into another outcome.
        if self.outcome is not Outcome.REJECTED:
            object.__setattr__(self, "recognised", True)


@dataclass(frozen=True, kw_only=True)
class Report:
    """The provider's word on one of our messages, from a webhook or a lookup."""

    id: str
    """The same whenever the provider repeats this report."""
    kind: EventKind
    name: str
    reference: str | None = None
    attempt: int | None = None
    provider_ids: Sequence[str] = ()
    """The ids under which the send may have been answered, likeliest first."""
    recipient: str | None = None
    occurred_at: datetime | None = None
    detail: str = ""
    suppress: Suppression | None = None
    suppress_as_of: datetime | None = None
    """When `suppress` was known to be true, if not at `occurred_at`. A later START outranks it."""
    hint: str | None = None
    """For `Adapter.identify`, when there is no reference or id. It is stored encrypted."""

    @property
    def address(self) -> str | None:
        return self.recipient


@dataclass(frozen=True, kw_only=True)
class Inbound:
    """Something a recipient wrote. STOP and START are recognised from the text."""

    id: str
    text: str
    author: str | None = None
    """As a `to`. Without a parent, the reply goes to the last notification to this address."""
    parent_id: str | None = None
    occurred_at: datetime | None = None
    opt_out: bool | None = None
    """Set if the provider itself says that this opts out (True) or back in (False)."""

    @property
    def address(self) -> str | None:
        return self.author


@dataclass(frozen=True, kw_only=True)
class Lookalike:
    """An outgoing message in a log that has no place for our reference."""

    provider_ids: Sequence[str]
    """The id that a send is answered with comes first."""
    to: str
    text: str
    """Empty if it cannot be compared with ours. The row then counts as one that may be ours."""
    created_at: datetime
    kind: EventKind
    name: str


@dataclass(frozen=True)
class Sought:
    message: Message[Any]
    since: datetime
    """Search from here. It lies some minutes before the first call, to allow for clock skew."""


@dataclass(frozen=True)
class Webhook:
    """A request to `/webhooks/<provider>`, untouched."""

    query: str
    headers: Mapping[str, str]
    """With lower-case names."""
    body: bytes


@dataclass(frozen=True)
class Diagnosis:
    subject: Literal["credentials", "lookup"]
    problem: str | None = None


class LookupFailed(Exception):
    """The provider's answer was missing or incomplete, which is not the same as empty."""

    def __init__(self, why: str, wait: float | None = None) -> None:
        super().__init__(why)
        self.wait = wait
        """Set when the provider asks us to slow down."""


Pace = Callable[[], Awaitable[None]]
"""Await before each lookup request: it spends one call of the shared lookup budget."""


class Adapter[S: ProviderSettings, C: Content](ABC):
    """One provider. Only `send` is required; the rest go with what `capabilities` declares."""

    title: ClassVar[str]
    Settings: ClassVar[type[ProviderSettings]]
    capabilities: Capabilities
    acknowledges_with: ClassVar[int] = 200
    """The status that the provider wants for a webhook that was taken."""
    verifies_with: ClassVar[str] = "webhook_key"
    """The setting that `verify` needs. `onceward setup --check` warns while it is empty."""
    account_ignores: ClassVar[frozenset[str]] = frozenset({"webhook_key", "templates"})
    """Its own settings that have no say in which account or server takes a message."""

    def __init__(self, settings: S, webhook_url: str | None = None) -> None:
        self.settings = settings
        self.webhook_url = webhook_url
        """Where the provider can reach our gateway, if the settings give a public URL."""

    @abstractmethod
    async def send(self, message: Message[C]) -> Answer:
        """Make at most one call that can send, within `settings.timeout`.

        Return what the call proves, and `Outcome.UNKNOWN` if that is in doubt. An exception
        counts as unknown.
        """

    def with_timeout(self, seconds: float) -> Self:
        """Return a shallow copy for one slow call, such as an upload. Do not close the copy."""
        patient = copy.copy(self)
        patient.settings = self.settings.model_copy(update={"timeout": seconds})
        return patient

    def normalise(self, to: str) -> str:
        """Return the one spelling of a recipient, or raise a `ValueError` that omits it."""
        if self.capabilities.channel is Channel.EMAIL:
            return str(mailbox(to))
        if self.capabilities.channel is Channel.SMS:
            return phone_number(to)
        return to

    def normalise_from(self, from_: str) -> str:
        """Return the one spelling of a sender's `from`, which is empty if none is set."""
        return self.normalise(from_) if self.capabilities.channel is Channel.EMAIL else from_

    def check(self, message: Message[C]) -> None:
        """Raise `InvalidRequest` for what this provider cannot carry as it is. No I/O."""

    def route(self, message: Message[C]) -> str:
        """Return the name of the group that `Scope.ROUTE` holds, such as a country.

        The name is logged and stored, so it must hold no personal data.
        """
        return ""

    def dedupe_window(self, message: Message[C]) -> float | None:
        """Return the seconds for which a repeat of this message is sent only once, or None."""
        return self.capabilities.dedupe_window

    def log_part(self, from_: str) -> str:
        """Return a name for the part of the log that `search` reads for this `from`.

        Leave it empty if the search does not depend on the `from`.
        """
        return ""

    async def search(self, sought: Sequence[Sought], pace: Pace) -> Sequence[Report | Lookalike]:
        """Return every row of the provider's log that may be one of these messages.

        Return a `Report` for a row with our reference, or a `Lookalike` if the log has no place
        for one. An empty result can permit another send, so raise `LookupFailed` unless the whole
        log since `Sought.since` was read. Await `pace` before each request.

        It is also asked for messages that were accepted, to test the log, and must find them.
        """
        raise LookupFailed("this provider has no lookup")

    async def poll(self, provider_id: str, pace: Pace) -> Report | None:
        """Return the status of an accepted message, or None if there is nothing to report.

        Raise `LookupFailed` if the provider gave no readable answer.
        """
        return None

    async def identify(self, hint: str, pace: Pace) -> str | None:
        """Return the provider id behind a `Report.hint`, or None if it has none.

        Raise `LookupFailed` to be asked again later.
        """
        return None

    async def verify(self, webhook: Webhook) -> bool:
        """Return whether the provider sent these bytes, and False if no secret is set.

        If it raises, the provider is asked to send them again.
        """
        return False

    def single_use(self, webhook: Webhook) -> tuple[str, str] | None:
        """Return None if the signature covers the body. Else return its token and a body digest.

        The gateway refuses a token that it has seen with another digest.
        """
        return None

    async def handshake(self, webhook: Webhook) -> str | None:
        """Return the text to answer with if this request only sets up the webhook, or None."""
        return None

    def split(self, webhook: Webhook) -> Sequence[Any]:
        """Return the raw events in a verified request. Each is passed to `read_event`."""
        return ()

    def read_event(self, event: Any, webhook: Webhook) -> Report | Inbound | None:
        """Return a `Report` on our message, an `Inbound` from a recipient, or None for neither.

        An exception sets aside only this event.
        """
        return None

    async def diagnose(self) -> Sequence[Diagnosis]:
        """Return a `Diagnosis` for each subject checked, using only calls that cannot send."""
        return ()

    async def diagnose_sender(self, from_: str) -> str | None:
        """Return why the provider would refuse mail from this address, without sending any."""
        return None

    async def ping(self) -> bool | None:
        """Return whether the provider answers a call that cannot send, or None if it has none.

        Any answer but a server error counts, a refusal of the credentials included.
        """
        return None

    async def close(self) -> None:
        """Release connections and threads. The adapter is not used afterwards."""
