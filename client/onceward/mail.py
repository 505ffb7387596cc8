"""Turns a MIME message into the `content` of an email request.

The recipients are left to the caller, since the envelope names them and the headers need not.
"""

import base64
import mimetypes
import re
from collections.abc import Iterator
from email.errors import (
    CloseBoundaryNotFoundDefect,
    InvalidBase64LengthDefect,
    InvalidBase64PaddingDefect,
)
from email.message import EmailMessage, MIMEPart
from email.policy import SMTPUTF8
from typing import Any, cast
from urllib.parse import unquote

from onceward.errors import InvalidRequest

# These have a field of their own, or describe one hop and are written anew for the next.
_NOT_COPIED = re.compile(
    "from|sender|to|cc|bcc|reply-to|subject|date|message-id|mime-version|content-.*|x-onceward-.*"
    # Mail programs note the envelope in these, so they can name a blind copy.
    "|(x-)?(original|envelope|apparently|rcpt)-to|x-(original-)?bcc|x-receiver"
    "|received|received-spf|return-path|delivered-to|dkim-signature|authentication-results|arc-.*",
    re.IGNORECASE,
)
_SEALED = frozenset(
    [
        "multipart/signed",
        "multipart/encrypted",
        "application/pkcs7-mime",
        "application/x-pkcs7-mime",
    ]
)
_CONTAINERS = frozenset(["multipart/mixed", "multipart/related", "multipart/alternative"])
_ENCODINGS = frozenset(["7bit", "8bit", "binary", "base64", "quoted-printable"])
_BODY_FIELDS = {"text/plain": "text", "text/html": "html"}
_MAX_DEPTH = 10


def content_of(message: EmailMessage) -> dict[str, Any]:
    """Raise `InvalidRequest` for a message that cannot be carried unchanged.

    Parse the message with `email.policy.default`. `Request.read` checks the result's limits.
    """
    try:
        content = _addressing(message) | _body(message)
        content["headers"] = _custom_headers(message) | _language(message)
    except ValueError, LookupError, AttributeError, TypeError, RecursionError:
        # The standard library parses a header when it is read, and fails in many ways.
        raise InvalidRequest("content", "the mail has a header that cannot be read") from None
    return {name: value for name, value in content.items() if value}


def _addressing(message: EmailMessage) -> dict[str, Any]:
    author = _one_address(message, "From", "content.from_address")
    if _one_address(message, "Sender", "content.headers") and (
        not author or message["Sender"].address.addr_spec != message["From"].addresses[0].addr_spec
    ):
        raise InvalidRequest("content.headers", "a Sender that differs from From cannot be carried")
    if len(message.get_all("Subject", [])) > 1:
        raise InvalidRequest("content.subject", "is given twice")
    return {
        "subject": _header_text(message.get("Subject", ""), "content.subject"),
        "from_address": author,
        "reply_to": _one_address(message, "Reply-To", "content.reply_to"),
    }


def _one_address(message: EmailMessage, name: str, field: str) -> str | None:
    found = [address for header in message.get_all(name, []) for address in header.addresses]
    if len(found) > 1:
        raise InvalidRequest(field, f"{name} can name only one address")
    return _header_text(found[0], field) if found else None


def _custom_headers(message: EmailMessage) -> dict[str, str]:
    headers: dict[str, str] = {}
    for name, value in message.items():
        if _NOT_COPIED.fullmatch(name):
            continue
        if name.lower() in map(str.lower, headers):
            raise InvalidRequest("content.headers", f"{name[:76]} is given twice")
        if text := _header_text(value, "content.headers"):
            headers[name] = text
    return headers


def _language(message: EmailMessage) -> dict[str, str]:
    """The mail's, or else its body's: libraries move the header there when a file is attached."""
    for part in message.walk():
        if language := _header_text(part.get("Content-Language", ""), "content.headers"):
            return {"Content-Language": language}
        if part.get_content_maintype() != "multipart":  # the first such part is the body
            break
    return {}


def _header_text(value: object, field: str) -> str:
    # The parser leaves raw UTF-8 as surrogates, and marks what it could not decode.
    text = str(value).encode("utf-8", "surrogateescape").decode("utf-8", "replace")
    if "\ufffd" in text:
        raise InvalidRequest(field, "is not valid in its charset")
    return text.strip()


