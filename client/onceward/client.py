"""Starts, reads and decides notifications."""

import asyncio
import json
import os
import uuid
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping
from contextlib import asynccontextmanager
from dataclasses import dataclass
from typing import Any, Self

import temporalio.client as temporal
from temporalio.common import RawValue, WorkflowIDReusePolicy
from temporalio.contrib.pydantic import pydantic_data_converter
from temporalio.envconfig import ClientConfig
from temporalio.exceptions import ApplicationError, WorkflowAlreadyStartedError
from temporalio.service import RPCError, RPCStatusCode

from onceward import bulk, history
from onceward.bulk import RequestLike
from onceward.codec import Codec
from onceward.errors import (
    InvalidRequest,
    KeyConflict,
    MissingKey,
    NoAnswer,
    NotFound,
    OncewardError,
    Unavailable,
)
from onceward.pacing import Pacer
from onceward.record import Decision, Record, Reply, Signal
from onceward.request import Request
from onceward.rpc import is_not_found
from onceward.visibility import WORKFLOW_TYPE

_Handle = temporal.WorkflowHandle[Any, Any]


@dataclass(frozen=True)
class Submission:
    workflow_id: str
    run_id: str | None
    repeated: bool
    """Temporal refused the start, as it knows an earlier run with this key."""


async def connect_temporal(**options: Any) -> temporal.Client:
    """Connect as the SDK's environment config says (`TEMPORAL_ADDRESS` and the rest)."""
    config: dict[str, Any] = {
        "target_host": "127.0.0.1:7233",
        "data_converter": pydantic_data_converter,
        **ClientConfig.load_client_connect_config(),
        **options,
    }
    try:
        return await temporal.Client.connect(**config)
    except RuntimeError as error:
        raise OncewardError(
            f"cannot reach Temporal at {config['target_host']}. Set TEMPORAL_ADDRESS, or start a"
            f" local stack with `onceward dev` ({str(error)[-160:]})"
        ) from None


