"""Passes a key from a run that was certainly not sent to its resend."""

from typing import Any

from sqlalchemy import Connection, Row, delete, select

from activities.database.connection import Database
from activities.database.record_changes import locked_rows, rewrite
from activities.database.used_keys import UsedKey, keep_keys, used_keys
from onceward.record import RESENDABLE, Record


class Resends:
    def __init__(self, database: Database) -> None:
        self._database = database

    async def pass_key(self, of: str, to: UsedKey) -> bool:
        """False unless both that run and the key's owner, if it is another, were never sent."""

        def change(connection: Connection) -> bool:
            this_key = used_keys.c.workflow_id == to.workflow_id
            earlier = {of, *connection.scalars(select(used_keys.c.reference).where(this_key))}
            rows = locked_rows(connection, earlier)
            if len(rows) < len(earlier) or not all(_was_never_sent(row, to) for row in rows):
                return False
            for row in rows:
                record = Record.model_validate_json(row.record)
                record.resent_as = to.reference
                rewrite(connection, row, record, events=record.events)
            connection.execute(delete(used_keys).where(this_key))
            keep_keys(connection, [to])
            return True

        return await self._database.write(change)


def _was_never_sent(row: Row[Any], key: UsedKey) -> bool:
    """By the columns, as they also follow the events that came after the close."""
    return row.workflow_id == key.workflow_id and row.state in RESENDABLE and not row.maybe_sent
