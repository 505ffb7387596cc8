"""When a second request with one key repeats the first, and when it conflicts with it.

The client asks while Temporal has the first run, and a worker asks after that. A repeat has the
same `Request.identity`, the same `instructions`, and no other sender. The remaining fields, such as
`expires_at`, are often worked out anew for a retry, so they may differ and the first's stand.
"""

import hashlib
import json

from onceward.errors import KeyConflict
from onceward.request import Request

_HASH_BYTES = 12


def instructions(request: Request) -> bytes:
    """What a caller has asked for besides recipient and content. Empty if nothing."""
    fallback = request.fallback
    asked = [
        request.send_at and request.send_at.timestamp(),
        request.require_approval,
        fallback and [fallback.channel, fallback.identity().decode()],
    ]
    return json.dumps(asked).encode() if any(asked) else b""


def is_other_sender(first: str | None, named: str | None) -> bool:
    """A request that names no sender accepts the first's, whatever today's default is."""
    return bool(first and named and first != named)


def is_same_message(first: Request, second: Request) -> bool:
    """Whether they match in everything but the sender."""
    return _message(first) == _message(second)


class SeenKeys:
    """The keys seen so far. It keeps only short hashes, so that millions fit."""

    def __init__(self) -> None:
        self._firsts: dict[bytes, bytes] = {}
        """The hash of the message, followed by the sender's name."""

    def enter(self, request: Request) -> bool:
        """Whether this is a repeat. Raises `KeyConflict` if the first said something else."""
        key, message = _hash(request.workflow_id.encode()), _hash(_message(request))
        if (first := self._firsts.get(key)) is None:
            self._firsts[key] = message + (request.sender or "").encode()
            return False
        first_message, first_sender = first[:_HASH_BYTES], first[_HASH_BYTES:].decode()
        if first_message != message or is_other_sender(first_sender, request.sender):
            raise KeyConflict(request.workflow_id)
        return True

    def strike(self, request: Request) -> None:
        """Its key turned out to be taken, so its repeats conflict too."""
        self._firsts[_hash(request.workflow_id.encode())] = b""


def _message(request: Request) -> bytes:
    return request.identity() + instructions(request)


def _hash(data: bytes) -> bytes:
    return hashlib.blake2b(data, digest_size=_HASH_BYTES).digest()
