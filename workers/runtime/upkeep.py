"""Jobs that keep the database tidy. Every worker runs them, and the workers take turns."""

import asyncio
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from functools import partial

import structlog
from temporalio.service import RPCError

from activities.attachments.contract import StoreDown
from activities.attachments.removal import remove_old_uploads
from activities.background import Job, repeat
from activities.context import Context
from activities.database.bookmarks import Bookmarks
from activities.database.connection import DatabaseUnavailable
from activities.database.removal import Removal
from activities.recipients.suppression_changes import SuppressionChanges
from activities.store.connection import UNAVAILABLE
from workers.operations.importing.records import follow_imported
from workers.operations.interruptions import mark_interrupted, mark_overdue

_ASK_SECONDS = 10
_MARK_EVERY = timedelta(seconds=25)
_PRUNE_EVERY = timedelta(minutes=10)
_BETWEEN_BATCHES_SECONDS = 0.2
log = structlog.get_logger()


def upkeep_jobs(context: Context) -> list[Job]:
    """Each runs for ever."""
    jobs = (_mark, _prune, _remove_uploads, _commit_opt_outs)
    return [partial(repeat, partial(job, context), _ASK_SECONDS) for job in jobs]


async def _commit_opt_outs(context: Context) -> None:
    """Those that came while the database was down."""
    with suppress(DatabaseUnavailable, *UNAVAILABLE):
        changes = SuppressionChanges(context.store, context.database, context.config.codec)
        await changes.commit_waiting()


async def _mark(context: Context) -> None:
    with suppress(DatabaseUnavailable):  # the outage has its own alert
        if await context.database.part(Bookmarks).take_turn("interruptions", _MARK_EVERY):
            await mark_interrupted(context.temporal, context.database)
            codec = context.config.codec
            await follow_imported(context.temporal, context.store, context.database, codec)


async def _remove_uploads(context: Context) -> None:
    with suppress(DatabaseUnavailable, RPCError):
        if await context.database.part(Bookmarks).take_turn("uploads", _PRUNE_EVERY):
            try:
                await remove_old_uploads(context)
            except StoreDown as error:
                log.error("cannot remove old attachments", cause=str(error))


async def _prune(context: Context) -> None:
    database = context.database
    with suppress(DatabaseUnavailable):
        if await database.part(Bookmarks).take_turn("pruning", _PRUNE_EVERY):
            keep_for = timedelta(seconds=context.config.settings.database.keep_for)
            while await database.part(Removal).prune(datetime.now(UTC) - keep_for):  # noqa: ASYNC110
                await asyncio.sleep(_BETWEEN_BATCHES_SECONDS)
            await mark_overdue(context.temporal, database)
