"""One call of a client's method: its time limit, its retries, and the error that it ends in."""

import asyncio
import math
import random
import time
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager
from typing import Any

from temporalio.api.errordetails.v1 import NamespaceNotFoundFailure
from temporalio.client import WorkflowHandle
from temporalio.exceptions import TemporalError
from temporalio.service import RPCError, RPCStatusCode

from onceward._connection import AWAY, Connection
from onceward.errors import BadSetup, NoAnswer, NotFound, Unavailable
from onceward.rpc import is_not_found

Handle = WorkflowHandle[Any, Any]

PASSING = AWAY | {RPCStatusCode.RESOURCE_EXHAUSTED, RPCStatusCode.ABORTED}
_FIRST_PAUSE_SECONDS, _LONGEST_PAUSE_SECONDS = 0.1, 2


class Call:
    def __init__(
        self,
        connection: Connection,
        workflow_id: str,
        timeout: float | None,
        patience: float = math.inf,
    ) -> None:
        """`timeout` ends the call wherever it is. After `patience` seconds no new try begins."""
        if timeout is not None and math.isnan(timeout):  # it would stop the whole event loop
            raise BadSetup("timeout must be a number of seconds, or None")
        self.connection, self.workflow_id, self.timeout = connection, workflow_id, timeout
        self.awaits_worker = False
        """Temporal has the notification, and only a worker can give the answer."""
        self._give_up_at = time.monotonic() + patience
        self._trouble: str | None = None

    def handle(self, run_id: str | None) -> Handle:
        return self.connection.temporal.get_workflow_handle(self.workflow_id, run_id=run_id)

    @asynccontextmanager
    async def running(self) -> AsyncIterator[None]:
        """Ends the block at the timeout, and raises Temporal's errors as ours."""
        try:
            async with asyncio.timeout(self.timeout):
                yield
        except TimeoutError:
            if self.awaits_worker:
                raise self.no_answer() from None
            self.connection.is_up = False
            silence = f"Temporal at {self.connection.address} did not answer in time"
            raise Unavailable(self._trouble or silence) from None
        except TemporalError as error:
            if is_missing(error):
                raise NotFound(f"there is no notification with the id {self.workflow_id}") from None
            raise Unavailable(f"Temporal: {error}") from error

    async def connect(self) -> None:
        await self.retrying(self.connection.ready)

    async def retrying[T](self, step: Callable[[], Awaitable[T]]) -> T:
        """Run a step that is safe to repeat, and again while Temporal is away or throttles."""
        pause = _FIRST_PAUSE_SECONDS
        while True:
            try:
                await self.connection.ready()
                self._trouble = None
                return await step()
            except Unavailable as error:
                self._trouble = str(error)
            except RPCError as error:
                if error.status not in PASSING:
                    raise
                self._trouble = f"Temporal: {error}"
                self.connection.is_up = error.status not in AWAY
            self.awaits_worker = False
            if time.monotonic() >= self._give_up_at:
                raise Unavailable(self._trouble)
            await asyncio.sleep(pause * random.uniform(0.5, 1))
            pause = min(2 * pause, _LONGEST_PAUSE_SECONDS)

    def no_answer(self) -> NoAnswer:
        return NoAnswer(
            f"{self.workflow_id} is stored in Temporal, but no worker answered for it."
            " `onceward status` shows the queues that have none"
        )


def is_missing(error: BaseException) -> bool:
    """Whether Temporal lacks the notification. It has the same code for a wrong namespace."""
    return (
        isinstance(error, RPCError)
        and is_not_found(error)
        and not any(
            one.Is(NamespaceNotFoundFailure.DESCRIPTOR) for one in error.grpc_status.details
        )
    )
