"""A message as MIME bytes.

Headers are encoded here and stored raw. Given a plain string, the standard library decodes
whatever looks like an encoded word, and encodes a long URL so that no mail client can read it.
"""

import re
from collections.abc import Iterable
from email.header import Header
from email.message import EmailMessage, MIMEPart
from email.policy import SMTPUTF8
from email.utils import formatdate
from urllib.parse import quote

from activities.providers.contract import Message
from activities.providers.shared import mail, media_types
from activities.providers.shared.body import Body
from activities.recipients.addresses import mailbox
from onceward.content import Attachment, EmailContent
from onceward.errors import InvalidRequest

REFERENCE_HEADER = "X-Onceward-Reference"
ATTEMPT_HEADER = "X-Onceward-Attempt"

# Only an address can be left in UTF-8. Everything else is ASCII by the time it is stored.
_POLICY = SMTPUTF8.clone(refold_source="none")
_LONGEST_PLAIN_NAME = 200
_FILENAME_PIECE = 20
_LONGEST_UNFOLDED = 900
_FOLDED_WIDTH = 78


def message_id(message: Message[EmailContent]) -> str:
    """The same on every attempt, so that a mailbox can tell a repeat."""
    return f"{message.reference}@{mailbox(message.from_).email.rpartition('@')[2]}"


def require_ascii_labels(content: EmailContent) -> None:
    """A part's headers have no encoding for these."""
    if not all(f"{one.content_type}{one.content_id}".isascii() for one in content.attachments):
        raise InvalidRequest("content.attachments", "content_type and content_id must be ASCII")


async def render(message: Message[EmailContent], body: Body) -> bytes:
    """With one of the body's stand-ins for each file."""
    content = message.content
    headers = {
        "From": _addresses([message.from_]),
        "To": _addresses([message.to]),
        "Cc": _addresses(content.cc),
        "Reply-To": _addresses([content.reply_to] if content.reply_to else []),
        "Subject": _text("Subject", content.subject),
        "Date": formatdate(usegmt=True).replace("GMT", "+0000"),
        "Message-ID": f"<{message_id(message)}>",
        REFERENCE_HEADER: message.reference,
        ATTEMPT_HEADER: str(message.attempt),
        "MIME-Version": "1.0",
    }
    root = EmailMessage(_POLICY)
    for name, value in headers.items():
        if value:
            root.set_raw(name, value)
    _add_parts(root, content, [await _file(one, body) for one in content.attachments])
    # Last, since adding the parts would remove a Content-Language.
    for name, value in mail.extra_headers(content).items():
        root.set_raw(name, _text(name, value))
    return root.as_bytes()


def _add_parts(root: MIMEPart, content: EmailContent, files: list[MIMEPart]) -> None:
    root.set_content(
        content.text or content.html,
        subtype="plain" if content.text else "html",
        cte="quoted-printable",
    )
    html = root
    if content.text and content.html:
        html = MIMEPart(_POLICY)
        html.set_content(content.html, subtype="html", cte="quoted-printable")
        root.make_alternative()
        root.attach(html)
    inline = [one for one in files if "Content-ID" in one and content.html]
    if inline:
        html.make_related()
        for attachment in inline:
            html.attach(attachment)
    if attached := [one for one in files if one not in inline]:
        root.make_mixed()
        for attachment in attached:
            root.attach(attachment)


async def _file(attachment: Attachment, body: Body) -> MIMEPart:
    media_type = await media_types.with_charset(attachment)
    if media_type.lower().startswith(("message/", "multipart/")):  # MIME forbids base64 for these
        media_type = "application/octet-stream"
    part = MIMEPart(_POLICY)
    part.set_raw("Content-Type", media_type)
    part.set_raw("Content-Transfer-Encoding", "base64")
    part.set_payload(body.stand_in(attachment))
    disposition = "inline" if attachment.content_id else "attachment"
    part.set_raw("Content-Disposition", f"{disposition};\n {_filename(attachment.filename)}")
    if attachment.content_id:
        part.set_raw("Content-ID", f"<{attachment.content_id}>")
    return part


def _filename(name: str) -> str:
    if re.fullmatch(r"[\w .,()+-]+", name, re.ASCII):
        return f'filename="{name}"'
    # RFC 2231, in pieces, since one character can take twelve.
    pieces = [
        quote(name[start : start + _FILENAME_PIECE], safe="")
        for start in range(0, len(name), _FILENAME_PIECE)
    ]
    pieces[0] = f"utf-8''{pieces[0]}"
    return ";\n ".join(f"filename*{number}*={piece}" for number, piece in enumerate(pieces))


def _is_plain(text: str) -> bool:
    return text.isascii() and "=?" not in text


def _text(header: str, value: str) -> str:
    holds_urls = header.lower().startswith("list-") and value.isascii()
    if holds_urls or _is_plain(value):
        return value if len(value) <= _LONGEST_UNFOLDED else _folded(header, value)
    return Header(value, "utf-8", header_name=header).encode()


def _folded(header: str, value: str) -> str:
    """Only line breaks are added, each before a space, so that unfolding gives the value back."""
    first, *words = re.findall(r"[ \t]*[^ \t]+", value)
    lines = [f"{header}: {first}"]
    for word in words:
        if len(lines[-1]) + len(word) > _FOLDED_WIDTH:
            lines.append("")
        lines[-1] += word
    return "\n".join(lines).removeprefix(f"{header}: ")


def _addresses(addresses: Iterable[str]) -> str:
    return ",\n ".join(map(_address, addresses))


def _address(address: str) -> str:
    box = mailbox(address)
    if not box.name or (_is_plain(box.name) and len(box.name) <= _LONGEST_PLAIN_NAME):
        return str(box)
    return f"{Header(box.name, 'utf-8', header_name='Reply-To').encode()} <{box.email}>"
