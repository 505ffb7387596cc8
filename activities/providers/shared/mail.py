"""What the email adapters share."""

import hashlib
import json
import re
from collections.abc import Iterable, Mapping
from datetime import UTC, datetime
from typing import Any

from activities.providers.contract import LookupFailed, Message, Suppression
from activities.providers.shared.body import Body
from activities.recipients.addresses import mailbox
from onceward.content import EmailContent
from onceward.errors import InvalidRequest
from onceward.record import EventKind

EVERY_OPTION = frozenset(EmailContent.model_fields)
REFERENCE_FIELD = "onceward_reference"
ATTEMPT_FIELD = "onceward_attempt"


def present(**fields: Any) -> dict[str, Any]:
    return {name: value for name, value in fields.items() if value}


def labels(message: Message[EmailContent]) -> dict[str, str]:
    """What a provider is asked to echo in its events and logs."""
    return {REFERENCE_FIELD: message.reference, ATTEMPT_FIELD: str(message.attempt)}


def tags_as_labels(content: EmailContent) -> dict[str, str]:
    """For a provider whose tags are pairs of a name and a value."""
    return dict.fromkeys(content.provider_tags, "true")


def require_tags_as_labels(content: EmailContent, provider: str) -> None:
    if not all(re.fullmatch(r"(?!onceward_)[A-Za-z0-9_-]+", tag) for tag in content.provider_tags):
        raise InvalidRequest(
            "content.provider_tags",
            f"{provider} takes only letters, digits, _ and -, and onceward_ is a reserved prefix",
        )


def require_subject_from_template(content: EmailContent, provider: str) -> None:
    if content.provider_template and content.subject:
        problem = f"{provider} takes the subject from the template. Pass it as a variable"
        raise InvalidRequest("content.subject", problem)


def name_value_pairs(values: Mapping[str, str]) -> list[dict[str, str]]:
    return [{"Name": name, "Value": value} for name, value in values.items()]


def normalised(addresses: Iterable[str | None]) -> list[str]:
    return [str(mailbox(address)) for address in addresses if address]


def spellings(to: str) -> list[str]:
    """The bare address as written and in lower case, since a log may keep either."""
    email = mailbox(to).email
    if '"' in email:  # a query that was misread would come back empty, as if nothing was sent
        raise LookupFailed("the log cannot be searched for an address with quotes")
    return list(dict.fromkeys([email, email.lower()]))


def require_ascii_addresses(message: Message[EmailContent], provider: str) -> None:
    content = message.content
    for field, addresses in {
        "content.from_address" if content.from_address else "sender": [message.from_],
        "to": [message.to],
        "content.cc": content.cc,
        "content.bcc": content.bcc,
        "content.reply_to": [content.reply_to] if content.reply_to else [],
    }.items():
        if not all(mailbox(address).email.isascii() for address in addresses):
            raise InvalidRequest(field, f"{provider} takes only ASCII before the @")


def extra_headers(content: EmailContent) -> dict[str, str]:
    if not content.unsubscribe_url:
        return content.headers
    return content.headers | {
        "List-Unsubscribe": f"<{content.unsubscribe_url}>",
        "List-Unsubscribe-Post": "List-Unsubscribe=One-Click",
    }


def as_json(fields: Mapping[str, Any], body: Body) -> dict[str, Any]:
    """The arguments of a request whose JSON holds the body's stand-ins."""
    written = json.dumps(fields, ensure_ascii=False, separators=(",", ":")).encode()
    return body.around(written).for_request({"content-type": "application/json"})


def attempt_number(value: Any) -> int | None:
    """The attempt as a provider echoes it, in whatever type."""
    text = str(value)
    return int(text) if text.isascii() and text.isdigit() and len(text) < 6 else None


def moment(text: Any) -> datetime | None:
    """An ISO 8601 time. One that is unreadable must not cost us the event that it is in."""
    try:
        parsed = datetime.fromisoformat(text)
    except TypeError, ValueError:
        return None
    return parsed if parsed.tzinfo else parsed.replace(tzinfo=UTC)


def made_up_event_id(*identity: object) -> str:
    """For an event that comes without an id. A digest keeps the address out of it."""
    return hashlib.sha256(json.dumps(identity).encode()).hexdigest()[:32]


def read_bounce(
    bounce_type: str | None, subtype: str | None, diagnostic: str
) -> tuple[EventKind, Suppression | None]:
    """A bounce in the terms of Amazon SES, which Resend uses too."""
    if bounce_type == "Permanent":
        return EventKind.UNDELIVERED, Suppression.BOUNCE
    # An out-of-office reply looks like this, and that mail was delivered.
    if bounce_type and subtype in (None, "General", "Undetermined") and not diagnostic:
        return EventKind.OTHER, None
    return EventKind.UNDELIVERED, None
