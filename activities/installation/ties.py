"""Reads whom each store belongs to, and says what is wrong if they disagree."""

import asyncio
from collections.abc import Awaitable
from contextlib import suppress
from dataclasses import dataclass, field

from temporalio.client import Client
from temporalio.service import RPCError

from activities.database.connection import Database, DatabaseUnavailable
from activities.database.installation import DatabaseTie, Installations
from activities.installation.marker import Marker, read_marker
from activities.store.connection import UNAVAILABLE, Store
from onceward.errors import OncewardError

_PATIENCE_SECONDS = 6
_MOVE = "If the move is deliberate, run `onceward setup --move` (see docs/deployment.md)"


class WrongInstallation(OncewardError):
    """The stores do not belong together, or are not set up."""


@dataclass
class Ties:
    namespace: str
    prefix: str
    marker: Marker | None = None
    database: DatabaseTie | None = None
    redis_owner: str | None = None
    """None after a flush, too."""
    unread: dict[str, str] = field(default_factory=dict)
    """Why each store that is down could not be read. Nothing is held against it."""

    @property
    def id(self) -> str | None:
        tied = self.marker or (self.database and self.database.row)
        return tied.id if tied else None

    def problem(self) -> str | None:
        """Why no worker or gateway may run."""
        return self.conflict() or self._lack()

    def conflict(self) -> str | None:
        """What `onceward setup` must not settle by itself."""
        return self._namespace_conflict() or self._database_conflict() or self._redis_conflict()

    def _namespace_conflict(self) -> str | None:
        row = self.database and self.database.row
        if not (row and row.complete):
            return None
        fix = f"Correct TEMPORAL_ADDRESS and TEMPORAL_NAMESPACE, or database.url. {_MOVE}"
        if row.namespace != self.namespace:
            return f"the database belongs to namespace {row.namespace}, not {self.namespace}. {fix}"
        if "temporal" not in self.unread and not self.marker:
            return f"the database belongs to namespace {row.namespace} of another Temporal. {fix}"
        return None

    def _database_conflict(self) -> str | None:
        if not (self.marker and self.database):
            return None
        row = self.database.row
        if row and row.id == self.marker.id:
            return None
        found = "does not exist" if self.database.schema == "missing" else "is empty"
        return (
            f"namespace {self.namespace} has a database already, and {self.database.name}"
            f" {'belongs to another installation' if row else found}. Set database.url to the one"
            f" that the other processes use (several hosts need PostgreSQL), or restore it. {_MOVE}"
        )

    def _redis_conflict(self) -> str | None:
        row = self.database and self.database.row
        tied = self.marker or (row if row and row.complete else None)
        if tied and tied.prefix != self.prefix:
            return f"redis.prefix is {self.prefix}, but was set up as {tied.prefix}. {_MOVE}"
        is_known = self.id or "temporal" not in self.unread
        if self.redis_owner and is_known and self.redis_owner != self.id:
            return (
                f"Redis prefix {self.prefix} belongs to another installation, not to namespace"
                f" {self.namespace}. Give each its own redis.url or redis.prefix. {_MOVE}"
            )
        return None

    def _lack(self) -> str | None:
        if self.database:
            name, row = self.database.name, self.database.row
            if self.database.schema == "newer":
                return f"the database {name} is newer than this program. Upgrade Onceward"
            if self.database.schema == "older":
                return f"the database {name} is older than this program. Run `onceward setup`"
            if not (row and row.complete):
                return f"the database {name} is not set up. Run `onceward setup`"
        if "temporal" not in self.unread and not self.marker:
            return (
                f"namespace {self.namespace} is not set up. Correct TEMPORAL_ADDRESS and"
                " TEMPORAL_NAMESPACE, or run `onceward setup`"
            )
        return None


async def read_ties(temporal: Client, store: Store, database: Database) -> Ties:
    ties = Ties(temporal.namespace, store.prefix)

    async def unless_down[T](name: str, reading: Awaitable[T]) -> T | None:
        try:
            return await asyncio.wait_for(reading, _PATIENCE_SECONDS)
        except (DatabaseUnavailable, RPCError, *UNAVAILABLE) as error:
            ties.unread[name] = str(error) or "it did not answer in time"
            return None

    ties.marker, ties.database, ties.redis_owner = await asyncio.gather(
        unless_down("temporal", read_marker(temporal)),
        unless_down("database", database.part(Installations).read()),
        unless_down("redis", store.server.owner()),
    )
    return ties


async def require_same_installation(
    database: Database, *, temporal: Client | None = None, store: Store | None = None
) -> None:
    """For a command, which would otherwise read or change another installation's data."""
    if (row := (await database.part(Installations).read()).row) is None:
        return
    if temporal and getattr(await read_marker(temporal), "id", None) != row.id:
        raise WrongInstallation(
            f"the database belongs to another installation than namespace {temporal.namespace}."
            " Correct TEMPORAL_ADDRESS and TEMPORAL_NAMESPACE, or database.url"
        )
    with suppress(*UNAVAILABLE):
        if store and await store.server.owner() not in (None, row.id):
            raise WrongInstallation(
                "the database and Redis belong to different installations."
                " Correct database.url, or redis.url and redis.prefix"
            )
