"""The HTTP API and SMTP in, beside a bare loop of starts. See docs/http-api.md.

No worker runs, so that only taking notifications is measured. The gateway is a real process.
The bare loop neither checks nor encrypts. On a busy machine, compare the CPU times.
"""

import asyncio
import base64
import json
import os
import statistics
from collections.abc import Awaitable, Callable
from email.message import EmailMessage
from email.policy import SMTP
from typing import Any

import aiohttp
import aiosmtplib
import psutil

from benchmarks.alternating import Meter, in_turn
from onceward.attachment import MAX_ATTACHMENT_BYTES
from onceward.concurrency import for_each_concurrently
from workers.gateway.intake.starter import AT_ONCE
from workers.local.servers import HOST, free_port
from workers.local.throwaway import Stack, throwaway_stack, throwaway_temporal

KEY = "benchmark-key-0123456789"
BATCH = 100
BARE = "bare start_workflow"
Way = Callable[[list[str]], Awaitable[None]]


class Callers:
    """Each way sends one message under each of the keys. Large parts are encoded only once."""

    def __init__(self, stack: Stack, http: aiohttp.ClientSession, file_bytes: int) -> None:
        self._stack, self._http = stack, http
        self._content: dict[str, Any] = {"subject": "Your statement", "text": "It is ready."}
        mail = EmailMessage(SMTP)
        mail["Subject"] = self._content["subject"]
        mail.set_content(self._content["text"])
        if file := os.urandom(file_bytes):
            encoded = base64.b64encode(file).decode()
            self._content["attachments"] = [{"filename": "a.pdf", "content": encoded}]
            mail.add_attachment(file, "application", "pdf", filename="a.pdf")
        self._mail, self._json = mail.as_bytes(), json.dumps(self._content).encode()

    async def bare(self, keys: list[str]) -> None:
        async def start(_: int, key: str) -> None:
            request = _fields(key) | {"source": "shop", "content": self._content}
            await self._stack.client.temporal.start_workflow(
                "Notification", request, id=f"shop:email:{key}", task_queue="onceward-normal"
            )

        await for_each_concurrently(keys, start, AT_ONCE)

    async def single(self, keys: list[str]) -> None:
        async def post(_: int, key: str) -> None:
            while True:
                async with self._http.post("/v1/notifications", data=self._body(key)) as answer:
                    if answer.status != 503:  # a large body that found no place in time
                        assert answer.status == 202, await answer.text()
                        return

        await for_each_concurrently(keys, post, AT_ONCE)

    async def batch(self, keys: list[str]) -> None:
        async def post(_: int, start: int) -> None:
            requests = b",".join(map(self._body, keys[start : start + BATCH]))
            body = b'{"notifications": [%s]}' % requests
            async with self._http.post("/v1/notifications/batch", data=body) as answer:
                assert {one["status"] for one in (await answer.json())["results"]} == {202}

        await for_each_concurrently(range(0, len(keys), BATCH), post, 2)

    async def smtp(self, keys: list[str]) -> None:
        port, left = self._stack.tables["gateway"]["smtp_listen"].split(":")[1], list(keys)

        async def send_some() -> None:
            login = {"username": "shop", "password": KEY}
            async with aiosmtplib.SMTP(hostname=HOST, port=int(port), timeout=300, **login) as smtp:
                while left:
                    key = left.pop()
                    mail = f"X-Onceward-Key: {key}\r\n".encode() + self._mail
                    try:
                        _, reply = await smtp.sendmail("a@shop.example", _fields(key)["to"], mail)
                        assert "stored" in reply, reply
                    except aiosmtplib.SMTPDataError as error:
                        if error.code != 451:
                            raise
                        left.append(key)

        await asyncio.gather(*(send_some() for _ in keys[:AT_ONCE]))

    def _body(self, key: str) -> bytes:
        return b'%s, "content": %s}' % (json.dumps(_fields(key)).encode()[:-1], self._json)


def _fields(key: str) -> dict[str, Any]:
    return {"key": key, "purpose": "statement", "channel": "email", "to": f"{key}@example.com"}


async def main(starts: int = 500, rounds: int = 4, large: int = 4) -> None:
    """`starts` small messages a round, a fifth as many of 100 kB, and `large` of 25 MB at once."""
    await _measure("small", 0, starts, rounds)
    await _measure("100 kB attachment", 100_000, starts // 5, rounds)
    if large:
        await _measure("25 MB attachment", MAX_ATTACHMENT_BYTES, large, 1)


async def _measure(title: str, file_bytes: int, count: int, rounds: int) -> None:
    async with throwaway_temporal() as local, throwaway_stack(local, {"mail": "smtp"}) as stack:
        stack.tables["gateway"]["smtp_listen"] = f"{HOST}:{free_port()}"
        source = {"api_key": KEY, "purpose": "statement", "rate": "100000/s"}
        stack.tables["sources"] = {"shop": source}
        url, login = stack.tables["gateway"]["public_url"], {"Authorization": f"Bearer {KEY}"}
        async with (
            stack.process("gateway") as gateway,
            aiohttp.ClientSession(url, headers=login) as http,
        ):
            while "the gateway is running" not in gateway.log.read_text():
                assert gateway.process.poll() is None, gateway.log.read_text()
                await asyncio.sleep(0.1)
            callers = Callers(stack, http, file_bytes)
            ways = {"HTTP": callers.single, "SMTP": callers.smtp}
            if file_bytes < MAX_ATTACHMENT_BYTES:  # Temporal takes no start of that size
                ways = {BARE: callers.bare, f"HTTP, batches of {BATCH}": callers.batch} | ways
            print(f"{title}, {count:,} a round:")
            assert local.server
            assert local.server.process
            processes = {
                "caller": psutil.Process(),
                "gateway": psutil.Process(gateway.process.pid),
                "Temporal": psutil.Process(local.server.process.pid),
            }
            await _compare(ways, count, rounds, processes)
            print(f"  the gateway's peak memory: {gateway.peak_mb():.0f} MB", flush=True)


async def _compare(
    ways: dict[str, Way], count: int, rounds: int, processes: dict[str, psutil.Process]
) -> None:
    meters = {name: Meter(processes) for name in ways}
    for place, way in enumerate(ways.values()):
        await way([f"warm-up-{place}-{n}" for n in range(min(count, BATCH) if BARE in ways else 1)])
    for number in range(rounds):
        for place, name in enumerate(in_turn([*ways], number)):
            keys = [f"r{number}-w{place}-c{n}" for n in range(count)]
            with meters[name].round(count):
                await ways[name](keys)
    for name, meter in meters.items():
        rate, each = statistics.harmonic_mean(meter.rates), meter.rates
        print(f"  {name}: {rate:.1f} a second (rounds from {min(each):.1f} to {max(each):.1f})")
        print(f"    {meter.describe_cpu()}")
        if (bare := meters.get(BARE, meter)) is not meter:
            by_clock = rate / statistics.harmonic_mean(bare.rates)
            by_cpu = bare.cpu_ms / meter.cpu_ms
            print(f"    {by_clock:.0%} of bare by the clock, {by_cpu:.0%} by the CPU of all three")
