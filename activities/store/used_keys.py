"""Which run first used each key, so that a repeat after its close sends nothing."""

import re
from collections.abc import Sequence
from datetime import datetime, timedelta
from typing import cast

from pydantic import BaseModel

from activities.store.calls import Claim
from activities.store.client import StorePart, milliseconds
from activities.store.schema import Key
from onceward.record import State
from workflows.lifecycle.steps import Close

_PAGE = 1000
_MILLISECOND = timedelta(milliseconds=1)


class CapCheck(BaseModel):
    subjects: list[str]
    count: int
    per_ms: int


class FirstUse(BaseModel):
    run_id: str
    fingerprint: str
    state: State | None = None
    """Set once that run has closed."""


class KeyTaken(BaseModel):
    first: FirstUse | None = None
    """Set if another run has the key. Nothing else was done then."""
    again: bool = False
    """This run had it already."""
    capped: bool = False
    older: str | None = None
    """The workflow id of the notification that this one supersedes."""


class RecentKeys(StorePart):
    async def take(
        self,
        workflow_id: str,
        run_id: str,
        fingerprint: str,
        *,
        started_at: datetime,
        keep_until: datetime,
        series: Sequence[str] = (),
        cap: CapCheck | None = None,
        remembered: FirstUse | None = None,
        may_take: bool = True,
        after_lost_task: bool = False,
        resend_of: str | None = None,
    ) -> KeyTaken:
        """`remembered` is the database's answer, and `resend_of` the reference that it replaces."""
        answer = await self._client.run(
            "take_key",
            workflow_id=workflow_id,
            run_id=run_id,
            fingerprint=fingerprint,
            started_at=milliseconds(started_at),
            keep_until=milliseconds(keep_until),
            series=series,
            cap=cap,
            remembered=remembered,
            may_take=may_take,
            after_lost_task=after_lost_task,
            resend_of=resend_of,
        )
        return KeyTaken.model_validate(answer)

    async def first_run_id(self, workflow_id: str) -> str | None:
        run_id = await self._redis.hget(self._key(Key.USED_KEY, workflow_id), "run_id")
        return cast("str | None", run_id)

    async def page(self, cursor: int) -> tuple[int, dict[str, FirstUse]]:
        """Some keys by workflow id, and the cursor to go on from. It is 0 at both ends."""
        start = self._key(Key.USED_KEY, "")
        pattern = re.sub(r"[][*?\\]", r"\\\g<0>", start) + "*"
        cursor, names = await self._redis.scan(cursor, pattern, _PAGE)
        async with self._redis.pipeline(transaction=False) as pipeline:
            for name in names:
                pipeline.hgetall(name)
            stored = zip(cast("list[str]", names), await pipeline.execute(), strict=True)
        return cursor, {
            name.removeprefix(start): FirstUse.model_validate(fields)
            for name, fields in stored
            if fields
        }

    async def close(
        self, workflow_id: str, run_id: str, task: Close, keep_for: timedelta
    ) -> list[Claim]:
        """Keep the key past the close. Returns the claims after those that the run knows of."""
        claims = await self._client.run(
            "close",
            workflow_id=workflow_id,
            run_id=run_id,
            keep_for=keep_for // _MILLISECOND,
            **dict(task) | {"deadline": milliseconds(task.deadline)},
        )
        return [Claim.model_validate_json(claim) for claim in claims]

    async def keep_erased(self, workflow_id: str, run_id: str, keep_for: timedelta) -> None:
        await self._client.run(
            "keep_erased_key",
            workflow_id=workflow_id,
            run_id=run_id,
            keep_for=keep_for // _MILLISECOND,
        )
