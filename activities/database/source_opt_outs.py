"""Unsubscribes that a source reports, and may take back while nobody else has reported them.

A second report of an entry keeps its `origin` and `at`, and moves its `changed_at`. So an entry is
one source's alone while it has that origin and the two times are equal.
"""

from datetime import UTC, datetime

from sqlalchemy import ColumnElement, Connection, case, select, update

from activities.database.connection import Database
from activities.database.data_key import DataKey
from activities.database.engine import insert_into
from activities.database.opt_outs import DETAILS, OptOut, opt_outs, row_of
from activities.providers.contract import Suppression
from onceward.content import Channel


class SourceOptOuts:
    def __init__(self, database: Database) -> None:
        self._database = database

    async def add(self, data_key: DataKey, entry: OptOut) -> None:
        """A source that repeats itself changes nothing."""

        def write(connection: Connection) -> None:
            insert = insert_into(connection, opt_outs)
            old, new = opt_outs.c, insert.excluded
            details = {name: case((old.lifted, new[name]), else_=old[name]) for name in DETAILS}
            statement = insert.on_conflict_do_update(
                index_elements=list(opt_outs.primary_key),
                set_={"lifted": new.lifted, "changed_at": new.changed_at, **details},
                where=old.lifted | (old.origin != new.origin),
            )
            connection.execute(statement, row_of(data_key, entry))

        await self._database.write(write)

    async def own_topics(self, address_hash: str, channel: Channel, origin: str) -> set[str]:
        query = select(opt_outs.c.topic).where(_is_own(address_hash, channel, origin))
        return await self._database.read(lambda connection: set(connection.scalars(query)))

    async def lift(self, address_hash: str, channel: Channel, origin: str, topic: str) -> None:
        """Does nothing to an entry that is not this origin's alone."""
        statement = (
            update(opt_outs)
            .where(_is_own(address_hash, channel, origin), opt_outs.c.topic == topic)
            .values(lifted=True, changed_at=datetime.now(UTC), masked="", sealed="")
        )
        await self._database.write(lambda connection: connection.execute(statement).close())


def _is_own(address_hash: str, channel: Channel, origin: str) -> ColumnElement[bool]:
    row = opt_outs.c
    return (
        (row.address_hash == address_hash)
        & (row.channel == channel)
        & (row.reason == Suppression.UNSUBSCRIBE)
        & (row.origin == origin)
        & (row.at == row.changed_at)
        & ~row.lifted
    )