class Client:
    """Wraps a Temporal client. Give it the workers' `keys` to encrypt requests."""

    _source: str | None = None

    def __init__(
        self,
        client: temporal.Client,
        *,
        keys: Mapping[str, str] | None = None,
        source: str | None = None,
    ) -> None:
        self._source = source
        config = client.config()
        own_codec = config["data_converter"].payload_codec
        if own_codec and keys is None and not isinstance(own_codec, Codec):
            raise ValueError("workers cannot read your codec: pass their `keys`, or {} for plain")
        self.codec = own_codec if isinstance(own_codec, Codec) and keys is None else Codec(keys)
        # Only requests are sealed, so that a decision or a status needs no key.
        config["data_converter"], config["plugins"] = pydantic_data_converter, []
        self.temporal = temporal.Client(**config)

    @classmethod
    async def connect(
        cls, *, keys: Mapping[str, str] | None = None, source: str | None = None, **options: Any
    ) -> Self:
        """`keys` defaults to `ONCEWARD_KEYS` (`id=base64,...`). `options` go to Temporal."""
        if keys is None:
            pairs = (pair.partition("=") for pair in os.environ.get("ONCEWARD_KEYS", "").split(","))
            keys = {key_id.strip(): key for key_id, _, key in pairs if key_id.strip()}
        return cls(await connect_temporal(**options), keys=keys, source=source)

    async def submit(self, request: RequestLike, *, timeout: float | None = 10) -> Submission:
        """Return as soon as Temporal has stored the notification."""
        if self._source and isinstance(request, Mapping):
            request = {"source": self._source, **request}
        request = Request.read(request)
        try:
            async with asyncio.timeout(timeout):
                return await self._start(request, bulk.as_json(request))
        except (RPCError, TimeoutError) as error:
            raise Unavailable(f"Temporal: {str(error) or 'no answer'}") from None

    async def send(self, request: RequestLike, *, timeout: float | None = 60) -> Record:
        """Submit, then wait for the `outcome`. A repeat gives the first run's record."""
        submission = await self.submit(request)
        return await self.outcome(submission.workflow_id, submission.run_id, timeout=timeout)

    async def send_many(
        self,
        requests: bulk.Requests,
        *,
        concurrency: int = bulk.CONCURRENCY,
        patience: float = bulk.PATIENCE_SECONDS,
        on_result: Callable[[bulk.Result], object] | None = None,
    ) -> bulk.Summary:
        """Submit each request, without waiting for outcomes. Of two with one key, the first wins.

        At a namespace's rate limit it slows down, to leave room for other notifications. It
        raises `Interrupted` once Temporal has refused a start or been away for `patience` seconds.
        """

        async def is_repeat(request: Request, data: bytes) -> bool:
            return (await self._start(request, data)).repeated

        run = bulk.BulkRun(is_repeat, self._new_pacer(), on_result, patience)
        return await run.through(requests, concurrency)

    async def outcome(
        self, workflow_id: str, run_id: str | None = None, *, timeout: float | None = 60
    ) -> Record:
        """The record once it is past scheduled, pending and held, or after `timeout` seconds."""
        handle = self._handle(workflow_id, run_id)
        try:
            async with asyncio.timeout(timeout):
                record = await self._wait_for_outcome(handle)
        except (TimeoutError, temporal.WorkflowUpdateRPCTimeoutOrCancelledError):
            if (task := asyncio.current_task()) and task.cancelling():
                raise asyncio.CancelledError from None
            return await self.status(workflow_id, run_id)
        if record.duplicate_of:
            return await _or_else(
                self.outcome(workflow_id, record.duplicate_of.run_id, timeout=timeout), record
            )
        return record

    async def status(
        self, workflow_id: str, run_id: str | None = None, *, timeout: float = 10
    ) -> Record:
        """The record now. A later run that only repeated the key leads to the first."""
        handle = self._handle(workflow_id, run_id)
        try:
            record = await self._read(handle, timeout)
        except (InvalidRequest, KeyConflict) as error:
            if run_id or not (original := _refusal(error.__cause__).get("original_run_id")):
                raise
            return await self.status(workflow_id, original, timeout=timeout)
        if record.duplicate_of:
            original = record.duplicate_of.run_id
            return await _or_else(self.status(workflow_id, original, timeout=timeout), record)
        return record

    async def request(self, record: Record) -> Request:
        """The recipient and content behind a record. Needs the key that encrypted them."""
        async with _translated(record.workflow_id):
            return await history.request_as_sent(self._handle_of(record), self.codec)

    async def replies(self, record: Record) -> list[Reply]:
        """The record's replies with their texts. Needs the key that encrypted them."""
        async with _translated(record.workflow_id):
            sealed = [payload async for payload in history.reply_payloads(self._handle_of(record))]
        opened = (json.loads(self.codec.open(payload).data) for payload in sealed)
        texts = {reply["id"]: reply["text"] for reply in opened}
        return [one.model_copy(update={"text": texts.get(one.id)}) for one in record.replies]

    async def approve(
        self, workflow_id: str, *, by: str, reason: str | None = None, attempt: int | None = None
    ) -> Decision:
        """Permit a send. `attempt` names the latest one, so that a stale approval does nothing."""
        return await self.decide(workflow_id, Signal.APPROVE, by=by, reason=reason, attempt=attempt)

    async def mark_sent(self, workflow_id: str, *, by: str, reason: str | None = None) -> Decision:
        return await self.decide(workflow_id, Signal.MARK_SENT, by=by, reason=reason)

    async def abandon(self, workflow_id: str, *, by: str, reason: str | None = None) -> Decision:
        return await self.decide(workflow_id, Signal.ABANDON, by=by, reason=reason)

    async def decide(
        self,
        workflow_id: str,
        signal: Signal,
        *,
        by: str,
        reason: str | None = None,
        attempt: int | None = None,
        run_id: str | None = None,
        timeout: float = 60,
    ) -> Decision:
        """Send a decision and wait up to `timeout` seconds to learn whether it applied."""
        handle = self._handle(workflow_id, run_id)
        decision_id = uuid.uuid4().hex
        payload = {"by": by, "reason": reason, "attempt": attempt, "id": decision_id}
        try:
            async with _translated(workflow_id):
                await handle.signal(signal, payload)
        except NotFound:
            record = await self.status(workflow_id, run_id)
            cause = f"it has closed as {record.interrupted or record.state}"
            return Decision(signal=signal, at=record.timeline[-1].at, cause=cause, **payload)
        try:
            async with asyncio.timeout(timeout):
                while True:  # an abandon is recorded only once the call in flight has ended
                    for decision in (await self._read(handle, timeout)).decisions:
                        if decision.id == decision_id:
                            return decision
                    await asyncio.sleep(0.2)
        except TimeoutError:
            raise NoAnswer(f"{workflow_id}: the decision is stored but not yet judged") from None

    def _new_pacer(self) -> Pacer:
        return Pacer(self.temporal)

    async def _start(self, request: Request, data: bytes) -> Submission:
        try:
            handle = await self.temporal.start_workflow(
                WORKFLOW_TYPE,
                RawValue(self.codec.seal(data)),
                id=request.workflow_id,
                task_queue=request.priority.task_queue,
                # Spares a repeat its own run, and guards the key even if Redis has lost it.
                id_reuse_policy=WorkflowIDReusePolicy.ALLOW_DUPLICATE_FAILED_ONLY,
                request_eager_start=True,
            )
        except WorkflowAlreadyStartedError as refusal:
            await self._compare_with_earlier_run(request, refusal.run_id)
            return Submission(request.workflow_id, refusal.run_id, repeated=True)
        return Submission(request.workflow_id, handle.result_run_id, repeated=False)

    async def _compare_with_earlier_run(self, request: Request, run_id: str | None) -> None:
        try:
            first = await history.request_as_started(
                self._handle(request.workflow_id, run_id), self.codec
            )
        except MissingKey:  # it cannot be compared, and either way nothing more is sent
            return
        except OncewardError:
            raise NoAnswer(
                f"{request.workflow_id} is in use by a bad request that is about to fail; try again"
            ) from None
        if first.identity() != request.identity():
            raise KeyConflict(request.workflow_id)

    async def _wait_for_outcome(self, handle: _Handle) -> Record:
        while True:
            try:
                async with _translated(handle.id):
                    update = await handle.start_update(
                        "outcome",
                        wait_for_stage=temporal.WorkflowUpdateStage.COMPLETED,
                        result_type=Record,
                    )
                    record: Record = await update.result()
                record.run_id = update.workflow_run_id
                return record
            except (NotFound, temporal.WorkflowUpdateFailedError):
                return await self._read(handle, None)
            except RPCError as error:  # ten other callers are waiting already
                if error.status is not RPCStatusCode.RESOURCE_EXHAUSTED:
                    raise
                await asyncio.sleep(1)

    async def _read(self, handle: _Handle, timeout: float | None) -> Record:
        """A closed run is read from its result, which needs no worker."""
        async with _translated(handle.id):
            described = await handle.describe()
            run = self.temporal.get_workflow_handle(
                handle.id, run_id=described.run_id, result_type=Record
            )
            reset_into = described.raw_description.workflow_extended_info.reset_run_id
            if reset_into:
                return await self._read(self._handle(handle.id, reset_into), timeout)
            if described.status is temporal.WorkflowExecutionStatus.COMPLETED:
                record: Record = await run.result()
            elif described.status is temporal.WorkflowExecutionStatus.FAILED:
                record = await run.result()
            else:
                record = await _query(run, timeout)
                if described.status is not temporal.WorkflowExecutionStatus.RUNNING:
                    record.interrupted = described.status.name.lower() if described.status else None
        record.run_id = described.run_id
        return record

    def _handle(self, workflow_id: str, run_id: str | None) -> _Handle:
        return self.temporal.get_workflow_handle(workflow_id, run_id=run_id)

    def _handle_of(self, record: Record) -> _Handle:
        return self._handle(record.workflow_id, record.run_id)


