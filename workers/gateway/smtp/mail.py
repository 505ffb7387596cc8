"""Turns a mail into one request for each of its recipients."""

import hashlib
from contextlib import suppress
from dataclasses import dataclass
from email.message import EmailMessage
from typing import Any

from activities.database.data_key import DataKey
from activities.recipients.addresses import Mailbox, mailbox
from activities.recipients.spelling import spelling
from onceward.content import Channel
from onceward.errors import InvalidRequest
from onceward.mail import content_of
from workers.gateway.smtp.parsing import parse

LONGEST_KEY = 180
_PREFIX = "x-onceward-"
_FIELDS = ("key", "purpose", "priority", "sender")


@dataclass(frozen=True)
class Mail:
    key: str
    fields: dict[str, Any]
    """What all of its requests share."""
    names: dict[str, str]
    """From To and Cc, by address in lower case."""

    def request_for(self, address: str, data_key: DataKey) -> dict[str, Any]:
        """The key does not depend on the other recipients, whom a retry may leave out."""
        # A keyed hash, since a workflow id is plain and would let a guessed address be tested.
        tag = data_key.hash_of(ascii([self.key, spelling(Channel.EMAIL, address)]))[:16]
        to = Mailbox(address, self.names.get(address.lower()))
        return self.fields | {"key": f"{self.key}/{tag}", "to": str(to)}


def read_mail(data: bytearray, default_purpose: str | None) -> Mail:
    """Raises `InvalidRequest`. A large mail can take seconds."""
    message = parse(data)
    fields: dict[str, Any] = {"purpose": default_purpose} | _instructions(message)
    key = fields.pop("key", None) or _message_id(message)
    if not fields["purpose"]:
        raise InvalidRequest(
            "purpose", "is required. Add X-Onceward-Purpose, or `purpose` to the source's settings"
        )
    fields |= {"channel": Channel.EMAIL, "content": content_of(message)}
    return Mail(key, fields, _names(message))


def _instructions(message: EmailMessage) -> dict[str, str]:
    found: dict[str, str] = {}
    for header in dict.fromkeys(map(str.lower, message)):
        if not header.startswith(_PREFIX):
            continue
        if (field := header.removeprefix(_PREFIX)) not in _FIELDS:
            raise InvalidRequest(header[:76], "is not a known header")
        value, *others = (str(one).strip() for one in message.get_all(header, []))
        if others or not value or "\ufffd" in value:
            raise InvalidRequest(header, "must be given once, with a value in UTF-8")
        found[field] = value
    if len(found.get("key", "")) > LONGEST_KEY:
        raise InvalidRequest("x-onceward-key", f"is longer than {LONGEST_KEY} characters")
    return found


def _message_id(message: EmailMessage) -> str:
    # Raw, since the parser cuts a malformed id short, and two mails could then share a key.
    ids = [value for name, value in message.raw_items() if name.lower() == "message-id"]
    key = "".join(ids[0].split()).removeprefix("<").removesuffix(">") if len(ids) == 1 else ""
    if not key:
        raise InvalidRequest(
            "key", "the mail needs one Message-ID or X-Onceward-Key, so that a retry is recognised"
        )
    if len(key) <= LONGEST_KEY and key.isascii() and key.isprintable():
        return key
    return hashlib.sha256(key.encode(errors="surrogateescape")).hexdigest()


def _names(message: EmailMessage) -> dict[str, str]:
    """The envelope decides who gets the mail, so an entry that cannot be read is passed over."""
    names = {}
    for header in ("Cc", "To"):
        with suppress(ValueError, LookupError, AttributeError, TypeError, RecursionError):
            for one in (one for value in message.get_all(header, []) for one in value.addresses):
                with suppress(ValueError):
                    found = mailbox(str(one).encode(errors="surrogateescape").decode())
                    if found.name:
                        names[found.email.lower()] = found.name
    return names
