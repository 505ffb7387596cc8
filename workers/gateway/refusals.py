"""Why the gateway refuses a request, and the limits on a request's body."""

import asyncio

from starlette.requests import ClientDisconnect, Request
from starlette.responses import PlainTextResponse, Response

_BODY_SECONDS = 15
REFUSALS = {
    "unverified": (401, "the signature does not verify"),
    "too_large": (413, "the body is over the gateway's limit"),
    "incomplete": (408, "the body did not arrive"),
    "unavailable": (503, "the events could not be stored; send them again"),
}


class Refused(Exception):
    def __init__(self, cause: str) -> None:
        super().__init__(cause)
        self.cause = cause

    def response(self) -> Response:
        status, text = REFUSALS[self.cause]
        return PlainTextResponse(text, status)


async def limited_body(request: Request, limit: int) -> bytes:
    """Raises `Refused` if the body is over `limit` bytes, or too slow to arrive."""
    if int(request.headers.get("content-length", 0)) > limit:
        raise Refused("too_large")
    body = bytearray()
    try:
        async with asyncio.timeout(_BODY_SECONDS):
            async for chunk in request.stream():
                body += chunk
                if len(body) > limit:
                    raise Refused("too_large")
    except TimeoutError, ClientDisconnect:
        raise Refused("incomplete") from None
    return bytes(body)
