"""`onceward demo`: one notification for each thing that can go wrong."""

import asyncio
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from functools import partial
from typing import Any

from onceward import Record, State
from onceward.record import UNDER_WAY
from workers.gateway.server import run_gateway
from workers.local.throwaway import Stack, throwaway_stack, throwaway_temporal
from workers.sandbox.faults import Fault
from workers.sandbox.judge import Judgement, judge
from workers.worker import run_worker

_PATIENCE_SECONDS = 60


@dataclass(frozen=True)
class Scene:
    title: str
    to: str
    record: Record
    calls: int
    received: int

    @property
    def what_happened(self) -> str:
        steps = [
            one.outcome.value + (f" (permit: {one.permit.rule})" if one.permit else "")
            for one in self.record.attempts
        ]
        steps += [f"{event.via}: {event.name}" for event in self.record.events]
        return ", then ".join(steps) or self.record.reason


def statement(key: str, to: str, **fields: Any) -> dict[str, Any]:
    content = {"subject": "Your statement", "text": "Your statement for January is ready."}
    return {
        "source": "statements",
        "key": key,
        "purpose": "monthly-statement",
        "channel": "email",
        "to": to,
        "content": content,
    } | fields


class _Story:
    def __init__(self, stack: Stack) -> None:
        self._client, self._sandbox = stack.client, stack.sandbox

    async def plain(self, to: str) -> str:
        return (await self._client.submit(statement(to.partition("@")[0], to))).workflow_id

    async def repeated(self, to: str) -> str:
        for _ in range(2):
            await self._client.send(statement(to.partition("@")[0], to))
        return await self.plain(to)

    def with_fault(self, fault: Fault, times: int | None = 1) -> Callable[[str], Awaitable[str]]:
        def start(to: str) -> Awaitable[str]:
            self._sandbox.act_out(fault, to=to, times=times)
            return self.plain(to)

        return start

    async def once_called(self, workflow_id: str, to: str) -> str:
        """A plain statement, sent after another notification's first call has ended."""
        async with asyncio.timeout(_PATIENCE_SECONDS):
            record = await self._client.status(workflow_id)
            while not record.attempts:
                await asyncio.sleep(0.2)
                record = await self._client.status(workflow_id)
        return await self.plain(to)

    async def late_code(self, to: str) -> str:
        """Started before any worker runs, and past its deadline by the time that one does."""
        code = {
            "source": "login",
            "key": "attempt-1",
            "purpose": "login-code",
            "priority": "critical",
            "channel": "sms",
            "to": to,
            "content": {"text": "Your code is 482913"},
            "expires_at": datetime.now(UTC) + timedelta(seconds=0.2),
        }
        submission = await self._client.submit(code)
        await asyncio.sleep(0.2)
        return submission.workflow_id

    async def scene(self, title: str, to: str, workflow_id: str) -> Scene:
        async with asyncio.timeout(_PATIENCE_SECONDS):
            record = await self._client.status(workflow_id)
            while record.state in self._unsettled():
                await asyncio.sleep(0.2)
                record = await self._client.status(workflow_id)
        calls, letters = self._sandbox.calls_to(to), self._sandbox.received_by(to)
        return Scene(title, to, record, len(calls), len(letters))

    def _unsettled(self) -> frozenset[State]:
        awaits_receipt = {State.ACCEPTED} if self._sandbox.gateway_url else set()
        return UNDER_WAY | {State.UNKNOWN} | awaits_receipt


async def play_story() -> tuple[list[Scene], Judgement]:
    kinds = {"mail": "sendgrid", "texts": "twilio"}
    async with (
        throwaway_temporal() as temporal,
        throwaway_stack(temporal, kinds, settle="2s") as stack,
        stack.context() as context,
    ):
        story = _Story(stack)

        async def play(title: str, name: str, start: Callable[[str], Awaitable[str]]) -> Scene:
            to = f"{name}@example.com"
            return await story.scene(title, to, await start(to))

        code_id = await story.late_code(phone := "+12025550123")
        async with run_gateway(context), run_worker(context):
            lost_id = await story.with_fault(Fault.DROP)(gus := "gus@example.com")
            scenes = await asyncio.gather(
                # It is the control: a log that shows it would show the lost one too.
                play("A statement", "ana", partial(story.once_called, lost_id)),
                play("One key, started three times", "ben", story.repeated),
                play("The provider answers 503", "cai", story.with_fault(Fault.UNAVAILABLE)),
                play("The provider refuses it", "dev", story.with_fault(Fault.REFUSE)),
                story.scene("A code that outlived its deadline", phone, code_id),
                play("The key has expired", "eli", story.with_fault(Fault.BAD_KEY)),
                play(
                    "Taken, but the answer is lost", "fay", story.with_fault(Fault.TAKE_THEN_DROP)
                ),
                story.scene("Not taken, and no answer", gus, lost_id),
            )
            # No adapter knows this refusal, so at first it could be the whole account's.
            bad_id = await story.with_fault(Fault.UNLISTED, times=None)(ivy := "ivy@typo.example")
            bad_address = await asyncio.gather(
                story.scene("A bad address, refused every time", ivy, bad_id),
                play("The next in line is not stopped", "jo", partial(story.once_called, bad_id)),
            )
            stack.sandbox.gateway_url = stack.tables["gateway"]["public_url"]
            bounce = await play("The mailbox is gone", "hal", story.with_fault(Fault.BOUNCE))
        played = [*scenes, *bad_address, bounce]
        return played, judge(stack.sandbox, [(scene.to, scene.record) for scene in played])
