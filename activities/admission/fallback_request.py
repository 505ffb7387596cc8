"""The request of a notification's fallback."""

import hashlib
from datetime import datetime

from onceward.fields import MAX_LABEL
from onceward.request import Request, same_channel_fallback_id

_SHARED_WITH_FALLBACK = {
    "source",
    "key",
    "purpose",
    "priority",
    "track_for",
    "batch",
    "customer",
    "summary",
    "supersedes",
    "timezone",
}


class _OnTheSameChannel(Request):
    """The first notification has the usual id for this source, channel and key."""

    @property
    def workflow_id(self) -> str:
        return same_channel_fallback_id(self.source, self.channel, self.key)


def fallback_of(request: Request, deadline: datetime | None = None) -> Request:
    assert request.fallback
    fields = (
        request.model_dump(include=_SHARED_WITH_FALLBACK)
        | request.fallback.model_dump(exclude={"after"}, exclude_defaults=True)
        | {"expires_at": deadline}
    )
    if request.fallback.channel is not request.channel:
        return Request.read(fields)
    label = request.supersedes and _own_label(request.supersedes)
    return _OnTheSameChannel.read(fields | {"supersedes": label})


def _own_label(label: str) -> str:
    """A fallback starts late, so under the same label it would cancel a newer notification."""
    if len(own := f"fallback:{label}") <= MAX_LABEL:
        return own
    # Cut short, two labels could become one and cancel each other's fallbacks.
    return f"fallback:{hashlib.sha256(label.encode()).hexdigest()}"
