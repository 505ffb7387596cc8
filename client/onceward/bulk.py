"""Submits a stream of requests, and accounts for each of them."""

import asyncio
from collections.abc import AsyncIterable, Awaitable, Callable, Iterable, Mapping
from dataclasses import dataclass, field
from enum import StrEnum
from typing import Any

from onceward.concurrency import for_each_concurrently
from onceward.errors import InvalidRequest, KeyConflict, NoAnswer, OncewardError, Unavailable
from onceward.pacing import Pacer
from onceward.repeats import SeenKeys as SeenKeys
from onceward.request import Request

CONCURRENCY = 50
PATIENCE_SECONDS = 120
KEPT_PROBLEMS = 1000

RequestLike = Request | Mapping[str, Any]
Requests = Iterable[RequestLike] | AsyncIterable[RequestLike]


class Verdict(StrEnum):
    NEW = "new"
    REPEATED = "repeated"
    CONFLICTING = "conflicting"
    INVALID = "invalid"


@dataclass(frozen=True)
class Result:
    index: int
    """The request's place in the input, from 0."""
    verdict: Verdict
    workflow_id: str | None = None
    error: OncewardError | None = None


@dataclass
class Summary:
    new: int = 0
    repeated: int = 0
    conflicting: int = 0
    invalid: int = 0
    problems: list[Result] = field(default_factory=list, repr=False)
    """The first thousand that were conflicting or invalid."""

    @property
    def total(self) -> int:
        return self.new + self.repeated + self.conflicting + self.invalid

    @property
    def ok(self) -> bool:
        return not (self.conflicting or self.invalid)

    def add(self, result: Result) -> None:
        setattr(self, result.verdict, getattr(self, result.verdict) + 1)
        if result.error and len(self.problems) < KEPT_PROBLEMS:
            self.problems.append(result)


class Interrupted(OncewardError):
    """Temporal stayed away or refused us. Sending the same input again is safe."""

    def __init__(self, cause: str, summary: Summary) -> None:
        super().__init__(cause, summary)
        self.summary = summary

    def __str__(self) -> str:
        return str(self.args[0])


def as_json(request: Request) -> bytes:
    try:
        return request.to_json()
    except ValueError:  # such as bytes in a template's extra field, or half a surrogate pair
        raise InvalidRequest("content", "holds a value that JSON cannot carry") from None


class BulkRun:
    """One call of `send_many`."""

    def __init__(
        self,
        read: Callable[[RequestLike], Request],
        start: Callable[[Request, bytes], Awaitable[bool]],
        pacer: Pacer,
        on_result: Callable[[Result], object] | None,
    ) -> None:
        """`start` takes a request and its JSON, and answers whether it was a repeat."""
        self._read, self._start, self._on_result = read, start, on_result
        self._pacer = pacer
        self._summary, self._seen_keys = Summary(), SeenKeys()
        self._in_flight: dict[str, asyncio.Event] = {}
        self._start_failed = False

    async def through(self, requests: Requests, concurrency: int) -> Summary:
        try:
            await for_each_concurrently(requests, self._submit_and_count, concurrency)
        except Unavailable as error:
            raise Interrupted(str(error), self._summary) from error
        finally:
            self._summary.problems.sort(key=lambda result: result.index)
        return self._summary

    async def _submit_and_count(self, index: int, given: RequestLike) -> None:
        if result := await self._judge(index, given):
            self._summary.add(result)
            if self._on_result:
                self._on_result(result)
            if result.verdict is not Verdict.NEW:
                await asyncio.sleep(0)  # it may have needed no call; let others run

    async def _judge(self, index: int, given: RequestLike) -> Result | None:
        try:
            request = self._read(given)
            data = as_json(request)
        except InvalidRequest as error:
            return Result(index, Verdict.INVALID, error=error.with_traceback(None))
        workflow_id = request.workflow_id
        if first := self._in_flight.get(workflow_id):
            await first.wait()
            if self._start_failed:  # the first may not have been stored
                return None
        try:
            repeated = self._seen_keys.enter(request) or await self._submit(request, data)
        except (KeyConflict, NoAnswer) as error:
            return Result(index, Verdict.CONFLICTING, workflow_id, error.with_traceback(None))
        if repeated is None:
            return None
        return Result(index, Verdict.REPEATED if repeated else Verdict.NEW, workflow_id)

    async def _submit(self, request: Request, data: bytes) -> bool | None:
        """Whether it was a repeat, or None if the run failed before its turn came."""
        self._in_flight[request.workflow_id] = asyncio.Event()
        try:
            await self._pacer.turn()
            if self._start_failed:
                return None
            repeated = await self._start(request, data)
        except KeyConflict, NoAnswer:
            self._seen_keys.strike(request)
            raise
        except Exception:
            self._start_failed = True
            self._pacer.stop()
            raise
        finally:
            self._in_flight.pop(request.workflow_id).set()
        self._pacer.stored_id = request.workflow_id
        return repeated
