"""The rows of one priority that a relay has taken, and what became of them."""

import asyncio
from collections.abc import Awaitable, Callable

import structlog
from temporalio.client import Client

from activities.database.outbox import Changes, Room, Row
from onceward import OncewardError, Priority
from onceward.bulk import CONCURRENCY
from onceward.pacing import Pacer
from workers.relay.faults import FaultLog
from workers.relay.starting import BadRow

_MOST_ROWS = 4 * CONCURRENCY
_MOST_BYTES = 16 * 1024 * 1024
_PAUSE_SECONDS = 1
log = structlog.get_logger()


class Lane:
    def __init__(
        self, priority: Priority, temporal: Client, start: Callable[[Row], Awaitable[str]]
    ) -> None:
        self._priority, self._temporal, self._start = priority, temporal, start
        self._held: dict[int, tuple[int, asyncio.Task[BadRow | bool]]] = {}
        self._slots = asyncio.Semaphore(CONCURRENCY)
        self._pacer: Pacer | None = None
        self._faults = FaultLog(f"cannot start {priority} rows")

    @property
    def room(self) -> Room:
        size = sum(size for size, _ in self._held.values())
        return Room(_MOST_ROWS - len(self._held), _MOST_BYTES - size)

    def add(self, row: Row) -> None:
        if row.id in self._held:  # its lease ran out while the database was away
            return
        self._held[row.id] = len(row.request), asyncio.create_task(self._relay(row))
        # A backlog is bulk work, which must leave room under Temporal's rate limit.
        is_backlog = len(self._held) > CONCURRENCY and self._priority is not Priority.CRITICAL
        if is_backlog and not self._pacer:
            self._pacer = Pacer(self._temporal)

    def report(self, changes: Changes, *, renew: bool) -> None:
        """Add the finished rows to `changes`, and let go of them."""
        if not self._held:
            self._pacer = None
        for row_id, (_, task) in list(self._held.items()):
            if not task.done():
                changes.renewed += [row_id] if renew else []
                continue
            del self._held[row_id]
            outcome = not task.cancelled() and task.result()
            if isinstance(outcome, BadRow):
                changes.set_aside[row_id] = str(outcome)
            else:
                (changes.started if outcome else changes.put_back).append(row_id)

    async def stop(self) -> None:
        while running := [task for _, task in self._held.values() if task.cancel()]:
            await asyncio.wait(running, timeout=1)

    async def _relay(self, row: Row) -> BadRow | bool:
        """Whether Temporal has the notification, or else why the row is to be set aside."""
        async with self._slots:
            try:
                if self._pacer:
                    await self._pacer.turn()
                workflow_id = await self._start(row)
            except BadRow as error:
                log.warning("set a row aside", row=row.id, cause=str(error))
                return error
            except Exception as error:
                # The text of another library's error may quote the request.
                is_ours = isinstance(error, OncewardError)
                self._faults.failed(str(error) if is_ours else type(error).__name__, row=row.id)
                await asyncio.sleep(_PAUSE_SECONDS)  # in its slot, which slows the whole lane
                return False
        if self._pacer:
            self._pacer.stored_id = workflow_id
        return True
