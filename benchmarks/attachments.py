"""A worker's memory while it sends many large files, and how long login codes wait meanwhile.

The files come from moto's S3 or from a folder. Mails and codes go to one SMTP relay on loopback,
which counts their bytes and discards them.
"""

import asyncio
import os
import statistics
import sys
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from pathlib import Path
from typing import Any

import httpx
import psutil
from obstore.store import S3Store

from benchmarks.contenders import statements
from onceward.concurrency import map_concurrently
from workers.local.servers import HOST, Server, free_port
from workers.local.throwaway import Stack, throwaway_stack, throwaway_temporal

_END_OF_MAIL = b"\r\n.\r\n"
_LONGEST_SECONDS = 1500


class Relay:
    def __init__(self) -> None:
        self.sizes: list[int] = []
        self.arrived_at: dict[str, float] = {}

    async def serve(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        writer.write(b"220 relay\r\n")
        with suppress(ConnectionError):
            while line := await reader.readline():
                if line.startswith(b"RCPT"):
                    to = line.decode().partition("<")[2].partition(">")[0]
                elif line.startswith(b"DATA"):
                    writer.write(b"354 Go on\r\n")
                    size, tail = 0, b""
                    while tail != _END_OF_MAIL and (piece := await reader.read(2**20)):
                        size, tail = size + len(piece), (tail + piece[-5:])[-5:]
                    self.sizes.append(size)
                    self.arrived_at[to] = time.monotonic()
                writer.write(b"221 Bye\r\n" if line.startswith(b"QUIT") else b"250 Ok\r\n")
        writer.close()


async def main(count: int = 200, megabytes: int = 20, store: str = "s3") -> None:
    relay, size, port = Relay(), megabytes * 1_000_000, free_port()
    async with (
        asyncio.timeout(_LONGEST_SECONDS),
        await asyncio.start_server(relay.serve, HOST, port, limit=2**20),
        throwaway_temporal(durable=True) as temporal,
        throwaway_stack(temporal, {"mail": "smtp"}) as stack,
        {"s3": _in_s3, "folder": _in_folder}[store](stack, os.urandom(size)) as uri,
    ):
        stack.tables["providers"]["mail"] = {"kind": "smtp", "host": HOST, "port": port}
        files = [{"filename": "statement.pdf", "uri": uri}]
        content = {"subject": "Your statement", "text": "It is attached.", "attachments": files}
        mails = statements(count, content=content, priority="bulk")
        async with stack.process("worker") as worker:
            before = [await _code_seconds(stack, relay) for _ in range(20)]
            idle, began = psutil.Process(worker.process.pid).memory_info().rss, time.monotonic()
            started = await map_concurrently(mails, stack.client.submit)
            during = [await _code_seconds(stack, relay)]
            while not all(mail["to"] in relay.arrived_at for mail in mails):
                during.append(await _code_seconds(stack, relay))
            seconds, peak = time.monotonic() - began, worker.peak_mb()
        handles = [stack.client.temporal.get_workflow_handle(one.workflow_id) for one in started]
        histories = await map_concurrently(handles, lambda handle: handle.fetch_history())
    stored = [sum(event.ByteSize() for event in one.events) / 1000 for one in histories]
    whole = sum(one > size * 4 / 3 for one in relay.sizes)
    print(f"{whole} of {count} mails of {megabytes} MB from {store} arrived in {seconds:.0f} s")
    print(f"The worker: {idle / 2**20:.0f} MB idle, {peak:.0f} MB at its peak")
    print(f"Histories: median {statistics.median(stored):.1f} kB, largest {max(stored):.1f} kB")
    for when, delays in [("before", before), ("meanwhile", during)]:
        median, slowest = statistics.median(delays), max(delays)
        print(f"{len(delays)} codes {when}: median {median:.2f} s, slowest {slowest:.2f} s")


async def _code_seconds(stack: Stack, relay: Relay) -> float:
    await asyncio.sleep(0.5)
    (code,), began = statements(1, priority="critical"), time.monotonic()
    await stack.client.submit(code)
    while code["to"] not in relay.arrived_at:
        await asyncio.sleep(0.02)
    return relay.arrived_at[code["to"]] - began


@asynccontextmanager
async def _in_folder(stack: Stack, data: bytes) -> AsyncIterator[str]:
    path = Path(stack.folder, "statements", "statement.pdf")
    path.parent.mkdir()
    await asyncio.to_thread(path.write_bytes, data)
    stack.tables["attachments"] = {"allow": [str(path.parent)]}
    yield str(path)


@asynccontextmanager
async def _in_s3(stack: Stack, data: bytes) -> AsyncIterator[str]:
    endpoint = f"http://{HOST}:{(port := free_port())}"
    # With credentials given, no client looks for the machine's role.
    s3: Any = {"endpoint": endpoint, "region": "us-east-1"}
    s3 |= {"access_key_id": "testing", "secret_access_key": "testing"}

    async def has_bucket() -> bool:
        with suppress(httpx.TransportError):
            async with httpx.AsyncClient(trust_env=False) as http:
                return (await http.put(f"{endpoint}/statements")).is_success
        return False

    command = [sys.executable, "-m", "moto.server", "--host", HOST, "--port", str(port)]
    async with Server(command, stack.folder / "moto.log", has_bucket):
        bucket = S3Store("statements", config=s3, client_options={"allow_http": True})
        await bucket.put_async("statement.pdf", data, use_multipart=False)
        stack.tables["attachments"] = {"allow": ["s3://statements"], "s3": s3}
        yield "s3://statements/statement.pdf"
