"""What all HTTP providers share: one call, no retry, no redirect, and what a failure proves."""

import asyncio
import base64
import math
import time
from abc import abstractmethod
from collections.abc import Awaitable, Mapping
from dataclasses import dataclass, field, replace
from email.utils import parsedate_to_datetime
from typing import Any, ClassVar, Literal

import httpx
from pydantic import SecretStr

from activities.providers.contract import (
    TOO_LATE,
    Adapter,
    Answer,
    Diagnosis,
    LookupFailed,
    Message,
    Pace,
    ProviderSettings,
    Scope,
)
from activities.providers.shared.deadline_connection import TooLate
from activities.providers.shared.transport import DEADLINE, Transport
from activities.providers.shared.transport import Response as Response
from onceward.content import Content
from onceward.record import Outcome

ACCEPT_JSON = {"accept": "application/json"}
MAX_WAIT_SECONDS = 3600
_CREDIBLE_WAIT_SECONDS = 2 * 24 * 3600


class NotSent(Exception):
    """Raise from `build` when the send cannot be made, such as for want of a token."""

    def __init__(self, answer: Answer) -> None:
        self.answer = answer


@dataclass(frozen=True)
class Api:
    """Where a provider's API is, and the headers that every request to it carries."""

    base_url: str
    headers: Mapping[str, str] = field(repr=False)

    def request(self, method: str, path: str, **options: Any) -> httpx.Request:
        """`path` starts with a slash. The options are those of `httpx.Request`."""
        headers = {**self.headers, **options.pop("headers", {})}
        return httpx.Request(method, self.base_url + path, headers=headers, **options)


def bearer_auth(token: SecretStr) -> dict[str, str]:
    return {"authorization": f"Bearer {token.get_secret_value()}"}


def basic_auth(user: str, password: SecretStr) -> dict[str, str]:
    pair = f"{user}:{password.get_secret_value()}".encode()
    return {"authorization": f"Basic {base64.b64encode(pair).decode()}"}


def wait_seconds(value: str | None, *, epoch: bool = False) -> float | None:
    """Read a wait header: seconds (a Unix time if `epoch`) or an HTTP date. Never raises."""
    if not value:
        return None
    try:
        seconds = float(value) - (time.time() if epoch else 0)
    except ValueError:
        try:
            seconds = parsedate_to_datetime(value).timestamp() - time.time()
        except ValueError, OverflowError:
            return None
    if seconds > _CREDIBLE_WAIT_SECONDS:  # a mistake, which must not hold every code for an hour
        return 60
    return None if math.isnan(seconds) else min(max(seconds, 0), MAX_WAIT_SECONDS)


def by_status(
    response: Response, code: object = None, detail: object = "", scope: Scope = Scope.PROVIDER
) -> Answer:
    """The usual reading of a failed call, for when the provider's own table says no more.

    Pass `detail` or `code` only if the body was the provider's own error. A bare 4xx may be a
    proxy's page or a wrong `base_url`, and must not reject message after message for good.

    Only a 413 is a recognised refusal, since providers answer 400 and 422 for faults of the
    account too. Set `recognised` on the errors that are known to be about the message.
    """
    status = response.status
    if status == 429:
        outcome = Outcome.RATE_LIMITED
    elif status == 503:
        outcome = Outcome.RETRYABLE
    elif not 400 <= status < 500 or status in (408, 499):
        outcome = Outcome.UNKNOWN
    elif status == 413 or (status in (400, 422) and (code or detail)):
        outcome = Outcome.REJECTED
    else:
        outcome = Outcome.ACCOUNT_FAULT
    if status == 403 and not (code or detail) and scope is Scope.PROVIDER:
        scope = Scope.SENDER  # a firewall may object to one message's text
    return Answer(
        outcome,
        str(code or f"http_{status}"),
        str(detail or ""),
        maybe_sent=status == 503,
        scope=scope,
        recognised=status == 413,
    )