async def _query(run: _Handle, timeout: float | None) -> Record:
    try:
        async with asyncio.timeout(timeout):
            record: Record = await run.query("status", result_type=Record)
    except temporal.WorkflowQueryFailedError:  # the run has failed since it was described
        record = await run.result()
    except (TimeoutError, RPCError) as error:
        if is_not_found(error):
            raise
        raise NoAnswer(
            f"{run.id} is stored in Temporal, but no worker answered for it."
            " `onceward status` shows the queues that have none"
        ) from None
    return record


async def _or_else(original: Awaitable[Record], duplicate: Record) -> Record:
    try:
        return await original
    except NotFound:  # Temporal's retention has passed
        return duplicate


def _refusal(error: BaseException | None) -> dict[str, Any]:
    if isinstance(error, ApplicationError) and error.type in ("InvalidRequest", "KeyConflict"):
        return dict(error.details[0])
    return {}


@asynccontextmanager
async def _translated(workflow_id: str) -> AsyncIterator[None]:
    """Raise Temporal's errors as ours."""
    try:
        yield
    except (temporal.WorkflowFailureError, temporal.WorkflowUpdateFailedError) as failure:
        if not (refusal := _refusal(failure.cause)):
            raise
        if refusal["error"] == "KeyConflict":
            raise KeyConflict(workflow_id) from failure.cause
        raise InvalidRequest(refusal["field"], refusal["problem"]) from failure.cause
    except RPCError as error:
        if is_not_found(error):
            raise NotFound(f"there is no notification with the id {workflow_id}") from None
        raise