def _body(message: EmailMessage) -> dict[str, Any]:
    body: dict[str, Any] = {}
    files = []
    for part, is_alternative in _leaves(message):
        kind = part.get_content_type()
        is_file = part.is_attachment() or part.get_filename() is not None
        field = None if is_file else _BODY_FIELDS.get(kind)
        if field and not body.get(field) and (is_alternative or not any(body.values())):
            body[field] = _text(part, f"content.{field}")
        elif is_alternative and not is_file and kind != "text/calendar":
            raise InvalidRequest(
                "content", "the alternatives can be one text, one HTML and a calendar, and no other"
            )
        else:
            files.append(part)
    html = unquote(body.get("html") or "")
    return body | {"attachments": [_file(part, n, html) for n, part in enumerate(files)]}


def _leaves(
    part: MIMEPart, is_alternative: bool = False, depth: int = 0
) -> Iterator[tuple[MIMEPart, bool]]:
    """Each part that holds data, and whether it is one of several forms of the body."""
    kind = part.get_content_type()
    if kind in _SEALED:
        raise InvalidRequest("content", "signed or encrypted mail cannot be carried unchanged")
    if part.get_content_maintype() != "multipart":
        yield part, is_alternative
        return
    if kind not in _CONTAINERS:
        raise InvalidRequest("content", "a multipart must be mixed, related or alternative")
    is_cut_off = any(isinstance(one, CloseBoundaryNotFoundDefect) for one in part.defects)
    if is_cut_off or not part.is_multipart() or depth >= _MAX_DEPTH:
        raise InvalidRequest("content", "the mail's parts are broken or nested too deeply")
    for number, child in enumerate(part.iter_parts()):
        # In a related or mixed part, the first child is the body and the rest go with it.
        inherits = is_alternative and number == 0
        yield from _leaves(child, kind == "multipart/alternative" or inherits, depth + 1)


def _data(part: MIMEPart, field: str) -> bytes:
    if part.is_multipart():  # an attached mail, which the parser has opened
        policy = SMTPUTF8.clone(refold_source="none")
        inner = cast(list[MIMEPart], part.get_payload())
        return b"".join(one.as_bytes(policy=policy) for one in inner)
    if part.get("Content-Transfer-Encoding", "7bit").strip().lower() not in _ENCODINGS:
        raise InvalidRequest(field, "has an unknown transfer encoding")
    data = cast(bytes, part.get_payload(decode=True) or b"")
    cut_short = InvalidBase64LengthDefect | InvalidBase64PaddingDefect
    if any(isinstance(defect, cut_short) for defect in part.defects):
        raise InvalidRequest(field, "is not valid base64")
    return data


def _text(part: MIMEPart, field: str) -> str | None:
    charset = part.get_content_charset("us-ascii")
    try:
        # Many programs send UTF-8 and declare nothing.
        text = _data(part, field).decode("utf-8" if charset == "us-ascii" else charset)
    except LookupError, ValueError:
        raise InvalidRequest(field, "is not valid in its charset, or that is unknown") from None
    text = text.replace("\r\n", "\n")
    if str(part.get_param("format")).lower() == "flowed":
        text = _unflowed(text, delete_space=str(part.get_param("delsp")).lower() == "yes")
    return text if text.strip() else None


def _unflowed(text: str, delete_space: bool) -> str:
    """Join the lines that the sender wrapped (RFC 3676), as the text goes on without that mark."""
    lines: list[str] = []
    open_quote = None
    for line in text.split("\n"):
        words = line.lstrip(">")
        quote, words = line.removesuffix(words), words.removeprefix(" ")
        goes_on = words.endswith(" ") and words != "-- "
        words = words[:-1] if goes_on and delete_space else words
        if open_quote == quote:
            lines[-1] += words
        else:
            lines.append(f"{quote} {words}" if quote else words)
        open_quote = quote if goes_on else None
    return "\n".join(lines)


def _file(part: MIMEPart, number: int, html: str) -> dict[str, str]:
    field, kind = f"content.attachments.{number}", part.get_content_type()
    if not (data := _data(part, field)):
        raise InvalidRequest(field, "is empty")
    if (location := part.get("Content-Location")) and unquote(location) in html:
        raise InvalidRequest(field, "the HTML must link to it by Content-ID, not Content-Location")
    name = part.get_filename() or f"attachment-{number + 1}{mimetypes.guess_extension(kind) or ''}"
    # A calendar needs its method to be shown as an invitation, and a text its charset.
    parameters = part["Content-Type"].params if "Content-Type" in part else {}
    kept = [f"{key}={parameters[key]}" for key in ("method", "charset") if parameters.get(key)]
    file = {
        "filename": _header_text(name, field),
        "content": base64.b64encode(data).decode(),
        "content_type": "; ".join([kind, *kept]),
    }
    # Some programs give every file an id. One that the HTML does not show must stay visible.
    content_id = part.get("Content-ID", "").strip().strip("<>")
    return file | {"content_id": content_id} if content_id and f"cid:{content_id}" in html else file
