"""How workers know the message of `onceward setup --check --send-to`.

Its `sender` is `<sender>/<provider>`. It goes through that provider alone, whichever sources the
sender allows, and gets one call at most. A worker that lacks these rules finds no sender of that
name, and refuses the message.
"""

from activities.settings.model import OWN_SOURCE, Settings
from onceward.errors import InvalidRequest
from onceward.request import Request

CHECK_PURPOSE = "setup-check"


def is_check_message(request: Request) -> bool:
    return (request.source, request.purpose) == (OWN_SOURCE, CHECK_PURPOSE)


def addressing(sender: str, provider: str) -> dict[str, str]:
    """The fields that make a request a check of this sender and provider."""
    return {"source": OWN_SOURCE, "purpose": CHECK_PURPOSE, "sender": f"{sender}/{provider}"}


def sender_and_provider(request: Request, settings: Settings) -> tuple[str, str]:
    """Raises `InvalidRequest` unless these settings have both."""
    name, _, provider = (request.sender or "").partition("/")
    sender = settings.senders.get(name)
    if not (sender and sender.channel is request.channel and provider in sender.providers):
        raise InvalidRequest("sender", "is not in the workers' settings with that provider")
    return name, provider
