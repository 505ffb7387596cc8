"""Deletes records: one person's on request, and everybody's once they are old enough."""

from collections import Counter
from collections.abc import Mapping, Sequence
from datetime import UTC, datetime, timedelta
from functools import partial

from sqlalchemy import Connection, Table, delete, exists, func, select, tuple_, update
from sqlalchemy.sql import ColumnElement

from activities.database.connection import Database
from activities.database.erased import erased, mark_erased
from activities.database.late_events import late_events
from activities.database.opt_outs import opt_out_events
from activities.database.record_changes import TERMINATED, revision_at
from activities.database.record_table import records
from activities.database.used_keys import ERASED_FINGERPRINT, UsedKey, keep_keys, used_keys
from onceward.record import COULD_SEND

_BATCH = 500
_TIMEOUT_SECONDS = 60
# However short `keep_for` is: a START that a provider repeats must not undo a later STOP.
_EVENT_IDS_KEPT = timedelta(days=90)


class Removal:
    def __init__(self, database: Database) -> None:
        self._database = database

    async def erase(
        self, runs: Mapping[str, str], keys: Sequence[UsedKey] = (), *, apply: bool
    ) -> Counter[str]:
        """Say how much there is, or was. `runs` has the workflow id for each reference.

        Their keys stay, and `keys` are added if they are missing.
        """
        counts, ordered = Counter[str](), sorted(runs.items())
        if apply:
            await self._database.write(partial(keep_keys, keys=keys), _TIMEOUT_SECONDS)
        for start in range(0, len(ordered), _BATCH):
            some = dict(ordered[start : start + _BATCH])
            run, work = (self._database.write, _erase) if apply else (self._database.read, _count)
            counts += await run(partial(work, runs=some), _TIMEOUT_SECONDS)
        return counts

    async def address_hashes_of(self, customer: str) -> set[str]:
        """The recipients in this customer's records, hashed with the data key."""
        query = select(records.c.address_hash).where(records.c.customer == customer).distinct()
        found = await self._database.read(lambda one: one.scalars(query).all(), _TIMEOUT_SECONDS)
        return set(filter(None, found))

    async def prune(self, before: datetime) -> int:
        """Delete one batch of what is older than this, and say how many rows that was."""
        return await self._database.write(partial(_prune, before=before), _TIMEOUT_SECONDS)


def _count(connection: Connection, runs: dict[str, str]) -> Counter[str]:
    counts = Counter[str]()
    for name, table in {"records": records, "late events": late_events}.items():
        query = select(func.count()).where(table.c.reference.in_(list(runs)))
        counts[name] = connection.scalar(query) or 0
    return counts


def _erase(connection: Connection, runs: dict[str, str]) -> Counter[str]:
    references, workflow_ids = list(runs), list(runs.values())
    mark_erased(connection, references)
    counts = _count(connection, runs)
    state = select(func.nullif(records.c.state, TERMINATED)).where(
        records.c.reference == used_keys.c.reference
    )
    connection.execute(
        update(used_keys)
        .where(used_keys.c.workflow_id.in_(workflow_ids), used_keys.c.reference.in_(references))
        .values(
            fingerprint=ERASED_FINGERPRINT,
            state=func.coalesce(state.scalar_subquery(), used_keys.c.state),
        )
    )
    for table in (late_events, records):
        connection.execute(delete(table).where(table.c.reference.in_(references)))
    return counts


def _prune(connection: Connection, before: datetime) -> int:
    def delete_some(table: Table, *conditions: ColumnElement[bool]) -> list[str]:
        some = select(*table.primary_key).where(*conditions).limit(_BATCH)
        chosen = tuple_(*table.primary_key).in_(some.with_for_update(skip_locked=True))
        return list(connection.scalars(delete(table).where(chosen).returning(*table.primary_key)))

    def has_no_record(table: Table) -> ColumnElement[bool]:
        return ~exists().where(records.c.reference == table.c.reference)

    old = delete_some(
        records,
        records.c.started_at < before,
        # One that was scheduled long ahead counts from its last change.
        records.c.revision < revision_at(before),
        records.c.state.not_in(sorted(COULD_SEND)),
    )
    connection.execute(delete(late_events).where(late_events.c.reference.in_(old)))
    never_repeated = min(before, datetime.now(UTC) - _EVENT_IDS_KEPT)
    return len(
        old
        + delete_some(used_keys, used_keys.c.used_at < before, has_no_record(used_keys))
        + delete_some(late_events, late_events.c.received_at < before, has_no_record(late_events))
        + delete_some(erased, erased.c.at < before)
        + delete_some(opt_out_events, opt_out_events.c.applied_at < never_repeated)
    )
