"""The relay's queries on an outbox, which is a table in an application's own database."""

import re
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import Any, Self

import sqlalchemy as sa

from activities.database.columns import Moment, Words
from activities.database.connection import Database, DatabaseUnavailable
from onceward.errors import OncewardError
from onceward.outbox.rows import TABLE
from onceward.request import Priority

LEASE = timedelta(seconds=5)
"""How long other relays leave a taken row alone. It saves work only, as a start can be repeated."""
RETRY_AFTER = timedelta(seconds=1)
_TIMEOUT_SECONDS = 30
_PAGE_ROWS = 20  # a row can hold 25 MB of attachments

_rows = sa.table(
    TABLE,
    *map(sa.column, ("id", "created_at", "priority", "workflow_id", "series", "key_id", "request")),
    sa.column("taken_until", Moment),
    sa.column("cause", Words),
)
_earlier = _rows.alias("earlier")
_WAITING = _rows.c.cause.is_(None)
_IS_DUE = sa.and_(
    _WAITING,
    _rows.c.taken_until.is_(None) | (_rows.c.taken_until <= sa.bindparam("now")),
    _rows.c.key_id.is_(None) | _rows.c.key_id.in_(sa.bindparam("key_ids", expanding=True)),
    _rows.c.series.is_(None)
    | ~sa.exists().where(
        _earlier.c.series == _rows.c.series, _earlier.c.id < _rows.c.id, _earlier.c.cause.is_(None)
    ),
)
_ANY_DUE = sa.select(_rows.c.id).where(_IS_DUE).order_by(_rows.c.priority, _rows.c.id).limit(1)
# Built once, as a busy relay runs them many times a second.
_IS_NAMED = _rows.c.id.in_(sa.bindparam("ids", expanding=True))
_DELETE = _rows.delete().where(_IS_NAMED)
_TAKE = (
    _rows.update()
    .where(_IS_NAMED)
    .values(taken_until=sa.bindparam("until", type_=Moment))
    .returning(*_rows.c["id", "created_at", "key_id", "request"])
)


@dataclass(frozen=True)
class Row:
    id: int
    priority: Priority
    created_at: datetime | None
    """None if SQLite holds something else there."""
    key_id: str | None
    request: bytes = field(repr=False)


@dataclass(frozen=True)
class Room:
    """How much more a relay can hold."""

    rows: int
    size: int


@dataclass
class Changes:
    """What a relay has to say about the rows that it took, by their ids."""

    started: list[int] = field(default_factory=list)
    put_back: list[int] = field(default_factory=list)
    set_aside: dict[int, str] = field(default_factory=dict)
    renewed: list[int] = field(default_factory=list)

    def __bool__(self) -> bool:
        return bool(self.started or self.put_back or self.set_aside or self.renewed)


@dataclass(frozen=True)
class Backlog:
    waiting: dict[Priority, int]
    oldest: dict[Priority, datetime]
    set_aside: int
    missing_key: int


@dataclass(frozen=True)
class StuckRow:
    id: int
    created_at: datetime | None
    priority: str
    workflow_id: str | None
    cause: str


