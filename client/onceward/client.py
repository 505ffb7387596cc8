"""The methods that a calling service uses. The private modules beside this one do the work."""

import asyncio
import json
import math
import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import replace
from typing import Any, Self

import temporalio.client as temporal
from temporalio.contrib.pydantic import pydantic_data_converter

from onceward import _deciding, _reading, bulk, history
from onceward._call import Call
from onceward._connection import Connection
from onceward._connection import connect_temporal as connect_temporal
from onceward._connection import temporal_options as temporal_options
from onceward._starting import Start
from onceward._starting import Submission as Submission
from onceward.bulk import RequestLike
from onceward.codec import Codec
from onceward.errors import BadSetup, Unavailable
from onceward.keys import NO_KEYS, codec_of, configured_keys, dev_keys
from onceward.pacing import Pacer
from onceward.record import Answer, Decision, Record, Reply, Signal
from onceward.request import Request

TIMEOUT_SECONDS = 10
WAIT_SECONDS = 60
_FIRST_CONNECT_SECONDS = 2


class Client:
    """Wraps a Temporal client. `keys` are the workers', and `source` is the requests' default.

    A `timeout` is in seconds, and covers the whole call: connecting, retries and waiting.
    """

    def __init__(
        self,
        client: temporal.Client,
        *,
        keys: Mapping[str, str] | None = None,
        source: str | None = None,
    ) -> None:
        config = client.config()
        self.source = source
        self._codec = _chosen_codec(keys, config["data_converter"].payload_codec)
        # Only requests are sealed, so that a decision or a status needs no key.
        config["data_converter"], config["plugins"] = pydantic_data_converter, []
        self._connection = Connection(temporal.Client(**config))

    @classmethod
    async def connect(
        cls, *, keys: Mapping[str, str] | None = None, source: str | None = None, **options: Any
    ) -> Self:
        """`options` go to Temporal. If it is away, the client connects when it is first used."""
        # Tried now, as a Temporal worker can be given `temporal` only if it began connected.
        # The SDK asserts that its runtime is not from before a fork.
        with suppress(Unavailable, TimeoutError, AssertionError):
            async with asyncio.timeout(_FIRST_CONNECT_SECONDS):
                return cls(await connect_temporal(**options), keys=keys, source=source)
        return cls(await connect_temporal(**options | {"lazy": True}), keys=keys, source=source)

    @property
    def temporal(self) -> temporal.Client:
        return self._connection.temporal

    @property
    def codec(self) -> Codec:
        """For reading. With no keys it opens only what is plain."""
        return self._find_codec() or Codec()

    @codec.setter
    def codec(self, codec: Codec) -> None:
        self._codec = codec

    async def submit(
        self,
        request: RequestLike,
        *,
        timeout: float | None = TIMEOUT_SECONDS,
        checked: bool = False,
    ) -> Submission:
        """Return as soon as Temporal has stored the notification, which needs no worker.

        `repeated` then covers the runs that Temporal retains. With `checked` it also waits until a
        worker has checked the request: `repeated` then covers every key, and a refusal is raised.
        """
        left, request = _countdown(timeout), self._read(request)
        submission = await self._start(request, bulk.as_json(request), timeout=timeout)
        if not checked:
            return submission
        try:
            return await self._checked(submission, left())
        except Unavailable as error:
            raise error.of_a_write(stored=True) from error.__cause__

    async def send(self, request: RequestLike, *, timeout: float | None = WAIT_SECONDS) -> Answer:
        """Submit, then wait for the `outcome`. A repeat gives the first run's record."""
        left = _countdown(timeout)
        submission = await self.submit(
            request, timeout=TIMEOUT_SECONDS if timeout == 0 else timeout
        )
        try:
            record = await self.outcome(submission.workflow_id, submission.run_id, timeout=left())
        except Unavailable as error:
            raise error.of_a_write(stored=True) from error.__cause__
        # A reset changes the run's id but not the reference, which is the first run's id.
        is_ours = record.reference == (submission.run_id or "").replace("-", "")
        repeated = submission.repeated or not is_ours or record.duplicate_of is not None
        return Answer.model_construct(**dict(record), repeated=repeated)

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
            return (await self._start(request, data, patience=patience)).repeated

        run = bulk.BulkRun(self._read, is_repeat, await self._new_pacer(patience), on_result)
        return await run.through(requests, concurrency)

    async def outcome(
        self, workflow_id: str, run_id: str | None = None, *, timeout: float | None = WAIT_SECONDS
    ) -> Record:
        """The record once it is past scheduled, pending and held, or as it is at the timeout.

        A `timeout` of 0 waits for no outcome, and is the same as `status`.
        """
        if timeout == 0:
            return await self.status(workflow_id, run_id)
        return await _reading.outcome(Call(self._connection, workflow_id, timeout), run_id)

    async def status(
        self,
        workflow_id: str,
        run_id: str | None = None,
        *,
        timeout: float | None = TIMEOUT_SECONDS,
    ) -> Record:
        """The record now. A later run that only repeated the key leads to the first."""
        call = Call(self._connection, workflow_id, timeout)
        async with call.running():
            return await _reading.status(call, run_id)

    async def request(self, record: Record, *, timeout: float | None = TIMEOUT_SECONDS) -> Request:
        """The recipient and content behind a record. Needs the key that encrypted them."""
        call = Call(self._connection, record.workflow_id, timeout)
        async with call.running():
            return await call.retrying(
                lambda: history.request_as_sent(call.handle(record.run_id), self.codec)
            )

    async def replies(
        self, record: Record, *, timeout: float | None = TIMEOUT_SECONDS
    ) -> list[Reply]:
        """The record's replies with their texts. Needs the key that encrypted them."""
        call = Call(self._connection, record.workflow_id, timeout)
        async with call.running():
            sealed = await call.retrying(lambda: history.reply_payloads(call.handle(record.run_id)))
        opened = (json.loads(self.codec.open(payload).data) for payload in sealed)
        texts = {reply["id"]: reply["text"] for reply in opened}
        return [one.model_copy(update={"text": texts.get(one.id)}) for one in record.replies]

    async def approve(
        self,
        workflow_id: str,
        *,
        by: str,
        reason: str | None = None,
        attempt: int | None = None,
        timeout: float | None = WAIT_SECONDS,
    ) -> Decision:
        """Permit a send. `attempt` names the latest one, so that a stale approval does nothing."""
        return await self.decide(
            workflow_id, Signal.APPROVE, by=by, reason=reason, attempt=attempt, timeout=timeout
        )

    async def mark_sent(
        self,
        workflow_id: str,
        *,
        by: str,
        reason: str | None = None,
        timeout: float | None = WAIT_SECONDS,
    ) -> Decision:
        return await self.decide(
            workflow_id, Signal.MARK_SENT, by=by, reason=reason, timeout=timeout
        )

    async def abandon(
        self,
        workflow_id: str,
        *,
        by: str,
        reason: str | None = None,
        timeout: float | None = WAIT_SECONDS,
    ) -> Decision:
        return await self.decide(workflow_id, Signal.ABANDON, by=by, reason=reason, timeout=timeout)

    async def decide(
        self,
        workflow_id: str,
        signal: Signal,
        *,
        by: str,
        reason: str | None = None,
        attempt: int | None = None,
        run_id: str | None = None,
        timeout: float | None = WAIT_SECONDS,
    ) -> Decision:
        """Send a decision, and wait to learn whether it applied."""
        call = Call(self._connection, workflow_id, timeout)
        return await _deciding.decide(call, run_id, signal, by=by, reason=reason, attempt=attempt)

    def _read(self, request: RequestLike) -> Request:
        if isinstance(request, Mapping) and request.get("source") is None:
            request = {**request, "source": self.source}
        return Request.read(request)

    def _find_codec(self) -> Codec | None:
        # Not kept, as `onceward dev` may start later, or again with another key.
        if self._codec is None and (keys := dev_keys(self._connection.address)) is not None:
            return Codec(keys)
        return self._codec

    async def _start(
        self,
        request: Request,
        data: bytes,
        *,
        timeout: float | None = None,
        patience: float = math.inf,
    ) -> Submission:
        if (codec := self._find_codec()) is None:
            raise BadSetup(NO_KEYS)
        call = Call(self._connection, request.workflow_id, timeout, patience)
        return await Start(call, request, data, codec).run()

    async def _checked(self, submission: Submission, timeout: float | None) -> Submission:
        call = Call(self._connection, submission.workflow_id, timeout)
        async with call.running():
            is_duplicate = await _reading.is_duplicate(call, submission.run_id)
        return replace(submission, repeated=submission.repeated or is_duplicate)

    async def _new_pacer(self, patience: float) -> Pacer:
        """It reads through `temporal`, which connecting can replace."""
        try:
            await Call(self._connection, "", None, patience).connect()
        except Unavailable as error:
            raise bulk.Interrupted(str(error), bulk.Summary()) from error
        return Pacer(self.temporal)


def _chosen_codec(keys: Mapping[str, str] | None, of_temporal: object) -> Codec | None:
    if keys is None and isinstance(of_temporal, Codec):
        return of_temporal
    if (keys := configured_keys(keys)) is not None:
        return codec_of(keys)
    if of_temporal:
        raise BadSetup("workers cannot read your codec: pass their `keys`, or {} for plain")
    return None


def _countdown(timeout: float | None) -> Callable[[], float | None]:
    """Gives what is left of a timeout. That is never 0, which `outcome` reads as no wait."""
    began = time.monotonic()
    return lambda: timeout and max(timeout - (time.monotonic() - began), 1e-3)
