"""Addresses that should get no more: opt-outs, and those that are known to be dead.

An entry that is lifted keeps its row, without the address. The row's `changed_at` then tells
whether a report that arrives late is older than the lifting.
"""

from collections.abc import AsyncIterator, Collection, Iterable, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any

from sqlalchemy import (
    Boolean,
    Column,
    Connection,
    Table,
    Text,
    bindparam,
    case,
    delete,
    select,
    tuple_,
    update,
)

from activities.database.columns import Moment, Words, metadata
from activities.database.connection import TIMEOUT_SECONDS, Database
from activities.database.data_key import DataKey
from activities.database.engine import insert_into
from activities.privacy.masking import mask_address
from activities.privacy.sealing import seal, unseal
from activities.providers.contract import UNREACHABLE, Suppression
from onceward.codec import unkeyed_hash
from onceward.content import Channel
from onceward.request import fold_address

PAGE = 1000
ERASED = "*** (erased)"

opt_outs = Table(
    "opt_outs",
    metadata,
    Column("address_hash", Text, primary_key=True),
    Column("channel", Text, primary_key=True),
    Column("reason", Text, primary_key=True),
    Column("topic", Text, primary_key=True),
    Column("lifted", Boolean, nullable=False),
    Column("changed_at", Moment, nullable=False),
    Column("at", Moment, nullable=False),
    Column("origin", Words, nullable=False),
    Column("masked", Words, nullable=False),
    Column("sealed", Text, nullable=False),
)
# A hash for each provider's event that has been applied, so that a repeat changes nothing.
opt_out_events = Table(
    "opt_out_events",
    metadata,
    Column("id", Text, primary_key=True),
    Column("applied_at", Moment, nullable=False, index=True),
)

_KEY = list(opt_outs.primary_key)
DETAILS = ("at", "origin", "masked", "sealed")
_IN_FORCE = select(*_KEY, *(opt_outs.c[name] for name in DETAILS)).where(~opt_outs.c.lifted)
_BY_HASH = _IN_FORCE.where(opt_outs.c.address_hash.in_(bindparam("hashes", expanding=True)))


@dataclass(frozen=True)
class Nameless:
    """An address of which only traces are left, as after an erasure."""

    unkeyed_hash: str
    masked: str


@dataclass(frozen=True, kw_only=True)
class OptOut:
    channel: Channel
    address: str | Nameless
    """Normalised."""
    reason: Suppression
    topic: str = ""
    """Empty for all topics."""
    at: datetime
    origin: str
    """The provider that reported it, or whoever added it."""


@dataclass(frozen=True)
class Change:
    """Something that happened at `entry.at`. It may be reported late, or more than once."""

    entry: OptOut
    event_id: str
    """The same whenever it is reported."""
    lifts: bool = False


@dataclass(frozen=True)
class Entry:
    """An entry in force, as it is stored."""

    address_hash: str
    channel: Channel
    reason: Suppression
    topic: str
    at: datetime
    origin: str
    masked: str
    sealed: str

    def address(self, data_key: DataKey) -> str | Nameless:
        opened = unseal(data_key.codec, self.sealed)
        return opened if isinstance(opened, str) else Nameless(opened["hash"], self.masked)

    def unkeyed_hash(self, data_key: DataKey) -> str:
        address = self.address(data_key)
        return unkeyed_hash(address.encode()) if isinstance(address, str) else address.unkeyed_hash


