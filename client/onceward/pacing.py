"""Paces bulk work, so that it leaves room for login codes under a namespace's rate limit.

At its limit Temporal serves starts first and workers' polls last, so a submitter that slows down
only when its own starts are refused has by then stopped every worker. We therefore check for room
a few times a second, with a read that Temporal refuses no later than it refuses polls.

A run has no set pace until a check is refused. It then pauses until there is room, resumes at
half of the pace that it managed, and speeds up gradually. The limit need not be known, and
several runs share it without knowing of each other.
"""

import asyncio
import logging
import math
import time
from datetime import timedelta

from temporalio.api.common.v1 import WorkflowExecution
from temporalio.api.workflowservice.v1 import GetWorkflowExecutionHistoryRequest
from temporalio.client import Client
from temporalio.service import RPCError, RPCStatusCode

log = logging.getLogger("onceward")

_CHECK_EVERY_SECONDS = 0.25
_CHECK_TIMEOUT = timedelta(seconds=5)
# A send costs the workers about five calls, which come after its start. Each of a run's first
# turns checks for that much room, as one full round of starts would swamp a low limit.
_OPENING_TURNS = 25
_CHECKS_PER_OPENING_TURN = 5
_DOUBLING_SECONDS = 30
"""Any quicker, and a run overshoots the limit so far that workers' polls are refused too."""
_LONGEST_GAP_SECONDS = 2.0
"""Bulk work goes on at this pace even if other traffic leaves no room at all."""


class Pacer:
    """Await `turn` before each piece of bulk work. Without a Temporal client it never waits."""

    def __init__(self, temporal: Client | None) -> None:
        self.stored_id: str | None = None
        """The checks read this notification. Set it to the latest that Temporal has stored."""
        self._temporal = temporal
        self._queue = asyncio.Lock()
        self._has_room, self._has_warned, self._check_at = True, False, 0.0
        self._resumed_at, self._turns_since_resuming = time.monotonic(), 0
        self._gap_at_resuming, self._next_turn_at = 0.0, 0.0

    async def turn(self) -> None:
        async with self._queue:
            if self._is_opening():
                await self._check_ahead()
            if not self._has_room:
                await self._pause()
            await self._keep_the_gap()
            self._turns_since_resuming += 1
        # Outside the queue, so that the others need not wait for the answer.
        if time.monotonic() >= self._check_at:
            await self._check()

    def stop(self) -> None:
        """Let those who wait for a turn go on at once, so that they can give up."""
        self._temporal = None

    def _is_opening(self) -> bool:
        is_early = 0 < self._turns_since_resuming < _OPENING_TURNS
        return is_early and self._temporal is not None and not self._has_warned

    async def _check_ahead(self) -> None:
        if not self.stored_id:
            await asyncio.sleep(0.05)  # the first start is still under way
        await asyncio.gather(*(self._check() for _ in range(_CHECKS_PER_OPENING_TURN)))

    async def _pause(self) -> None:
        if not self._has_warned:
            self._has_warned = True
            log.warning("Temporal is at a rate limit. Slowing down to leave room for other sends.")
        go_anyway_at = time.monotonic() + _LONGEST_GAP_SECONDS
        while self._temporal and time.monotonic() < go_anyway_at:
            await asyncio.sleep(_CHECK_EVERY_SECONDS)
            if await self._check():
                self._resume()
                return

    def _resume(self) -> None:
        # The pause counts too: the workers spent it on what had been started before it.
        turns = max(self._turns_since_resuming, 1)  # the only turn may have been cancelled
        average_gap = (time.monotonic() - self._resumed_at) / turns
        self._gap_at_resuming = min(2 * average_gap, _LONGEST_GAP_SECONDS)
        self._has_room, self._resumed_at, self._turns_since_resuming = True, time.monotonic(), 0

    async def _keep_the_gap(self) -> None:
        now = time.monotonic()
        doublings = (now - self._resumed_at) / _DOUBLING_SECONDS
        gap = self._gap_at_resuming * math.pow(0.5, doublings)
        wait = self._next_turn_at - now
        # A sleep that ends late is made up for, or it would cap a fast pace.
        self._next_turn_at = max(self._next_turn_at, now - 0.05) + gap
        if self._temporal and wait > 0:
            await asyncio.sleep(wait)

    async def _check(self) -> bool:
        """Whether there is room. If not, the next turn pauses."""
        self._check_at = time.monotonic() + _CHECK_EVERY_SECONDS
        if self._temporal and self.stored_id and await _is_refused(self._temporal, self.stored_id):
            self._has_room = False
            return False
        return True


async def _is_refused(temporal: Client, workflow_id: str) -> bool:
    # `wait_new_event` gives the read the lowest rank. The first event exists, so it does not wait.
    request = GetWorkflowExecutionHistoryRequest(
        namespace=temporal.namespace,
        execution=WorkflowExecution(workflow_id=workflow_id),
        maximum_page_size=1,
        wait_new_event=True,
    )
    try:
        await temporal.workflow_service.get_workflow_execution_history(
            request, retry=False, timeout=_CHECK_TIMEOUT
        )
    except RPCError as error:  # any other trouble is for the work itself to meet and report
        return error.status is RPCStatusCode.RESOURCE_EXHAUSTED
    return False
