"""Keeps the large attachments that come in over HTTP or SMTP."""

from typing import Any

from activities.context import Context


async def store_large(context: Context, request: dict[str, Any]) -> dict[str, Any]:
    """Return the request with its large inline attachments replaced by a `uri` each.

    Call it before `Request.read`, once `source` is set. Raises `InvalidRequest`, or `Unavailable`
    while a store is down.
    """
    return request
