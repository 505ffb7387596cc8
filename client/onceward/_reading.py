"""Reads a notification's record, now or once it has an outcome."""

import asyncio
from collections.abc import Awaitable, Iterator
from contextlib import contextmanager, suppress
from datetime import UTC
from typing import Any

import temporalio.client as temporal
from temporalio.client import WorkflowExecutionStatus as Status
from temporalio.exceptions import ApplicationError
from temporalio.service import RPCError, RPCStatusCode

from onceward import history
from onceward._call import Call, Handle, is_missing
from onceward._newer_values import read_record
from onceward.errors import InvalidRequest, KeyConflict, NoAnswer, OncewardError, Unavailable
from onceward.record import Change, Record, State

_LOOK_AHEAD_SECONDS = 5
"""How long before its timeout `outcome` starts to read the record as it stands."""


async def status(call: Call, run_id: str | None) -> Record:
    """A later run that only repeated the key, or was refused, leads to the first."""
    try:
        record = await read_run(call, run_id)
    except (InvalidRequest, KeyConflict) as error:
        if run_id or not (original := _refusal(error.__cause__).get("original_run_id")):
            raise
        return await status(call, original)
    if record.duplicate_of:
        return await _or_else(status(call, record.duplicate_of.run_id), record)
    return record


async def outcome(call: Call, run_id: str | None) -> Record:
    """At the timeout there is no time left to ask, so the record is read shortly before it."""
    ahead = min((call.timeout or 0) / 2, _LOOK_AHEAD_SECONDS)
    waiting = asyncio.create_task(_outcome_of_first_run(call, run_id))
    latest = None
    try:
        async with call.running():
            await asyncio.wait([waiting], timeout=call.timeout and call.timeout - ahead)
            while not waiting.done():
                with suppress(NoAnswer):
                    latest = await status(call, run_id)
                await asyncio.wait([waiting], timeout=ahead / 4)
            return waiting.result()
    except NoAnswer, Unavailable:
        if latest is None:
            raise
        return latest
    finally:
        waiting.cancel()
        await asyncio.gather(waiting, return_exceptions=True)


async def is_duplicate(call: Call, run_id: str | None) -> bool:
    """Wait until a worker has checked the request and its key. Raises the worker's refusal."""

    async def wait_for_admission() -> dict[str, Any] | None:
        await call.handle(run_id).describe()
        call.awaits_worker = True
        return await history.admission(call.handle(run_id), wait=True)

    if admitted := await call.retrying(wait_for_admission):
        return bool(admitted.get("original"))
    return bool((await read_run(call, run_id)).duplicate_of)


async def read_run(call: Call, run_id: str | None) -> Record:
    return await call.retrying(lambda: _read(call, run_id))


async def _read(call: Call, run_id: str | None) -> Record:
    """A closed run is read from its result, which needs no worker."""
    described = await call.handle(run_id).describe()
    if reset_into := described.raw_description.workflow_extended_info.reset_run_id:
        return await _read(call, reset_into)
    run = call.handle(described.run_id)
    with _refusals_raised(call):
        if described.status in (Status.COMPLETED, Status.FAILED):
            record = read_record(await run.result())
        elif described.status is None or described.status is Status.RUNNING:
            record = read_record(await _query(call, run, Status.RUNNING))
        else:
            bare = await _bare_record(run)
            record = bare or read_record(await _query(call, run, described.status))
            record.interrupted = described.status.name.lower()
    record.run_id = described.run_id
    return record


async def _bare_record(ended: Handle) -> Record | None:
    """For a run that ended before any workflow task completed, which Temporal cannot query."""
    events = []
    async for event in ended.fetch_history_events(page_size=history.FIRST_PAGE):
        if event.HasField("workflow_task_completed_event_attributes"):
            return None
        events.append(event)
    # The first task can call the provider, and leaves no other trace until it completes.
    maybe_sent = any(one.HasField("workflow_task_started_event_attributes") for one in events)
    reason = f"it was ended {'while' if maybe_sent else 'before'} a worker had it"
    first_run_id = events[0].workflow_execution_started_event_attributes.first_execution_run_id
    started_at = events[0].event_time.ToDatetime(UTC)
    return Record(
        workflow_id=ended.id,
        reference=first_run_id.replace("-", ""),
        started_at=started_at,
        reason=reason,
        maybe_sent=maybe_sent,
        timeline=[Change(at=started_at, state=State.PENDING, reason=reason)],
    )


async def _query(call: Call, run: Handle, described_as: Status) -> Any:
    call.awaits_worker = True
    try:
        return await run.query("status")
    except temporal.WorkflowQueryFailedError:
        if (await run.describe()).status is Status.RUNNING:  # it is failing, or its worker is
            raise RPCError("no worker can read it", RPCStatusCode.ABORTED, b"") from None
        return await run.result()
    except RPCError as error:
        if error.status in (RPCStatusCode.NOT_FOUND, RPCStatusCode.UNAVAILABLE):
            raise
        if (await run.describe()).status is not described_as:
            raise RPCError("it has just ended", RPCStatusCode.ABORTED, b"") from None
        raise call.no_answer() from None


async def _outcome_of_first_run(call: Call, run_id: str | None) -> Record:
    record = await call.retrying(lambda: _wait_for_outcome(call, run_id))
    if record.duplicate_of:
        return await _or_else(_outcome_of_first_run(call, record.duplicate_of.run_id), record)
    return record


async def _wait_for_outcome(call: Call, run_id: str | None) -> Record:
    while True:
        try:
            with _refusals_raised(call):
                update = await call.handle(run_id).start_update(
                    "outcome", wait_for_stage=temporal.WorkflowUpdateStage.COMPLETED
                )
                record = read_record(await update.result())
            record.run_id = update.workflow_run_id
            return record
        except temporal.WorkflowUpdateRPCTimeoutOrCancelledError:
            if (task := asyncio.current_task()) and task.cancelling():
                raise asyncio.CancelledError from None
        except temporal.WorkflowUpdateFailedError:
            return await _read(call, run_id)
        except RPCError as error:
            if is_missing(error):  # it has closed
                return await _read(call, run_id)
            if error.status is not RPCStatusCode.RESOURCE_EXHAUSTED:
                raise
            await asyncio.sleep(1)  # ten other callers are waiting already


async def _or_else(original: Awaitable[Record], duplicate: Record) -> Record:
    try:
        return await original
    except RPCError as error:
        if is_missing(error):  # Temporal's retention has passed
            return duplicate
        raise


def _refusal(error: BaseException | None) -> dict[str, Any]:
    if isinstance(error, ApplicationError) and error.type in ("InvalidRequest", "KeyConflict"):
        return dict(error.details[0])
    return {}


@contextmanager
def _refusals_raised(call: Call) -> Iterator[None]:
    """A worker refuses a request by failing its workflow."""
    try:
        yield
    except (temporal.WorkflowFailureError, temporal.WorkflowUpdateFailedError) as failure:
        if refusal := _refusal(failure.cause):
            if refusal["error"] == "KeyConflict":
                raise KeyConflict(call.workflow_id) from failure.cause
            raise InvalidRequest(refusal["field"], refusal["problem"]) from failure.cause
        if isinstance(failure, temporal.WorkflowFailureError):
            raise OncewardError(f"{call.workflow_id} has failed: {failure.cause}") from failure
        raise
