"""Working through many items, a few at a time."""

import asyncio
from collections.abc import AsyncIterable, AsyncIterator, Awaitable, Callable, Iterable


async def for_each_concurrently[T](
    items: Iterable[T] | AsyncIterable[T], do: Callable[[int, T], Awaitable[object]], at_once: int
) -> None:
    """Call `do` with each item's position and the item. An item is read only when its turn comes.

    After an error no more items are read. The calls under way finish, so that the caller knows
    what was done, and then the first error is raised.
    """
    if at_once < 1:
        raise ValueError("concurrency must be at least 1")
    numbered, reading = _numbered(items), asyncio.Lock()
    errors: list[Exception] = []

    async def take_turns() -> None:
        try:
            while True:
                async with reading:
                    if errors or (item := await anext(numbered, None)) is None:
                        return
                await do(*item)
        except Exception as error:
            errors.append(error)

    async with asyncio.TaskGroup() as tasks:
        for _ in range(at_once):
            tasks.create_task(take_turns())
    if errors:
        raise errors[0]


async def map_concurrently[T, R](
    items: Iterable[T], do: Callable[[T], Awaitable[R]], at_once: int = 20
) -> list[R]:
    """The results of `do` on every item, in the items' order."""
    results: dict[int, R] = {}

    async def keep_result(position: int, item: T) -> None:
        results[position] = await do(item)

    await for_each_concurrently(items, keep_result, at_once)
    return [results[position] for position in range(len(results))]


async def _numbered[T](items: Iterable[T] | AsyncIterable[T]) -> AsyncIterator[tuple[int, T]]:
    if isinstance(items, AsyncIterable):
        position = 0
        async for item in items:
            yield position, item
            position += 1
    else:
        for pair in enumerate(items):
            yield pair