class OptOuts:
    """Each write returns once it is committed."""

    def __init__(self, database: Database) -> None:
        self._database = database

    async def add(self, data_key: DataKey, entries: Sequence[OptOut]) -> int:
        """Returns how many are new. An entry that exists is left as it is."""
        now = datetime.now(UTC)
        rows = [row_of(data_key, one) | {"changed_at": now} for one in entries]

        def write(connection: Connection) -> int:
            known = connection.execute(_BY_HASH, {"hashes": [row["address_hash"] for row in rows]})
            new = set(map(_key_of, rows)) - {tuple(row[: len(_KEY)]) for row in known}
            _upsert(connection, rows, if_newer=False)
            return len(new)

        return await self._database.write(write)

    async def apply(self, data_key: DataKey, changes: Sequence[Change]) -> None:
        """For each entry, the change that happened last stands. An opt-out wins a tie."""
        by_event: dict[str, dict[str, Any]] = {}
        for change in changes:
            row = row_of(data_key, change.entry, lifted=change.lifts)
            name = ascii([change.event_id, row["address_hash"]])
            by_event.setdefault(data_key.hash_of(name), row)

        def write(connection: Connection) -> None:
            insert = insert_into(connection, opt_out_events).on_conflict_do_nothing()
            ids = [{"id": one, "applied_at": datetime.now(UTC)} for one in sorted(by_event)]
            new = connection.execute(insert.returning(opt_out_events.c.id), ids).scalars()
            _upsert(connection, [by_event[one] for one in new], if_newer=True)

        if by_event:
            await self._database.write(write)

    async def lift(self, entries: Sequence[Entry], by: str) -> None:
        now = datetime.now(UTC)
        lifted = {"lifted": True, "changed_at": now, "origin": by, "masked": "", "sealed": ""}
        rows = [vars(one) | lifted for one in entries]
        await self._database.write(lambda connection: _upsert(connection, rows, if_newer=False))

    async def find(self, hashes: Collection[str], timeout: float = TIMEOUT_SECONDS) -> list[Entry]:
        """On every channel, by `DataKey.address_hash`."""
        return await self._database.read(
            lambda connection: _entries(connection.execute(_BY_HASH, {"hashes": list(hashes)})),
            timeout,
        )

    async def entries(
        self, channel: Channel | None = None, reason: Suppression | None = None, topic: str = ""
    ) -> AsyncIterator[Entry]:
        wanted = {"channel": channel, "reason": reason, "topic": topic}
        query = _IN_FORCE.filter_by(**{name: value for name, value in wanted.items() if value})
        after = ("",) * len(_KEY)

        def next_page(connection: Connection) -> list[Entry]:
            page = query.where(tuple_(*_KEY) > after).order_by(*_KEY).limit(PAGE)
            return _entries(connection.execute(page))

        while page := await self._database.read(next_page, timeout=60):
            for entry in page:
                yield entry
            after = _key_of(vars(page[-1]))

    async def topics(self) -> set[str]:
        """Those that somebody has opted out of."""
        query = select(opt_outs.c.topic).where(~opt_outs.c.lifted, opt_outs.c.topic != "")
        return await self._database.read(lambda db: set(db.scalars(query.distinct())), timeout=60)

    async def erase(self, data_key: DataKey, hashes: Collection[str]) -> None:
        """Opt-outs stay, without the address. The other rows honour no wish of theirs, and go."""

        def write(connection: Connection) -> None:
            needless = opt_outs.c.lifted | opt_outs.c.reason.in_(UNREACHABLE)
            for address_hash in sorted(hashes):
                theirs = opt_outs.c.address_hash == address_hash
                connection.execute(delete(opt_outs).where(theirs, needless))
                if kept := _entries(connection.execute(_BY_HASH, {"hashes": [address_hash]})):
                    sealed = seal(data_key.codec, {"hash": kept[0].unkeyed_hash(data_key)})
                    connection.execute(
                        update(opt_outs).where(theirs).values(masked=ERASED, sealed=sealed)
                    )

        await self._database.write(write)


def row_of(data_key: DataKey, entry: OptOut, *, lifted: bool = False) -> dict[str, Any]:
    secret: str | dict[str, str]
    if isinstance(address := entry.address, Nameless):
        hashed, masked = data_key.hash_of(address.unkeyed_hash), address.masked
        secret = {"hash": address.unkeyed_hash}
    else:
        hashed = data_key.address_hash(entry.channel, address)
        masked, secret = mask_address(entry.channel, address), fold_address(entry.channel, address)
    return {name: value for name, value in vars(entry).items() if name != "address"} | {
        "address_hash": hashed,
        "lifted": lifted,
        "changed_at": entry.at,
        "masked": "" if lifted else masked,
        "sealed": "" if lifted else seal(data_key.codec, secret),
    }


def _upsert(connection: Connection, rows: list[dict[str, Any]], *, if_newer: bool) -> None:
    if not rows:
        return
    insert = insert_into(connection, opt_outs)
    old, new = opt_outs.c, insert.excluded
    is_newer = (new.changed_at > old.changed_at) | (
        (new.changed_at == old.changed_at) & ~new.lifted
    )
    stays_in_force = ~old.lifted & ~new.lifted
    statement = insert.on_conflict_do_update(
        index_elements=_KEY,
        set_={
            "lifted": new.lifted,
            "changed_at": case((is_newer, new.changed_at), else_=old.changed_at),
            **{name: case((stays_in_force, old[name]), else_=new[name]) for name in DETAILS},
        },
        where=is_newer if if_newer else None,
    )
    # In one order everywhere, so that two batches cannot deadlock.
    connection.execute(statement, sorted(rows, key=_key_of))


def _key_of(row: dict[str, Any]) -> tuple[str, ...]:
    return tuple(row[column.name] for column in _KEY)


def _entries(rows: Iterable[Any]) -> list[Entry]:
    return [
        Entry(address_hash, Channel(channel), Suppression(reason), *rest)
        for address_hash, channel, reason, *rest in rows
    ]
