"""When each source last started a request without encrypting it, for `onceward status`."""

import time
from contextlib import suppress
from datetime import UTC, datetime, timedelta

from sqlalchemy import select

from activities.database.bookmarks import bookmarks
from activities.database.connection import URGENT_TIMEOUT_SECONDS, Database, DatabaseUnavailable
from activities.database.engine import insert_into

_PREFIX = "plain-start:"
_NOTE_EVERY_SECONDS = 60
_SHOWN_FOR = timedelta(days=1)


class PlainStarts:
    def __init__(self, database: Database) -> None:
        self._database = database
        self._next_note_at: dict[str, float] = {}

    async def note(self, source: str) -> None:
        """Seldom and briefly, as a notification is waiting."""
        if time.monotonic() < self._next_note_at.get(source, 0):
            return
        self._next_note_at[source] = time.monotonic() + _NOTE_EVERY_SECONDS
        now = datetime.now(UTC)
        with suppress(DatabaseUnavailable):
            await self._database.write(
                lambda connection: connection.execute(
                    insert_into(connection, bookmarks)
                    .values(job=_PREFIX + source, taken_at=now)
                    .on_conflict_do_update(index_elements=["job"], set_={"taken_at": now})
                ),
                URGENT_TIMEOUT_SECONDS,
            )

    async def recent(self) -> dict[str, datetime]:
        """By source, for the last day."""
        job, taken_at = bookmarks.c.job, bookmarks.c.taken_at
        query = (
            select(job, taken_at)
            .where(job.startswith(_PREFIX), taken_at > datetime.now(UTC) - _SHOWN_FOR)
            .order_by(job)
        )
        rows = await self._database.read(lambda connection: connection.execute(query).all())
        return {name.removeprefix(_PREFIX): at for name, at in rows}
