"""Stores a notification in Temporal, or finds that its key is in use."""

from dataclasses import dataclass
from functools import partial

from temporalio.api.common.v1 import Payload
from temporalio.common import RawValue, WorkflowIDReusePolicy
from temporalio.exceptions import WorkflowAlreadyStartedError
from temporalio.service import RPCError, RPCStatusCode

from onceward import history
from onceward._call import PASSING, Call, Handle, is_missing
from onceward.codec import Codec
from onceward.errors import (
    InvalidRequest,
    KeyConflict,
    MissingKey,
    NoAnswer,
    Unavailable,
    Undecryptable,
)
from onceward.repeats import is_other_sender, is_same_message
from onceward.request import Request
from onceward.visibility import WORKFLOW_TYPE, summary_of


@dataclass(frozen=True)
class Submission:
    workflow_id: str
    run_id: str | None
    repeated: bool
    """The key was used before, so nothing new is sent. `Client.submit` says how far back."""


class Start:
    def __init__(self, call: Call, request: Request, data: bytes, codec: Codec) -> None:
        self._call, self._request, self._codec = call, request, codec
        self._payload = codec.seal(data)
        self._unanswered_tries = 0

    async def run(self) -> Submission:
        try:
            async with self._call.running():
                return await self._call.retrying(self._try)
        except Unavailable as error:
            raise error.of_a_write(None if self._unanswered_tries else False) from error.__cause__

    async def _try(self) -> Submission:
        request = self._request
        submission = partial(Submission, request.workflow_id)
        self._unanswered_tries += 1
        try:
            handle = await self._call.connection.temporal.start_workflow(
                WORKFLOW_TYPE,
                RawValue(self._payload),
                id=request.workflow_id,
                task_queue=request.priority.task_queue,
                static_summary=summary_of(request),
                # Spares a repeat its own run, and guards the key even if Redis has lost it.
                id_reuse_policy=WorkflowIDReusePolicy.ALLOW_DUPLICATE_FAILED_ONLY,
                request_eager_start=True,
            )
        except WorkflowAlreadyStartedError as refusal:
            return submission(refusal.run_id, await self._is_repeat_of(refusal.run_id))
        except RPCError as error:
            if error.status not in PASSING:
                self._unanswered_tries -= 1
            raise
        return submission(handle.result_run_id, False)

    async def _is_repeat_of(self, run_id: str | None) -> bool:
        earlier = self._call.handle(run_id)
        try:
            payload = await history.first_payload(earlier)
            # No two encryptions are alike, so this is our own try, whose answer was lost.
            if self._codec.encrypts and payload == self._payload:
                return False
            await self._compare(earlier, payload)
        except RPCError as error:
            if is_missing(error):  # deleted just now, so the next try can start
                raise RPCError(error.message, RPCStatusCode.ABORTED, b"") from None
            raise
        return True

    async def _compare(self, earlier: Handle, payload: Payload) -> None:
        """Raises `KeyConflict`. What cannot be compared passes, as nothing is sent either way."""
        request = self._request
        try:
            first = history.open_request(payload, self._codec)
        except MissingKey:
            return
        except InvalidRequest, Undecryptable:
            if await history.admission(earlier):  # it has fields that are newer than this client
                return
            raise NoAnswer(
                f"{request.workflow_id} is in use by a bad request that is about to fail. Retry",
                stored=False,
            ) from None
        sender = first.sender
        if request.sender and not sender and (admitted := await history.admission(earlier)):
            sender = admitted["plan"]["sender"]
        if not is_same_message(first, request) or is_other_sender(sender, request.sender):
            raise KeyConflict(request.workflow_id)
