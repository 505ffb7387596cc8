"""Encrypts uploads under the data key, which no rotation of the encryption keys changes."""

from google.protobuf.message import DecodeError
from temporalio.api.common.v1 import Payload

from activities.database.data_key import DataKey
from onceward.errors import MissingKey, Undecryptable

MOST_BYTES_ADDED = 1024


def seal(data_key: DataKey, data: bytes) -> bytes:
    return data_key.codec.seal(data).SerializeToString()


def unseal(data_key: DataKey, sealed: bytes) -> bytes:
    """Empty if these bytes are not what `seal` made."""
    try:
        payload = Payload.FromString(sealed)
        opened = data_key.codec.open(payload)
    except (DecodeError, MissingKey, Undecryptable):
        return b""
    return b"" if opened is payload else opened.data  # the codec lets a plain payload through
