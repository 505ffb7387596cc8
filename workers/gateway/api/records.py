"""Reads a notification's record for its source, from whichever stores can answer."""

import asyncio
from contextlib import suppress
from datetime import timedelta

from temporalio.client import WorkflowExecutionStatus
from temporalio.service import RPCError

from activities.context import Context
from activities.database.connection import DatabaseUnavailable
from activities.database.record_reader import RecordReader
from onceward import Client, Record
from onceward.errors import InvalidRequest, KeyConflict, NoAnswer, NotFound
from workers.gateway.intake.errors import TryLater
from workers.operations.details import gather_record
from workers.operations.sources import Sources

_TEMPORAL_SECONDS = 3
_EVENTS_OF_A_START = 2


async def read_record(context: Context, client: Client, workflow_id: str) -> Record:
    """Raises `NotFound` only if both Temporal and the database say so, or else `TryLater`."""
    try:
        try:
            return await _read(context, Sources(client=client, database=context.database), workflow_id)
        except DatabaseUnavailable:
            with suppress(NotFound):
                return await _read(context, Sources(client=client), workflow_id)
            raise
    except (NoAnswer, InvalidRequest, KeyConflict):
        raise TryLater("it is stored, but no worker has answered for it") from None
