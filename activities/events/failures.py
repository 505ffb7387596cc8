"""Keeps an inbox entry that fails from stopping the others, and sets it aside in the end."""

import math
import time
import traceback
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

import structlog
from temporalio.service import RPCError, RPCStatusCode

from activities.context import Context
from activities.database.connection import DatabaseUnavailable
from activities.events.inbox import Inbox
from activities.store.connection import UNAVAILABLE
from activities.store.events import StreamEntry

# Long enough for a process with newer code or settings to take the entry over.
_RETRIED_FOR_SECONDS = 300
_MOST_REMEMBERED = 10_000
_OUTAGE_LOGGED_EVERY_SECONDS = 5
log = structlog.get_logger()


def is_outage(error: Exception) -> bool:
    """Whether Redis, Temporal or the database failed, which says nothing about the entry."""
    if isinstance(error, RPCError):
        return error.status is not RPCStatusCode.INVALID_ARGUMENT
    return isinstance(error, (*UNAVAILABLE, DatabaseUnavailable, TimeoutError))


class Failures:
    def __init__(self, context: Context) -> None:
        self._context = context
        self._failing_since: dict[str, float] = {}
        self._outage_logged_at = -math.inf

    @asynccontextmanager
    async def isolating(self, entry: StreamEntry) -> AsyncIterator[None]:
        """An error in the block is logged, and not raised."""
        try:
            yield
        except Exception as error:
            if is_outage(error):
                self.log_outage(error)
            else:
                await self._blame(entry, error)

    def log_outage(self, error: Exception) -> None:
        if time.monotonic() - self._outage_logged_at > _OUTAGE_LOGGED_EVERY_SECONDS:
            self._outage_logged_at = time.monotonic()
            log.warning("events wait to be forwarded", cause=type(error).__name__)

    async def _blame(self, entry: StreamEntry, error: Exception) -> None:
        # The error's text is left out, as it may quote the entry.
        about = {"entry": entry.id, "cause": type(error).__name__}
        if entry.id not in self._failing_since:
            self._failing_since[entry.id] = time.monotonic()
            if len(self._failing_since) > _MOST_REMEMBERED:
                del self._failing_since[next(iter(self._failing_since))]
            where = "".join(traceback.format_tb(error.__traceback__))
            log.error("an inbox entry failed, and will be retried", traceback=where, **about)
        elif time.monotonic() - self._failing_since[entry.id] > _RETRIED_FOR_SECONDS:
            try:
                await self._set_aside(entry)
            except UNAVAILABLE as outage:
                self.log_outage(outage)
                return
            self._failing_since.pop(entry.id, None)
            log.error("set aside an inbox entry that kept failing", **about)

    async def _set_aside(self, entry: StreamEntry) -> None:
        inbox = Inbox(self._context.store, self._context.config)
        try:
            note = entry.note()
        except KeyError, ValueError:
            await inbox.set_aside_unreadable("unknown", entry.fields)
        else:
            await inbox.set_aside(note.provider, "failed", entry.fields["note"])
        await self._context.store.events.remove([entry])
