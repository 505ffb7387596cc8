"""Puts Onceward through a campaign."""

import asyncio
import random
import time
from contextlib import AsyncExitStack, suppress

import aiohttp
from temporalio.exceptions import WorkflowAlreadyStartedError
from temporalio.service import RPCError

from activities.concurrency import in_background
from benchmarks.campaign import mishaps, report
from benchmarks.campaign.plan import KINDS, PROVIDER_SETTINGS
from benchmarks.campaign.traffic import Traffic
from onceward import Client, Request, State
from onceward.codec import new_key
from onceward.record import COULD_SEND, UNDER_WAY
from workers.local.demo.night import records_of
from workers.local.throwaway import throwaway_stack, throwaway_temporal
from workers.sandbox.judge import judge

SETTLING_SECONDS = 180
"""After the last fault has ended, the time that is left to send what can be sent."""
_LAST_LOOKS = 5


class Caller:
    """Submits each request, and now and then an earlier one again."""

    def __init__(self, stack, seed):
        self._stack, self._chance = stack, random.Random(f"{seed}/repeats")
        self.started, self.repeats = [], 0

    async def submit(self, request):
        await self._stack.client.submit(request := Request.read(request), timeout=120)
        self.started.append(request)
        if self._chance.random() < 0.1:
            await self._repeat(self._chance.choice(self.started))

    async def _repeat(self, request):
        self.repeats += 1
        if not self._stack.sandbox.received_by(request.to):
            await self._stack.client.submit(request, timeout=120)
            return
        with suppress(WorkflowAlreadyStartedError, RPCError):
            await self._stack.client.temporal.start_workflow(
                "Notification",
                request,
                id=request.workflow_id,
                task_queue=request.priority.task_queue,
            )


async def _send_stray_events(sandbox, seed):
    """Repeats of old receipts, and early events that come after the final one."""
    chance = random.Random(seed)
    while True:
        await asyncio.sleep(0.2)
        letter = sandbox.received and chance.choice(sandbox.received)
        if not letter or KINDS[letter.provider] == "smtp":
            continue
        if time.time() < letter.at + sandbox.receipt_delay:  # it would end a doubt too early
            continue
        imitation = sandbox.imitations[letter.provider]
        url = f"{sandbox.gateway_url}/webhooks/{letter.provider}"
        if imitation.kind == "sendgrid":
            early = imitation.signed([imitation.event(letter, "processed")])
        else:
            early = imitation.status_callback(letter, "sent")
        with suppress(aiohttp.ClientError):
            await sandbox.post(url, chance.choice([early, imitation.receipt(letter, url)]))


async def _settle(stack, requests, terms, seconds):
    """Reads the records until the verdict can no longer improve, or the time is up."""
    began, records, last_looks = time.monotonic(), {}, _LAST_LOOKS
    unread = requests
    while True:
        waited = time.monotonic() - began
        records.update(await records_of(stack.client, unread))
        verdict = judge(stack.sandbox, records.items(), terms)
        # Those that wait for an operator seldom move by themselves, so they get less time.
        moving = COULD_SEND if waited < seconds / 3 else UNDER_WAY | {State.UNKNOWN}
        hopeless = set(verdict.unsent.never_sendable) | {
            to
            for to in verdict.unsent.in_lasting_doubt
            if records[to] and records[to].state is State.REVIEW
        }
        could_send = {to for to, one in records.items() if one and one.state in COULD_SEND}
        awaited = {to for to in could_send - hopeless if records[to].state in moving}
        if waited >= seconds:
            # A record that was read just before a call looks false, so it is read again.
            awaited, last_looks = set(), last_looks - 1
        if not (awaited or verdict.broken) or not last_looks:
            return records, verdict
        suspect = could_send | set(verdict.broken)
        unread = [request for request in requests if request.to in suspect]
        await asyncio.sleep(2)


async def run_campaign(count, seed, rounds, settling=SETTLING_SECONDS):
    async with (
        throwaway_temporal(durable=True) as temporal,
        throwaway_stack(temporal, KINDS, **PROVIDER_SETTINGS) as stack,
        AsyncExitStack() as exits,
    ):
        keys = stack.tables["encryption"]["keys"]
        keys["k2"] = new_key()
        stack.client = Client(stack.client.temporal, keys=keys)
        ours = {
            "worker-1": stack.process("worker", "worker-1"),
            "worker-2": stack.process("worker", "worker-2"),
            "gateway": stack.process("gateway"),
        }
        for server in ours.values():
            exits.push_async_callback(server.kill)  # quicker, and the verdict is in by then
        await asyncio.gather(*(server.start() for server in ours.values()))
        sandbox = stack.sandbox
        sandbox.gateway_url = stack.tables["gateway"]["public_url"]
        # Late enough that lookups must settle some, with a log that lags.
        sandbox.receipt_delay = 8
        for imitation in sandbox.imitations.values():
            imitation.lookup_lag = 6
        caller = Caller(stack, seed)
        traffic = Traffic(stack, caller.submit, count=count, seed=seed, rounds=rounds)
        servers = ours | {"redis": stack.redis, "temporal": temporal.server}
        async with in_background(_send_stray_events(sandbox, seed)):
            began = time.monotonic()
            await traffic.play(
                mishaps.at_the_provider(sandbox) + mishaps.in_our_stack(stack, servers)
            )
            played = time.monotonic()
            records, verdict = await _settle(stack, caller.started, traffic.terms, settling)
        seconds = {"sending": played - began, "settling": time.monotonic() - played}
        return report.Result(sandbox, traffic, verdict, records, caller.repeats, seconds)


async def main(count=10_000, seed=1, rounds=3, settling=SETTLING_SECONDS, dump=None):
    result = await run_campaign(count, seed, rounds, settling)
    if dump:
        report.dump(result, dump)
    report.print_figures("Onceward", result)
    report.print_causes(result)
    if not (report.print_targets(result) and result.verdict.promises_kept):
        raise SystemExit(1)
