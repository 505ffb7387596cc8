"""What one large attachment costs each email adapter: time, memory and pauses of the event loop.

The provider is a process on loopback that reads the upload and discards it.
"""

import asyncio
import os
import sys
import time
import tracemalloc
from datetime import UTC, datetime, timedelta
from typing import Any

from activities.providers import adapter_class
from activities.providers.contract import Adapter, Message
from onceward.content import Attachment, EmailContent
from onceward.request import Priority
from workers.sandbox.server import imitation_of

KINDS = ("sendgrid", "postmark", "ses", "mailgun", "resend", "smtp")
_MB = 1_000_000


async def main(megabytes: int = 25) -> None:
    file = Attachment.of("statement.pdf", os.urandom(megabytes * _MB))
    sink = await asyncio.create_subprocess_exec(
        sys.executable,
        "-m",
        __spec__.name,
        stdin=asyncio.subprocess.PIPE,
        stdout=asyncio.subprocess.PIPE,
    )
    try:
        assert sink.stdout
        http_port, smtp_port = map(int, (await sink.stdout.readline()).split())
        print(f"{'':10}{'outcome':>10}{'seconds':>9}{'longest pause':>15}{'extra memory':>14}")
        for kind in KINDS:
            imitation = imitation_of(kind)
            imitation.url = f"http://127.0.0.1:{smtp_port if kind == 'smtp' else http_port}"
            settings = {"kind": kind, **imitation.settings()}
            for login in ("username", "password"):
                settings.pop(login, None)
            adapter = adapter_class(kind)(adapter_class(kind).Settings.model_validate(settings))
            print(f"{kind:10}{await _measure(adapter.with_timeout(120), _message(file))}")
            await adapter.close()
    finally:
        sink.kill()
        await sink.wait()


async def _measure(adapter: Adapter[Any, Any], message: Message[EmailContent]) -> str:
    tracemalloc.start()
    await adapter.send(message)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    began, longest = time.monotonic(), 0.0
    sending = asyncio.create_task(adapter.send(message))
    while not sending.done():
        before = time.thread_time()  # CPU time, which other programs cannot lengthen
        await asyncio.sleep(0)
        longest = max(longest, time.thread_time() - before)
    seconds, outcome = time.monotonic() - began, sending.result().outcome
    return f"{outcome:>10}{seconds:9.2f}{longest * 1000:12.0f} ms{peak / _MB:11.1f} MB"


def _message(file: Attachment) -> Message[EmailContent]:
    now = datetime.now(UTC)
    return Message(
        reference="0" * 32,
        attempt=1,
        from_="bank@bank.example",
        to="zoe@example.com",
        content=EmailContent(subject="Your statement", text="It is attached.", attachments=[file]),
        priority=Priority.NORMAL,
        created_at=now,
        deadline=now + timedelta(hours=1),
    )


async def _take_http(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
    head = (await reader.readuntil(b"\r\n\r\n")).lower()
    await reader.readexactly(int(head.partition(b"content-length:")[2].split()[0]))
    status = 202 if b"/v3/mail/send" in head else 200
    ids = '{"id": "1", "MessageID": "1", "MessageId": "1"}'
    writer.write(f"HTTP/1.1 {status} OK\r\ncontent-length: {len(ids)}\r\n\r\n{ids}".encode())
    writer.close()


async def _take_smtp(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
    writer.write(b"220 sink\r\n")
    while line := await reader.readline():
        if line.startswith(b"DATA"):
            writer.write(b"354 Go on\r\n")
            await reader.readuntil(b"\r\n.\r\n")
        writer.write(b"221 Bye\r\n" if line.startswith(b"QUIT") else b"250 Ok\r\n")
    writer.close()


async def _sink() -> None:
    servers = [
        await asyncio.start_server(take, "127.0.0.1", 0, limit=100 * _MB)
        for take in (_take_http, _take_smtp)
    ]
    print(*(server.sockets[0].getsockname()[1] for server in servers), flush=True)
    await asyncio.to_thread(sys.stdin.read)  # until the benchmark has gone


if __name__ == "__main__":
    asyncio.run(_sink())
