"""Clients for a service's own tests. They keep what would have been sent, and need no Temporal."""

from datetime import UTC, datetime
from typing import Any, Self, cast

from onceward.blocking import BlockingClient
from onceward.client import Client, Submission
from onceward.errors import NotFound
from onceward.pacing import Pacer
from onceward.record import MAYBE_SENT, Decision, Record, Reply, Signal, State
from onceward.repeats import SeenKeys
from onceward.request import Request


class RecordingClient(Client):
    """A `Client` whose notifications all end in `state`. It makes none of the workers' checks."""

    def __init__(self, *, state: State = State.ACCEPTED, source: str | None = None) -> None:
        self.state, self.source = state, source
        self.sent: list[Request] = []
        """In order, without repeats."""
        self._seen_keys = SeenKeys()
        self._kept: dict[str, tuple[Request, Record]] = {}

    @classmethod
    async def connect(
        cls, *, state: State = State.ACCEPTED, source: str | None = None, **_: Any
    ) -> Self:
        return cls(state=state, source=source)

    async def outcome(self, workflow_id: str, run_id: str | None = None, **_: Any) -> Record:
        return await self.status(workflow_id)

    async def status(self, workflow_id: str, run_id: str | None = None, **_: Any) -> Record:
        return self._find(workflow_id)[1].model_copy(deep=True)

    async def request(self, record: Record, **_: Any) -> Request:
        return self._find(record.workflow_id)[0]

    async def replies(self, record: Record, **_: Any) -> list[Reply]:
        return []

    async def decide(self, workflow_id: str, signal: Signal, **details: Any) -> Decision:
        """Kept in the record, and never applied: no lifecycle runs here."""
        cause = "a recording client applies no decisions"
        decision = Decision(signal=signal, at=datetime.now(UTC), cause=cause, **details)
        self._find(workflow_id)[1].decisions.append(decision)
        return decision

    async def _checked(self, submission: Submission, timeout: float | None) -> Submission:
        return submission

    async def _new_pacer(self, patience: float) -> Pacer:
        return Pacer(None)

    async def _start(self, request: Request, data: bytes, **_: Any) -> Submission:
        request = Request.read(data)  # as a worker would get it
        if not (repeated := self._seen_keys.enter(request)):
            self.sent.append(request)
            run_id = f"{len(self.sent):032x}"
            record = Record(
                **request.model_dump(
                    include={"channel", "priority", "purpose", "sender", "batch", "customer"}
                ),
                workflow_id=request.workflow_id,
                reference=run_id,
                run_id=run_id,
                started_at=datetime.now(UTC),
                state=self.state,
                code="recorded",
                reason="recorded by onceward.testing",
                maybe_sent=self.state in MAYBE_SENT,
            )
            self._kept[request.workflow_id] = request, record
        return Submission(request.workflow_id, self._find(request.workflow_id)[1].run_id, repeated)

    def _find(self, workflow_id: str) -> tuple[Request, Record]:
        if workflow_id not in self._kept:
            raise NotFound(f"there is no notification with the id {workflow_id}")
        return self._kept[workflow_id]


class BlockingRecordingClient(BlockingClient):
    """The same for a `BlockingClient`."""

    _connect = RecordingClient.connect

    @property
    def sent(self) -> list[Request]:
        return cast("RecordingClient", self._client).sent
