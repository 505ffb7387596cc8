"""Which run first used each key, for long after Redis and Temporal have forgotten."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime
from functools import partial
from operator import attrgetter

from sqlalchemy import Column, Connection, Table, Text, bindparam, func, select

from activities.database.batching import Batcher
from activities.database.columns import Moment, Words, metadata
from activities.database.connection import TIMEOUT_SECONDS, Database
from activities.database.engine import insert_into
from activities.database.record_table import records
from onceward.record import State

ERASED_FINGERPRINT = "(erased):"
"""No encryption key can compare it, so any repeat is a duplicate. Redis has the same."""

used_keys = Table(
    "used_keys",
    metadata,
    Column("workflow_id", Words, primary_key=True),
    Column("reference", Text, nullable=False),
    Column("fingerprint", Text, nullable=False),
    Column("state", Text),
    Column("used_at", Moment, nullable=False, index=True),
)
_FIND = (
    select(used_keys, func.coalesce(records.c.state, used_keys.c.state).label("latest_state"))
    .outerjoin(records, records.c.reference == used_keys.c.reference)
    .where(used_keys.c.workflow_id == bindparam("workflow_id"))
)


@dataclass(frozen=True, kw_only=True)
class UsedKey:
    workflow_id: str
    reference: str
    fingerprint: str
    """A keyed hash of recipient and content."""
    used_at: datetime
    state: State | None = None
    """It is stored only for a key whose notification has no record."""


def keep_keys(connection: Connection, keys: Sequence[UsedKey]) -> None:
    """The first use of a key stands."""
    if keys:
        insert = insert_into(connection, used_keys).on_conflict_do_nothing()
        # In one order everywhere, so that two workers' batches cannot deadlock.
        connection.execute(
            insert, [vars(key) for key in sorted(keys, key=attrgetter("workflow_id"))]
        )


class UsedKeys:
    def __init__(self, database: Database) -> None:
        self._database = database
        self._batcher = Batcher(partial(self.keep, timeout=TIMEOUT_SECONDS))

    async def find(self, workflow_id: str, timeout: float) -> UsedKey | None:
        row = await self._database.read(
            lambda connection: connection.execute(_FIND, {"workflow_id": workflow_id}).first(),
            timeout,
        )
        if row is None:
            return None
        return UsedKey(
            workflow_id=workflow_id,
            reference=row.reference,
            fingerprint=row.fingerprint,
            used_at=row.used_at,
            state=State(row.latest_state) if row.latest_state in State else None,
        )

    async def keep(self, keys: Sequence[UsedKey], timeout: float | None = None) -> None:
        await self._database.write(lambda connection: keep_keys(connection, keys), timeout)

    async def keep_one(self, key: UsedKey) -> None:
        await self._batcher.add(key)
