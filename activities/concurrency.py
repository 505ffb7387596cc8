"""Running coroutines side by side, and stopping them for certain."""

import asyncio
from collections.abc import AsyncIterator, Coroutine
from contextlib import asynccontextmanager
from typing import Any


@asynccontextmanager
async def in_background[T](*chores: Coroutine[Any, Any, T]) -> AsyncIterator[list[asyncio.Task[T]]]:
    tasks = [asyncio.create_task(chore) for chore in chores]
    try:
        yield tasks
    finally:
        # A cancellation that lands just as a library's own timeout or reply does can be lost.
        while running := [task for task in tasks if task.cancel()]:
            await asyncio.wait(running, timeout=1)
        await asyncio.gather(*tasks, return_exceptions=True)
