"""Finds the state to answer a start with, after waiting for the outcome if the caller asks."""

import asyncio
from contextlib import suppress

from onceward.client import Submission
from onceward.errors import NoAnswer, NotFound, OncewardError, Unavailable
from onceward.record import Record, State
from workers.gateway.api.models import Status
from workers.gateway.api.records import read_record
from workers.gateway.intake.shared import Intake

MAX_WAIT_SECONDS = 60
MAX_WAITING = 200
"""Further callers get their answer at once, so that connections are left for webhooks."""


class Waiting:
    def __init__(self, intake: Intake) -> None:
        self._intake = intake
        self._waits: set[asyncio.Timeout] = set()
        self._is_stopping = False

    def stop(self) -> None:
        """Answer everyone now, as the gateway is about to close their connections."""
        self._is_stopping = True
        for wait in self._waits:
            wait.reschedule(0)

    async def status(self, started: Submission, seconds: float) -> Status:
        """It is stored by now, so the only errors raised are a worker's refusals."""
        record = await self._outcome(started, seconds) if seconds else None
        if record.duplicate_of if record else started.repeated:
            with suppress(OncewardError):
                record = await read_record(self._intake, started.workflow_id)
        if record:
            return Status.of(record)
        reason = "no worker has answered for it yet"
        return Status(workflow_id=started.workflow_id, state=State.PENDING, reason=reason)

    async def _outcome(self, started: Submission, seconds: float) -> Record | None:
        if self._is_stopping or len(self._waits) >= MAX_WAITING:
            return None
        client = self._intake.starter.client
        with suppress(NoAnswer, NotFound, Unavailable, TimeoutError):
            async with asyncio.timeout(None) as wait:
                self._waits.add(wait)
                try:
                    return await client.outcome(
                        started.workflow_id, started.run_id, timeout=seconds
                    )
                finally:
                    self._waits.remove(wait)
        return None
