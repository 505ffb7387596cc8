"""Takes up a changed settings file or secret file, so that a corrected key needs no restart."""

import asyncio
import time
import weakref
from collections.abc import AsyncIterator, Callable, Iterable
from contextlib import asynccontextmanager, suppress
from functools import partial
from pathlib import Path
from typing import Any

import structlog
from pydantic import BaseModel

from activities import metrics
from activities.background import repeat
from activities.concurrency import in_background
from activities.context import Context
from activities.database.connection import DatabaseUnavailable
from activities.providers.contract import Adapter
from activities.settings.file import load_settings
from activities.settings.loaded import BadSettings, LoadedSettings
from activities.settings.model import Settings
from activities.store.connection import UNAVAILABLE

_EVERY_SECONDS = 2
log = structlog.get_logger()


@asynccontextmanager
async def following_settings(
    path: Path, context: Context, load: Callable[[Path], Settings] = load_settings
) -> AsyncIterator[None]:
    """End the block after the process's work, as that closes the adapters that were replaced."""
    reloader = _Reloader(partial(load, path), context)
    try:
        async with in_background(
            repeat(reloader.read_file, _EVERY_SECONDS),
            repeat(reloader.close_unused_adapters, _EVERY_SECONDS),
        ):
            yield
    finally:
        for replaced in reloader.replaced:
            await _close(replaced.adapters)


class _Replaced:
    """The adapters of settings that are no longer in force."""

    def __init__(self, config: LoadedSettings) -> None:
        self.adapters = list(config.adapters.values())
        self._config = weakref.ref(config)
        longest_call = max((one.settings.timeout for one in self.adapters), default=0)
        self._calls_end_at = time.monotonic() + longest_call

    @property
    def in_use(self) -> bool:
        """A lookup has no time limit of its own, but holds its settings until it ends."""
        return self._config() is not None or time.monotonic() < self._calls_end_at


class _Reloader:
    def __init__(self, load: Callable[[], Settings], context: Context) -> None:
        self._load, self._context = load, context
        self._last_reading: object = None
        self._last_complaint = ""
        self.replaced: list[_Replaced] = []

    async def read_file(self) -> None:
        try:
            settings = await asyncio.to_thread(self._load)
            previous, self._last_reading = self._last_reading, (reading := _in_order(settings))
            # Wait for two equal readings: half a saved file can be valid, and lack a sender.
            if reading == previous and reading != _in_order(self._context.config.settings):
                await self._take_up(settings)
            self._last_complaint = ""
        except BadSettings as error:
            if str(error) != self._last_complaint:
                self._last_complaint = str(error)
                log.error("kept the previous settings", cause=self._last_complaint)
        metrics.SETTINGS_REFUSED.set(bool(self._last_complaint))

    async def close_unused_adapters(self) -> None:
        for replaced in [one for one in self.replaced if not one.in_use]:
            await _close(replaced.adapters)
            self.replaced.remove(replaced)

    async def _take_up(self, settings: Settings) -> None:
        config = LoadedSettings(settings)
        try:
            config.require_encryption_choice()
            # If Redis is down the check can wait, because every send repeats it.
            with suppress(DatabaseUnavailable, *UNAVAILABLE):
                await self._context.check_keys(config)
        except BaseException:
            await _close(config.adapters.values())
            raise
        self.replaced.append(_Replaced(self._context.config))
        self._context.config = config
        log.info("took up changed settings")


def _in_order(value: object) -> object:
    """A form to compare. Equal dicts can differ in order, and the first key is the one in use."""
    if isinstance(value, BaseModel):
        value = dict(iter(value))
    if isinstance(value, dict):
        return [(key, _in_order(item)) for key, item in value.items()]
    if isinstance(value, list | tuple):
        return [_in_order(item) for item in value]
    return value


async def _close(adapters: Iterable[Adapter[Any, Any]]) -> None:
    for adapter in adapters:
        try:
            await adapter.close()
        except Exception as error:
            kind, cause = adapter.settings.kind, type(error).__name__
            log.warning("could not close an adapter", kind=kind, cause=cause)
