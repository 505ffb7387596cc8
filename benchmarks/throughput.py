"""Throughput and delay. Each sender takes turns with the textbook one, on the same servers."""

import asyncio
import statistics
import time
from contextlib import AsyncExitStack
from dataclasses import dataclass, field, replace
from functools import partial

import psutil

from benchmarks import contenders
from benchmarks.contenders import statements
from onceward.concurrency import map_concurrently
from workers.cli.output import print_table
from workers.local.servers import HOST, free_port
from workers.local.throwaway import throwaway_stack, throwaway_temporal

_GIVE_UP_SECONDS = 900
_WARM_UP = 50
_OPEN = (
    "ExecutionStatus = 'Running' AND TaskQueue != 'onceward-control'"
    " AND WorkflowType != 'Installation'"
)
_NOT_ACCEPTED = f"{_OPEN} AND (OncewardState IS NULL OR OncewardState != 'accepted')"


@dataclass
class Contender:
    contender: object
    fields: dict = field(default_factory=dict)
    busy: str = _NOT_ACCEPTED
    """Finds the workflows that are not done."""
    sends: bool = True
    provider_delay: float = 0
    receipts: bool = False
    receipts_to: str | None = None


ENTRIES = {
    "plain": Contender(contenders.plain_client),
    "closed": Contender(contenders.plain_client, {"track_for": 0}, _OPEN),
    "client": Contender(contenders.own_client),
    "eager": Contender(contenders.beside_a_worker, {"priority": "bulk"}),
    "slow-provider": Contender(contenders.plain_client, provider_delay=0.2),
    "whole-life": Contender(
        contenders.own_client, {"track_for": 5}, _OPEN, provider_delay=0.2, receipts=True
    ),
    "one-activity": Contender(contenders.one_activity),
    "empty": Contender(contenders.empty, sends=False),
    "celery": Contender(contenders.celery),
}


@dataclass
class Turn:
    seconds: float
    server_cpu: float
    other_cpu: float
    """The starter's, the sandbox's, Redis's and the workers'."""


def cpu_seconds(stack):
    used = {
        process.pid: sum(process.cpu_times()[:2])
        for process in (psutil.Process(), *psutil.Process().children(recursive=True))
    }
    return used.pop(stack.temporal.server.process.pid), sum(used.values())


async def take_turn(stack, entry, start, count):
    """It ends when the provider has them all, and Temporal's index shows that no work is left."""
    sandbox = stack.sandbox
    stack.sandbox.gateway_url = entry.receipts_to
    expected = len(sandbox.received) + count * entry.sends
    before, began = cpu_seconds(stack), time.perf_counter()
    async with asyncio.timeout(_GIVE_UP_SECONDS):
        await map_concurrently(statements(count, **entry.fields), start, at_once=50)
        while len(sandbox.received) < expected:
            await asyncio.sleep(0.02)
        while (await stack.client.temporal.count_workflows(entry.busy)).count:
            await asyncio.sleep(0.1)
    assert len(sandbox.received) == expected
    used = (after - first for first, after in zip(before, cpu_seconds(stack), strict=True))
    return Turn(time.perf_counter() - began, *used)


async def median_delay(stack, entry, start, count=30):
    """From the start call to the provider, one at a time on an idle system."""
    stack.sandbox.gateway_url = entry.receipts_to
    found = []
    for request in statements(count * entry.sends, **entry.fields):
        began = time.time()
        await start(request)
        async with asyncio.timeout(60):
            while not (letters := stack.sandbox.received_by(request["to"])):
                await asyncio.sleep(0.02)
        found.append(letters[0].at - began)
        await asyncio.sleep(0.1)
    return f"{1000 * statistics.median(found):.0f}" if found else "-"


async def compare(entry, count, rounds):
    """Cells that read `ours (the textbook's)`. Turns alternate, as a machine's speed drifts."""
    async with AsyncExitStack() as running:
        enter = running.enter_async_context
        temporal = await enter(throwaway_temporal(durable=True))
        stack = await enter(throwaway_stack(temporal, {"mail": "sendgrid"}))
        if entry.provider_delay:
            stack.sandbox.act_out("slow", delay=entry.provider_delay)
        textbook = Contender(contenders.textbook)
        if entry.receipts:
            await enter(stack.process("gateway"))
            entry = replace(entry, receipts_to=stack.tables["gateway"]["public_url"])
            peer = partial(contenders.textbook_with_receipt, receiver_port=(port := free_port()))
            textbook = Contender(peer, busy=_OPEN, receipts_to=f"http://{HOST}:{port}")
            # Longer turns, or the last wait for `track_for` would be most of each.
            count, rounds = 4 * count, max(rounds // 4, 1)
        sides = [(stack, one, await enter(one.contender(stack))) for one in (entry, textbook)]
        delays = [await median_delay(*side) for side in sides]
        for side in sides:
            await take_turn(*side, _WARM_UP)
        turns = [[], []]
        for number in range(rounds):
            for which in (number % 2, 1 - number % 2):
                turns[which].append(await take_turn(*sides[which], count))
        if entry.receipts:
            early = await stack.client.temporal.count_workflows("OncewardState = 'accepted'")
            print(f"{early.count} closed before their receipt came")

    def cell(figure):
        return "{:.1f} ({:.1f})".format(*(statistics.median(map(figure, side)) for side in turns))

    ratios = [theirs.seconds / ours.seconds for ours, theirs in zip(*turns, strict=True)]
    return (
        f"{statistics.median(ratios):.2f}x",
        f"{min(ratios):.2f} to {max(ratios):.2f}",
        cell(lambda turn: count / turn.seconds),
        "{} ({})".format(*delays),
        cell(lambda turn: 1000 * turn.server_cpu / count),
        cell(lambda turn: 1000 * turn.other_cpu / count),
    )


async def main(count=250, rounds=12, *only):
    rows = []
    for name in only or ENTRIES:
        rows.append((name, *await compare(ENTRIES[name], count, rounds)))
        print(*rows[-1], sep=" | ", flush=True)  # a whole run is long
    headings = ["Ratio", "Range", "A second", "Delay ms", "Server CPU ms", "Other CPU ms"]
    print_table(["Sender (textbook)", *headings], rows)
