"""Child processes that listen on loopback and never outlive their parent."""

import asyncio
import ctypes
import os
import random
import signal
import socket
import subprocess
import sys
import time
from collections.abc import Awaitable, Callable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Self

from temporalio.api.workflowservice.v1 import DescribeNamespaceRequest
from temporalio.client import Client
from temporalio.service import RPCError

from activities.store.connection import UNAVAILABLE, Store
from onceward.errors import OncewardError
from workers.local.programs import program

HOST = "127.0.0.1"
_START_SECONDS = 90
_STOP_SECONDS = 30
_PR_SET_PDEATHSIG = 1
_TEMPORAL_TUNING = {
    "history.transferProcessorMaxPollRPS": 1000,
    "history.transferProcessorUpdateAckInterval": '"1s"',  # a deletion waits for this
    "system.enableActivityEagerExecution": "true",
    "frontend.namespaceRPS.visibility": 1000,
}
_FOR_SHORT_LIVED_NAMESPACES = (
    "matching.numTaskqueueReadPartitions=1",
    "matching.numTaskqueueWritePartitions=1",
    "worker.perNamespaceWorkerCount=0",
)


def free_port(preferred: int = 0) -> int:
    """`preferred` if it is free, or else any port that is."""
    # Below the range that outgoing connections use, so that it stays free through a restart.
    for port in (preferred, *random.sample(range(10_000, 32_000), 100)):
        with suppress(OSError), socket.create_server((HOST, port)):
            if port:
                return port
    raise OncewardError("there is no free port on loopback")


def _die_with_parent() -> None:
    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)


class Server:
    """Use as an async context manager. It can be stopped and started again in between."""

    def __init__(
        self,
        command: Sequence[object],
        log: Path,
        is_ready: Callable[[], Awaitable[bool]],
        env: Mapping[str, str] | None = None,
    ) -> None:
        self._command = [str(part) for part in command]
        self.log, self._is_ready, self._env = log, is_ready, env or {}
        self.process: subprocess.Popen[bytes] | None = None

    async def start(self) -> None:
        with self.log.open("ab") as log:
            self.process = process = subprocess.Popen(  # noqa: ASYNC220
                self._command,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                env={**os.environ, **self._env},
                # Out of Ctrl-C's reach, so that the workers can finish before the servers go.
                start_new_session=True,
                preexec_fn=_die_with_parent,
            )
        give_up_at = time.monotonic() + _START_SECONDS
        while not await self._is_ready():
            if process.poll() is not None or time.monotonic() > give_up_at:
                said = "\n".join(self.log.read_text(errors="replace").splitlines()[-5:])
                raise OncewardError(f"{self.log.stem} did not start:\n{said}")
            await asyncio.sleep(0.05)

    async def stop(self, how: signal.Signals = signal.SIGTERM) -> None:
        if process := self.process:
            process.send_signal(how)
            try:
                with suppress(subprocess.TimeoutExpired):
                    await asyncio.to_thread(process.wait, _STOP_SECONDS)
            finally:
                process.kill()
                process.wait()

    def peak_mb(self) -> float:
        """The most memory that it has held; 0 where the system does not say."""
        with suppress(OSError, IndexError):
            status = Path(f"/proc/{self.process and self.process.pid}/status").read_text()
            return int(status.split("VmHWM:")[1].split()[0]) / 1024
        return 0

    async def kill(self) -> None:
        await self.stop(signal.SIGKILL)

    async def __aenter__(self) -> Self:
        try:
            await self.start()
        except BaseException:
            await self.kill()
            raise
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.stop()


async def temporal_server(
    folder: Path, port: int, *, ui_port: int | None = None, durable: bool = True
) -> Server:
    async def is_ready() -> bool:
        with suppress(OSError, RuntimeError, RPCError):
            (await asyncio.open_connection(HOST, port))[1].close()
            client = await Client.connect(f"{HOST}:{port}")
            default = DescribeNamespaceRequest(namespace="default")
            return bool(await client.workflow_service.describe_namespace(default))
        return False

    command: list[object] = [await program("temporal"), "server", "start-dev"]
    command += ["--ip", HOST, "--port", port, "--log-level", "error"]
    command += ["--ui-port", ui_port] if ui_port else ["--headless"]
    if durable:
        command += ["--db-filename", folder / "temporal.db", "--sqlite-pragma", "journal_mode=WAL"]
        # As in production. Without the cache a send costs more, but set-up need not wait for it.
        command += ["--dynamic-config-value=system.forceSearchAttributesCacheRefreshOnRead=false"]
    else:
        command += [f"--dynamic-config-value={setting}" for setting in _FOR_SHORT_LIVED_NAMESPACES]
    command += [f"--dynamic-config-value={key}={value}" for key, value in _TEMPORAL_TUNING.items()]
    env = {"GOGC": "400", "VERSION_CHECK_DISABLED": "1"}
    return Server(command, folder / "temporal.log", is_ready, env)


async def redis_server(folder: Path, port: int) -> Server:
    async def is_ready() -> bool:
        with suppress(*UNAVAILABLE):
            (await asyncio.open_connection(HOST, port))[1].close()
            async with Store.at(f"redis://{HOST}:{port}") as store:
                await store.server.ping()
            return True
        return False

    command: list[object] = [await program("redis-server"), "--bind", HOST, "--port", port]
    command += ["--dir", folder, "--appendonly", "yes", "--save", ""]
    command += ["--maxmemory-policy", "noeviction"]
    return Server(command, folder / "redis.log", is_ready)


def python_process(
    arguments: Sequence[object], log: Path, env: Mapping[str, str] | None = None
) -> Server:
    """`python -m` with these arguments. It is ready once it logs that it "is running"."""
    starts = 0

    async def is_ready() -> bool:
        nonlocal starts
        if ready := log.read_text().count(" is running") > starts:
            starts += 1
        return ready

    log.write_text("")
    return Server([sys.executable, "-m", *arguments], log, is_ready, env)