class HttpAdapter[S: ProviderSettings, C: Content](Adapter[S, C]):
    """An adapter that only has to build a request and judge the response."""

    http2_only: ClassVar[bool] = False

    def __init__(self, settings: S, webhook_url: str | None = None) -> None:
        super().__init__(settings, webhook_url)
        self._transport = Transport(settings, http2_only=self.http2_only)

    @abstractmethod
    async def build(self, message: Message[C]) -> httpx.Request:
        """Return the request that sends the message, without making it.

        Any exception here means that nothing was sent. Raise `NotSent` to choose the answer.
        """

    @abstractmethod
    def judge(self, response: Response, message: Message[C]) -> Answer:
        """Return what the response proves. Its body may be cut off, or be a proxy's page.

        Return `ACCEPTED` only for the provider's documented success, and start from `by_status`
        for the rest. An exception counts as unknown.
        """

    def stated_wait(self, headers: httpx.Headers) -> float | None:
        """Return the seconds that these headers ask us to wait, or None if they name no wait."""
        return wait_seconds(headers.get("retry-after"))

    async def ping_request(self) -> httpx.Request | None:
        """Return a cheap, documented request that cannot send, or None if there is none.

        Like `build`, it may raise `NotSent`.
        """
        return None

    async def ping(self) -> bool | None:
        give_up_at = asyncio.get_running_loop().time() + self.settings.timeout
        try:
            async with asyncio.timeout_at(give_up_at):
                request = await self.ping_request()
            if request is None:
                return None
            return (await self.exchange(request, give_up_at)).status < 500
        except NotSent as refusal:  # refused credentials are no outage
            return refusal.answer.outcome is not Outcome.RETRYABLE
        except TimeoutError, httpx.HTTPError:
            return False

    async def send(self, message: Message[C]) -> Answer:
        give_up_at = asyncio.get_running_loop().time() + self.settings.timeout
        try:
            async with asyncio.timeout_at(give_up_at):
                request = await self.build(message)
        except NotSent as refusal:
            return refusal.answer
        except Exception as error:
            return Answer(Outcome.RETRYABLE, "not_built", type(error).__name__)
        if time.time() >= message.deadline.timestamp():  # fetching a token takes time
            return Answer(Outcome.RETRYABLE, TOO_LATE, "the deadline passed before the call")
        request.extensions[DEADLINE] = message.deadline.timestamp()
        try:
            response = await self.exchange(request, give_up_at)
        except TooLate as error:
            return Answer(Outcome.RETRYABLE, TOO_LATE, str(error))
        except (httpx.ConnectError, httpx.ConnectTimeout) as error:
            return Answer(Outcome.RETRYABLE, "no_connection", _root_cause(error))
        except TimeoutError, httpx.TimeoutException:
            return Answer(Outcome.UNKNOWN, "timeout", "no answer in time")
        except httpx.HTTPError as error:
            return Answer(Outcome.UNKNOWN, "connection_lost", type(error).__name__)
        answer = self.judge(response, message)
        if answer.wait is None and answer.outcome is not Outcome.ACCEPTED:
            return replace(answer, wait=self.stated_wait(response.headers))
        return answer

    async def exchange(self, request: httpx.Request, give_up_at: float | None = None) -> Response:
        """One request. Once the status has arrived, a broken body no longer raises."""
        give_up_at = give_up_at or asyncio.get_running_loop().time() + self.settings.timeout
        return await self._transport.exchange(request, give_up_at)

    async def fetch(self, request: httpx.Request) -> Response:
        """The response to a read-only call, whatever its status, or `LookupFailed`."""
        try:
            return await self.exchange(request)
        except (TimeoutError, httpx.HTTPError) as error:
            raise LookupFailed(f"no answer ({type(error).__name__})") from None

    async def look_up(
        self, request: httpx.Request, pace: Pace | None = None, *, missing_ok: bool = False
    ) -> Mapping[str, Any]:
        """The JSON object that a read-only call returns, or `LookupFailed`."""
        if pace:
            await pace()
        response = await self.fetch(request)
        if response.status == 429:
            raise LookupFailed("HTTP 429", wait=self.stated_wait(response.headers) or 5)
        if response.status == 404 and missing_ok:
            return {}
        if not response.ok:
            raise LookupFailed(f"HTTP {response.status}")
        if not response.data:
            raise LookupFailed("the answer was not readable")
        return response.data

    async def close(self) -> None:
        await self._transport.close()


async def diagnosis(subject: Literal["credentials", "lookup"], call: Awaitable[Any]) -> Diagnosis:
    """Make a read-only call, and report its `LookupFailed` as the problem."""
    try:
        await call
    except LookupFailed as failure:
        return Diagnosis(subject, str(failure))
    return Diagnosis(subject)


def _root_cause(error: Exception) -> str:
    # The transport's message starts with the URL, which may hold a device token or a secret.
    return str(error).rpartition(": ")[2] if "://" in str(error) else str(error)
