"""Chooses a request's sender, and checks a From that the request names for itself."""

from contextlib import suppress
from fnmatch import fnmatchcase

from activities.recipients.addresses import mailbox
from activities.settings.loaded import LoadedSettings
from activities.settings.model import Sender
from onceward.content import Channel
from onceward.errors import InvalidRequest
from onceward.request import Request

FIELD = "content.from_address"


def choose_sender(request: Request, config: LoadedSettings) -> str:
    """The sender that permits the request's source, purpose and From. Raises `InvalidRequest`."""
    name, senders = request.sender, config.settings.senders
    if (address := _named_address(request)) is None:
        return config.sender_for(name, request.channel, request.source, request.purpose)
    permitted = [
        candidate
        for candidate, sender in senders.items()
        if name in (None, candidate)
        and sender.channel is Channel.EMAIL
        and sender.allows("source", request.source)
        and sender.allows("purpose", request.purpose)
    ]
    if not permitted:  # this raises the reason
        return config.sender_for(name, request.channel, request.source, request.purpose)
    owners = [one for one in permitted if is_same_address(senders[one].from_, address)]
    able = owners or [one for one in permitted if _matches_allow_from(senders[one], address)]
    if len(able) > 1:
        raise InvalidRequest("sender", f"is required, to choose from {', '.join(able)}")
    if not able:
        where = " or ".join(f"[senders.{one}]" for one in permitted)
        pattern = f"*@{address.rpartition('@')[2]}"
        raise InvalidRequest(
            FIELD, f'is not allowed. Add the address, or "{pattern}", to allow_from in {where}'
        )
    return able[0]


def is_same_address(one: str, other: str) -> bool:
    return mailbox(one).email.lower() == mailbox(other).email.lower()


def _named_address(request: Request) -> str | None:
    # Beside a template the field has not been validated yet, and rendering will refuse a bad type.
    named = getattr(request.content, "from_address", None)
    if request.channel is not Channel.EMAIL or not isinstance(named, str):
        return None
    try:
        return mailbox(named).email
    except ValueError as error:
        raise InvalidRequest(FIELD, str(error)) from None


def _matches_allow_from(sender: Sender, address: str) -> bool:
    local, _, domain = address.lower().rpartition("@")
    spellings = [domain]
    with suppress(UnicodeError):
        spellings.append(domain.encode().decode("idna"))
    for pattern in sender.allow_from:
        # Each side is matched alone, since a quoted local part may hold an @ of its own.
        local_pattern, at, domain_pattern = pattern.lower().rpartition("@")
        if fnmatchcase(local, local_pattern if at else "*") and any(
            fnmatchcase(spelling, domain_pattern) for spelling in spellings
        ):
            return True
    return False
