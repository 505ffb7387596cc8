"""What the push adapters share."""

import json
from typing import Any

from cryptography.exceptions import UnsupportedAlgorithm
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric.types import PrivateKeyTypes

from activities.providers.contract import Capabilities, Message
from onceward.content import Channel, PushContent
from onceward.errors import InvalidRequest

CAPABILITIES = Capabilities(
    channel=Channel.PUSH, options=frozenset(PushContent.model_fields), ttl=True, collapses=True
)
MAX_PAYLOAD_BYTES = 4096


def encoded(payload: Any) -> bytes:
    return json.dumps(payload, separators=(",", ":"), ensure_ascii=False).encode()


def check_size(payload: Any) -> None:
    if (size := len(encoded(payload))) > MAX_PAYLOAD_BYTES:
        why = f"the payload is {size:,} bytes; the limit is {MAX_PAYLOAD_BYTES:,}"
        raise InvalidRequest("content", why)


def apple_aps(content: PushContent) -> dict[str, Any]:
    fields = {"alert": wording(content) or None, "badge": content.badge, "sound": content.sound}
    shown = {name: value for name, value in fields.items() if value is not None}
    if content.image_url:
        shown["mutable-content"] = 1  # wakes the app's extension, which downloads the image
    return shown or {"content-available": 1}


def data_with(content: PushContent, *fields: str) -> dict[str, str]:
    """The caller's data, and those fields of the content that only the app can act on."""
    added = {field: value for field in fields if (value := getattr(content, field))}
    if clash := sorted(added.keys() & content.data.keys()):
        raise InvalidRequest(
            "content.data", f"has the key {clash[0]}, which the field of that name uses"
        )
    return content.data | added


def apple_headers(message: Message[PushContent]) -> dict[str, str]:
    silent = "content-available" in apple_aps(message.content)
    return {
        "apns-push-type": "background" if silent else "alert",
        "apns-priority": "5" if silent else "10",  # Apple refuses 10 for a background push
        "apns-expiration": str(int(message.deadline.timestamp())),
        "apns-collapse-id": message.reference,
    }


def wording(content: PushContent) -> dict[str, str]:
    parts = {"title": content.title, "body": content.text}
    return {name: text for name, text in parts.items() if text}


def private_key(pem: str) -> PrivateKeyTypes | None:
    try:
        return serialization.load_pem_private_key(pem.encode(), password=None)
    except ValueError, TypeError, UnsupportedAlgorithm:
        return None
