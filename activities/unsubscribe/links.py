"""A request's unsubscribe link, and the mail headers that carry it."""

import re
from dataclasses import dataclass
from urllib.parse import urlsplit

from activities.database.data_key import DataKey
from activities.providers.shared.proxies import is_loopback
from activities.settings.model import Settings
from activities.unsubscribe.tokens import Subscription, blank_token, make_token
from onceward.content import Channel, EmailContent, TemplateContent
from onceward.request import Request, fold_address

PATH = "/u"
VARIABLE = "unsubscribe_url"
# With the longest address and topic, the header then still fits a line of 998 characters.
_LONGEST_PUBLIC_URL = 300


@dataclass(frozen=True)
class Link:
    url: str
    one_click: bool = True


def topic_of(request: Request, settings: Settings) -> str | None:
    """None if the request gets no link. A webhook has no reader who could follow one."""
    purpose = settings.purposes.get(request.purpose)
    has_link = settings.gateway.public_url and request.channel is not Channel.WEBHOOK
    return purpose.topic if purpose and has_link else None


def link_for(
    request: Request, to: str, settings: Settings, data_key: DataKey | None
) -> Link | None:
    """For the normalised address `to`. Without the data key, the link's token is blank."""
    if not (topic := topic_of(request, settings)):
        return None
    given = dict(request.content)
    has_copies = bool(given.get("cc") or given.get("bcc"))
    subscription = Subscription(
        request.channel, fold_address(request.channel, to), topic, has_copies
    )
    token = make_token(data_key, subscription) if data_key else blank_token(subscription)
    return Link(f"{settings.gateway.public_url}{PATH}/{token}", one_click=not has_copies)


def with_variable(content: TemplateContent, link: Link) -> TemplateContent:
    """The caller's own variable wins, and after it the caller's own `unsubscribe_url` field."""
    if content.variables.get(VARIABLE) is not None:
        return content
    url = (content.model_extra or {}).get("unsubscribe_url") or link.url
    return content.model_copy(update={"variables": content.variables | {VARIABLE: url}})


def with_headers(request: Request, link: Link | None) -> Request:
    """An email gains the link in its headers, and as a variable of its provider's template."""
    content = request.content
    if not link or not isinstance(content, EmailContent):
        return request
    if (template := content.provider_template) and template.variables.get(VARIABLE) is None:
        variables = template.variables | {VARIABLE: content.unsubscribe_url or link.url}
        template = template.model_copy(update={"variables": variables})
        content = content.model_copy(update={"provider_template": template})
    return request.model_copy(update={"content": _with_link_headers(content, link)})


def _with_link_headers(content: EmailContent, link: Link) -> EmailContent:
    """The caller's own unsubscribe URL or header wins."""
    if content.unsubscribe_url or "list-unsubscribe" in map(str.lower, content.headers):
        return content
    headers = {
        name: value
        for name, value in content.headers.items()
        if name.lower() != "list-unsubscribe-post"
    }
    if link.one_click:
        return content.model_copy(update={"headers": headers, "unsubscribe_url": link.url})
    # With no List-Unsubscribe-Post, a mail app opens the page, which asks who is reading.
    headers["List-Unsubscribe"] = f"<{link.url}>"
    return content.model_copy(update={"headers": headers})


def public_url_problem(url: str) -> str | None:
    """Why links cannot start with this URL, if they cannot."""
    parts = urlsplit(url)
    if parts.scheme != "https" and not is_loopback(parts.hostname or ""):
        return "must start with https:// (http:// is only for 127.0.0.1 and localhost)"
    if not re.fullmatch(r"[\w.~:/%\[\]-]+", url, re.ASCII) or len(url) > _LONGEST_PUBLIC_URL:
        return f"must be a host and a path, in at most {_LONGEST_PUBLIC_URL} ASCII characters"
    return None
