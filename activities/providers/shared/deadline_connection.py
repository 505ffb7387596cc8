"""A connection for one request that must not be written after its deadline."""

import asyncio
import ssl
import time
from contextlib import AsyncExitStack
from typing import Any

import httpx

_TIMER_SLACK_SECONDS = 0.01  # a timer can fire slightly early


class TooLate(httpx.ConnectError):
    """The deadline passed before the whole request was written."""


class DeadlineConnection(httpx.AsyncBaseTransport):
    """Connects, checks the clock, and only then writes.

    pyqwest has no hook between connecting and writing, so this uses httpx's slower transport.
    """

    def __init__(
        self,
        deadline: float,
        connect_seconds: float,
        proxy: str | None,
        tls: ssl.SSLContext,
        *,
        http2_only: bool,
    ) -> None:
        """`deadline` is a Unix time."""
        self._deadline, self._connect_seconds = deadline, connect_seconds
        # With one request on the connection, HTTP/2 would gain nothing.
        self._httpx = httpx.AsyncHTTPTransport(
            verify=tls, proxy=proxy, http1=not http2_only, http2=http2_only, trust_env=False
        )
        self._cleanup = AsyncExitStack()

    async def handle_async_request(self, request: httpx.Request) -> httpx.Response:
        connecting = asyncio.timeout(min(self._connect_seconds, self._deadline - time.time()))
        writing = False

        async def on_step(step: str, details: dict[str, Any]) -> None:
            nonlocal writing
            if step.endswith(".connect_tcp.complete"):
                # httpx leaves the socket open if it is cancelled during the TLS handshake.
                self._cleanup.push_async_callback(details["return_value"].aclose)
            elif step.endswith(".send_request_headers.started"):
                if details["request"].method == b"CONNECT":  # opens the tunnel through a proxy
                    return
                if connecting.expired() or time.time() >= self._deadline:
                    raise TimeoutError
                connecting.reschedule(None)  # the answer may come after the deadline
                writing = True

        request.extensions["trace"] = on_step
        try:
            async with connecting:
                return await self._httpx.handle_async_request(request)
        except Exception as error:
            if writing:
                raise httpx.ReadError(type(error).__name__) from error
            if time.time() >= self._deadline - _TIMER_SLACK_SECONDS:
                raise TooLate("the deadline passed while connecting") from error
            raise httpx.ConnectError(str(error) or "timed out") from error

    async def aclose(self) -> None:
        async with self._cleanup:
            await self._httpx.aclose()
