"""Limits on the HTTP server's connections, so that idle and slow clients crowd out nobody."""

import asyncio
from typing import Any

from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

HEADERS_SECONDS = 10
EXCHANGE_SECONDS = 180
"""From the end of a request's headers until its response has been written."""


class ConnectionLimit:
    """When the server is full, a new connection displaces the one that has stalled longest."""

    def __init__(self, most: int) -> None:
        self._most = most
        self._open: set[asyncio.Transport] = set()
        self._awaiting_request: dict[asyncio.Transport, None] = {}  # a set, oldest first

    @property
    def is_exceeded(self) -> bool:
        """Whether a connection was admitted when there was none to displace."""
        return len(self._open) > self._most

    def admit(self, connection: asyncio.Transport) -> None:
        if len(self._open) >= self._most and self._awaiting_request:
            self.drop(next(iter(self._awaiting_request)))
        self._open.add(connection)

    def awaits_request(self, connection: asyncio.Transport) -> None:
        self._awaiting_request[connection] = None

    def has_request(self, connection: asyncio.Transport) -> None:
        self._awaiting_request.pop(connection, None)

    def drop(self, connection: asyncio.Transport) -> None:
        self.forget(connection)
        connection.abort()

    def forget(self, connection: asyncio.Transport) -> None:
        self._open.discard(connection)
        self._awaiting_request.pop(connection, None)


class LimitedProtocol(HttpToolsProtocol):
    """By itself uvicorn times out only a connection that stays silent after a response."""

    def __init__(self, limit: ConnectionLimit, **options: Any) -> None:
        super().__init__(**options)
        self._limit = limit
        self._timer: asyncio.TimerHandle | None = None

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        self._limit.admit(transport)
        self._await_request()

    def on_headers_complete(self) -> None:
        self._drop_after(EXCHANGE_SECONDS)
        super().on_headers_complete()

    def on_message_complete(self) -> None:
        super().on_message_complete()
        if not self.cycle.response_complete:  # a refusal can be sent before the body has arrived
            self._limit.has_request(self.transport)

    def on_response_complete(self) -> None:
        super().on_response_complete()
        if self in self.connections:
            self._await_request()

    def connection_lost(self, exc: Exception | None) -> None:
        super().connection_lost(exc)
        self._limit.forget(self.transport)
        if self._timer:
            self._timer.cancel()

    def _await_request(self) -> None:
        self._limit.awaits_request(self.transport)
        self._drop_after(HEADERS_SECONDS)

    def _drop_after(self, seconds: float) -> None:
        if self._timer:
            self._timer.cancel()
        self._timer = self.loop.call_later(seconds, self._limit.drop, self.transport)
