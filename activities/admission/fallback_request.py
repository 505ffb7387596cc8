"""The request of a notification's fallback."""

from datetime import datetime

from onceward.request import Request

_SHARED_WITH_FALLBACK = {
    "source",
    "key",
    "purpose",
    "priority",
    "track_for",
    "batch",
    "customer",
    "supersedes",
    "timezone",
}


def fallback_of(request: Request, deadline: datetime | None = None) -> Request:
    assert request.fallback
    return Request.read(
        request.model_dump(include=_SHARED_WITH_FALLBACK)
        | request.fallback.model_dump(exclude={"after"}, exclude_defaults=True)
        | {"expires_at": deadline}
    )
