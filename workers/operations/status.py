"""The state of the whole service, for `onceward status` and the gauges alike."""

import asyncio
from collections.abc import Awaitable, Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import datetime
from pathlib import Path
from typing import Any

from temporalio.client import Client
from temporalio.service import RPCError, RPCStatusCode

from activities.database.health import DatabaseState, read_database_state
from activities.database.plain_starts import PlainStarts
from activities.holds.pauses import ActivePause, active_pauses
from activities.settings.file import find_settings
from activities.settings.provider_names import provider_kinds, reporting_delivery
from activities.store.connection import UNAVAILABLE
from onceward.client import connect_temporal
from onceward.errors import OncewardError
from onceward.record import State
from workers.operations.connect import (
    connect_configured_store,
    connect_database,
    read_configured_ties,
)
from workers.operations.counts import NotificationCounts, ReceiptCounts, count_all, count_receipts
from workers.operations.queues import OUR_QUEUES, QueueStatus, read_queues
from workers.operations.search_attributes import missing_attributes
from workers.operations.shared_state import SharedState, read_shared_state

_PATIENCE_SECONDS = 60
# The same thresholds as in deploy/prometheus/alerts.yml.
_OVERDUE_RECEIPTS = 5
_INBOX_SECONDS = 300


@dataclass
class TemporalState:
    totals: NotificationCounts
    queues: list[QueueStatus]
    pauses: list[ActivePause]
    receipts: list[ReceiptCounts]


@dataclass
class Status:
    """Any store's part may be missing, and `errors` then says why."""

    temporal: TemporalState | None = None
    redis: SharedState | None = None
    database: DatabaseState | None = None
    errors: dict[str, str] = field(default_factory=dict)
    mismatch: str | None = None
    """Why the stores are not one installation."""
    plain_starts: dict[str, datetime] = field(default_factory=dict)
    """The sources that stored a request unencrypted in the last day, and when they last did."""

    def is_up(self, store: str) -> bool:
        """It can be read, and it takes writes."""
        faults = {
            "redis": self.redis and self.redis.redis_fault,
            "database": self.database and self.database.fault,
        }
        return store not in self.errors and not faults.get(store)

    def as_json(self) -> dict[str, Any]:
        parts = vars(self.temporal) | vars(self.temporal.totals) if self.temporal else {}
        parts.pop("totals", None)
        parts |= vars(self.redis) if self.redis else {}
        parts |= {"database": self.database} if self.database else {}
        parts |= {"plain_starts": self.plain_starts}
        return {"problems": list(self.problems()), "errors": self.errors} | parts

    def problems(self) -> Iterator[str]:
        if self.mismatch:
            yield self.mismatch
        for store, error in self.errors.items():
            yield f"{store.title()} could not be read: {error}"
        if self.temporal:
            yield from _temporal_problems(self.temporal)
        if self.redis:
            yield from _redis_problems(self.redis)
        if self.database:
            yield from _database_problems(self.database)
        if self.plain_starts:
            yield (
                f"{', '.join(self.plain_starts)} stored unencrypted requests in the last day."
                " Give each the key. `require = true` under [encryption] refuses plain starts"
            )


async def gather_status(
    temporal: Awaitable[TemporalState],
    redis: Awaitable[SharedState],
    database: Awaitable[DatabaseState],
) -> Status:
    errors = {}

    async def attempt(name: str, reading: Awaitable[Any]) -> Any:
        try:
            return await asyncio.wait_for(reading, _PATIENCE_SECONDS)
        except (OncewardError, RPCError, *UNAVAILABLE) as error:
            errors[name] = str(error) or "it did not answer in time"
            return None

    parts = await asyncio.gather(
        attempt("temporal", temporal), attempt("redis", redis), attempt("database", database)
    )
    return Status(*parts, errors)


async def read_temporal_state(
    temporal: Client,
    reporting: Sequence[str],
    counting: Callable[[Client], Awaitable[NotificationCounts]],
) -> TemporalState:
    totals = await once_set_up(temporal, counting(temporal))
    return TemporalState(
        totals,
        await read_queues(temporal, any_unseen=totals.unseen.count > 0),
        await active_pauses(temporal),
        [await count_receipts(temporal, provider) for provider in reporting],
    )


async def once_set_up(
    temporal: Client, counting: Awaitable[NotificationCounts]
) -> NotificationCounts:
    try:
        return await counting
    except RPCError as error:
        if error.status is RPCStatusCode.INVALID_ARGUMENT and await missing_attributes(temporal):
            raise OncewardError("it lacks our search attributes. Run `onceward setup`") from None
        raise


def _temporal_problems(state: TemporalState) -> Iterator[str]:
    if idle := [one.name for one in state.queues if one.name in OUR_QUEUES and not one.workers]:
        yield f"no worker serves {', '.join(idle)}"
    for queue in state.queues:
        if queue.name not in OUR_QUEUES:
            yield f"{queue.unseen:,} started on {queue.name}, which no worker of ours serves"
    for waiting in (State.PARKED, State.REVIEW):
        if number := state.totals.states[waiting].count:
            yield f"{number:,} for an operator to decide: `onceward list --state {waiting}`"
    for one in state.receipts:
        if one.overdue >= _OVERDUE_RECEIPTS:
            yield f"{one.provider} accepts but reports nothing: {one.overdue:,} overdue receipts"


def _database_problems(state: DatabaseState) -> Iterator[str]:
    if state.fault:
        yield f"writes fail: {state.fault}"
    if number := state.refused_last_day:
        yield (
            f"{number:,} refused in the last day, as invalid or for a key conflict:"
            " `onceward list --code invalid_request --code key_conflict`"
        )


def _redis_problems(state: SharedState) -> Iterator[str]:
    yield from filter(None, (state.redis_fault, state.redis_unsafe))
    if loss := state.redis_loss:
        ago = loss.seconds_ago
        when = "and no worker has rebuilt it" if ago is None else f"{ago // 60:,} min ago"
        yield f"Redis lost data {when}: {loss.cause}"
    for cause, words in (
        ("account_fault", "an account fault holds"),
        ("unrecognised_refusal", "a refusal that we do not recognise holds"),
        ("breaker", "an open breaker holds"),
    ):
        if held := [one.lane for one in state.breakers if one.cause == cause]:
            yield f"{words} {held[0]}" + (f" and {len(held) - 1:,} more" if held[1:] else "")
    if (state.inbox_oldest_seconds or 0) > _INBOX_SECONDS:
        yield f"{state.inbox:,} events wait to be forwarded to their notifications"


async def read_status(config: Path | None) -> Status:
    """For a caller that has no connections yet. A failure to connect is part of the status."""

    async def from_temporal() -> TemporalState:
        reporting = reporting_delivery(provider_kinds(find_settings(config)) or {})
        return await read_temporal_state(await connect_temporal(), reporting, count_all)

    async def from_redis() -> SharedState:
        return await read_shared_state(connect_configured_store(config))

    async def from_database() -> DatabaseState:
        async with connect_database(config) as database:
            return await read_database_state(database)

    status = await gather_status(from_temporal(), from_redis(), from_database())
    with suppress(OncewardError):  # bad settings, which `errors` names already
        status.mismatch = (await read_configured_ties(config)).problem()
    if status.database:
        with suppress(OncewardError):
            async with connect_database(config) as database:
                status.plain_starts = await database.part(PlainStarts).recent()
    return status
