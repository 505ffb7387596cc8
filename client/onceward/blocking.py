"""The client for code that has no event loop."""

import asyncio
import os
import threading
from collections.abc import AsyncIterable, AsyncIterator, Callable, Coroutine, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from functools import partial, wraps
from itertools import islice
from queue import SimpleQueue
from typing import Any, Concatenate, ParamSpec, Self

from onceward import bulk
from onceward.client import Client

P = ParamSpec("P")
_Chores = SimpleQueue[Callable[[], object] | None]
_READ_AHEAD = 16


def _blocking[**P, T](
    method: Callable[Concatenate[Client, P], Coroutine[Any, Any, T]],
) -> Callable[Concatenate[BlockingClient, P], T]:
    @wraps(method)
    def call(self: BlockingClient, /, *args: P.args, **kwargs: P.kwargs) -> T:
        result: T = self._run(getattr(self._client, method.__name__)(*args, **kwargs))
        return result

    return call


class _LoopThread:
    def __init__(self) -> None:
        self.loop = asyncio.new_event_loop()
        self._thread = threading.Thread(target=self.loop.run_forever, name="onceward", daemon=True)
        self._thread.start()

    def stop(self) -> None:
        self.loop.call_soon_threadsafe(self.loop.stop)
        self._thread.join()
        self.loop.close()


class BlockingClient:
    """`Client`'s methods, run on a thread of its own. Threads and forked processes may share one.

    It has no thread and no connection until its first call.
    """

    _connect: Callable[..., Coroutine[Any, Any, Client]] = Client.connect

    def __init__(
        self, *, keys: Mapping[str, str] | None = None, source: str | None = None, **options: Any
    ) -> None:
        self._threads: dict[int, _LoopThread] = {}
        """By process id. A fork copies a loop but not its thread, so the copy is left alone."""
        making = self._connect(keys=keys, source=source, **options | {"lazy": True})
        with ThreadPoolExecutor(1) as elsewhere:  # this thread may be running a loop
            self._client = elsewhere.submit(asyncio.run, making).result()

    submit = _blocking(Client.submit)
    send = _blocking(Client.send)
    outcome = _blocking(Client.outcome)
    status = _blocking(Client.status)
    request = _blocking(Client.request)
    replies = _blocking(Client.replies)
    approve = _blocking(Client.approve)
    mark_sent = _blocking(Client.mark_sent)
    abandon = _blocking(Client.abandon)

    def send_many(
        self,
        requests: bulk.Requests,
        *,
        concurrency: int = bulk.CONCURRENCY,
        patience: float = bulk.PATIENCE_SECONDS,
        on_result: Callable[[bulk.Result], object] | None = None,
    ) -> bulk.Summary:
        """As `Client.send_many`. A plain iterable and `on_result` run on the calling thread."""
        chores: _Chores = SimpleQueue()
        sending = self._client.send_many(
            requests if isinstance(requests, AsyncIterable) else _fetched(iter(requests), chores),
            concurrency=concurrency,
            patience=patience,
            on_result=(lambda result: chores.put(partial(on_result, result)))
            if on_result
            else None,
        )
        running = asyncio.run_coroutine_threadsafe(sending, self._loop())
        running.add_done_callback(lambda _: chores.put(None))
        try:
            while chore := chores.get():
                chore()
            return running.result()
        finally:
            running.cancel()

    def close(self) -> None:
        if thread := self._threads.pop(os.getpid(), None):
            thread.stop()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _run[T](self, call: Coroutine[Any, Any, T]) -> T:
        running = asyncio.run_coroutine_threadsafe(call, self._loop())
        try:
            return running.result()
        finally:
            running.cancel()  # after Ctrl-C, or a task's time limit

    def _loop(self) -> asyncio.AbstractEventLoop:
        # No lock, as a fork could copy it while it is held.
        if (pid := os.getpid()) not in self._threads:
            new = _LoopThread()
            if self._threads.setdefault(pid, new) is not new:
                new.stop()
        return self._threads[pid].loop


async def _fetched[T](items: Iterator[T], chores: _Chores) -> AsyncIterator[T]:
    """Has the caller's thread do the iterating, since a database cursor is bound to it."""
    loop = asyncio.get_running_loop()
    arrived: asyncio.Queue[list[T] | Exception] = asyncio.Queue()

    def fetch() -> None:
        try:
            loop.call_soon_threadsafe(arrived.put_nowait, list(islice(items, 1)))
        except Exception as error:
            loop.call_soon_threadsafe(arrived.put_nowait, error)

    for _ in range(_READ_AHEAD):
        chores.put(fetch)
    while found := await arrived.get():
        if isinstance(found, Exception):
            raise found
        chores.put(fetch)
        yield found[0]
