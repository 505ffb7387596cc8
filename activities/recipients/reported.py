"""The addresses that a provider may mean when it names a recipient or the author of a reply."""

import re
from contextlib import suppress
from typing import Any

from activities.providers.contract import Adapter
from activities.recipients.addresses import with_quotes_restored
from onceward.content import Channel

# WhatsApp and some carriers know a mobile number in another form than the one that is dialled.
_OTHER_FORMS = [
    (r"\+549(\d{10})", r"+54\1"),  # Argentina's 9 is optional for text messages
    (r"\+54([1-3]\d{9})", r"+549\1"),
    (r"\+55(\d\d)([6-9]\d{7})", r"+55\g<1>9\2"),  # Brazil has added a 9
    (r"\+55(\d\d)9([6-9]\d{7})", r"+55\1\2"),
]


def addresses_meant(adapter: Adapter[Any, Any], given: str | None) -> list[str]:
    """Normalised. Empty if no notification could be addressed to it."""
    if not given:
        return []
    forms = [with_quotes_restored(given)]
    if adapter.capabilities.channel is Channel.SMS:
        matches = ((re.fullmatch(pattern, given), other) for pattern, other in _OTHER_FORMS)
        forms += [match.expand(other) for match, other in matches if match]
    addresses = []
    for form in forms:
        with suppress(ValueError):
            form.encode()  # half a character could not be hashed or stored
            addresses.append(adapter.normalise(form))
    return list(dict.fromkeys(addresses))
