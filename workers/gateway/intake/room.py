"""Bounds the memory that incoming bodies take, however many arrive at once.

A body needs a place of its size before it is read. While it waits, the network holds its sender
back. Each size has its own places, so a login code never waits behind an upload.
"""

import asyncio
import ctypes
import gc
import platform
from collections.abc import Iterator
from contextlib import contextmanager

from workers.gateway.intake.errors import TryLater

MAX_BODY_BYTES = 36 * 1024 * 1024
"""25 MB of attachments in base64, and the rest of a request."""
SMALL_BYTES = 64 * 1024
"""A body up to this size needs no place."""
BODY_SECONDS = 60
"""For a body to arrive, not counting its wait for a place."""
WAIT_SECONDS = 30
MEDIUM_BYTES = 2 * 1024 * 1024
_MEDIUM_PLACES = 32
_LARGE_PLACES = 2
_COLLECT_EVERY_BYTES = 32 * 1024 * 1024
_M_MMAP_THRESHOLD = -3


def give_large_blocks_back() -> None:
    """glibc would keep freed bodies for reuse, and separately for each thread that held one."""
    if platform.libc_ver()[0] == "glibc":
        ctypes.CDLL(None).mallopt(_M_MMAP_THRESHOLD, MEDIUM_BYTES)


class Room:
    def __init__(self) -> None:
        self._medium = asyncio.Semaphore(_MEDIUM_PLACES)
        self._large = asyncio.Semaphore(_LARGE_PLACES)
        self._uncollected_bytes = 0

    @contextmanager
    def place(self) -> Iterator[Place]:
        """Keep the block open for as long as the body, or anything made from it, is in use."""
        place = Place(self)
        try:
            yield place
        finally:
            place.leave()

    def places_for(self, size: int) -> asyncio.Semaphore:
        return self._large if size > MEDIUM_BYTES else self._medium

    def tidy_after(self, size: int) -> None:
        """A reference cycle can keep a body, and Python's collector counts objects, not bytes."""
        self._uncollected_bytes += size
        if self._uncollected_bytes >= _COLLECT_EVERY_BYTES:
            self._uncollected_bytes = 0
            asyncio.get_running_loop().call_soon(gc.collect)


class Place:
    def __init__(self, room: Room) -> None:
        self._room = room
        self._size = SMALL_BYTES
        self._held: asyncio.Semaphore | None = None

    async def grow_to(self, size: int, reading: asyncio.Timeout) -> None:
        """Raises `TryLater`. After a wait, the time for `reading` the body starts again."""
        if size <= self._size:
            return
        if (places := self._room.places_for(size)) is not self._held:
            reading.reschedule(None)
            try:
                async with asyncio.timeout(WAIT_SECONDS):
                    await places.acquire()
            except TimeoutError:
                raise TryLater("the gateway is busy with other large messages") from None
            self.leave()
            self._held = places
            reading.reschedule(asyncio.get_running_loop().time() + BODY_SECONDS)
        self._size = size

    def leave(self) -> None:
        if self._held:
            self._held.release()
            self._held = None
            self._room.tidy_after(self._size)
