"""Each sender behind one interface: a context manager that yields its `start(request)`."""

import asyncio
import itertools
import json
from contextlib import asynccontextmanager

from celery import Celery
from temporalio.common import RawValue

from onceward import Client, Request
from workers.local.demo.story import statement
from workers.local.servers import python_process
from workers.worker import run_worker

_numbers = itertools.count()


def statements(count, **fields):
    """Requests with keys and recipients that no earlier one has had."""
    numbers = itertools.islice(_numbers, count)
    return [statement(f"2027-01/c{n}", f"c{n}@example.com", **fields) for n in numbers]


def _peer_process(stack, module, *arguments):
    env = stack.env | {
        "REDIS_URL": stack.tables["redis"]["url"],
        "PROVIDERS": json.dumps(stack.tables["providers"]),
    }
    log = stack.folder / f"{'-'.join([module, *arguments])}.log"
    return python_process([f"benchmarks.peers.{module}", *arguments], log, env)


def _temporal_peer(workflow):
    @asynccontextmanager
    async def contender(stack):
        async with _peer_process(stack, "temporal_worker", workflow):
            yield lambda request: stack.client.temporal.start_workflow(
                workflow, request, id=request["key"], task_queue=workflow
            )

    return contender


textbook, one_activity, empty = map(_temporal_peer, ["Textbook", "OneActivity", "Empty"])


@asynccontextmanager
async def textbook_with_receipt(stack, receiver_port):
    async with (
        _peer_process(stack, "receiver", str(receiver_port)),
        _temporal_peer("TextbookWithReceipt")(stack) as start,
    ):
        yield start


@asynccontextmanager
async def celery(stack, *options):
    async with _peer_process(stack, "celery_worker", *options):
        with Celery(broker=stack.tables["redis"]["url"]) as app:

            async def start(request):
                app.send_task("send", [request])
                await asyncio.sleep(0)  # the sandbox shares this event loop

            yield start


@asynccontextmanager
async def plain_client(stack):
    """Onceward, started as any Temporal SDK would, with the request encrypted."""
    async with stack.process("worker"):
        yield lambda request: stack.client.temporal.start_workflow(
            "Notification",
            RawValue(stack.client.codec.seal(json.dumps(request).encode())),
            id=f"{request['source']}:{request['channel']}:{request['key']}",
            task_queue=f"onceward-{request.get('priority', 'normal')}",
        )


@asynccontextmanager
async def own_client(stack):
    """Onceward through its own client, which validates and encrypts."""
    async with stack.process("worker"):
        yield stack.client.submit


@asynccontextmanager
async def beside_a_worker(stack):
    """The starter shares a process with a worker, so Temporal hands it the first task at once."""
    async with stack.context() as context, run_worker(context):
        client = Client(context.temporal, keys=stack.tables["encryption"]["keys"])
        yield lambda request: client.submit(Request.read(request))
