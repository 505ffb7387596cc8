"""The relay's rate beside a bare loop of starts, and the delay from a commit to the provider."""

import asyncio
import random
import statistics
import time

import psutil
import sqlalchemy as sa

from benchmarks.alternating import Meter, in_turn
from benchmarks.outbox import shop
from benchmarks.outbox.databases import relay_process, rows_left, shop_database
from onceward.bulk import CONCURRENCY
from onceward.concurrency import for_each_concurrently, map_concurrently
from onceward.outbox.sqlalchemy import Outbox
from workers.local.throwaway import throwaway_stack, throwaway_temporal

_PATIENCE_SECONDS = 900


async def main(starts=2000, rounds=4, mails=50):
    for database in ("sqlite", "postgresql"):
        for measure, *sizes in ((_rate, starts, rounds), (_delay, mails)):
            async with (
                asyncio.timeout(_PATIENCE_SECONDS),
                throwaway_temporal() as temporal,
                throwaway_stack(temporal, {"mail": "sendgrid"}) as stack,
                shop_database(database) as engine,
                relay_process(stack, engine) as relay,
            ):
                outbox = Outbox(sa.MetaData(), keys=stack.tables["encryption"]["keys"])
                found = await measure(stack, engine, outbox, relay, *sizes)
                print(f"{database}: {found}", flush=True)


async def _rate(stack, engine, outbox, relay, starts, rounds):
    """No worker runs, so that only starting is measured."""
    temporal = stack.client.temporal
    processes = {
        "caller": psutil.Process(),
        "relay": psutil.Process(relay.process.pid),
        "Temporal": psutil.Process(stack.temporal.server.process.pid),
    }

    async def start(_, mail):
        await temporal.start_workflow(
            "Notification", mail, id=_id_of(mail), task_queue="onceward-normal"
        )

    async def bare(mails, meter):
        with meter.round(len(mails)):
            await for_each_concurrently(mails, start, CONCURRENCY)

    async def relayed(mails, meter):
        with engine.begin() as connection:
            for mail in mails:
                outbox.add(connection, mail)
        with meter.round(len(mails)):
            while rows_left(engine):
                await asyncio.sleep(0.05)

    meters = {relayed: Meter(processes), bare: Meter(processes)}
    seconds = dict.fromkeys(meters, 0)
    for way in meters:  # to warm up
        await way([shop.new_mail() for _ in range(100)], Meter(processes))
    for number in range(rounds):
        for way in in_turn([*meters], number):
            await way(mails := [shop.new_mail() for _ in range(starts)], meters[way])
            seconds[way] += await _first_to_last_start(temporal, mails)
    ours, theirs = (starts * rounds / seconds[way] for way in (relayed, bare))
    whole, whole_bare = (statistics.harmonic_mean(meters[way].rates) for way in (relayed, bare))
    return (
        f"the relay starts {ours:.0f} a second, {ours / theirs:.0%} of a bare {theirs:.0f}\n"
        f"  from the commit until the table is empty: {whole / whole_bare:.0%}\n"
        f"  the relay, {meters[relayed].describe_cpu()}\n"
        f"  bare, {meters[bare].describe_cpu()}"
    )


async def _first_to_last_start(temporal, mails):
    """By Temporal's clock. The waits for a poll at both ends are a delay, and no part of a rate."""
    runs = await map_concurrently(
        mails, lambda mail: temporal.get_workflow_handle(_id_of(mail)).describe()
    )
    times = [run.start_time for run in runs]
    return (max(times) - min(times)).total_seconds()


def _id_of(mail):
    return f"shop:email:{mail['key']}"


async def _delay(stack, engine, outbox, _, mails):
    delays, chance = [], random.Random(1)
    async with stack.process("worker"):
        for _ in range(mails):
            await asyncio.sleep(chance.uniform(0.2, 0.4))  # out of step with the relay's polls
            with engine.begin() as connection:
                outbox.add(connection, mail := shop.new_mail())
                committing_at = time.time()
            while not (letters := stack.sandbox.received_by(mail["to"])):
                await asyncio.sleep(0.02)
            delays.append(letters[0].at - committing_at)
    return (
        f"from commit to provider, median {statistics.median(delays):.2f} s,"
        f" slowest of {mails} {max(delays):.2f} s"
    )
