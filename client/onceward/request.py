"""The one argument of a `Notification` workflow."""

import json
import re
import unicodedata
from collections.abc import Mapping
from datetime import datetime
from email.utils import parseaddr
from enum import StrEnum
from typing import Annotated, Any, Self

from pydantic import (
    AwareDatetime,
    BeforeValidator,
    Field,
    ValidationError,
    ValidationInfo,
    field_validator,
)

from onceward.content import Channel, Content, TemplateContent, read_content
from onceward.errors import InvalidRequest
from onceward.fields import Address, Id, Label, Matching, Strict, problems

MAX_REQUEST_BYTES = 1024 * 1024
_MONTH_SECONDS = 30 * 24 * 3600
_PLAIN_EMAIL = re.compile(r"[\w.+-]+@[\w.-]+", re.ASCII)


class Priority(StrEnum):
    CRITICAL = "critical"
    NORMAL = "normal"
    BULK = "bulk"

    @property
    def task_queue(self) -> str:
        return f"onceward-{self}"

    @property
    def rank(self) -> int:
        """0 is the most urgent."""
        return list(Priority).index(self)


def _written_as_a_date(value: Any) -> Any:
    # A bare number could be seconds, milliseconds or a spreadsheet's day count.
    if isinstance(value, datetime) or (isinstance(value, str) and re.match(r"2\d{3}-", value)):
        return value
    raise ValueError("must be an RFC 3339 time with an offset, such as 2027-01-31T09:00:00Z")


Instant = Annotated[AwareDatetime, BeforeValidator(_written_as_a_date)]
Seconds = Annotated[float, Field(ge=0, le=_MONTH_SECONDS, strict=True)]
Source = Annotated[
    str, Matching(r"[a-z0-9_-]{1,40}", "must be up to 40 lower-case letters, digits, - and _")
]


class Addressed(Strict):
    """A message and where it goes."""

    channel: Channel
    to: Address
    content: Content | TemplateContent
    sender: Label | None = Field(None, description="Default: the only sender that is permitted")

    @field_validator("content", mode="wrap")
    @classmethod
    def _content_fits_channel(cls, content: Any, _: Any, info: ValidationInfo) -> Any:
        # Without a valid channel there is nothing to check against, and an error already.
        return read_content(info.data["channel"], content) if "channel" in info.data else content

    def identity(self) -> bytes:
        """Recipient and content. Hashes of these bytes are stored, so their form is fixed."""
        content = self.content.model_dump(mode="json", exclude_defaults=True)
        return json.dumps([fold_address(self.channel, self.to), content], sort_keys=True).encode()


class Fallback(Addressed):
    """A second notification, by another channel or sender, for when the first does not arrive."""

    after: Seconds | None = Field(None, description="Also fall back with no delivery by then")


class Request(Addressed):
    """One notification. Its identity is `source`, `channel` and `key`."""

    source: Source = Field(description="The calling service")
    key: Id = Field(description="Names the event; a repeated key sends nothing")
    purpose: Label
    priority: Priority = Priority.NORMAL
    send_at: Instant | None = None
    expires_at: Instant | None = Field(None, description="No provider call starts after this")
    track_for: Seconds | None = Field(None, description="How long to collect evidence")
    batch: Id | None = None
    customer: Id | None = Field(None, description="Your opaque id for the customer")
    summary: Label | None = Field(
        None, description="One line for operators to tell it by. It is not encrypted"
    )
    require_approval: bool = Field(False, strict=True)
    supersedes: Id | None = Field(
        None, description="Cancels unsent older notifications to this recipient with this label"
    )
    timezone: Label | None = Field(None, description="The recipient's IANA zone, for quiet hours")
    fallback: Fallback | None = None

    @field_validator("expires_at")
    @classmethod
    def _expires_after_sending(cls, expires_at: datetime, info: ValidationInfo) -> datetime:
        if (send_at := info.data.get("send_at")) and expires_at <= send_at:
            raise ValueError("must be later than send_at")
        return expires_at

    @field_validator("fallback")
    @classmethod
    def _falls_back_another_way(cls, fallback: Fallback, info: ValidationInfo) -> Fallback:
        # There is a default sender only if it is the only one, so both must be named.
        senders = {info.data.get("sender"), fallback.sender} - {None}
        if fallback.channel is info.data.get("channel") and len(senders) < 2:
            raise ValueError("must use another channel, or each must name a sender of its own")
        return fallback

    @classmethod
    def read(cls, data: bytes | Mapping[str, Any] | Request) -> Self:
        """Validate JSON or a mapping, or raise `InvalidRequest` naming each bad field."""
        try:
            if isinstance(data, bytes):
                _check_size(data)
                return cls.model_validate_json(data)
            return cls.model_validate(data)
        except ValidationError as error:
            found = [(field or "request", problem) for field, problem in problems(error)[:10]]
        (field, problem), *others = found
        raise InvalidRequest(field, "; ".join([problem, *(": ".join(other) for other in others)]))

    @property
    def workflow_id(self) -> str:
        return f"{self.source}:{self.channel}:{self.key}"

    def to_json(self) -> bytes:
        data = self.model_dump_json(exclude_defaults=True).encode()
        _check_size(data)
        return data


def same_channel_fallback_id(source: str, channel: str, key: str) -> str:
    """The mark is on the channel, which is a fixed word, so no caller's key can lead to this id."""
    return f"{source}:{channel}.fallback:{key}"


def fold_address(channel: Channel, address: str) -> str:
    """One spelling for comparing addresses. It is not for sending to."""
    address = unicodedata.normalize("NFKC", address).strip()
    if channel is Channel.EMAIL or (channel is Channel.SMS and "@" in address):
        if _PLAIN_EMAIL.fullmatch(address):  # the parser would take a fifth of a row's time
            return address.lower()
        # A name may hold anything, so the address in angle brackets is taken without parsing it.
        in_brackets = re.search(r"<([^<>]+)>$", address)
        address = in_brackets[1] if in_brackets else address
        return (parseaddr(address)[1] or address).lower()
    if channel is Channel.SMS:
        return re.sub(r"\(0\)|[^\w+:]", "", address)
    return address


def _check_size(data: bytes) -> None:
    if len(data) > MAX_REQUEST_BYTES:
        raise InvalidRequest(
            "content", f"the request is {len(data):,} bytes; the limit is {MAX_REQUEST_BYTES:,}"
        )
