"""The calls that send, read and abandon notifications."""

import asyncio
import re
import time
from collections import defaultdict
from contextlib import nullcontext, suppress
from typing import Any
from urllib.parse import quote

from pydantic import TypeAdapter, ValidationError
from starlette.responses import Response

from onceward.client import Submission
from onceward.concurrency import map_concurrently
from onceward.content import Channel
from onceward.errors import InvalidRequest, KeyConflict, NoAnswer, NotFound
from onceward.fields import Label
from onceward.record import State
from onceward.request import fold_address
from workers.gateway.api.calls import Call, answer
from workers.gateway.api.models import Abandonment, Batch, BatchResult, BatchResults, Status
from workers.gateway.api.problems import Refusal, refusal_for
from workers.gateway.api.records import read_record
from workers.gateway.api.waiting import MAX_WAIT_SECONDS, Waiting
from workers.gateway.intake.room import MAX_BODY_BYTES
from workers.gateway.intake.shared import Intake
from workers.gateway.intake.starter import AT_ONCE, Checked

ABANDON_SECONDS = 10
_ID = re.compile(rf"(?P<source>[^:]+):({'|'.join(Channel)})(\.fallback)?:(?P<key>.+)")
_KEY: TypeAdapter[str] = TypeAdapter(Label)


class Notifications:
    def __init__(self, intake: Intake) -> None:
        self._intake, self._starter = intake, intake.starter
        self.waiting = Waiting(intake)

    async def send(self, call: Call) -> Response:
        seconds = _seconds_to_wait(call)
        # No name holds the body, so that it is freed before the wait.
        started = await self._start(call.source, await call.json())
        call.place.leave()
        status = await self.waiting.status(started, seconds)
        location = f"/v1/notifications/{quote(started.workflow_id, safe=':')}"
        return answer(status, _code_of(started), Location=location)

    async def send_batch(self, call: Call) -> Response:
        drafts = (await call.read(Batch, MAX_BODY_BYTES)).notifications
        self._intake.rates.charge(call.source, len(drafts))
        called_at = time.monotonic()
        turns: defaultdict[object, asyncio.Lock] = defaultdict(asyncio.Lock)

        async def check(draft: Any) -> Checked | BatchResult:
            try:
                return await self._starter.check(call.source, draft)
            except (InvalidRequest, KeyConflict) as error:
                return _refused(error)

        async def start(checked: Checked | BatchResult) -> BatchResult:
            if isinstance(checked, BatchResult):
                return checked
            # Order matters between two with one key, and where one replaces another.
            one = checked.request
            series = one.supersedes and (one.supersedes, fold_address(one.channel, one.to))
            try:
                async with turns[one.workflow_id], turns[series] if series else nullcontext():
                    started = await self._starter.start(checked, called_at, among=len(drafts))
            except KeyConflict as error:
                return _refused(error)
            return BatchResult(status=_code_of(started), workflow_id=started.workflow_id)

        results = await map_concurrently(
            await map_concurrently(drafts, check, AT_ONCE), start, AT_ONCE
        )
        refused = sum(one.problem is not None for one in results)
        return answer(BatchResults(refused=refused, results=results))

    async def read(self, call: Call) -> Response:
        return answer(await read_record(self._intake, _own_id(call)))

    async def abandon(self, call: Call) -> Response:
        workflow_id, applied = _own_id(call), False
        reason = (await call.read(Abandonment)).reason
        try:
            decision = await self._starter.client.abandon(
                workflow_id, by=call.signature, reason=reason, timeout=ABANDON_SECONDS
            )
            applied = decision.applied
        except NoAnswer:
            return Response(status_code=202)
        except NotFound, InvalidRequest, KeyConflict:
            pass  # the database may know how it ended
        record = await read_record(self._intake, workflow_id)
        if applied or record.state is State.CANCELLED:
            return answer(Status.of(record))
        detail = f"it is {record.interrupted or record.state}, so it cannot be abandoned"
        raise Refusal(409, detail, workflow_id=workflow_id, state=record.state)

    async def _start(self, source: str, draft: Any) -> Submission:
        return await self._starter.start(await self._starter.check(source, draft), time.monotonic())


def _code_of(started: Submission) -> int:
    return 200 if started.repeated else 202


def _refused(error: InvalidRequest | KeyConflict) -> BatchResult:
    problem = refusal_for(error).problem
    return BatchResult(status=problem.status, workflow_id=problem.workflow_id, problem=problem)


def _seconds_to_wait(call: Call) -> float:
    with suppress(ValueError):
        (given,) = call.http.query_params.getlist("wait") or ["0"]
        if 0 <= (seconds := float(given)) <= MAX_WAIT_SECONDS:
            return seconds
    raise InvalidRequest("wait", f"must be a number of seconds from 0 to {MAX_WAIT_SECONDS}")


def _own_id(call: Call) -> str:
    """Another source's id gets the same answer as one that does not exist."""
    found = _ID.fullmatch(call.http.path_params["workflow_id"])
    with suppress(ValidationError):
        if found and found["source"] == call.source and _KEY.validate_python(found["key"]):
            return found[0]
    raise NotFound
