"""Whose each upload is, and how long it is needed. The bytes are in `attachments.store`."""

from collections.abc import Collection, Sequence
from dataclasses import asdict, dataclass
from datetime import datetime

from sqlalchemy import Column, Connection, Table, Text, case, delete, func, select, update

from activities.database.columns import Moment, Words, metadata
from activities.database.connection import Database
from activities.database.engine import insert_into

_BATCH = 100

uploads = Table(
    "uploads",
    metadata,
    Column("name", Text, primary_key=True),
    Column("workflow_id", Words, nullable=False),
    Column("address_hash", Text, nullable=False),
    Column("fallback_hash", Text),
    Column("customer", Words),
    Column("keep_until", Moment, nullable=False, index=True),
)


@dataclass(frozen=True, kw_only=True)
class Upload:
    name: str
    workflow_id: str
    address_hash: str
    fallback_hash: str | None
    """Of the fallback's recipient, if the file is the fallback's."""
    customer: str | None
    keep_until: datetime


class Uploads:
    def __init__(self, database: Database) -> None:
        self._database = database

    async def keep(self, some: Sequence[Upload]) -> None:
        """A repeat can lengthen an upload's life, but never shorten it."""

        def keep(connection: Connection) -> None:
            insert = insert_into(connection, uploads)
            old, new = uploads.c, insert.excluded
            later = case((new.keep_until > old.keep_until, new.keep_until), else_=old.keep_until)
            merged = {"keep_until": later, "customer": func.coalesce(old.customer, new.customer)}
            upsert = insert.on_conflict_do_update(index_elements=["name"], set_=merged)
            for one in some:
                connection.execute(upsert, asdict(one))

        await self._database.write(keep)

    async def of_person(self, customer: str | None, address_hashes: Collection[str]) -> list[str]:
        row = uploads.c
        by_address = row.address_hash.in_(address_hashes) | row.fallback_hash.in_(address_hashes)
        query = select(row.name).where(row.customer == customer if customer else by_address)
        return await self._database.read(lambda connection: list(connection.scalars(query)))

    async def due(self, now: datetime) -> dict[str, str]:
        """The workflow id by name, for one batch of those whose time is up."""
        row = uploads.c
        query = select(row.name, row.workflow_id).where(row.keep_until < now).limit(_BATCH)
        return await self._database.read(
            lambda connection: {one.name: one.workflow_id for one in connection.execute(query)}
        )

    async def postpone(self, name: str, until: datetime) -> None:
        change = update(uploads).where(uploads.c.name == name).values(keep_until=until)
        await self._database.write(lambda connection: connection.execute(change))

    async def forget(self, name: str) -> None:
        change = delete(uploads).where(uploads.c.name == name)
        await self._database.write(lambda connection: connection.execute(change))
