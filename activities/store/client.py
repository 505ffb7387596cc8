"""The connection to Redis, the names of keys, and how a Lua script is run."""

import json
from datetime import datetime
from functools import cache
from importlib.resources import files
from typing import Any, cast
from weakref import WeakSet

from pydantic_core import to_json
from redis.asyncio import BlockingConnectionPool, Redis
from redis.asyncio.connection import AbstractConnection, parse_url
from redis.asyncio.retry import Retry
from redis.backoff import NoBackoff
from redis.commands.core import AsyncScript
from redis.exceptions import MasterDownError, ReadOnlyError

from activities.store.schema import FORMAT_VERSION, Key

_TIMEOUT_SECONDS = 3
_USE_BREAKERS = ("claim", "record_outcome", "next_to_wake")


def check_url(url: str) -> None:
    try:
        parse_url(url)
    except ValueError:
        raise ValueError("must be a redis://, rediss:// or unix:// URL") from None


def milliseconds(moment: datetime) -> int:
    return int(moment.timestamp() * 1000)


@cache
def _source(script: str) -> str:
    folder = files("activities.store") / "lua"
    names = ["prelude", *(["breakers"] if script in _USE_BREAKERS else []), script]
    parts = [(folder / f"{name}.lua").read_text() for name in names]
    # With this first line, a read-only or full Redis refuses the whole script, not half of it.
    return "\n".join(["#!lua", *parts])


class _Pool(BlockingConnectionPool):
    def __init__(self, **options: Any) -> None:
        super().__init__(**options)
        self.trusted: WeakSet[AbstractConnection] = WeakSet()
        """Any other connection is opened anew before its next use."""

    async def ensure_connection(self, connection: AbstractConnection) -> None:
        if connection not in self.trusted:
            await connection.disconnect()
            self.trusted.add(connection)
        await super().ensure_connection(connection)


class _Redis(Redis):
    """A primary that becomes a replica keeps its connections, while its name moves on."""

    async def parse_response(self, *arguments: Any, **options: Any) -> Any:
        try:
            return await super().parse_response(*arguments, **options)
        except ReadOnlyError, MasterDownError:
            cast("_Pool", self.connection_pool).trusted.clear()
            raise


class RedisClient:
    def __init__(self, url: str, prefix: str) -> None:
        self.prefix = f"{prefix}:v{FORMAT_VERSION}:"
        pool = _Pool.from_url(
            url,
            max_connections=32,
            timeout=_TIMEOUT_SECONDS,
            socket_timeout=_TIMEOUT_SECONDS,
            socket_connect_timeout=_TIMEOUT_SECONDS,
            decode_responses=True,
            retry=Retry(NoBackoff(), 0),  # a repeated claim would find itself already taken
        )
        self.redis = _Redis.from_pool(pool)
        self._scripts: dict[str, AsyncScript] = {}

    def key(self, key: Key, *parts: object) -> str:
        return self.prefix + ":".join([key.kind, *map(str, parts)])

    async def run(self, script: str, **arguments: object) -> Any:
        """Run one script atomically. An argument that is None reaches it as nil."""
        if script not in self._scripts:
            self._scripts[script] = self.redis.register_script(_source(script))
        given = {name: value for name, value in arguments.items() if value is not None}
        answer = await self._scripts[script](args=[self.prefix, to_json(given, exclude_none=True)])
        return answer and json.loads(answer)


class StorePart:
    """One subject's commands and scripts, behind typed methods."""

    def __init__(self, client: RedisClient) -> None:
        self._client, self._redis, self._key = client, client.redis, client.key
