"""The outbox for SQLAlchemy. It needs the extra `onceward[sqlalchemy]`."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import sqlalchemy as sa
from sqlalchemy.ext.compiler import compiles
from sqlalchemy.orm import Session, scoped_session

from onceward.bulk import RequestLike
from onceward.outbox.rows import TABLE, RowFormat

if TYPE_CHECKING:  # importing these needs greenlet
    from sqlalchemy.ext.asyncio import AsyncConnection, AsyncSession, async_scoped_session


class Outbox:
    """Adds the table to your `metadata`. `keys` and `source` are as for `Client.connect`."""

    def __init__(
        self,
        metadata: sa.MetaData,
        *,
        keys: Mapping[str, str] | None = None,
        source: str | None = None,
    ) -> None:
        self.table = outbox_table(metadata)
        self._keys, self._source = keys, source

    def add(
        self, session: Session | scoped_session[Any] | sa.Connection, request: RequestLike
    ) -> str:
        """Write the request in the session's transaction, and return its workflow id."""
        if not isinstance(session, Session | scoped_session | sa.Connection):
            raise TypeError("add takes a Session or Connection. For asyncio, await add_async")
        row = self._row(request)
        session.execute(self.table.insert(), row)
        return str(row["workflow_id"])

    async def add_async(
        self,
        session: AsyncSession | async_scoped_session[Any] | AsyncConnection,
        request: RequestLike,
    ) -> str:
        row = self._row(request)
        await session.execute(self.table.insert(), row)
        return str(row["workflow_id"])

    def _row(self, request: RequestLike) -> dict[str, str | None]:
        # Keys are found late: a migration needs none, and `onceward dev` may start later.
        return RowFormat.for_writing(self._keys, self._source).columns(request)


def outbox_table(metadata: sa.MetaData) -> sa.Table:
    for table in metadata.tables.values():
        if table.name == TABLE:
            return table
    waiting, in_series = sa.text("cause IS NULL"), sa.text("series IS NOT NULL")
    return sa.Table(
        TABLE,
        metadata,
        sa.Column("id", sa.BigInteger().with_variant(sa.Integer, "sqlite"), primary_key=True),
        sa.Column("created_at", sa.DateTime(timezone=True), nullable=False, server_default=_Now()),
        sa.Column("priority", sa.Text, nullable=False, server_default="normal"),
        sa.Column("workflow_id", sa.Text),
        sa.Column("series", sa.Text),
        sa.Column("key_id", sa.Text),
        sa.Column("request", sa.Text, nullable=False),
        sa.Column("taken_until", sa.DateTime(timezone=True)),
        sa.Column("cause", sa.Text),
        sa.CheckConstraint("priority IN ('critical', 'normal', 'bulk')", f"{TABLE}_priority"),
        sa.Index(
            f"{TABLE}_waiting", "priority", "id", postgresql_where=waiting, sqlite_where=waiting
        ),
        sa.Index(
            f"{TABLE}_series", "series", "id", postgresql_where=in_series, sqlite_where=in_series
        ),
        sqlite_autoincrement=True,  # or a slow relay could delete a new row that has an old id
    )


class _Now(sa.FunctionElement[Any]):
    """`CURRENT_TIMESTAMP` is the transaction's start on PostgreSQL, and whole seconds on SQLite."""

    inherit_cache = True


@compiles(_Now, "postgresql")
def _now_on_postgresql(*_: object, **__: object) -> str:
    return "statement_timestamp()"


@compiles(_Now, "sqlite")
def _now_on_sqlite(*_: object, **__: object) -> str:
    return "strftime('%Y-%m-%d %H:%M:%f', 'now')"
