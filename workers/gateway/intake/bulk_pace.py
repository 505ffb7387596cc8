"""Slows bulk starts at a namespace's rate limit, where they would starve login codes."""

import asyncio
import math
import time
from contextlib import suppress

from activities.context import Context
from onceward.pacing import Pacer
from workers.gateway.intake.errors import TryLater

PATIENCE_SECONDS = 45
"""For all the turns of one call. Many proxies give up on an answer after a minute."""
_IDLE_SECONDS = 10


class BulkPace:
    """All calls share one pacer, or many small batches would each begin at full speed."""

    def __init__(self, context: Context) -> None:
        self._context = context
        self._pacer = Pacer(None)
        self._used_at = -math.inf

    async def turn(self, called_at: float) -> None:
        """Raises `TryLater`. `called_at` is by `time.monotonic`."""
        # A pacer takes a quiet spell for a slow pace, and would later resume at that pace.
        if time.monotonic() - self._used_at > _IDLE_SECONDS:
            self._pacer = Pacer(self._context.temporal)
        self._used_at = time.monotonic()
        if (left := called_at + PATIENCE_SECONDS - self._used_at) > 0:
            with suppress(TimeoutError):
                async with asyncio.timeout(left):
                    return await self._pacer.turn()
        raise TryLater("Temporal is too busy for more bulk work; repeating this is safe")

    def note_stored(self, workflow_id: str) -> None:
        self._pacer.stored_id, self._used_at = workflow_id, time.monotonic()
