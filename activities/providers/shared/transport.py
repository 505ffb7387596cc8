"""One HTTP request and its response, with no retry, no redirect and no cookies."""

import asyncio
import json
import math
import ssl
import time
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import httpx

from activities.providers.contract import ProviderSettings
from activities.providers.shared.connection_pool import ConnectionPool
from activities.providers.shared.deadline_connection import DeadlineConnection
from activities.providers.shared.proxies import proxy_for
from activities.providers.shared.upload import Upload, is_streamed

MAX_BODY_BYTES = 8 * 1024 * 1024
DEADLINE = "onceward_deadline"
"""In a request's `extensions`: the Unix time from which the request may no longer be written."""
_DEADLINE_MARGIN_SECONDS = 10


@dataclass(frozen=True)
class Response:
    status: int
    headers: httpx.Headers
    body: bytes
    """As much as arrived."""

    @property
    def ok(self) -> bool:
        return 200 <= self.status < 300

    @cached_property
    def data(self) -> dict[str, Any]:
        """The JSON object in the body; empty if it is cut off or is something else."""
        with suppress(ValueError, RecursionError):
            if isinstance(parsed := json.loads(self.body), dict):
                return parsed
        return {}


class Transport:
    """Holds no connection until its first request."""

    def __init__(self, settings: ProviderSettings, *, http2_only: bool) -> None:
        self._settings, self._http2_only = settings, http2_only
        self._pools: dict[tuple[str, bytes], ConnectionPool] = {}

    async def exchange(self, request: httpx.Request, give_up_at: float) -> Response:
        """`give_up_at` is on the event loop's clock.

        `httpx.ConnectError` and `httpx.ConnectTimeout` mean that no whole request was written.
        """
        request.headers.setdefault("user-agent", "onceward")
        request.extensions["timeout"] = httpx.Timeout(None).as_dict()
        # A pool gives up at the provider's timeout, so it is safe for a deadline well past that.
        # An upload is given longer, and on its own connection it delays no other call.
        deadline, timeout = request.extensions.get(DEADLINE, math.inf), self._settings.timeout
        allowed = give_up_at - asyncio.get_running_loop().time()
        upload = Upload(request, deadline) if is_streamed(request) else None
        is_upload = upload or allowed > timeout + 1
        if not is_upload and deadline - time.time() > timeout + _DEADLINE_MARGIN_SECONDS:
            return await _exchange(self._pool_for(request.url), request, give_up_at)
        connect_seconds = min(allowed, timeout) / 2
        async with DeadlineConnection(
            deadline,
            connect_seconds,
            proxy_for(request.url),
            self._tls,
            http2_only=self._http2_only,
        ) as connection:
            try:
                return await _exchange(connection, request, give_up_at)
            except TimeoutError, httpx.ReadError:
                if upload:
                    upload.raise_if_unfinished()
                raise

    async def close(self) -> None:
        while self._pools:
            await self._pools.popitem()[1].aclose()

    def _pool_for(self, url: httpx.URL) -> ConnectionPool:
        """A replaced pool finishes its calls. Its connections close with its last reference."""
        pool = self._pools.get(server := (url.scheme, url.netloc))
        if pool is None or pool.is_suspect:
            pool = ConnectionPool(self._settings, proxy_for(url), http2_only=self._http2_only)
            self._pools[server] = pool
        return pool

    @cached_property
    def _tls(self) -> ssl.SSLContext:
        """Trusts the same authorities as a pool: the system's, or those in SSL_CERT_FILE."""
        context = ssl.create_default_context()
        context.verify_flags &= ~ssl.VERIFY_X509_STRICT  # a pool does not ask for it
        return context


async def _exchange(
    connection: httpx.AsyncBaseTransport, request: httpx.Request, give_up_at: float
) -> Response:
    async with asyncio.timeout_at(give_up_at):
        response = await connection.handle_async_request(request)
    body = bytearray()
    try:
        async with asyncio.timeout_at(give_up_at):
            async for chunk in response.aiter_raw():
                body += chunk
                if len(body) > MAX_BODY_BYTES:
                    break
    except OSError, httpx.HTTPError:  # OSError covers timeouts and TLS errors
        pass
    finally:
        await response.aclose()
    return Response(response.status_code, response.headers, bytes(body))
