"""A real Mailpit on loopback."""

import asyncio
import socket
from contextlib import asynccontextmanager

import httpx

from workers.local.programs import program


@asynccontextmanager
async def mailpit_server(tmp_path):
    """Mailpit's SMTP port, and a client for its API."""
    with socket.socket() as one, socket.socket() as other:
        for reserved in (one, other):
            reserved.bind(("127.0.0.1", 0))
        smtp_port, api_port = one.getsockname()[1], other.getsockname()[1]
    process = await asyncio.create_subprocess_exec(
        await program("mailpit"),
        f"--smtp=127.0.0.1:{smtp_port}",
        f"--listen=127.0.0.1:{api_port}",
        f"--database={tmp_path / 'mail.db'}",
        "--disable-version-check",
        "--smtp-disable-rdns",
        "--quiet",
    )
    try:
        async with asyncio.timeout(30):
            for port in (smtp_port, api_port):
                while not accepts_connections(port):
                    await asyncio.sleep(0.05)
        url = f"http://127.0.0.1:{api_port}/api/v1"
        async with httpx.AsyncClient(base_url=url, trust_env=False, timeout=60) as api:
            yield smtp_port, api
    finally:
        process.kill()
        await process.wait()


def accepts_connections(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0
