"""What a row of the outbox holds. Programs in other languages write the same."""

import base64
import os
from collections.abc import Mapping
from typing import Self

from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives.ciphers.aead import AESGCM

from onceward._connection import temporal_options
from onceward.attachment import MAX_ATTACHMENT_BYTES
from onceward.bulk import RequestLike, as_json
from onceward.codec import decode_key
from onceward.content import EmailContent
from onceward.errors import BadSetup, InvalidRequest, Undecryptable
from onceward.keys import NO_KEYS, codec_of, configured_keys, dev_keys
from onceward.request import Request, fold_address

TABLE = "onceward_outbox"
_NONCE_BYTES = 12


class RowFormat:
    """The first key encrypts and all decrypt. With no keys, rows are plain."""

    def __init__(self, keys: Mapping[str, str], source: str | None = None) -> None:
        self._codec, self._source = codec_of(keys), source
        self._ciphers = {key_id: AESGCM(decode_key(key)) for key_id, key in keys.items()}

    @classmethod
    def for_writing(cls, keys: Mapping[str, str] | None, source: str | None = None) -> Self:
        """Finds keys as the client does, or raises `BadSetup`."""
        if (keys := configured_keys(keys)) is None:
            keys = dev_keys(temporal_options()["target_host"])
        if keys is None:
            raise BadSetup(NO_KEYS)
        return cls(keys, source)

    def columns(self, given: RequestLike) -> dict[str, str | None]:
        """The values to insert. Raises `InvalidRequest`."""
        if self._source and isinstance(given, Mapping) and given.get("source") is None:
            given = {**given, "source": self._source}
        request = Request.read(given)
        key_id, data = next(iter(self._ciphers), None), _json_of(request)
        if key_id is not None:
            nonce = os.urandom(_NONCE_BYTES)
            data = base64.b64encode(nonce + self._ciphers[key_id].encrypt(nonce, data, None))
        return {
            "workflow_id": request.workflow_id,
            "priority": request.priority.value,
            "series": self._series(request),
            "key_id": key_id,
            "request": data.decode(),
        }

    def open(self, key_id: str | None, stored: bytes) -> bytes:
        """The JSON of a row's request."""
        if key_id is None:
            return stored
        try:
            sealed = base64.b64decode(stored)
            return self._ciphers[key_id].decrypt(sealed[:_NONCE_BYTES], sealed[_NONCE_BYTES:], None)
        except InvalidTag, ValueError:
            raise Undecryptable(f"request: does not decrypt with the key {key_id!r}") from None

    def _series(self, request: Request) -> str | None:
        """Requests that supersede one another must start in order, or the oldest could win."""
        if not request.supersedes:
            return None
        to = fold_address(request.channel, request.to)
        name = f"{request.source}:{request.channel}:{request.supersedes}\n{to}"
        return self._codec.keyed_hashes(name.encode())[0]


def _json_of(request: Request) -> bytes:
    """Attachments may exceed a request's limit, since the relay stores large ones apart."""
    content = request.content
    if not isinstance(content, EmailContent) or not content.attachments:
        return as_json(request)
    if sum(len(one.data) for one in content.attachments if one.content) > MAX_ATTACHMENT_BYTES:
        raise InvalidRequest("content.attachments", f"are over {MAX_ATTACHMENT_BYTES:,} bytes")
    without_files = content.model_copy(update={"attachments": []})
    as_json(request.model_copy(update={"content": without_files}))  # checks the rest's size
    return request.model_dump_json(exclude_defaults=True).encode()
