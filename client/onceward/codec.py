"""Encrypts requests and reply texts before Temporal stores them. See docs/privacy.md."""

import base64
import hmac
import os
from collections.abc import Mapping, Sequence

from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives.ciphers.aead import AESGCM
from google.protobuf.message import DecodeError
from temporalio.api.common.v1 import Payload
from temporalio.converter import PayloadCodec

from onceward.errors import MissingKey, Undecryptable

_ENCRYPTED = b"binary/encrypted"
_KEY_ID = "encryption-key-id"
_NONCE_BYTES = 12


def new_key() -> str:
    return base64.b64encode(os.urandom(32)).decode()


def decode_key(key: str) -> bytes:
    try:
        decoded = base64.b64decode(key.strip(), validate=True)
    except ValueError:
        decoded = b""
    if len(decoded) != 32:
        raise ValueError("must be 32 bytes in base64, as `openssl rand -base64 32` prints")
    return decoded


def unkeyed_hash(data: bytes) -> str:
    """An unkeyed hash. Whoever has it can test guesses, so it is stored only sealed."""
    return _hash(b"", data)


def key_id_of(keyed_hash: str) -> str:
    """The id of the key that made a hash from `Codec.keyed_hashes`. Empty for an unkeyed one."""
    return keyed_hash.rpartition(":")[0]


def is_encrypted(payload: Payload) -> bool:
    return payload.metadata.get("encoding") == _ENCRYPTED


def _hash(key: bytes, data: bytes) -> str:
    return hmac.digest(key, data, "sha256")[:16].hex()


class Codec(PayloadCodec):
    """AES-256-GCM. The first key encrypts and all decrypt; with no keys, payloads stay plain."""

    def __init__(self, keys: Mapping[str, str] | None = None) -> None:
        secrets = {key_id: decode_key(key) for key_id, key in (keys or {}).items()}
        self._ciphers = {key_id: AESGCM(secret) for key_id, secret in secrets.items()}
        self._hash_keys = {
            key_id: hmac.digest(secret, b"onceward digest", "sha256")
            for key_id, secret in secrets.items()
        }

    @property
    def encrypts(self) -> bool:
        return bool(self._ciphers)

    def seal(self, json: bytes) -> Payload:
        """A payload of these JSON bytes, encrypted if there is a key."""
        return self._encrypt(Payload(metadata={"encoding": b"json/plain"}, data=json))

    def open(self, payload: Payload) -> Payload:
        if not is_encrypted(payload):
            return payload
        key_id = payload.metadata.get(_KEY_ID, b"").decode(errors="replace")[:64]
        if key_id not in self._ciphers:
            raise MissingKey(f"the encryption key {key_id!r} is not in the settings")
        nonce, sealed = payload.data[:_NONCE_BYTES], payload.data[_NONCE_BYTES:]
        try:
            return Payload.FromString(self._ciphers[key_id].decrypt(nonce, sealed, None))
        except InvalidTag, ValueError, DecodeError:
            raise Undecryptable(f"does not decrypt with the key {key_id!r}") from None

    def keyed_hashes(self, data: bytes) -> list[str]:
        """`<key id>:<hash>` under every key. Store the first; search for any."""
        return self.keyed_hashes_of(unkeyed_hash(data))

    def keyed_hashes_of(self, bare: str) -> list[str]:
        """The same from the unkeyed hash, so that an erased address can move to a new key."""
        keyed = [f"{key_id}:{_hash(key, bare.encode())}" for key_id, key in self._hash_keys.items()]
        return [*keyed, f":{bare}"]  # with the unkeyed one, turning encryption on loses no opt-out

    async def encode(self, payloads: Sequence[Payload]) -> list[Payload]:
        return [self._encrypt(payload) for payload in payloads]

    async def decode(self, payloads: Sequence[Payload]) -> list[Payload]:
        return [self.open(payload) for payload in payloads]

    def _encrypt(self, payload: Payload) -> Payload:
        if not self._ciphers:
            return payload
        key_id, cipher = next(iter(self._ciphers.items()))
        nonce = os.urandom(_NONCE_BYTES)
        return Payload(
            metadata={"encoding": _ENCRYPTED, _KEY_ID: key_id.encode()},
            data=nonce + cipher.encrypt(nonce, payload.SerializeToString(), None),
        )
