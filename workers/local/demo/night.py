"""`onceward demo --outage`: the provider is down all night, and nobody is woken."""

import asyncio
import time
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta
from typing import Any

from activities.concurrency import in_background
from activities.store.connection import Store
from onceward import Client, NoAnswer, NotFound, Record, Request, State
from onceward.concurrency import map_concurrently
from onceward.record import UNDER_WAY
from onceward.visibility import STATE
from workers.local.demo.story import statement
from workers.local.throwaway import Stack, throwaway_stack, throwaway_temporal
from workers.operations.search import NOTIFICATIONS, RUNNING, one_of
from workers.sandbox.faults import Fault
from workers.sandbox.judge import Judgement, judge

_STALLED_SECONDS = 90
_CODES_PER_OUTAGE = 20


@dataclass
class Night:
    """Filled in as the night goes on."""

    size: int
    phase: str = "Starting Temporal, Redis and a worker"
    submitted: int = 0
    repeated: int = 0
    received: int = 0
    codes: int = 0
    outage_seconds: float = 0
    calls_into_the_outage: int = 0
    drain_seconds: float = 0
    worker_peak_mb: float | None = None
    states: Counter[str] = field(default_factory=Counter)
    verdict: Judgement = field(default_factory=Judgement)
    statements_missing: int = 0


async def records_of(client: Client, requests: list[Request]) -> list[tuple[str, Record | None]]:
    async def read(request: Request) -> tuple[str, Record | None]:
        try:
            return request.to, await client.status(request.workflow_id, timeout=60)
        except NotFound, NoAnswer:
            return request.to, None

    return await map_concurrently(requests, read)


async def play_night(night: Night, seconds: float, fault: Fault, *, mishaps: bool) -> None:
    """The outage lasts `seconds`, or for as long as emitting everything twice takes."""
    async with (
        throwaway_temporal(durable=True) as temporal,
        throwaway_stack(temporal, {"mail": "sendgrid"}, timeout="5s", settle="5s") as stack,
        stack.process("worker") as worker,
    ):
        sandbox, client = stack.sandbox, stack.client
        statements = [
            Request.read(statement(f"2027-01/c{n}", f"c{n}@example.com", priority="bulk"))
            for n in range(night.size)
        ]
        codes: list[Request] = []

        async def emit(request: Request) -> None:
            repeated = (await client.submit(request, timeout=None)).repeated
            night.repeated += repeated
            night.submitted += not repeated

        async def watch() -> None:
            while True:
                night.received = len({one.to for one in sandbox.received if one.to[0] == "c"})
                night.worker_peak_mb = max(night.worker_peak_mb or 0, worker.peak_mb()) or None
                await asyncio.sleep(0.5)

        sandbox.act_out(fault)
        began = time.monotonic()
        async with in_background(watch(), _log_in_all_night(client, codes, seconds)):
            night.phase = "The provider is down, and the statements are emitted"
            await map_concurrently(statements, emit)
            await asyncio.sleep(began + seconds * 0.75 - time.monotonic())
            night.phase = "Seeing no confirmations, the caller emits everything again"
            await map_concurrently(statements, emit)
            await asyncio.sleep(began + seconds - time.monotonic())
            sandbox.recover()
            night.calls_into_the_outage = len(sandbox.calls)
            night.outage_seconds = time.monotonic() - began
            night.phase = "The provider is back, and the backlog drains"
            if mishaps:
                await _until_received(night, night.size // 4)
                night.phase = "The worker is killed in mid-drain"
                await worker.kill()
                await worker.start()
                await _until_received(night, night.size // 2)
                night.phase = "Redis is flushed in mid-drain"
                async with Store.at(stack.tables["redis"]["url"]) as store:
                    await store.server.flush()
            await _until_received(night, night.size)
            night.drain_seconds = time.monotonic() - began - night.outage_seconds
        night.phase = "Checking every record against the provider's log"
        await until_settled(stack)
        # The index may be late to show the last few, so their own workflows are asked.
        await map_concurrently(codes[-10:], lambda code: client.outcome(code.workflow_id))
        records = await records_of(client, statements + codes)
        night.codes = len(codes)
        night.states = Counter(record.state.value if record else "missing" for _, record in records)
        night.verdict = judge(sandbox, records)
        night.statements_missing = sum(not sandbox.received_by(one.to) for one in statements)


async def _log_in_all_night(client: Client, codes: list[Request], seconds: float) -> None:
    lifetime = timedelta(seconds=seconds / 8)  # as five minutes are to forty
    while True:
        fields: dict[str, Any] = {
            "source": "login",
            "purpose": "login-code",
            "priority": "critical",
            "content": {"subject": "Your code", "text": f"Your code is {len(codes):06}"},
            "expires_at": datetime.now(UTC) + lifetime,
        }
        code = Request.read(statement(str(len(codes)), f"user{len(codes)}@example.com", **fields))
        await client.submit(code)
        codes.append(code)
        await asyncio.sleep(seconds / _CODES_PER_OUTAGE)


async def _until_received(night: Night, count: int) -> None:
    """Gives up on a stall, so that what is missing is reported."""
    seen, moved_at = night.received, time.monotonic()
    while night.received < count and time.monotonic() - moved_at < _STALLED_SECONDS:
        await asyncio.sleep(0.1)
        if night.received > seen:
            seen, moved_at = night.received, time.monotonic()


async def until_settled(
    stack: Stack, also: Iterable[str] = (), patience: float = _STALLED_SECONDS
) -> None:
    """Until none is under way or in doubt, or their number has stopped falling."""
    unsettled = one_of(STATE.name, [*UNDER_WAY, State.UNKNOWN, *also])
    query = f"{NOTIFICATIONS} AND {RUNNING} AND ({STATE.name} IS NULL OR {unsettled})"
    fewest, moved_at = float("inf"), time.monotonic()
    while time.monotonic() - moved_at < patience:
        await asyncio.sleep(1)
        count = (await stack.client.temporal.count_workflows(query)).count
        if count == 0:
            return
        if count < fewest:
            fewest, moved_at = count, time.monotonic()
