"""Turns a Django email into requests, so that each recipient gets one copy."""

import copy
import hashlib
import uuid
from email import message_from_bytes, policy
from email.message import Message, MIMEPart
from email.utils import getaddresses
from typing import Any

from django.core.mail import EmailMessage

from onceward.content import Channel
from onceward.django.options import MailerOptions
from onceward.errors import InvalidRequest
from onceward.mail import content_of
from onceward.request import fold_address

_PREFIX = "x-onceward-"
_POLICY = policy.default.clone(utf8=True)
_MOST_COPIES = 20
_LONGEST_KEY = 180
# Django's defaults for DEFAULT_FROM_EMAIL and SERVER_EMAIL, which no provider would send from.
_NO_FROM = ("webmaster@localhost", "root@localhost")


def requests_of(message: EmailMessage, options: MailerOptions) -> list[dict[str, Any]]:
    fields = _fields(message, options)
    content, key = _content(message), fields.pop("key")
    return [
        fields | {"key": f"{key}/{_tag(key, to)}", "to": to, "content": content | copies}
        for to, copies in _recipients(message).items()
    ]


def _fields(message: EmailMessage, options: MailerOptions) -> dict[str, Any]:
    fields = {
        # Never made from the content: two equal password resets are two mails.
        "key": uuid.uuid4().hex,
        "purpose": options.purpose,
        "priority": options.priority,
        "sender": options.sender,
    }
    for header, value in message.extra_headers.items():
        if (name := header.lower()) in ("to", "cc", "bcc"):
            raise InvalidRequest("content.headers", f"{header} must be given as `{name}=`")
        if name.startswith(_PREFIX):
            if (field := name.removeprefix(_PREFIX)) not in fields:
                raise InvalidRequest("content.headers", f"{header} is not known")
            # As text, None would be one key for every mail that lacks one.
            fields[field] = "" if value is None else str(value).strip()
    if not 0 < len(str(fields["key"])) <= _LONGEST_KEY:
        raise InvalidRequest("key", f"must have 1 to {_LONGEST_KEY} characters")
    return fields | {"channel": Channel.EMAIL}


def _content(message: EmailMessage) -> dict[str, Any]:
    message = copy.copy(message)
    message.extra_headers = _headers(message.extra_headers)
    message.attachments = [_unchanged(attachment) for attachment in message.attachments]
    content = content_of(message.message(policy=_POLICY))
    if content.get("from_address") in _NO_FROM:
        del content["from_address"]
    # As it was given, since a parser decodes any text that looks like an encoded word.
    return content | {"subject": str(message.subject)}


def _headers(given: dict[str, Any]) -> dict[str, Any]:
    """Providers write their own Message-ID. In References, the caller's still joins a thread."""
    headers = {k: v for k, v in given.items() if not k.lower().startswith(_PREFIX)}
    names = {name.lower(): name for name in headers}
    if "message-id" in names and (own := headers.pop(names["message-id"])):
        name = names.get("references", "References")
        earlier = headers.get(name) or headers.get(names.get("in-reply-to", "")) or ""
        ids = [*str(earlier).split(), f"<{str(own).strip('<> ')}>"]
        headers[name] = " ".join(dict.fromkeys(ids))
    return headers


def _unchanged(attachment: Any) -> Any:
    """The attachment in a form that Django does not alter, and that `content_of` can read."""
    if isinstance(attachment, MIMEPart):
        return attachment
    if isinstance(attachment, Message):  # of the older `email.mime` classes
        return message_from_bytes(attachment.as_bytes(), policy=_POLICY)
    filename, content, kind = attachment
    if not (isinstance(content, str) and kind.startswith("text/")):
        return attachment
    # Given as text, its line ends would be rewritten.
    part, subtype = MIMEPart(), kind.removeprefix("text/")
    part.set_content(content.encode(), "text", subtype, disposition="attachment", filename=filename)
    part.set_param("charset", "utf-8")
    return part


def _recipients(message: EmailMessage) -> dict[str, dict[str, list[str]]]:
    """The `to` of each request, with its `cc` and `bcc`. An address counts where it is first."""
    seen: set[str] = set()
    to, cc, bcc = (_new(name, getattr(message, name), seen) for name in ("to", "cc", "bcc"))
    if len(to) == 1 and max(len(cc), len(bcc)) <= _MOST_COPIES:
        return {to[0]: {"cc": cc, "bcc": bcc}}
    # Copies that went with one of several would be lost if that one were suppressed.
    return {address: {} for address in to + cc + bcc}


def _new(field: str, addresses: list[object], seen: set[str]) -> list[str]:
    new = []
    for address in map(str, filter(None, addresses)):
        parsed = getaddresses([address])
        if len(parsed) != 1 or "@" not in parsed[0][1]:
            raise InvalidRequest(field, "each entry must be one email address")
        if (folded := fold_address(Channel.EMAIL, address)) not in seen:
            seen.add(folded)
            new.append(address)
    return new


def _tag(key: str, to: str) -> str:
    """Tells recipients apart in a workflow id, which must not show an address."""
    return hashlib.sha256(f"{key}\n{fold_address(Channel.EMAIL, to)}".encode()).hexdigest()[:16]
