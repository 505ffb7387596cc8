"""Teams, Discord, Telegram and other services. Apprise writes the request, and we make it."""

from typing import Annotated, cast

import httpx
from pydantic import AfterValidator, Field, SecretStr

from activities.providers.contract import (
    Answer,
    Capabilities,
    Message,
    ProviderSettings,
    Scope,
)
from activities.providers.http import HttpAdapter, NotSent, Response, by_status
from activities.providers.shared.apprise_plugin import Plugin
from activities.providers.shared.apprise_text import dialect_of
from activities.setting_types import BaseUrl, Name, Secret
from onceward.content import Channel, ChatContent
from onceward.errors import InvalidRequest
from onceward.record import Outcome

_TRIAL_TEXT = "OncewardTrial"
_TRIAL_RESPONSE = Response(200, httpx.Headers(), b"{}")


def _sends_with_one_request(url: SecretStr) -> SecretStr:
    """Tries the plugin out. Nothing leaves the process."""
    plugin = Plugin(url.get_secret_value())
    try:
        made = plugin.run(_TRIAL_TEXT, _TRIAL_RESPONSE).written
    except Exception:  # its text could quote the URL
        made = []
    if len(made) > 1 or len(plugin.limits) > 1:
        raise ValueError("needs several requests for a message. Give each target its own name")
    if not made or _TRIAL_TEXT not in f"{made[0].url} {made[0].body!r}":
        raise ValueError("names no target, or needs a login or a lookup before it can send")
    return url


class AppriseSettings(ProviderSettings):
    destinations: dict[Name, Annotated[Secret, AfterValidator(_sends_with_one_request)]] = Field(
        min_length=1
    )
    base_url: BaseUrl | None = None
    """In place of the scheme and host of every request."""


class Apprise(HttpAdapter[AppriseSettings, ChatContent]):
    title = "Apprise"
    Settings = AppriseSettings
    capabilities = Capabilities(
        channel=Channel.CHAT, options=frozenset({"text"}), routes_fail_alone=True
    )

    def __init__(self, settings: AppriseSettings, webhook_url: str | None = None) -> None:
        super().__init__(settings, webhook_url)
        self._plugins = {
            name: Plugin(url.get_secret_value()) for name, url in settings.destinations.items()
        }

    def normalise(self, to: str) -> str:
        # Never a URL: a request must not be able to aim a worker at an address of its choice.
        if to not in self._plugins:
            raise ValueError("is not the name of a destination in the provider's settings")
        return to

    def check(self, message: Message[ChatContent]) -> None:
        limits, text = self._plugins[message.to].limits, self._escaped(message)
        size, unit = len(text), "characters"
        if limits.maxlen_in_bytes:
            size, unit = len(text.encode()), "bytes"
        if 0 < (longest := limits.body_maxlen - limits.body_reserved) < size:
            why = f"is {size:,} {unit} once escaped, and this destination takes {longest:,}"
            raise InvalidRequest("content.text", why)
        if 0 < limits.body_max_line_count <= text.rstrip().count("\n"):
            why = f"has more than the {limits.body_max_line_count} lines of this destination"
            raise InvalidRequest("content.text", why)

    def route(self, message: Message[ChatContent]) -> str:
        return message.to

    async def build(self, message: Message[ChatContent]) -> httpx.Request:
        if (plugin := self._plugins.get(message.to)) is None:
            why = "the destination is no longer in the settings"
            raise NotSent(Answer(Outcome.ACCOUNT_FAULT, "no_destination", why, scope=Scope.ROUTE))
        if not (made := plugin.run(self._escaped(message)).written):
            why = "Apprise wrote no request for this text"
            raise NotSent(Answer(Outcome.REJECTED, "not_written", why, recognised=False))
        url = httpx.URL(made[0].url or "")
        if self.settings.base_url:
            url = httpx.URL(self.settings.base_url + url.raw_path.decode())
        headers, body = cast("dict[str, str]", made[0].headers), cast("bytes", made[0].body)
        request = httpx.Request(made[0].method or "", url, headers=dict(headers), content=body)
        return dialect_of(plugin.name).amend(request, message.content.text)

    def judge(self, response: Response, message: Message[ChatContent]) -> Answer:
        # The body is never kept, as it may quote the URL.
        if response.ok:
            # Some services report a failure in the body of a 200, which only the plugin can read.
            if self._plugins[message.to].run(self._escaped(message), response).succeeded:
                return Answer(Outcome.ACCEPTED)
            return Answer(Outcome.UNKNOWN, "not_confirmed", "Apprise saw no success in the answer")
        if response.status == 503:  # we cannot know that this service means "send it again"
            return Answer(Outcome.UNKNOWN, "http_503", maybe_sent=True)
        is_refusal = response.status in (400, 422)
        return by_status(response, is_refusal and f"http_{response.status}", scope=Scope.ROUTE)

    def _escaped(self, message: Message[ChatContent]) -> str:
        return dialect_of(self._plugins[message.to].name).escape(message.content.text)
