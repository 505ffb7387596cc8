"""The reusable connections to one server, and how to tell that they have stopped working."""

import asyncio
import time

import httpx
from pyqwest import HTTPTransport, HTTPVersion, Proxy, StreamError, StreamErrorCode
from pyqwest.httpx import AsyncPyqwestTransport

from activities.providers.contract import ProviderSettings

_SHORTEST_SUSPECT_SILENCE_SECONDS = 0.5
# Given no proxy, pyqwest would take one from the environment. This one applies to no host.
_DIRECT = Proxy("http://unused.invalid", no_proxy="*,0.0.0.0/0,::/0")


class ConnectionPool(httpx.AsyncBaseTransport):
    """A firewall or proxy can drop a connection's traffic and leave the connection open.

    HTTP/2 puts every call on one connection, so all later calls would be lost. pyqwest cannot
    drop a single connection, so the caller replaces the whole pool once it `is_suspect`.
    """

    def __init__(self, settings: ProviderSettings, proxy: str | None, *, http2_only: bool) -> None:
        # Costs a tenth of the CPU of httpx's own transport.
        self._connections = HTTPTransport(
            follow_redirects=False,
            proxy=proxy or _DIRECT,
            # pyqwest writes from its own threads, which could act before asyncio's timeout does
            # when a frozen process resumes.
            timeout=settings.timeout,
            # Shorter than the whole timeout, so that a dead host reads as certainly unsent.
            connect_timeout=settings.timeout / 2,
            # Reusing a connection just as the server closes it looks like a lost answer.
            # HTTP/2 closes with notice, and Apple asks for lasting connections.
            pool_idle_timeout=600 if http2_only else 2,
            pool_max_idle_per_host=settings.concurrency,
            tls_include_system_certs=True,
            use_system_dns=True,
            http_version=HTTPVersion.HTTP2 if http2_only else None,
            enable_otel=False,  # its spans would hold URLs, and some URLs hold addresses
        )
        self._httpx = AsyncPyqwestTransport(self._connections)
        self._unanswered = 0
        self._silent_since = 0.0
        self._slowest_recent_answer: float | None = None
        self._lost_a_call = False

    @property
    def is_suspect(self) -> bool:
        """Whether a call got no answer, or answers have stopped for much longer than usual.

        The second test spares the calls that would start while the first waits for its timeout.
        """
        if self._lost_a_call:
            return True
        if not self._unanswered or self._slowest_recent_answer is None:
            return False
        limit = max(_SHORTEST_SUSPECT_SILENCE_SECONDS, 2 * self._slowest_recent_answer)
        return time.monotonic() - self._silent_since > limit

    async def handle_async_request(self, request: httpx.Request) -> httpx.Response:
        began = time.monotonic()
        if not self._unanswered:
            self._silent_since = began
        self._unanswered += 1
        try:
            response = await self._httpx.handle_async_request(request)
        except asyncio.CancelledError, httpx.ReadTimeout:  # asyncio's timeout, or pyqwest's
            self._lost_a_call = True
            raise
        except httpx.TransportError as error:
            if why := _why_certainly_unsent(error.__cause__):
                raise httpx.ConnectError(why) from error
            raise
        finally:
            self._unanswered -= 1
        self._silent_since = now = time.monotonic()
        self._slowest_recent_answer = max(now - began, 0.9 * (self._slowest_recent_answer or 0))
        return response

    async def aclose(self) -> None:
        """Calls in flight keep their connections until they end."""
        await self._connections.aclose()


def _why_certainly_unsent(error: BaseException | None) -> str | None:
    """Reads the errors that pyqwest reports like a lost answer, though nothing can have arrived."""
    if isinstance(error, StreamError) and error.code is StreamErrorCode.REFUSED_STREAM:
        return "the server refused the stream"  # before any processing: RFC 9113, section 8.7
    # The call gave up its own new connection to share another call's, which then closed.
    if str(error).endswith("client error (Canceled): ALPN upgraded to HTTP/2"):
        return "the connection closed before it was used"
    if str(error).endswith("tunnel error: unsuccessful"):
        return "the proxy refused to open a tunnel"
    return None
