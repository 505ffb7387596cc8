"""Passes a key from a run that was certainly not sent to its resend."""

from collections.abc import Collection, Sequence
from itertools import groupby
from typing import Any

from sqlalchemy import Connection, Row, delete, func, select, update

from activities.database.connection import Database
from activities.database.record_changes import locked_rows, rewrite
from activities.database.record_scope import IS_REFUSED
from activities.database.record_table import records
from activities.database.used_keys import UsedKey, keep_keys, used_keys
from onceward.record import RESENDABLE, Record, State


class Resends:
    def __init__(self, database: Database) -> None:
        self._database = database

    async def pass_key(self, of: str, to: UsedKey) -> bool:
        """False unless that run has ended unsent, as has the key's owner, and no other has sent."""

        def change(connection: Connection) -> bool:
            this_key = used_keys.c.workflow_id == to.workflow_id
            owner = select(used_keys.c.reference).where(this_key)
            senders = select(records.c.reference).where(
                records.c.workflow_id == to.workflow_id,
                records.c.reference != to.reference,
                records.c.maybe_sent,
            )
            earlier = {of, *connection.scalars(owner.union(senders))}
            rows = locked_rows(connection, earlier)
            is_free = all(row.workflow_id == to.workflow_id and _ended_unsent(row) for row in rows)
            if len(rows) < len(earlier) or not is_free:
                return False
            _mark_resent(connection, rows, to.reference)
            connection.execute(delete(used_keys).where(this_key))
            keep_keys(connection, [to])
            return True

        return await self._database.write(change)

    async def pass_again(self, workflow_ids: Collection[str]) -> None:
        """For imported records: a backup from before a resend has the key with the earlier run."""
        counts = (records.c.state != State.DUPLICATE) & ~IS_REFUSED
        with_several = (
            select(records.c.workflow_id)
            .where(records.c.workflow_id.in_(list(workflow_ids)), counts)
            .group_by(records.c.workflow_id)
            .having(func.count() > 1)
        )
        runs = select(records.c.reference).where(records.c.workflow_id.in_(with_several), counts)

        def change(connection: Connection) -> None:
            found = locked_rows(connection, connection.scalars(runs).all())
            for workflow_id, rows in groupby(found, key=lambda row: row.workflow_id):
                *others, owner = sorted(rows, key=lambda row: (row.maybe_sent, row.started_at))
                if Record.model_validate_json(owner.record).resend:
                    _mark_resent(connection, list(filter(_ended_unsent, others)), owner.reference)
                    key = update(used_keys).where(used_keys.c.workflow_id == workflow_id)
                    connection.execute(
                        key.values(reference=owner.reference, used_at=owner.started_at, state=None)
                    )

        await self._database.write(change)


def _ended_unsent(row: Row[Any]) -> bool:
    """By the columns, as they also follow the events that came after the close."""
    return row.state in RESENDABLE and not row.maybe_sent


def _mark_resent(connection: Connection, rows: Sequence[Row[Any]], resent_as: str) -> None:
    for row in rows:
        record = Record.model_validate_json(row.record)
        record.resent_as = resent_as
        rewrite(connection, row, record, events=record.events)
