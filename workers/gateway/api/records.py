"""Reads a notification's record, from whichever stores can answer."""

import asyncio
from contextlib import suppress

from temporalio.client import WorkflowExecutionStatus
from temporalio.service import RPCError

from activities.database.connection import Database, DatabaseUnavailable
from onceward import Client, Record
from onceward.errors import InvalidRequest, KeyConflict, NoAnswer, NotFound
from workers.gateway.intake.errors import TryLater
from workers.gateway.intake.shared import Intake
from workers.operations.details import gather_record
from workers.operations.sources import Sources

TEMPORAL_SECONDS = 3
_EVENTS_OF_A_START = 2


async def read_record(intake: Intake, workflow_id: str) -> Record:
    """Raises `NotFound` only if both Temporal and the database say so."""
    client, context = intake.starter.client, intake.context

    async def read(database: Database | None) -> Record:
        sources = Sources(client=client, database=database)
        try:
            details = await gather_record(
                sources, context.store, workflow_id, timeout=TEMPORAL_SECONDS
            )
        except NotFound as error:  # the database lacks one that is still under way
            raise sources.temporal_error or error from None
        events = [*details.record.events, *details.late_events]
        return details.record.model_copy(update={"events": events})

    try:
        try:
            return await read(context.database)
        except DatabaseUnavailable:
            with suppress(NotFound):
                return await read(None)
            raise
    except NoAnswer, InvalidRequest, KeyConflict:  # a refusal's record is only in the database
        if record := await _if_untouched(client, workflow_id):
            return record
        raise TryLater("it is stored, but its record cannot be read just now") from None


async def _if_untouched(client: Client, workflow_id: str) -> Record | None:
    """The record of a run that no worker has begun is known without asking one."""
    with suppress(RPCError, TimeoutError):
        async with asyncio.timeout(TEMPORAL_SECONDS):
            run = await client.temporal.get_workflow_handle(workflow_id).describe()
        is_open = run.status is WorkflowExecutionStatus.RUNNING
        if is_open and run.history_length <= _EVENTS_OF_A_START:
            return Record(
                workflow_id=workflow_id,
                reference=run.run_id.replace("-", ""),
                started_at=run.start_time,
                run_id=run.run_id,
            )
    return None
