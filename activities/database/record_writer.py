"""Writes records, and with each the key that its notification has used."""

from dataclasses import dataclass
from typing import Any

from sqlalchemy import Connection

from activities.database.batching import Batcher
from activities.database.connection import Database
from activities.database.engine import insert_into
from activities.database.erased import erased_among
from activities.database.late_events import weigh_late_events
from activities.database.record_changes import RESENT, locked_rows, rewrite, state_of
from activities.database.record_table import records, row_of
from activities.database.used_keys import UsedKey, keep_keys
from onceward.record import Record


@dataclass(frozen=True, kw_only=True)
class Snapshot:
    """A record as it was at one moment."""

    record: Record
    revision: int
    """A snapshot never replaces one with a higher revision. It counts Unix microseconds."""
    address_hash: str | None = None
    provider: str | None = None
    fingerprint: str | None = None
    """Set if this run's key is to be kept."""


class RecordWriter:
    def __init__(self, database: Database) -> None:
        self._database = database
        self._batcher = Batcher(self.save_all)
        self._upsert: Any = None

    async def save(self, snapshot: Snapshot) -> None:
        await self._batcher.add(snapshot)

    async def save_all(self, snapshots: list[Snapshot]) -> None:
        await self._database.write(lambda connection: self._write(connection, snapshots))

    async def interrupt(self, snapshots: list[Snapshot]) -> None:
        """Mark the rows of runs that Temporal has ended. A snapshot stands in for a missing row."""

        def mark(connection: Connection) -> None:
            left = {one.record.reference: one for one in snapshots}
            erased_among(connection, left)  # every writer takes this lock before any row's
            for row in locked_rows(connection, references := list(left)):
                ended, record = left.pop(row.reference), Record.model_validate_json(row.record)
                record.interrupted = ended.record.interrupted
                rewrite(connection, row, record, events=record.events, revision=ended.revision)
            self._write(connection, list(left.values()))
            weigh_late_events(connection, references)

        await self._database.write(mark)

    def _write(self, connection: Connection, snapshots: list[Snapshot]) -> None:
        gone = erased_among(connection, [one.record.reference for one in snapshots])
        if not (snapshots := [one for one in snapshots if one.record.reference not in gone]):
            return
        # In one order everywhere, so that two workers' batches cannot deadlock.
        snapshots = sorted(snapshots, key=lambda one: (one.record.workflow_id, one.revision))
        rows = [
            row_of(one.record, one.revision, address_hash=one.address_hash, provider=one.provider)
            | {"state": state_of(one.record)}
            for one in snapshots
        ]
        connection.execute(self._statement(connection), rows)
        keep_keys(connection, [key for one in snapshots if (key := _key_of(one))])
        weigh_late_events(connection, [one.record.reference for one in snapshots])

    def _statement(self, connection: Connection) -> Any:
        if self._upsert is None:
            insert = insert_into(connection, records)
            self._upsert = insert.on_conflict_do_update(
                index_elements=[records.c.reference],
                set_={one.name: one for one in insert.excluded if one.name != "reference"},
                # A run that was resent can write again after a reset. Only a send is news then.
                where=(insert.excluded.revision > records.c.revision)
                & ((records.c.state != RESENT) | insert.excluded.maybe_sent),
            )
        return self._upsert


def _key_of(snapshot: Snapshot) -> UsedKey | None:
    if not snapshot.fingerprint:
        return None
    return UsedKey(
        workflow_id=snapshot.record.workflow_id,
        reference=snapshot.record.reference,
        fingerprint=snapshot.fingerprint,
        used_at=snapshot.record.started_at,
    )