class OutboxTable:
    """Each call raises `DatabaseUnavailable` while the table cannot be used."""

    def __init__(self, url: str) -> None:
        try:
            self._database = Database(url)
        except ValueError as error:
            raise OncewardError(f"the outbox's URL {error}") from None
        engine, name = self._database.engine, self._database.url.database or "outbox"
        self._is_sqlite = engine.dialect.name == "sqlite"
        self.name = Path(name).stem if self._is_sqlite else name
        length = sa.func.length if self._is_sqlite else sa.func.octet_length
        self._due = (
            sa.select(_rows.c.id, length(_rows.c.request))
            .where(_rows.c.priority == sa.bindparam("priority"), _IS_DUE)
            .order_by(_rows.c.id)
            .limit(sa.bindparam("most", type_=sa.Integer))
            .with_for_update(skip_locked=True)
        )
        if self._is_sqlite:
            sa.event.listen(engine, "connect", _read_any_text)

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self._database.close()

    async def has_due_rows(self, key_ids: Collection[str]) -> bool:
        """It takes no lock, so an idle relay never makes the application wait."""
        values = {"now": datetime.now(UTC), "key_ids": list(key_ids)}
        return await self._read(lambda one: one.execute(_ANY_DUE, values).first() is not None)

    async def exchange(
        self, changes: Changes, rooms: Mapping[Priority, Room], key_ids: Collection[str]
    ) -> list[Row]:
        """Apply the changes, and take the next rows that are plain or under one of these keys."""

        def change(connection: sa.Connection) -> list[Row]:
            now, taken = datetime.now(UTC), []
            _apply(connection, changes, now)
            for priority, room in rooms.items():
                rows = self._take(connection, priority, room, now, key_ids)
                taken += rows
                if len(rows) >= room.rows:  # more may wait, and those go before the next priority
                    break
            return taken

        return await self._write(change)

    async def backlog(self, key_ids: Collection[str]) -> Backlog:
        def query(connection: sa.Connection) -> Backlog:
            count = sa.select(sa.func.count()).select_from(_rows)
            waiting = sa.select(_rows.c.priority, sa.func.count(), sa.func.min(_rows.c.created_at))
            found = connection.execute(waiting.where(_WAITING).group_by(_rows.c.priority)).all()
            return Backlog(
                waiting={name: rows for name, rows, _ in found},
                oldest={name: at for name, _, oldest in found if (at := _moment(oldest))},
                set_aside=connection.scalar(count.where(~_WAITING)) or 0,
                missing_key=connection.scalar(count.where(_WAITING, _lacks_key(key_ids))) or 0,
            )

        return await self._read(query)

    async def stuck(self, key_ids: Collection[str], limit: int) -> list[StuckRow]:
        """The oldest rows that are set aside, or under a key that is not one of these."""
        query = sa.select(*(column for column in _rows.c if column.name != "request"))
        query = query.where(~_WAITING | _lacks_key(key_ids)).order_by(_rows.c.id).limit(limit)
        return [
            StuckRow(
                row.id,
                _moment(row.created_at),
                row.priority,
                row.workflow_id and _bytes(row.workflow_id).decode(errors="replace"),
                row.cause or f"waits for a relay that has the encryption key {row.key_id!r}",
            )
            for row in await self._read(lambda connection: connection.execute(query).all())
        ]

    async def retry(self, ids: Collection[int] | None) -> int:
        """Put these rows back in line, if they are set aside. None means all such rows."""
        update = _rows.update().where(~_WAITING).values(cause=None, taken_until=None)
        update = update if ids is None else update.where(_rows.c.id.in_(ids))
        return await self._write(lambda connection: connection.execute(update).rowcount)

    async def discard(self, ids: Collection[int], key_ids: Collection[str]) -> int:
        """Delete these rows, if they are stuck."""
        delete = _rows.delete().where(_rows.c.id.in_(ids), ~_WAITING | _lacks_key(key_ids))
        return await self._write(lambda connection: connection.execute(delete).rowcount)

    async def next_rows(self, after: int | None) -> list[Row]:
        """A few rows in any state, by id. It takes none of them."""
        query = sa.select(*_rows.c["id", "priority", "created_at", "key_id", "request"])
        query = query if after is None else query.where(_rows.c.id > after)
        page = query.order_by(_rows.c.id).limit(_PAGE_ROWS)
        return [
            Row(row.id, row.priority, _moment(row.created_at), row.key_id, _bytes(row.request))
            for row in await self._read(lambda connection: connection.execute(page).all())
        ]

    async def delete(self, ids: Collection[int]) -> None:
        await self._write(lambda connection: connection.execute(_DELETE, {"ids": list(ids)}))

    def _take(
        self,
        connection: sa.Connection,
        priority: Priority,
        room: Room,
        now: datetime,
        key_ids: Collection[str],
    ) -> list[Row]:
        values = {"priority": priority.value, "most": room.rows, "key_ids": list(key_ids)}
        ids, size = [], 0
        for row_id, one_size in connection.execute(self._due, values | {"now": now}):
            if size < room.size:
                ids.append(row_id)
                size += one_size
        if not ids:
            return []
        taken = connection.execute(_TAKE, {"ids": ids, "until": now + LEASE})
        return [
            Row(row.id, priority, _moment(row.created_at), row.key_id, _bytes(row.request))
            for row in sorted(taken, key=lambda row: row.id)
        ]

    async def _read[T](self, query: Callable[[sa.Connection], T]) -> T:
        try:
            return await self._database.read(query, _TIMEOUT_SECONDS)
        except DatabaseUnavailable as error:
            raise _about_the_outbox(error) from None

    async def _write[T](self, change: Callable[[sa.Connection], T]) -> T:
        try:
            return await self._database.write(change, _TIMEOUT_SECONDS)
        except DatabaseUnavailable as error:
            raise _about_the_outbox(error) from None


def _apply(connection: sa.Connection, changes: Changes, now: datetime) -> None:
    if changes.started:
        connection.execute(_DELETE, {"ids": changes.started})
    for ids, wait in ((changes.renewed, LEASE), (changes.put_back, RETRY_AFTER)):
        if ids:
            connection.execute(_update(ids, taken_until=now + wait))
    for row_id, cause in changes.set_aside.items():
        connection.execute(_update([row_id], cause=cause))


def _update(ids: Collection[int], **values: object) -> sa.Update:
    return _rows.update().where(_rows.c.id.in_(ids)).values(**values)


def _lacks_key(key_ids: Collection[str]) -> sa.ColumnElement[bool]:
    return _rows.c.key_id.is_not(None) & _rows.c.key_id.not_in(list(key_ids))


def _about_the_outbox(error: DatabaseUnavailable) -> DatabaseUnavailable:
    text = str(error).replace("the database", "the outbox", 1)
    hint = ". Your application's migrations create it"
    return DatabaseUnavailable(re.sub(r"\. (Run )?`onceward setup`.*", hint, text))


def _read_any_text(connection: Any, _: object) -> None:
    """SQLite stores any bytes as text, and one bad row would fail the query for all."""
    connection.text_factory = lambda data: data.decode(errors="surrogateescape")


def _bytes(value: object) -> bytes:
    return value if isinstance(value, bytes) else str(value).encode(errors="surrogateescape")


def _moment(value: object) -> datetime | None:
    try:
        moment = datetime.fromisoformat(str(value))
        return moment.astimezone(UTC) if moment.tzinfo else moment.replace(tzinfo=UTC)
    except ValueError, OverflowError:
        return None
