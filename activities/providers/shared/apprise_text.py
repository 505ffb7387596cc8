"""Keeps a message's text from becoming markup or a ping, where Apprise's own escaping does not."""

import json
import re
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import httpx

# It ends before any character with which a link could hide behind other words.
_LINK = r"https?://[^\s<>\[\]()*|`\\]+"
_MARKDOWN = re.compile(rf"({_LINK})|[\\*_~`|\[\]<>#]|^ *[-+]|^ *\d+\.(?= )", re.MULTILINE)
_PING = re.compile(
    r"(?<![^\W_])@(?=\**(?:all|channel|everyone|here|room|stream|topic)(?![^\W_]))"
    r"|<(?=[@!]|users/)",
    re.IGNORECASE,
)
_ZERO_WIDTH_SPACE = "\u200b"
_SUPPRESS_EMBEDS = 1 << 2


def _without_markdown(text: str) -> str:
    """A link stays as it is, since a backslash would break it."""
    return _MARKDOWN.sub(lambda found: found[1] or f"{found[0][:-1]}\\{found[0][-1]}", text)


def _without_pings(text: str) -> str:
    return _PING.sub(rf"\g<0>{_ZERO_WIDTH_SPACE}", text)


def _for_discord(request: httpx.Request, _: str) -> httpx.Request:
    body = json.loads(request.content)
    # To show a preview Discord visits the link, which would use up a one-time link.
    body["flags"] = body.get("flags", 0) | _SUPPRESS_EMBEDS
    # Without `wait` in the query, Discord answers with a success even if it drops the message.
    return httpx.Request("POST", request.url.copy_set_param("wait", "true"), json=body)


def _for_teams(request: httpx.Request, text: str) -> httpx.Request:
    """Apprise writes a TextBlock, which is always Markdown. A RichTextBlock never is."""
    runs: list[dict[str, Any]] = []
    # A run also ends inside `{{`, or Teams would fill in {{DATE(...)}}.
    for part in filter(None, re.split(rf"({_LINK}(?<![.,:;!?'\"]))|(?<={{)(?={{)", text)):
        link = {"selectAction": {"type": "Action.OpenUrl", "url": part}}
        runs.append({"type": "TextRun", "text": part} | (link if re.match(_LINK, part) else {}))
    body = json.loads(request.content)
    card = body["attachments"][0]["content"]
    card["body"] = [{"type": "RichTextBlock", "inlines": runs}]
    card["msteams"].pop("entities", None)  # the mentions that Apprise found in the text
    return httpx.Request("POST", request.url, json=body)


def _for_telegram(request: httpx.Request, text: str) -> httpx.Request:
    """Without a `parse_mode` the text needs no escapes, and keeps its spaces."""
    body = json.loads(request.content) | {"text": text}
    del body["parse_mode"]
    return httpx.Request("POST", request.url, json=body)


@dataclass(frozen=True)
class Dialect:
    escape: Callable[[str], str] = str
    """Applied to the text before Apprise gets it."""
    amend: Callable[[httpx.Request, str], httpx.Request] = lambda request, _: request
    """Applied to the request that Apprise wrote, with the text."""


_BY_PLUGIN = {
    "discord": Dialect(_without_markdown, _for_discord),
    "workflows": Dialect(amend=_for_teams),
    "telegram": Dialect(amend=_for_telegram),
    "mattermost": Dialect(lambda text: _without_markdown(_without_pings(text))),
}


def dialect_of(plugin: str) -> Dialect:
    return _BY_PLUGIN.get(plugin, Dialect(_without_pings))
