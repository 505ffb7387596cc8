"""Starts a new run, under the same key, for a notification that was certainly not sent."""

import asyncio
from contextlib import suppress
from typing import Any

from pydantic import TypeAdapter
from temporalio.client import WorkflowExecutionStatus, WorkflowHandle
from temporalio.common import RawValue, WorkflowIDReusePolicy
from temporalio.exceptions import WorkflowAlreadyStartedError

from activities.context import first_run_id
from onceward import Client, InvalidRequest, KeyConflict, NoAnswer, NotFound, Record, history
from onceward.record import RESENDABLE, FallbackSent, Resend, State
from onceward.request import same_channel_fallback_id
from onceward.visibility import STATE, WORKFLOW_TYPE
from workers.operations import search
from workflows.lifecycle.decisions import KEPT_CHARACTERS
from workflows.resend_memo import RESEND_MEMO

_REFUSED = "its request was refused, so its key is free: send it again"
_FORGOTTEN = "Temporal does not have it, and only Temporal keeps its content"
_UNRECORDED = "the database has no record of it: `onceward setup --restored` copies that in"
_NOT_ADMITTED = (
    "the resend is stored in Temporal, but not yet checked:"
    " no worker answers, or Redis or the database is down"
)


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
        self._by, self._reason = by[:KEPT_CHARACTERS], reason and reason[:KEPT_CHARACTERS]

    async def latest(self, workflow_id: str) -> Record | str:
        """The record of the run that has the key, or why that cannot be resent."""
        record = await self._read(workflow_id)
        if record == _FORGOTTEN:
            return record
        if isinstance(record, str) or not await self._is_the_last_run(record):
            record = await self._among_all_runs(workflow_id, record)
        if isinstance(record, str):
            return record
        return objection(record) or await self._sent_by_its_twin(record) or record

    async def fallback_of(self, record: Record) -> FallbackSent | None:
        """Also one that an earlier run started, as its resends then have none."""
        while record.resend and not record.fallback:
            earlier = await self._read(record.workflow_id, first_run_id(record.resend.of))
            if isinstance(earlier, str) or earlier.started_at >= record.started_at:
                return None
            record = earlier
        return record.fallback

    async def _read(self, workflow_id: str, run_id: str | None = None) -> Record | str:
        try:
            return await self._client.status(workflow_id, run_id, timeout=self._timeout)
        except InvalidRequest, KeyConflict:
            return _REFUSED
        except NotFound:
            return _FORGOTTEN

    async def _is_the_last_run(self, record: Record) -> bool:
        last = await self._client.temporal.get_workflow_handle(record.workflow_id).describe()
        return last.run_id == first_run_id(record.reference) and not record.interrupted

    async def _among_all_runs(self, workflow_id: str, last: Record | str) -> Record | str:
        """A repeat, a refusal, a reset or a termination may hide the run that has the key."""
        found, query = [last], search.query({}, *search.narrowed_to("WorkflowId", [workflow_id]))
        async for run in self._client.temporal.list_workflows(query):
            is_repeat = run.typed_search_attributes.get(STATE) == State.DUPLICATE
            is_refused = run.status is WorkflowExecutionStatus.FAILED
            if run.id == workflow_id and not (is_repeat or is_refused):
                found.append(await self._read(workflow_id, run.run_id))
        records = [one for one in found if isinstance(one, Record) and not one.duplicate_of]
        # Only a run that a worker has read has a channel.
        return max(
            records,
            key=lambda one: (one.maybe_sent, bool(one.channel), one.started_at),
            default=last,
        )

    async def _sent_by_its_twin(self, record: Record) -> str | None:
        """A notification and its fallback on the same channel are one message to the recipient."""
        if not record.channel:
            return None
        source, _, key = record.workflow_id.split(":", 2)
        first_id = f"{source}:{record.channel}:{key}"
        is_first = record.workflow_id == first_id
        fallback_id = same_channel_fallback_id(source, record.channel, key)
        twin = await self._read(fallback_id if is_first else first_id)
        if isinstance(twin, str) or twin.state in (*RESENDABLE, State.UNDELIVERED):
            return None
        if is_first:
            return f"its fallback on the same channel is {twin.state}"
        return f"it is a fallback, and the first notification is {twin.state}"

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
            raise NoAnswer(_NOT_ADMITTED) from None
        if not (original := admitted.get("original")):
            return None
        if (original["run_id"], original.get("state")) == (unsent.run_id, unsent.state):
            return _UNRECORDED
        return f"it is now {original.get('state') or 'in use by another run'}"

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
