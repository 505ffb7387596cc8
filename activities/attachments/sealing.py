"""Encrypts uploads under the data key, which no rotation of the encryption keys changes."""

from google.protobuf.message import DecodeError
from temporalio.api.common.v1 import Payload

from activities.database.data_key import DataKey
from onceward.errors import MissingKey, Undecryptable

MOST_BYTES_ADDED = 1024


def seal(data_key: DataKey, name: str, data: bytes) -> bytes:
    """With its name, so that one person's upload cannot pass for another's."""
    return data_key.codec.seal(data + name.encode()).SerializeToString()


def unseal(data_key: DataKey, name: str, sealed: bytes) -> bytes:
    """Empty if these bytes are not what `seal` made for this name."""
    try:
        payload = Payload.FromString(sealed)
        opened = data_key.codec.open(payload)
    except DecodeError, MissingKey, Undecryptable:
        return b""
    if opened is payload:  # the codec lets a plain payload through
        return b""
    data, suffix = opened.data, name.encode()
    return data.removesuffix(suffix) if data.endswith(suffix) else b""
