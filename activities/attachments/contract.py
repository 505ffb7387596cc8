"""What a folder and a bucket have in common."""

import asyncio
import time
from abc import ABC, abstractmethod
from dataclasses import dataclass

_DESCRIBE_SECONDS = 5
_REST_SECONDS = 1
_SILENT = "it does not answer"


class StoreDown(Exception):
    """Nothing is known about the file, so it is worth asking again. The text names no file."""


class NoFile(Exception):
    """The store works, and has no file that may be sent under this key."""


@dataclass(frozen=True)
class FileState:
    size: int
    version: str
    """The store's own sign of a change: an ETag, or the time of the last write."""
    digest: str | None = None
    """Of the bytes. A folder gives it, as its `version` can both miss a change and feign one."""


class FileStore(ABC):
    """The files under one prefix. Each method raises `StoreDown`, and those that read `NoFile`."""

    _silent_until = 0.0

    async def describe(self, key: str, *, hash_small: bool) -> FileState:
        """Workflow tasks wait for this, so only one caller at a time waits for a silent store."""
        if self._silent_until:
            if time.monotonic() < self._silent_until:
                raise StoreDown(_SILENT)
            self._silent_until = time.monotonic() + _DESCRIBE_SECONDS
        silent_until = 0.0
        try:
            async with asyncio.timeout(_DESCRIBE_SECONDS):
                return await self._describe(key, hash_small)
        except TimeoutError:
            silent_until = time.monotonic() + _REST_SECONDS
            raise StoreDown(_SILENT) from None
        finally:
            self._silent_until = silent_until

    @abstractmethod
    async def _describe(self, key: str, hash_small: bool) -> FileState:
        """With `hash_small`, a file that is quick to read may be given its digest."""

    @abstractmethod
    async def read(self, key: str, most: int) -> tuple[FileState, bytes]:
        """A file of more than `most` bytes comes back without them."""

    @abstractmethod
    async def write(self, key: str, data: bytes) -> None:
        """All or nothing. Once it returns, the file outlives a crash."""

    @abstractmethod
    async def remove(self, key: str) -> None:
        """A file that is not there is no error."""
