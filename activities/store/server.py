"""Redis itself: whether it answers, how it is set up, and whether it has lost its data."""

import uuid
from datetime import UTC, datetime, timedelta
from typing import Any, NamedTuple, cast

from redis.exceptions import NoPermissionError, OutOfMemoryError, ReadOnlyError, ResponseError

from activities.store.calls import Fenced
from activities.store.client import StorePart
from activities.store.schema import Key

_NO_EPOCH_YET = "1"
"""Release 0.1.0 wrote this too."""
_LOSS_KEPT = timedelta(days=1)
_WRITE_FAULTS: dict[type[ResponseError], str] = {
    OutOfMemoryError: "Redis is full (out of memory). Raise its maxmemory",
    NoPermissionError: "Redis's ACL forbids scripts or writes. Allow @scripting and @write",
    ReadOnlyError: "Redis is a read-only replica. Point redis.url at the primary",
}


class Loss(NamedTuple):
    cause: str
    at: int | None = None
    """In Unix seconds. None until a worker has begun the rebuild."""


class _Process(NamedTuple):
    name: str
    says_who_it_is: bool
    was_promoted: bool


def _process_in(epoch: str) -> str:
    return epoch.partition(" ")[0]


class RedisServer(StorePart):
    async def ping(self) -> None:
        await self._redis.ping()

    async def now(self) -> int:
        """In Unix seconds."""
        return int((await self._redis.time())[0])

    async def check_writable(self) -> None:
        await self._client.run("check_writable")

    async def write_fault(self) -> str | None:
        """Why it answers, and yet would refuse a claim."""
        try:
            await self.check_writable()
        except ResponseError as error:
            cause = _WRITE_FAULTS.get(type(error), "Redis refuses writes")
            return f"{cause}. It says: {error}"
        return None

    async def unsafe_setting(self) -> str | None:
        policy = (await self.info("memory") or {}).get("maxmemory_policy", "noeviction")
        if policy == "noeviction":
            return None
        return f"Redis's policy {policy} drops what stops repeats. Set maxmemory-policy noeviction"

    async def owner(self) -> str | None:
        """The id of the installation that uses this prefix."""
        return await self._get(Key.OWNER)

    async def set_owner(self, id_: str, *, replace: bool = False) -> str | None:
        """Returns the owner that stands."""
        await self._redis.set(self._key(Key.OWNER), id_, nx=not replace)
        return await self.owner()

    async def info(self, *sections: str) -> dict[str, Any] | None:
        """None if the ACL forbids INFO. Managed services forbid CONFIG more often."""
        try:
            return dict(await self._redis.info(*sections))
        except ResponseError:
            return None

    async def is_intact(self) -> bool:
        """Whether it has been the same process, never flushed, since `mark_intact`."""
        epoch = await self._get(Key.INTACT)
        return epoch is not None and _process_in(epoch) == (await self._process()).name

    async def loss(self) -> Loss | None:
        """The latest within a day."""
        if cause := await self.unrepaired_loss():
            return Loss(cause)
        at, _, cause = (await self._get(Key.LOSS) or "").partition(" ")
        return Loss(cause, int(at)) if at else None

    async def unrepaired_loss(self) -> str | None:
        """How the epoch has ended, if that can have lost data."""
        epoch, process = await self._get(Key.INTACT), await self._process()
        if epoch is None:
            return "it was flushed, or replaced by an empty one"
        if epoch == _NO_EPOCH_YET or _process_in(epoch) == process.name:
            return None
        # The same process gets a new replication id when its first replica attaches.
        is_same_process = epoch.partition("/")[0] == process.name.partition("/")[0]
        return (
            None if is_same_process and not process.was_promoted else "it restarted or failed over"
        )

    async def expect_new_epoch(self) -> None:
        """The next worker rebuilds, and reports no loss."""
        await self._redis.set(self._key(Key.INTACT), _NO_EPOCH_YET)

    async def mark_intact(self, loss: str | None = None) -> None:
        """Begin an epoch. A flush, a restart or a failover ends it."""
        if loss:
            await self._redis.set(self._key(Key.LOSS), f"{await self.now()} {loss}", ex=_LOSS_KEPT)
        process, (seconds, microseconds) = await self._process(), await self._redis.time()
        epoch = f"{process.name} {seconds}.{microseconds:06} {uuid.uuid4().hex[:8]}"
        await self._redis.set(self._key(Key.INTACT), epoch)

    async def lost_nothing(self, fenced: Fenced, since: datetime) -> bool:
        """Whether a claim taken after `since`, by Redis's clock, would have met this fence."""
        keeps_all = (await self.info("stats") or {}).get("evicted_keys") == 0
        process = await self._process()  # last, so that it shows a restart between the two
        if not (fenced.epoch and keeps_all and process.says_who_it_is):
            return False
        if _process_in(fenced.epoch) != process.name:
            return False
        began = datetime.fromtimestamp(float(fenced.epoch.split(" ")[1]), UTC)
        return fenced.epoch == fenced.epoch_at_admission or began < since

    async def _process(self) -> _Process:
        info = await self.info("server", "replication") or {}
        ids = [str(info.get(name, "")) for name in ("run_id", "master_replid")]
        name = "/".join(one[:12] for one in ids)
        return _Process(name, bool(ids[0]), bool(str(info.get("master_replid2", "")).strip("0")))

    async def _get(self, key: Key) -> str | None:
        return cast("str | None", await self._redis.get(self._key(key)))

    async def flush(self) -> None:
        """Lose everything, as the outage demo does to its own Redis."""
        await self._redis.flushall()
