"""The keys that `onceward dev` makes for itself, and how it shares one with local callers."""

import json
import os
import secrets
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path

import structlog

from onceward.codec import new_key
from onceward.keys import dev_keys_file

log = structlog.get_logger()


def encryption_keys(folder: Path) -> dict[str, str]:
    return {"dev": _kept(folder / "key", new_key())}


def api_key(folder: Path) -> str:
    return _kept(folder / "api-key", secrets.token_hex(24))


@contextmanager
def sharing(port: int, keys: Mapping[str, str] | None) -> Iterator[None]:
    """While the block runs, this user's clients and commands find the keys by Temporal's port."""
    path = dev_keys_file(port)
    try:
        path.unlink(missing_ok=True)
        if keys is not None:
            path.parent.mkdir(parents=True, exist_ok=True)
            _write_privately(path, json.dumps({"pid": os.getpid(), "keys": keys}))
    except OSError as error:
        log.warning("clients will not find dev's key, so set ONCEWARD_KEYS", cause=str(error))
    try:
        yield
    finally:
        with suppress(OSError):
            path.unlink()


def _kept(path: Path, new: str) -> str:
    if not path.exists():
        _write_privately(path, new)
    return path.read_text()


def _write_privately(path: Path, text: str) -> None:
    with os.fdopen(os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600), "w") as file:
        file.write(text)
