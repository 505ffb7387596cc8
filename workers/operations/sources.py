"""The two places that a reading command asks. It goes on with one if the other is out of reach."""

import asyncio
from collections.abc import AsyncIterator, Awaitable
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import dataclass, field
from pathlib import Path

from temporalio.service import RPCError

from activities.database.bookmarks import Bookmarks
from activities.database.connection import Database, DatabaseUnavailable
from activities.database.engine import sqlite_file
from activities.installation.ties import require_same_installation
from activities.settings.file import find_settings
from activities.settings.loaded import BadSettings
from onceward import Client, Codec, OncewardError, Unavailable
from workers.operations.connect import codec_if_configured, connect_client, connect_database

_TEMPORAL_SECONDS = 15


@dataclass
class Sources:
    codec: Codec = field(default_factory=Codec)
    client: Client | None = None
    temporal_error: OncewardError | None = None
    database: Database | None = None
    database_error: DatabaseUnavailable | None = None
    """Unset if the reader has no database at all, as with no settings file."""

    def require_client(self) -> Client:
        if self.client is None:
            raise self.temporal_error or OncewardError("Temporal is out of reach")
        return self.client

    async def from_temporal[T](self, asking: Awaitable[T]) -> T | None:
        """None if Temporal fails and the database can answer. It is not asked again then."""
        try:
            return await asyncio.wait_for(asking, _TEMPORAL_SECONDS)
        except (RPCError, TimeoutError, Unavailable) as error:
            self.client = None
            unclear = Unavailable(f"Temporal: {str(error) or 'no answer'}")
            self.temporal_error = error if isinstance(error, Unavailable) else unclear
            if self.database is None:
                raise self.temporal_error from None
            return None

    def notes(self) -> list[str]:
        if self.database is None:
            why = self.database_error or "no database was found with these settings"
            return [f"{why}, so this is only what Temporal still has"]
        if self.client is None:
            return [f"this is from the database alone. {self.temporal_error}"]
        return []


@asynccontextmanager
async def open_sources(config: Path | None, *, needs_key: bool = False) -> AsyncIterator[Sources]:
    sources = Sources(codec_if_configured(config))
    async with AsyncExitStack() as stack:
        if find_settings(config):
            database = await stack.enter_async_context(connect_database(config))
            if (file := sqlite_file(database.url)) is None or file.exists():
                try:
                    await database.part(Bookmarks).place("any")
                    sources.database = database
                except DatabaseUnavailable as error:
                    sources.database_error = error
        try:
            connecting = connect_client(config, key_optional=not needs_key)
            sources.client = await sources.from_temporal(connecting)
        except BadSettings:
            raise
        except OncewardError as error:
            if sources.database is None:
                raise
            sources.temporal_error = error
        if sources.client and sources.database:
            temporal = sources.client.temporal
            await sources.from_temporal(require_same_installation(database, temporal=temporal))
        yield sources
