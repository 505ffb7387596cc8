"""One test's own Onceward: a Temporal namespace, a Redis process, a database and a sandbox."""

import asyncio
import inspect
import itertools
import json
import os
import sys
import time
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from pathlib import Path

from redis import RedisError
from redis.asyncio import Redis

from activities.concurrency import in_background
from activities.database.connection import Database
from onceward import NoAnswer, Request, Unavailable
from tests.support.stored import unlisted_keys
from workers.gateway.server import run_gateway
from workers.local.throwaway import throwaway_stack
from workers.worker import run_worker

ROOT = Path(__file__).parents[2]
PATIENCE_SECONDS = 60
_CONTENT = {
    "email": {"subject": "Your statement", "text": "It is ready."},
    "sms": {"text": "Your code is 482913"},
    "push": {"title": "Payment", "text": "You were paid."},
    "chat": {"text": "A deploy has finished."},
    "webhook": {"type": "payment.received", "data": {"text": "paid"}},
}


async def eventually(check, seconds=PATIENCE_SECONDS):
    """Poll `check`, sync or async, until it gives something true."""
    give_up_at = time.monotonic() + seconds
    while True:
        result = check()
        if result := (await result if inspect.isawaitable(result) else result):
            return result
        assert time.monotonic() < give_up_at, f"never came true: {inspect.getsource(check)}"
        await asyncio.sleep(0.1)


def in_seconds(seconds):
    return (datetime.now(UTC) + timedelta(seconds=seconds)).isoformat()


@dataclass
class Ran:
    code: int
    out: str
    err: str

    @property
    def json(self):
        assert self.code == 0, self.err + self.out
        return json.loads(self.out)


async def run(*command, env=None, cwd=None, stdin=b""):
    process = await asyncio.create_subprocess_exec(
        *map(str, command),
        stdin=asyncio.subprocess.PIPE,
        stdout=asyncio.subprocess.PIPE,
        stderr=asyncio.subprocess.PIPE,
        env={**os.environ, **(env or {})},
        cwd=cwd,
    )
    out, err = await process.communicate(stdin)
    return Ran(process.returncode, out.decode(), err.decode())


async def onceward(*arguments, **options):
    return await run(sys.executable, "-m", "workers.cli", *arguments, **options)


class World:
    """`await world.start()` is all that most tests need.

    To change settings first: `await world.prepare()`, edit `world.tables`, then `start`.
    """

    def __init__(self, temporal, database_url=None):
        self.temporal, self.database_url = temporal, database_url
        self.exits = AsyncExitStack()
        self.stack = None
        self._numbers = itertools.count(1)

    async def prepare(self, kinds=None, **provider_settings):
        kinds = kinds or {"mail": "sendgrid", "texts": "twilio"}
        stack = throwaway_stack(
            self.temporal, kinds, database_url=self.database_url, **provider_settings
        )
        self.stack = await self.exits.enter_async_context(stack)
        self.client, self.sandbox = self.stack.client, self.stack.sandbox
        self.tables = self.stack.tables
        self.gateway_url = self.tables["gateway"]["public_url"]
        self.redis = Redis.from_url(self.tables["redis"]["url"], decode_responses=True)
        self.exits.push_async_callback(self.redis.aclose)
        self.database = Database(self.tables["database"]["url"])
        self.exits.push_async_callback(self.database.close)
        self.exits.push_async_callback(self._check_what_is_left)
        return self

    @property
    def keys(self):
        return self.tables["encryption"]["keys"]

    @property
    def caller_env(self):
        """For a program that uses the client."""
        keys = ",".join(f"{key_id}={key}" for key_id, key in self.keys.items())
        return self.temporal.env | {"ONCEWARD_KEYS": keys}

    async def _check_what_is_left(self):
        """After every test, so that no key escapes erasure and no transition escapes its table."""
        for log in self.stack.folder.glob("*.log"):
            assert "is not in the table" not in log.read_text()
        with suppress(RedisError):  # the test has stopped it
            assert await unlisted_keys(self.redis) == []

    async def start(self, kinds=None, *, gateway=False, receipts=False, **provider_settings):
        """Run a worker in this process. With `receipts`, the sandbox reports each delivery."""
        if not self.stack:
            await self.prepare(kinds, **provider_settings)
        self.context = await self.exits.enter_async_context(self.stack.context())
        if gateway or receipts:
            await self.exits.enter_async_context(run_gateway(self.context))
        if receipts:
            self.sandbox.gateway_url = self.gateway_url
        self._worker = await self.exits.enter_async_context(AsyncExitStack())
        await self.start_worker()
        return self

    async def start_worker(self):
        await self._worker.enter_async_context(run_worker(self.context))

    async def stop_worker(self):
        await self._worker.aclose()

    async def process(self, command="worker", name=None):
        """A worker or gateway in a process of its own, which a test can kill."""
        return await self.exits.enter_async_context(self.stack.process(command, name))

    def request(self, provider=None, **fields):
        """A valid request with a new key and recipient, for the first provider unless named."""
        imitation = self.sandbox.imitations[provider or next(iter(self.sandbox.imitations))]
        sender, number = f"bank-{imitation.name}", next(self._numbers)
        channel = self.tables["senders"][sender]["channel"]
        return {
            "source": "statements",
            "key": f"2027-01/c{number}",
            "purpose": "monthly-statement",
            "channel": channel,
            "sender": sender,
            "to": imitation.recipient(number),
            "content": _CONTENT[channel],
        } | fields

    async def submit(self, request):
        return (await self.client.submit(request)).workflow_id

    async def submit_all(self, requests):
        ids = []
        for start in range(0, len(requests), 20):
            ids += await asyncio.gather(*map(self.submit, requests[start : start + 20]))
        return ids

    @asynccontextmanager
    async def other_traffic(self, provider=None):
        """Good messages keep going out, and show that the provider works."""

        async def keep_sending():
            while True:
                await self.submit(self.request(provider))
                await asyncio.sleep(0.2)

        async with in_background(keep_sending()):
            yield

    async def reaches(self, request, *states, seconds=PATIENCE_SECONDS):
        """The record, once it is in one of these states."""
        give_up_at, record = time.monotonic() + seconds, None
        while time.monotonic() < give_up_at:
            try:
                record = await self.client.status(id_of(request))
            except NoAnswer, Unavailable:
                continue
            if record.state in states:
                return record
            await asyncio.sleep(0.15)
        raise AssertionError(f"never reached {states}: {record!r}")

    def handle(self, request):
        return self.client.temporal.get_workflow_handle(id_of(request))

    async def count(self, query):
        full = f"WorkflowType = 'Notification' AND {query}"
        return (await self.client.temporal.count_workflows(full)).count

    async def has(self, count, state, seconds=PATIENCE_SECONDS):
        """Wait until Temporal's index shows this many notifications in a state."""

        async def counted():
            return await self.count(f"OncewardState = '{state}'") == count

        await eventually(counted, seconds)

    def received(self, request):
        """How many messages the provider has taken for this request's recipient."""
        return len(self.sandbox.received_by(request["to"]))

    def calls(self, request):
        return self.sandbox.calls_to(request["to"])

    async def post(self, provider, webhook):
        return await self.sandbox.post(f"{self.gateway_url}/webhooks/{provider}", webhook)

    async def cli(self, *arguments, env=None, **options):
        return await onceward(*arguments, env=self.stack.env | (env or {}), **options)


def id_of(request):
    return request if isinstance(request, str) else Request.read(request).workflow_id
