"""Runs blocking database calls in threads that a silent server cannot keep for good."""

import asyncio
import os
import socket
import sqlite3
import threading
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import suppress
from queue import SimpleQueue
from typing import Any

GRACE_SECONDS = 5.0
"""How long a call may go on after its caller has stopped waiting."""
_this_thread = threading.local()


class Stopped(Exception):
    """The call was ended, or the threads were closed before it began."""


class _Call:
    def __init__(self, work: Callable[[], Any]) -> None:
        self.future: Future[Any] = Future()
        self._work = work
        self._lock = threading.Lock()
        self._connection: Any = None
        self._ended = False

    def run(self) -> None:
        if self.future.set_running_or_notify_cancel():
            _this_thread.call = self
            try:
                if self._ended:
                    raise Stopped
                self.future.set_result(self._work())
            except BaseException as error:
                self.future.set_exception(error)
            finally:
                _this_thread.call = None
                self.use(None)

    def use(self, connection: Any) -> None:
        with self._lock:
            if self._ended and connection:
                raise Stopped
            self._connection = connection

    def end(self) -> None:
        """Returns at once. Breaking off a query can take a while, so a new thread does it."""
        self._ended = True
        if self.future.running():
            threading.Thread(target=self._break_off, daemon=True).start()

    def _break_off(self) -> None:
        with self._lock:  # so that the connection cannot pass to another call meanwhile
            if isinstance(connection := self._connection, sqlite3.Connection):
                with suppress(sqlite3.Error):
                    connection.interrupt()
            elif connection:
                with suppress(Exception), socket.socket(fileno=os.dup(connection.fileno())) as line:
                    # A server that waits for a lock would not notice a closed socket.
                    with suppress(Exception):
                        connection.cancel_safe(timeout=1)
                    line.shutdown(socket.SHUT_RDWR)


def note_connection(connection: Any) -> None:
    """Say which driver's connection this thread's call is using now, if any."""
    if call := getattr(_this_thread, "call", None):
        call.use(connection)


class Threads:
    """Unlike a `ThreadPoolExecutor`'s, these threads do not keep a process from exiting."""

    def __init__(self, count: int) -> None:
        self._count, self._started, self._closed = count, 0, False
        self._queue: SimpleQueue[_Call | None] = SimpleQueue()
        self._calls: dict[Future[Any], _Call] = {}

    async def run[T](self, work: Callable[[], T]) -> T:
        if self._closed:
            raise Stopped
        call = _Call(work)
        self._calls[call.future] = call
        call.future.add_done_callback(self._calls.pop)  # a closure would keep the call's data
        self._queue.put(call)
        if self._started < min(self._count, len(self._calls)):
            self._started += 1
            threading.Thread(target=self._serve, name="database", daemon=True).start()
        try:
            result: T = await asyncio.wrap_future(call.future)
        except asyncio.CancelledError:
            if not call.future.cancel():
                asyncio.get_running_loop().call_later(GRACE_SECONDS, call.end)
            raise
        return result

    def _serve(self) -> None:
        while call := self._queue.get():
            call.run()
            del call  # or an idle thread would keep the last result in memory

    def close(self) -> None:
        self._closed = True
        for call in self._calls.copy().values():
            call.end()
        for _ in range(self._started):
            self._queue.put(None)
