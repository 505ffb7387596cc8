"""Keeps the copies of the pauses in step with their workflows.

Redis's copy puts a pause in force at once. A worker's own copy outlasts a flush of Redis, and the
database's outlasts both. Temporal's index adds pauses that have no copy yet. Each of these only
names a pause: whether it is still in force is asked of its workflow.
"""

import asyncio
from collections.abc import Awaitable, Collection
from contextlib import suppress

from temporalio.client import Client
from temporalio.service import RPCError

from activities.database.connection import Database, DatabaseUnavailable
from activities.database.pauses import SavedPauses
from activities.holds.pauses import active_pauses, open_run
from activities.store.connection import UNAVAILABLE, Store

COPY_SECONDS = 0.5
"""How often a worker reads Redis's copy."""
REFRESH_SECONDS = 2
_PATIENCE_SECONDS = 3


async def refresh_pauses(
    temporal: Client, store: Store, database: Database, known: Collection[str] = ()
) -> dict[str, bool]:
    """Whether each hold that any copy names is paused. It does without a store that is down."""
    saved_pauses = database.part(SavedPauses)
    in_redis, saved, indexed = await asyncio.gather(
        _if_up(store.holds.pauses()),
        _if_up(saved_pauses.holds_by_run()),
        _if_up(active_pauses(temporal)),
    )
    holds = {*known, *(in_redis.holds if in_redis else ()), *(saved or {}).values()}
    holds |= {one.lane for one in indexed or ()}
    runs: dict[str, str] = {}
    paused = dict.fromkeys(holds, True)  # unless its workflow says otherwise

    async def ask(hold: str) -> None:
        if run_id := await open_run(temporal, hold):
            runs[run_id] = hold
        else:
            paused[hold] = False

    await asyncio.gather(*(_if_up(ask(hold)) for hold in holds))
    in_force = {hold for hold in holds if paused[hold]}
    if in_redis and in_redis.holds != in_force:
        await _if_up(store.holds.replace_pauses(in_redis, in_force))
    if saved is not None:
        ended = [run for run, hold in saved.items() if not paused[hold]]
        await _if_up(saved_pauses.change({r: runs[r] for r in runs.keys() - saved.keys()}, ended))
    return paused


async def _if_up[T](call: Awaitable[T]) -> T | None:
    with suppress(DatabaseUnavailable, RPCError, *UNAVAILABLE):  # a timeout is an OSError
        return await asyncio.wait_for(call, _PATIENCE_SECONDS)
    return None
