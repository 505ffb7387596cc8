"""Finds the keys that encrypt a caller's requests. Storing requests plain is never a default."""

import json
import os
from collections.abc import Mapping
from pathlib import Path

from onceward.codec import Codec, decode_key
from onceward.errors import BadSetup

VARIABLE = "ONCEWARD_KEYS"
NO_KEYS = (
    f"there is no key to encrypt the request with. Set {VARIABLE} to the workers' keys"
    " (id=base64,...) or pass `keys=`. `onceward dev` shares only a key that it made itself."
    f" To store requests plain, set {VARIABLE}=none or pass `keys={{}}`"
)
_LOOPBACK = ("127.0.0.1", "localhost")


def configured_keys(given: Mapping[str, str] | None = None) -> Mapping[str, str] | None:
    """Those given, or else the environment's. Empty means plain, and None that nobody has said."""
    if given is not None:
        return given
    text = os.environ.get(VARIABLE, "").strip()
    if text.lower() == "none":
        return {}
    pairs = [pair.partition("=") for pair in text.split(",") if pair.strip()]
    # A key with no id ends in "=", and would be read as an id and then quoted in an error.
    if not all(key_id.strip() and key.strip() for key_id, _, key in pairs):
        raise BadSetup(f"{VARIABLE} must be id=base64 pairs with commas between them, or none")
    return {key_id.strip(): key for key_id, _, key in pairs} or None


def codec_of(keys: Mapping[str, str]) -> Codec:
    for key_id, key in keys.items():
        try:
            decode_key(key)
        except ValueError as error:
            raise BadSetup(f"the encryption key {key_id!r} {error}") from None
    return Codec(keys)


def dev_keys_file(port: int | str) -> Path:
    """Where `onceward dev` leaves its key for the same user's programs, while it runs."""
    return Path.home() / ".cache" / "onceward" / f"dev-{port}.json"


def dev_keys(temporal_address: str) -> Mapping[str, str] | None:
    """The keys of an `onceward dev` that serves this address. No other Temporal can read them."""
    host, _, port = temporal_address.rpartition(":")
    if host not in _LOOPBACK or not port.isdigit():
        return None
    try:
        shared = json.loads(dev_keys_file(port).read_text())
        os.kill(shared["pid"], 0)  # only checks that it runs: one that was killed leaves its file
        return dict(shared["keys"])
    except OSError, RuntimeError, ValueError, KeyError:
        return None
