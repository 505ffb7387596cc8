"""Takes rows from the outbox, starts them, and only then deletes them.

A relay can die at any point. Another then takes the same rows, and Temporal refuses a second
start with the same workflow id. Each priority has a lane of its own, so `critical` never waits.
"""

import asyncio
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from typing import NoReturn

from prometheus_client import REGISTRY

from activities.background import repeat
from activities.concurrency import in_background
from activities.context import Context
from activities.database.connection import DatabaseUnavailable
from activities.database.outbox import LEASE, Changes, OutboxTable, Row
from onceward import Priority
from workers.relay.faults import FaultLog
from workers.relay.gauges import OutboxGauges
from workers.relay.lane import Lane
from workers.relay.starting import Starter

POLL_SECONDS = 0.1
MEASURE_SECONDS = 10
_FAREWELL_SECONDS = 5


class Relay:
    def __init__(self, context: Context, table: OutboxTable, name: str) -> None:
        self._context, self._table = context, table
        self._last_starter = Starter(context)
        self._lanes = {one: Lane(one, context.temporal, self._start) for one in Priority}
        self._changes, self._renewed_at = Changes(), time.monotonic()
        self._table_faults = FaultLog("the outbox has a fault")
        self._key_faults = FaultLog("rows wait for an encryption key")
        self.gauges = OutboxGauges(name)

    async def poll(self) -> None:
        renew = time.monotonic() - self._renewed_at > LEASE.total_seconds() / 3
        if renew:
            self._renewed_at = time.monotonic()
        for lane in self._lanes.values():
            lane.report(self._changes, renew=renew)
        rooms, key_ids = {p: lane.room for p, lane in self._lanes.items()}, self._starter.key_ids
        try:
            if not self._changes and not await self._table.has_due_rows(key_ids):
                return
            rows = await self._table.exchange(self._changes, rooms, key_ids)
        except DatabaseUnavailable as error:
            self._changes.renewed = []
            self._table_faults.failed(str(error))
            return
        self._changes = Changes()
        for row in rows:
            self._lanes[row.priority].add(row)

    async def measure(self) -> None:
        try:
            self.gauges.backlog = backlog = await self._table.backlog(self._starter.key_ids)
        except DatabaseUnavailable as error:
            self.gauges.backlog = None
            self._table_faults.failed(str(error))
            return
        if backlog.missing_key:
            self._key_faults.failed("`onceward relay list` names it", rows=backlog.missing_key)

    async def stop(self) -> None:
        """Give the unfinished rows back, so that another relay need not wait for their lease."""
        for lane in self._lanes.values():
            await lane.stop()
            lane.report(self._changes, renew=False)
        with suppress(DatabaseUnavailable, TimeoutError):
            async with asyncio.timeout(_FAREWELL_SECONDS):
                await self._table.exchange(self._changes, {}, [])

    @property
    def _starter(self) -> Starter:
        if self._last_starter.config is not self._context.config:
            self._last_starter = Starter(self._context)
        return self._last_starter

    async def _start(self, row: Row) -> str:
        return await self._starter.start(row)


@asynccontextmanager
async def run_relay(
    context: Context, url: str, name: str | None = None
) -> AsyncIterator[asyncio.Task[NoReturn]]:
    """Relay until the block ends. An outbox or a Temporal that is down is waited for."""
    with suppress(DatabaseUnavailable):
        await context.check_keys(context.config)
    async with OutboxTable(url) as table:
        relay = Relay(context, table, name or table.name)
        REGISTRY.register(relay.gauges)
        try:
            async with in_background(
                repeat(relay.poll, POLL_SECONDS), repeat(relay.measure, MEASURE_SECONDS)
            ) as (polling, _):
                yield polling
        finally:
            REGISTRY.unregister(relay.gauges)
            await relay.stop()
