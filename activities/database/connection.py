"""The database as the rest of Onceward sees it."""

import asyncio
import os
import re
import time
from collections.abc import Callable
from typing import Any, Self

from sqlalchemy import URL, Connection, Engine
from sqlalchemy.exc import DataError, DBAPIError, IntegrityError
from sqlalchemy.exc import TimeoutError as PoolTimeout

from activities.database.engine import CONNECTIONS, WRITES, open_engine, read_url, sqlite_file
from activities.database.threads import Stopped, Threads
from onceward.errors import OncewardError
from workflows.lifecycle.facts import Blocked, HoldCode

DATABASE_DOWN = Blocked(code=HoldCode.DATABASE, reason="the database is down or read-only")
TIMEOUT_SECONDS = 5
URGENT_TIMEOUT_SECONDS = 1
"""For a `critical` notification, which goes out without an answer."""
_REST_SECONDS = 1


class DatabaseUnavailable(OncewardError):
    """What any call raises while the database cannot serve it."""


class _Caller:
    """Makes blocking calls. After a failure only one caller at a time waits to try again."""

    def __init__(self, url: URL, threads: int) -> None:
        self._url, self._threads = url, Threads(threads)
        self._failure: str | None = None
        self._next_try_at = 0.0

    async def run[T](self, work: Callable[[], T], timeout: float | None) -> T:
        if self._failure and timeout is not None:
            if time.monotonic() < self._next_try_at:
                raise DatabaseUnavailable(self._failure)
            self._next_try_at = time.monotonic() + timeout
        try:
            async with asyncio.timeout(timeout):
                result = await self._threads.run(work)
        except IntegrityError, DataError:
            self._failure = None  # it answered
            raise
        except (DBAPIError, PoolTimeout, TimeoutError, Stopped) as error:
            self._failure = f"the database cannot be used: {self._cause(error)}"
            if re.search("no such table|relation .* does not exist", self._failure):
                self._failure += ". Run `onceward setup`"
            self._next_try_at = time.monotonic() + _REST_SECONDS
            raise DatabaseUnavailable(self._failure) from None
        self._failure = None
        return result

    def _cause(self, error: Exception) -> str:
        if not isinstance(error, DBAPIError):
            return "it was closed" if isinstance(error, Stopped) else "no answer"
        if (file := sqlite_file(self._url)) and not os.path.exists(file):  # noqa: PTH110
            return f"there is no file {file}. `onceward setup` creates it"
        # Later lines can quote a statement and its values.
        return str(error.orig).partition("\n")[0] or type(error.orig).__name__

    def close(self) -> None:
        self._threads.close()


class Database:
    """Each subject's queries are in a module of their own, which is given one of these."""

    def __init__(self, url: str) -> None:
        self.url = read_url(url)
        self.engine = open_engine(self.url)
        self._reading: Engine = self.engine.execution_options(isolation_level="AUTOCOMMIT")
        if is_sqlite := self.engine.dialect.name == "sqlite":  # it begins only when told to
            self._reading = self.engine
        self._writing = self.engine.execution_options(**{WRITES: True})
        # Apart, so that reads go on while writes wait for a lock or a full disk.
        self._readers = _Caller(self.url, CONNECTIONS - 2)
        # SQLite has one lock for writing, and a second thread could only poll for it.
        self._writers = _Caller(self.url, 1 if is_sqlite else 2)
        self._parts: dict[Callable[[Self], Any], Any] = {}

    def part[T](self, kind: Callable[[Self], T]) -> T:
        """This database's one instance of a class of queries, such as `Records`."""
        if kind not in self._parts:
            self._parts[kind] = kind(self)
        part: T = self._parts[kind]
        return part

    async def read[T](
        self, query: Callable[[Connection], T], timeout: float | None = TIMEOUT_SECONDS
    ) -> T:
        """Run `query` in a thread, outside any transaction."""

        def work() -> T:
            with self._reading.connect() as connection:
                return query(connection)

        return await self._readers.run(work, timeout)

    async def write[T](
        self, change: Callable[[Connection], T], timeout: float | None = TIMEOUT_SECONDS
    ) -> T:
        """Run `change` in a thread, as one transaction. After a timeout it may still commit."""

        def work() -> T:
            with self._writing.begin() as connection:
                return change(connection)

        return await self._writers.run(work, timeout)

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    async def close(self) -> None:
        self._readers.close()
        self._writers.close()
        self.engine.dispose()
