"""While many starts are under way, lets further calls go on in groups.

A group shares one query for its keys, and wakes each thread once, which takes far less CPU than
doing so for every call. The wait costs little, as the calls would only queue in Temporal.
"""

import asyncio
from collections.abc import Iterator
from contextlib import contextmanager

LONGEST_WAIT_SECONDS = 0.04
_STARTS_PER_WAITING_CALL = 3
"""A group goes on once it has one call for this many starts under way, so Temporal never idles."""


class Grouping:
    def __init__(self) -> None:
        self._starts = 0
        self._waiting: list[asyncio.Future[None]] = []
        self._timer: asyncio.TimerHandle | None = None

    @contextmanager
    def starting(self) -> Iterator[None]:
        """Counts a start as under way."""
        self._starts += 1
        try:
            yield
        finally:
            self._starts -= 1
            if self._is_enough(len(self._waiting)):
                self._release()

    async def join(self) -> None:
        """Returns at once while few starts are under way."""
        if self._is_enough(1):
            return
        loop = asyncio.get_running_loop()
        self._waiting.append(released := loop.create_future())
        if self._is_enough(len(self._waiting)):
            self._release()
        elif not self._timer:
            self._timer = loop.call_later(LONGEST_WAIT_SECONDS, self._release)
        await released

    def _is_enough(self, calls: int) -> bool:
        return calls * _STARTS_PER_WAITING_CALL >= self._starts

    def _release(self) -> None:
        if self._timer:
            self._timer.cancel()
        waiting, self._waiting, self._timer = self._waiting, [], None
        for released in waiting:
            if not released.cancelled():
                released.set_result(None)
