"""The relay's rate beside a bare loop of starts, and the delay from a commit to the provider."""

import asyncio
import random
import statistics
import time

import sqlalchemy as sa

from benchmarks.outbox import shop
from benchmarks.outbox.databases import relay_process, rows_left, shop_database
from onceward.bulk import CONCURRENCY
from onceward.concurrency import for_each_concurrently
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
                relay_process(stack, engine),
            ):
                outbox = Outbox(sa.MetaData(), keys=stack.tables["encryption"]["keys"])
                print(f"{database}: {await measure(stack, engine, outbox, *sizes)}", flush=True)


async def _rate(stack, engine, outbox, starts, rounds):
    """No worker runs, so that only starting is measured."""

    async def start(_, mail):
        await stack.client.temporal.start_workflow(
            "Notification", mail, id=f"shop:email:{mail['key']}", task_queue="onceward-normal"
        )

    async def bare(mails):
        began = time.perf_counter()
        await for_each_concurrently(mails, start, CONCURRENCY)
        return time.perf_counter() - began

    async def relay(mails):
        with engine.begin() as connection:
            for mail in mails:
                outbox.add(connection, mail)
        began = time.perf_counter()
        while rows_left(engine):
            await asyncio.sleep(0.05)
        return time.perf_counter() - began

    seconds = {bare: 0, relay: 0}
    for way in seconds:  # to warm up
        await way([shop.new_mail() for _ in range(100)])
    for number in range(rounds):
        # The order turns, as the server slows down while it fills.
        for way in (bare, relay) if number % 2 else (relay, bare):
            seconds[way] += await way([shop.new_mail() for _ in range(starts)])
    ours, theirs = (starts * rounds / seconds[way] for way in (relay, bare))
    return f"the relay starts {ours:.0f} a second, {ours / theirs:.0%} of a bare {theirs:.0f}"


async def _delay(stack, engine, outbox, mails):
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
