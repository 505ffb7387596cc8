"""Connections for short commands. They read only the settings that they need."""

import asyncio
from contextlib import suppress
from pathlib import Path

from activities.database.connection import Database
from activities.installation.ties import Ties, read_ties
from activities.settings.file import find_settings, load_settings, require_settings
from activities.settings.loaded import BadSettings
from activities.store.connection import Store
from onceward import Client, Codec, Unavailable
from onceward.client import TIMEOUT_SECONDS, connect_temporal


async def connect_client(
    config: Path | None, *, key_optional: bool = False, timeout: float = TIMEOUT_SECONDS
) -> Client:
    """A reader may lack the key. A command fails at once if Temporal refuses to connect."""
    keys = None
    with suppress(*([BadSettings] if key_optional else [])):
        encryption = load_settings(find_settings(config), ["encryption"]).encryption
        keys = (encryption.revealed() or None) if encryption.enabled or key_optional else {}
    try:
        async with asyncio.timeout(timeout):
            temporal = await connect_temporal()
    except TimeoutError:
        raise Unavailable("Temporal did not answer in time", stored=False) from None
    return Client(temporal, keys=keys)


def connect_store(config: Path | None) -> Store:
    return Store(load_settings(find_settings(config), ["redis"]).redis)


def connect_configured_store(config: Path | None) -> Store:
    """Without settings, a Redis on the default port could be anybody's, and look healthy."""
    return connect_store(require_settings(config))


def connect_database(config: Path | None) -> Database:
    settings = load_settings(require_settings(config), ["database"])
    return Database(settings.database.url.get_secret_value())


async def read_configured_ties(config: Path | None) -> Ties:
    async with connect_configured_store(config) as store, connect_database(config) as database:
        return await read_ties(await connect_temporal(lazy=True), store, database)


def codec_if_configured(config: Path | None) -> Codec:
    """For a reader, who may lack the key."""
    with suppress(BadSettings):
        return Codec(load_settings(find_settings(config), ["encryption"]).encryption.revealed())
    return Codec()
