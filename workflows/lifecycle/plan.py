"""What `admit` settles for one run. Settings reach a workflow only through these models."""

from datetime import datetime
from typing import Literal

from pydantic import BaseModel

from onceward.content import Channel
from onceward.record import Resend, State
from onceward.request import Priority

LIFECYCLE_VERSION = 2
"""Raise it when the same history would lead to other steps. See `RunState.version`."""

OnUnknown = Literal["review", "resend_if_absent", "resend"]
"""From the most cautious to the least."""


class FileMark(BaseModel):
    """What an attachment's `uri` led to, so that a change of the file can be noticed."""

    size: int
    version: str
    digest: str | None = None
    """Of the bytes. Once it is known, `version` no longer counts."""


class Plan(BaseModel):
    version: int
    source: str
    key: str
    channel: Channel
    priority: Priority
    purpose: str
    sender: str
    provider: str
    """The sender's first choice."""
    to: str
    """Masked."""
    to_digest: str
    address_hash: str | None = None
    """Under the database's data key. None if that could not be read."""
    fingerprint: str
    deadline: datetime
    track_for: float
    call_timeout: float
    send_at: datetime | None = None
    summary: str | None = None
    template: str | None = None
    batch: str | None = None
    customer: str | None = None
    resend: Resend | None = None
    has_fallback: bool = False
    fallback_after: float | None = None
    fallback_digest: str | None = None
    """Like `to_digest`, so that an erasure of the fallback's address finds this run."""
    confirm_states: list[State] = []
    files: list[FileMark] = []
    """One for each attachment that has a `uri`."""


class DoubtPolicy(BaseModel):
    """How to treat a call that may have arrived."""

    settle: float = 0
    on_unknown: OnUnknown = "review"
    look_in: list[str] = []
    """The providers whose logs must all lack the message for it to count as absent."""
    accounts: dict[str, str] = {}
    """For each of them, a fingerprint of the account that the call was made with."""
    dedupe_window: float | None = None
    has_backup: bool = False
    """The sender has another provider that could carry the message."""
