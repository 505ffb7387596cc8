"""Lets writes that arrive together share one transaction, and so one wait for the disk."""

import asyncio
from collections.abc import Awaitable, Callable

_LARGEST_BATCH = 200


class Batcher[T]:
    """A lone item is written at once. Those that come meanwhile make up the next batch."""

    def __init__(self, write: Callable[[list[T]], Awaitable[object]]) -> None:
        self._write = write
        self._waiting: list[tuple[T, asyncio.Future[None]]] = []
        self._writer: asyncio.Task[None] | None = None

    async def add(self, item: T) -> None:
        """Returns once the item is committed."""
        written = asyncio.get_running_loop().create_future()
        self._waiting.append((item, written))
        if not self._writer or self._writer.done():
            self._writer = asyncio.create_task(self._write_all())
        await written

    async def _write_all(self) -> None:
        while batch := self._waiting[:_LARGEST_BATCH]:
            del self._waiting[:_LARGEST_BATCH]
            await self._write_batch(batch)

    async def _write_batch(self, batch: list[tuple[T, asyncio.Future[None]]]) -> None:
        try:
            await self._write([item for item, _ in batch])
        except Exception as error:
            if len(batch) > 1:  # one at a time, so that a bad item fails alone
                for one in batch:
                    await self._write_batch([one])
            elif not batch[0][1].done():
                batch[0][1].set_exception(error)
            return
        for _, written in batch:
            if not written.done():
                written.set_result(None)
