"""Starts a new run, under the same key, for a notification that was certainly not sent."""

import asyncio
from contextlib import suppress
from typing import Any

from pydantic import TypeAdapter
from temporalio.client import WorkflowHandle
from temporalio.common import RawValue, WorkflowIDReusePolicy
from temporalio.exceptions import WorkflowAlreadyStartedError

from onceward import Client, InvalidRequest, KeyConflict, NoAnswer, NotFound, Record, history
from onceward.record import RESENDABLE, Resend
from onceward.visibility import WORKFLOW_TYPE
from workflows.resend_memo import RESEND_MEMO

_KEPT_CHARACTERS = 500
_REFUSED = "its request was refused, so its key is free: send it again"
_FORGOTTEN = "Temporal does not have it, and only Temporal keeps its content"


def objection(record: Record) -> str | None:
    """Why it cannot be resent. The worker checks again, with the events that came late."""
    if record.duplicate_of:
        return _FORGOTTEN
    if record.interrupted:
        return f"it was {record.interrupted}, so it may have been sent"
    if record.state not in RESENDABLE:
        return f"it is {record.state}"
    return "a newer notification has replaced it" if record.code == "superseded" else None


class Resender:
    def __init__(self, client: Client, *, by: str, reason: str | None, timeout: float) -> None:
        self._client, self._timeout = client, timeout
        self._by, self._reason = by[:_KEPT_CHARACTERS], reason and reason[:_KEPT_CHARACTERS]

    async def latest(self, workflow_id: str) -> Record | str:
        """The record of the run that has the key, or why that cannot be resent."""
        try:
            record = await self._client.status(workflow_id, timeout=self._timeout)
        except InvalidRequest, KeyConflict:
            return _REFUSED
        except NotFound:
            return _FORGOTTEN
        return objection(record) or record

    async def resend(self, unsent: Record) -> str | None:
        """Why it did not apply, if it did not. Raises `NoAnswer` if no worker judges it in time."""
        try:
            run = await self._start(unsent)
            async with asyncio.timeout(self._timeout):
                admitted = await history.admission(run, wait=True)
            if admitted is None:
                return f"it ended as {(await self._client.status(run.id, run.run_id)).state}"
        except WorkflowAlreadyStartedError:
            return "a run with its id is still open"
        except (InvalidRequest, KeyConflict) as error:
            return f"today's settings refuse it: {error}"
        except TimeoutError:
            raise NoAnswer("no worker answered. The resend is stored in Temporal") from None
        original = admitted.get("original")
        return original and f"it is now {original.get('state') or 'in use by another run'}"

    async def _start(self, unsent: Record) -> WorkflowHandle[Any, Any]:
        """With the request as it is stored, so that no encryption key is needed."""
        temporal = self._client.temporal
        earlier = temporal.get_workflow_handle(unsent.workflow_id, run_id=unsent.run_id)
        started = await anext(earlier.fetch_history_events(page_size=1))
        decision = Resend(
            of=unsent.reference,
            by=self._by,
            reason=self._reason,
            first_started_at=unsent.resend.first_started_at if unsent.resend else unsent.started_at,
        )
        summary = None
        with suppress(ValueError):
            summary = TypeAdapter(str).validate_json(started.user_metadata.summary.data)
        run = await temporal.start_workflow(
            WORKFLOW_TYPE,
            RawValue(history.payload_in(started)),
            id=unsent.workflow_id,
            task_queue=started.workflow_execution_started_event_attributes.task_queue.name,
            id_reuse_policy=WorkflowIDReusePolicy.ALLOW_DUPLICATE,
            memo={RESEND_MEMO: decision},
            static_summary=summary,
        )
        return temporal.get_workflow_handle(run.id, run_id=run.result_run_id)
