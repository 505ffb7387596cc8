"""Pausing and resuming. A misspelt name must not pass for a pause in force."""

import asyncio
from collections.abc import Callable, Collection
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pydantic import TypeAdapter, ValidationError
from temporalio.client import Client
from temporalio.service import RPCError

from activities.database.pauses import SavedPauses
from activities.holds import hold_ids, pauses
from activities.holds.pause_copies import COPY_SECONDS, REFRESH_SECONDS
from activities.installation.marker import read_marker
from activities.setting_types import Name
from activities.settings.file import find_settings
from activities.settings.loaded import BadSettings
from activities.settings.provider_names import provider_kinds
from activities.store.connection import UNAVAILABLE
from onceward.client import connect_temporal
from onceward.errors import OncewardError
from onceward.fields import Label, problems
from onceward.record import COULD_SEND
from onceward.request import Source
from workers.operations import search
from workers.operations.connect import connect_configured_store, connect_database
from workers.operations.counts import count
from workers.operations.shared_state import probe_now

_LONGEST_NOTE = 500
_INDEX_SECONDS = 30
_COUNT_SECONDS = 5
_NAMES: dict[hold_ids.PauseKind, Any] = {"provider": Name, "source": Source, "batch": Label}


@dataclass(frozen=True)
class PauseTarget:
    kind: hold_ids.PauseKind
    name: str

    def __str__(self) -> str:
        return f"{self.kind} {self.name}"

    @property
    def lane(self) -> str:
        return hold_ids.pause(self.kind, self.name)

    def require_among(self, providers: Collection[str] | None) -> None:
        if self.kind == "provider" and providers and self.name not in providers:
            raise OncewardError(f"the settings have no {self}; they have {', '.join(providers)}")

    async def count_unsent(self, temporal: Client) -> int | None:
        if not search.searchable([self.name]):
            return None
        filters: dict[str, Collection[str]] = {self.kind: [self.name], "state": COULD_SEND}
        return await count(temporal, search.query(filters, search.RUNNING))


def pause_target(provider: str | None, source: str | None, batch: str | None) -> PauseTarget:
    """Checked and trimmed as a request's own fields are."""
    names = zip(_NAMES, (provider, source, batch), strict=True)
    given = [(kind, name) for kind, name in names if name is not None]
    if len(given) != 1:
        raise OncewardError("give exactly one of --provider, --source and --batch")
    kind, name = given[0]
    try:
        return PauseTarget(kind, TypeAdapter(_NAMES[kind]).validate_python(name.strip()))
    except ValidationError as error:
        raise OncewardError(f"--{kind}: {problems(error)[0][1]}") from None


async def start_pause(
    target: PauseTarget, config: Path | None, *, by: str, reason: str, warn: Callable[[str], None]
) -> tuple[bool, int | None]:
    """Returns whether the pause is new, and how many it holds so far if they can be counted."""
    if max(len(by), len(reason)) > _LONGEST_NOTE:
        raise OncewardError(f"--by and --reason take at most {_LONGEST_NOTE} characters")
    target.require_among(providers := provider_kinds(find_settings(config)))
    if target.kind == "provider" and not providers:
        warn("no settings with providers could be read, so the name was not checked")
    temporal = await connect_temporal()
    changed = await pauses.pause(temporal, target.lane, by=by, reason=reason)
    try:
        await _tell_redis(temporal, config, target.lane, paused=True)
    except (OncewardError, *UNAVAILABLE) as error:
        warn(f"workers must learn of it from Temporal's index, as Redis was not told: {error}")
        await _wait_for_workers(temporal, target)
    else:
        # By then each worker has a copy of its own, which a flush of Redis cannot take.
        await asyncio.gather(asyncio.sleep(2 * COPY_SECONDS), _save(temporal, config, target.lane))
    unsent = None
    with suppress(RPCError, TimeoutError):  # the pause stands, and must not look as if it failed
        unsent = await asyncio.wait_for(target.count_unsent(temporal), _COUNT_SECONDS)
    return changed, unsent


async def _tell_redis(temporal: Client, config: Path | None, hold: str, *, paused: bool) -> None:
    async with connect_configured_store(config) as store:
        marker = await read_marker(temporal)
        if marker is None or await store.server.owner() != marker.id:
            raise OncewardError("the Redis in the settings is not tied to this namespace")
        await store.holds.set_paused(hold, paused=paused)


async def _save(temporal: Client, config: Path | None, hold: str) -> None:
    with suppress(OncewardError, RPCError):  # a worker saves it when the database is back
        async with connect_database(config) as database:
            if run_id := await pauses.open_run(temporal, hold):
                await database.part(SavedPauses).change({run_id: hold})


async def _wait_for_workers(temporal: Client, target: PauseTarget) -> None:
    try:
        async with asyncio.timeout(_INDEX_SECONDS):
            while all(one.lane != target.lane for one in await pauses.active_pauses(temporal)):  # noqa: ASYNC110
                await asyncio.sleep(0.5)
    except RPCError, TimeoutError:
        raise OncewardError(
            f"the pause of {target} is stored, but is not in force until Temporal's index shows"
            " it. Run this again with the workers' settings"
        ) from None
    await asyncio.sleep(2 * REFRESH_SECONDS)


async def end_pause(
    temporal: Client,
    target: PauseTarget,
    config: Path | None,
    *,
    by: str,
    warn: Callable[[str], None],
) -> tuple[bool, list[str]]:
    """Returns whether it was paused, and the breakers and shared waits that try again now."""
    changed, hurried = await pauses.resume(temporal, target.lane, by=by), []
    with suppress(OncewardError, *UNAVAILABLE):  # workers see for themselves within seconds
        await _tell_redis(temporal, config, target.lane, paused=False)
    if not changed:  # a pause may outlive its provider's settings
        target.require_among(provider_kinds(find_settings(config)))
    if target.kind == "provider":
        try:
            hurried = await probe_now(connect_configured_store(config), target.name)
        except (BadSettings, *UNAVAILABLE) as error:
            warn(f"its breakers and shared waits are as they were: {error}")
    return changed, hurried
