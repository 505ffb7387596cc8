"""Deletes uploads: one person's on request, and everybody's once they can no longer be sent."""

import asyncio
from collections.abc import Sequence
from datetime import UTC, datetime

from temporalio.client import WorkflowExecutionStatus

from activities.attachments.contract import StoreDown
from activities.attachments.stores import store_at, upload_prefix
from activities.attachments.uploads import KEPT_PAST_DEADLINE
from activities.context import Context
from activities.database.connection import Database
from activities.database.uploads import Uploads
from activities.settings.model import Settings
from onceward.rpc import unless_gone

_REMOVE_SECONDS = 30


async def remove_uploads(database: Database, settings: Settings, names: Sequence[str]) -> None:
    """Raises `StoreDown`. A row goes after its file, so this can be run again."""
    for name in names:
        if not (prefix := upload_prefix(settings)):
            raise StoreDown("the settings have no attachments.store")
        try:
            await asyncio.wait_for(store_at(prefix, settings).remove(name), _REMOVE_SECONDS)
        except TimeoutError:
            raise StoreDown("it does not answer") from None
        await database.part(Uploads).forget(name)


async def remove_old_uploads(context: Context, now: datetime | None = None) -> None:
    now, uploads = now or datetime.now(UTC), context.database.part(Uploads)
    while due := await uploads.due(now):
        for name, workflow_id in due.items():
            # Its real deadline is later than the gateway's guess if the settings have changed.
            run = await unless_gone(context.temporal.get_workflow_handle(workflow_id).describe())
            if run and run.status is WorkflowExecutionStatus.RUNNING:
                await uploads.postpone(name, now + KEPT_PAST_DEADLINE)
            else:
                await remove_uploads(context.database, context.config.settings, [name])
