"""The keys that `onceward dev` makes for itself, and how it shares one with local callers."""

import json
import os
import secrets
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

import structlog

from onceward.codec import new_key
from onceward.keys import dev_keys_file

log = structlog.get_logger()


def encryption_keys(folder: Path) -> dict[str, str]:
    return {"dev": _kept(folder / "key", new_key())}


def api_key(folder: Path) -> str:
    return _kept(folder / "api-key", secrets.token_hex(24))


class SharedKeys:
    """Lets this user's clients and commands find dev's key by Temporal's port, until `close`."""

    def __init__(self, port: int) -> None:
        self._path = dev_keys_file(port)
        self._keys: Mapping[str, str] | None = None
        self.close()  # a dev that was killed has left its file

    def share(self, keys: Mapping[str, str] | None) -> None:
        """Empty keys tell clients to store plain, and None leaves them to find their own."""
        if keys == self._keys:
            return
        self.close()
        self._keys = keys
        if keys is None:
            return
        try:
            self._path.parent.mkdir(parents=True, exist_ok=True)
            _write_privately(self._path, json.dumps({"pid": os.getpid(), "keys": keys}))
        except OSError as error:
            log.warning("clients will not find dev's key, so set ONCEWARD_KEYS", cause=str(error))

    def close(self) -> None:
        with suppress(OSError):
            self._path.unlink()


def _kept(path: Path, new: str) -> str:
    if not path.exists():
        _write_privately(path, new)
    return path.read_text()


def _write_privately(path: Path, text: str) -> None:
    with os.fdopen(os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600), "w") as file:
        file.write(text)
