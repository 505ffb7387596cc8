"""How workers know the message of `onceward setup --check --send-to`.

Its `sender` is `<sender>/<provider>/<tag>`. It goes through that provider alone, whichever sources
the sender allows, and gets one call at most. A worker that lacks these rules finds no sender of
that name, and refuses the message.

The tag is a hash of the settings under test. A worker with other settings refuses the message too,
or a check made just after an edit would report on the settings from before it.
"""

import json
from pathlib import Path

from pydantic import BaseModel, SecretStr

from activities.settings.model import OWN_SOURCE, Settings
from onceward.codec import Codec
from onceward.errors import InvalidRequest
from onceward.request import Request

CHECK_PURPOSE = "setup-check"
OTHER_SETTINGS = "has other settings in the workers"
_TAG_LENGTH = 4  # too short to confirm a guess at a password, should encryption be off


def is_check_message(request: Request) -> bool:
    return (request.source, request.purpose) == (OWN_SOURCE, CHECK_PURPOSE)


def addressing(sender: str, provider: str, settings: Settings) -> dict[str, str]:
    """The fields that make a request a check of this sender and provider."""
    named = f"{sender}/{provider}/{_tags(sender, provider, settings)[0]}"
    return {"source": OWN_SOURCE, "purpose": CHECK_PURPOSE, "sender": named}


def sender_and_provider(request: Request, settings: Settings) -> tuple[str, str]:
    """Raises `InvalidRequest` unless these settings have both, as the command saw them."""
    name, _, rest = (request.sender or "").partition("/")
    provider, _, tag = rest.partition("/")
    sender = settings.senders.get(name)
    is_known = sender and sender.channel is request.channel and provider in sender.providers
    if not is_known or tag not in _tags(name, provider, settings):
        raise InvalidRequest("sender", OTHER_SETTINGS)
    return name, provider


def _tags(sender: str, provider: str, settings: Settings) -> list[str]:
    """One for each encryption key, as the command and a worker may list those in another order."""
    tested = [settings.senders[sender].from_, settings.providers[provider], settings.staging]
    text = json.dumps(tested, default=_comparable, sort_keys=True)
    hashes = Codec(settings.encryption.revealed()).keyed_hashes(text.encode())
    return [one[-_TAG_LENGTH:] for one in hashes]


def _comparable(value: object) -> object:
    match value:
        case BaseModel():
            return {name: getattr(value, name) for name in type(value).model_fields}
        case SecretStr():
            return value.get_secret_value()
        case Path():  # its folder may differ from host to host
            return value.name
        case set() | frozenset():
            return sorted(map(str, value))
    return str(value)
