"""What it proves when a large body does not reach its end."""

import asyncio
import re
import time
from contextlib import asynccontextmanager, suppress

import pytest

from activities.providers.contract import TOO_LATE
from onceward.content import Attachment
from onceward.record import Outcome
from tests.support.benches import bench_for

# More than the buffers of a socket take while nobody reads.
LARGE = Attachment.of("statement.pdf", bytes(20_000_000))


@asynccontextmanager
async def upload_to(kind, serve):
    """Yields an adapter and a large message. `serve` is given the stream and the body's length."""
    connections = []

    async def on_connection(reader, writer):
        connections.append(writer)
        head = await reader.readuntil(b"\r\n\r\n")
        await serve(reader, int(re.search(rb"(?i)content-length: (\d+)", head)[1]))
        writer.transport.abort()

    server = await asyncio.start_server(on_connection, "127.0.0.1", 0)
    url = f"http://127.0.0.1:{server.sockets[0].getsockname()[1]}"
    async with bench_for(kind) as bench:
        yield bench.adapter_with(base_url=url, timeout=60), bench.message(attachments=[LARGE])
    server.close()
    for connection in connections:
        connection.transport.abort()


@pytest.mark.parametrize("kind", ["sendgrid", "postmark", "ses", "mailgun", "resend"])
async def test_an_upload_that_is_cut_off_is_certainly_unsent(kind):
    async with upload_to(kind, lambda reader, _: reader.readexactly(100_000)) as (adapter, message):
        answer = await adapter.send(message)
    assert (answer.outcome, answer.maybe_sent) == (Outcome.RETRYABLE, False)


async def test_an_upload_that_stalls_is_certainly_unsent():
    over = asyncio.Event()
    async with upload_to("sendgrid", lambda *_: over.wait()) as (adapter, message):
        answer = await adapter.with_timeout(0.5).send(message)
        over.set()
    assert (answer.outcome, answer.maybe_sent) == (Outcome.RETRYABLE, False)


async def test_a_whole_upload_with_no_answer_is_unknown():
    async with upload_to("sendgrid", asyncio.StreamReader.readexactly) as (adapter, message):
        assert (await adapter.send(message)).outcome is Outcome.UNKNOWN


async def test_an_upload_is_not_completed_after_the_deadline(monkeypatch):
    arrived_whole, clock = asyncio.Future(), time.time

    async def serve(reader, length):
        monkeypatch.setattr(time, "time", lambda: clock() + 3600)
        body = b""
        with suppress(asyncio.IncompleteReadError, ConnectionError):
            body = await reader.readexactly(length)
        arrived_whole.set_result(bool(body))

    async with upload_to("sendgrid", serve) as (adapter, message):
        answer = await adapter.send(message)
        assert not await arrived_whole
    assert (answer.outcome, answer.code) == (Outcome.RETRYABLE, TOO_LATE)
