"""An address typed by an operator, in the spelling that its hashes are made from."""

import re
from contextlib import suppress

from activities.recipients.addresses import mailbox, phone_number, with_quotes_restored
from onceward.content import Channel
from onceward.request import fold_address


def spelling(channel: Channel, address: str) -> str:
    """Needs no adapter, and so no provider's secrets. The `ValueError` does not quote it."""
    address = address.strip()
    if channel is Channel.EMAIL:
        return fold_address(channel, mailbox(with_quotes_restored(address)).email)
    if channel is Channel.SMS:
        address = phone_number(address)
    elif channel is Channel.PUSH and re.fullmatch("<?[0-9a-fA-F ]+>?", address):
        address = address.strip("<>").replace(" ", "").lower()  # Apple's; others keep their case
    if not re.fullmatch(r"[^\s\x00-\x1f]{1,4096}", address):
        raise ValueError("is empty, too long or more than one word")
    return fold_address(channel, address)


def spellings(address: str) -> dict[Channel, str]:
    """On each channel that it could be an address of."""
    found = {}
    for channel in Channel:
        with suppress(ValueError):
            found[channel] = spelling(channel, address)
    return found


def evident_channel(address: str) -> Channel | None:
    """Email addresses and phone numbers show what they are. Tokens and ids do not."""
    if "@" in address:
        return Channel.EMAIL
    return Channel.SMS if re.match(r"\W*(tel:)?\+\d|[\d\s().,+eE-]{1,20}$", address) else None
