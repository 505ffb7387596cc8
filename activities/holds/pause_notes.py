"""Who started a pause and why, for the notifications that it holds."""

import asyncio
import time

from temporalio.client import Client
from temporalio.service import RPCError

from activities.holds.pauses import control_id

_FRESH_SECONDS = 1
_PATIENCE_SECONDS = 2


class PauseNotes:
    """A pause can hold thousands a second, so they share each read of its workflow."""

    def __init__(self, temporal: Client) -> None:
        self._temporal = temporal
        self._reads: dict[str, tuple[float, asyncio.Task[str]]] = {}

    async def of(self, hold: str) -> str:
        """Such as " by ana: wrong rates". Empty if Temporal cannot say."""
        now = time.monotonic()
        self._reads = {
            name: (at, read)
            for name, (at, read) in self._reads.items()
            if now - at < _FRESH_SECONDS or not read.done()
        }
        if hold not in self._reads:
            self._reads[hold] = now, asyncio.create_task(self._read(hold))
        return await asyncio.shield(self._reads[hold][1])

    async def _read(self, hold: str) -> str:
        handle = self._temporal.get_workflow_handle(control_id(hold))
        try:
            run = await asyncio.wait_for(handle.describe(), _PATIENCE_SECONDS)
        except RPCError, TimeoutError:
            return ""
        by = await run.memo_value("by", "", type_hint=str)
        reason = await run.memo_value("reason", "", type_hint=str)
        return (by and f" by {by}") + (reason and f": {reason}")
