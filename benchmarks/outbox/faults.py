"""Kills the shop and two relays at random, stops Temporal, and counts mails at the provider."""

import asyncio
import random
import time
from collections import Counter
from dataclasses import dataclass

import sqlalchemy as sa

from benchmarks.outbox import shop
from benchmarks.outbox.databases import relay_process, rows_left, shop_database
from workers.local.servers import python_process
from workers.local.throwaway import throwaway_stack, throwaway_temporal

_PATIENCE_SECONDS = 900


@dataclass
class Tally:
    committed: int
    lost: int
    repeated: int
    uncommitted_but_sent: int
    rows_left: int
    kills: dict[str, int]


async def run(database, transactions, kills, outage, seed, seconds_each=0.1):
    """The shop is killed `kills` times, and the relays as often."""
    chance, killed = random.Random(seed), Counter()
    async with (
        asyncio.timeout(_PATIENCE_SECONDS),
        throwaway_temporal(durable=True) as temporal,
        throwaway_stack(temporal, {"mail": "sendgrid"}) as stack,
        shop_database(database) as engine,
        stack.process("worker"),
        relay_process(stack, engine, "relay-1") as first_relay,
        relay_process(stack, engine, "relay-2") as second_relay,
        python_process(
            [shop.__name__, engine.url, transactions, seconds_each],
            stack.folder / "shop.log",
            {"ONCEWARD_KEYS": f"k1={stack.tables['encryption']['keys']['k1']}"},
        ) as application,
    ):

        def committed():
            with engine.connect() as connection:
                return set(connection.scalars(sa.select(shop.orders.c.email)))

        async def until(check, seconds=_PATIENCE_SECONDS):
            give_up_at = time.monotonic() + seconds
            while not check() and time.monotonic() < give_up_at:
                await asyncio.sleep(0.05)

        async def keep_killing(name, processes):
            for turn in sorted(chance.sample(range(transactions * 8 // 10), kills)):
                await until(lambda turn=turn: len(committed()) >= turn)
                await asyncio.sleep(chance.uniform(0, seconds_each))
                victim = chance.choice(processes)
                killed[name] += victim.process.poll() is None
                await victim.kill()
                await victim.start()

        async def stop_temporal():
            await until(lambda: len(committed()) >= transactions // 3)
            await temporal.server.kill()
            await asyncio.sleep(outage)
            await temporal.server.start()

        await asyncio.gather(
            keep_killing("shop", [application]),
            keep_killing("relay", [first_relay, second_relay]),
            stop_temporal(),
        )
        await until(lambda: application.process.poll() is not None)
        wanted, letters = committed(), stack.sandbox.received
        await until(lambda: not rows_left(engine) and wanted <= {one.to for one in letters}, 120)
        await asyncio.sleep(1)  # for a second copy, if one were on its way
        sent = Counter(letter.to for letter in letters)
        return Tally(
            committed=len(wanted),
            lost=len(wanted - set(sent)),
            repeated=sent.total() - len(sent),
            uncommitted_but_sent=len(set(sent) - wanted),
            rows_left=rows_left(engine),
            kills=dict(killed),
        )


async def main(transactions=1000, kills=10, outage=20, seed=1):
    for database in ("sqlite", "postgresql"):
        print(database, await run(database, transactions, kills, outage, seed), flush=True)
