"""The last part of an unsubscribe link, which tells the gateway who is leaving which topic.

Links stay in mailboxes for years, so a token that was made once must always open.
"""

from base64 import b32decode, b32encode
from dataclasses import dataclass

from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives.ciphers.aead import AESSIV

from activities.database.data_key import DataKey
from onceward.content import Channel

_TAG_BYTES = 16
_LETTERS = {Channel.EMAIL: "e", Channel.SMS: "s", Channel.PUSH: "p", Channel.CHAT: "c"}
_CHANNELS = {letter: channel for channel, letter in _LETTERS.items()}


@dataclass(frozen=True)
class Subscription:
    channel: Channel
    address: str
    topic: str
    has_copies: bool = False
    """The mail has a `cc` or `bcc`, so whoever opens the link may not own the address."""


def make_token(data_key: DataKey, subscription: Subscription) -> str:
    """Always the same, since AES-SIV takes no nonce. A retry must repeat the first call's bytes."""
    return _as_text(_cipher(data_key).encrypt(_packed(subscription), None))


def read_token(data_key: DataKey, token: str) -> Subscription | None:
    """None unless this is exactly what `make_token` gave."""
    try:
        sealed = b32decode(token.upper() + "=" * (-len(token) % 8))
        if _as_text(sealed) != token or len(sealed) <= _TAG_BYTES:
            return None
        packed = _cipher(data_key).decrypt(sealed, None).decode()
    except ValueError, InvalidTag:
        return None
    letter, (topic, _, address) = packed[0], packed[1:].partition(" ")
    return Subscription(_CHANNELS[letter.lower()], address, topic, has_copies=letter.isupper())


def blank_token(subscription: Subscription) -> str:
    """Zeros, for use without the data key. It is as long as the real token, and opens nothing."""
    return "0" * len(_as_text(bytes(_TAG_BYTES) + _packed(subscription)))


def is_blank(token: str) -> bool:
    return set(token) == {"0"}


def _packed(subscription: Subscription) -> bytes:
    letter = _LETTERS[subscription.channel]
    letter = letter.upper() if subscription.has_copies else letter
    return f"{letter}{subscription.topic} {subscription.address}".encode()


def _as_text(sealed: bytes) -> str:
    # Only letters and digits: apps that find links in text drop a final - or _ of base64.
    return b32encode(sealed).decode().rstrip("=").lower()


def _cipher(data_key: DataKey) -> AESSIV:
    # Nothing else is hashed from these words, so no stored hash is a half of this key.
    halves = (data_key.hash_of(f"unsubscribe link key, half {half}") for half in (1, 2))
    return AESSIV(bytes.fromhex("".join(halves)))
