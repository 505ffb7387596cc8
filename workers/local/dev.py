"""`onceward dev`: everything on loopback, with its state in one folder."""

import json
import shlex
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager, closing
from dataclasses import dataclass
from datetime import timedelta
from functools import partial
from pathlib import Path
from urllib.parse import urlsplit

import tomli_w
from temporalio.api.workflowservice.v1 import UpdateNamespaceRequest
from temporalio.client import Client

from activities.background import repeat
from activities.concurrency import in_background
from activities.context import Context
from activities.database.engine import read_url, sqlite_file
from activities.database.installation import Installations
from activities.installation.ties import WrongInstallation
from activities.settings.file import FILE_NAME, read_tables, validate
from activities.settings.loaded import BadSettings, LoadedSettings
from activities.settings.model import Settings
from onceward.errors import OncewardError
from workers.gateway.server import run_gateway
from workers.local import dev_keys, servers
from workers.local.sandbox_settings import ONE_PER_CHANNEL, sandbox_tables
from workers.local.servers import HOST, free_port
from workers.local.throwaway import LocalTemporal
from workers.operations.installation import install
from workers.operations.search_attributes import register_attributes
from workers.runtime.process import metrics_of, open_context
from workers.runtime.reloading import following_settings
from workers.sandbox.server import Sandbox, imitation_of
from workers.worker import run_worker

_SANDBOX_PORT, _GATEWAY_PORT, _REDIS_PORT = 8490, 8480, 6379
_REAL = "real"
_SOURCE = "dev"
_FIRST_REQUEST = {
    "key": "hello-1",
    "purpose": "test",
    "channel": "email",
    "to": "zoe@example.com",
    "content": {"subject": "Hello", "text": "It works."},
}


@dataclass(frozen=True)
class RunningDev:
    places: dict[str, str]
    """Where everything is."""
    curl: str | None
    """A command that sends a message to the sandbox. With real providers there is none."""


@asynccontextmanager
async def dev_stack(
    folder: Path, config: Path | None, port: int, ui_port: int
) -> AsyncIterator[RunningDev]:
    if free_port(port) != port:
        raise OncewardError(f"port {port} is in use. Stop what uses it, or choose one with --port")
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    (folder / ".gitignore").write_text("*\n")
    folder = _state_folder(folder, is_real=config is not None)
    async with AsyncExitStack() as stack:
        imitations = (imitation_of(kind, name) for name, kind in ONE_PER_CHANNEL.items())
        sandbox = await stack.enter_async_context(
            Sandbox(*imitations, port=free_port(_SANDBOX_PORT))
        )
        path = config or _write_sandbox_settings(sandbox, folder)
        load = partial(_load_for_dev, folder=folder)
        settings = load(path)
        LoadedSettings(settings).require_encryption_choice()
        await stack.enter_async_context(await servers.redis_server(folder, _redis_port(settings)))
        ui_port = free_port(ui_port)
        await stack.enter_async_context(
            await servers.temporal_server(folder, port, ui_port=ui_port)
        )
        context = await stack.enter_async_context(
            open_context(settings, **LocalTemporal(port).options)
        )
        await register_attributes(context.temporal)
        await _install(settings, context)
        await _keep_closed_runs(context.temporal)
        await stack.enter_async_context(metrics_of(context))
        await stack.enter_async_context(following_settings(path, context, load))
        await stack.enter_async_context(_sharing_keys(context, port, folder))
        await stack.enter_async_context(run_gateway(context))
        await stack.enter_async_context(run_worker(context))
        gateway = "http://{}:{}".format(*settings.gateway.listen)
        api_key = None if config else dev_keys.api_key(folder)
        places = {
            "Temporal": f"{HOST}:{port}",
            "Temporal UI": f"http://{HOST}:{ui_port}",
            "Gateway": gateway,
            "API key": api_key or f"the api_key of a [sources.<name>] in {config}",
            "Providers": f"the real ones in {config}"
            if config
            else f"a sandbox; see what it got at http://{HOST}:{sandbox.port}/messages",
            "Settings": str(path),
            "State": str(folder),
        }
        yield RunningDev(places, api_key and _curl(gateway, api_key))


def _curl(gateway: str, api_key: str) -> str:
    headers = [f"Authorization: Bearer {api_key}", "Content-Type: application/json"]
    options = [word for header in headers for word in ("-H", header)]
    url = f"{gateway}/v1/notifications?wait=10"
    return shlex.join(["curl", url, *options, "-d", json.dumps(_FIRST_REQUEST)])


def _state_folder(folder: Path, *, is_real: bool) -> Path:
    """What was meant for the sandbox must never reach a real provider, so each has its own."""
    real = folder / _REAL
    # Release 0.1.0 kept both at the top. Only the sandbox leaves a settings file there.
    if (
        (folder / "temporal.db").exists()
        and not (folder / FILE_NAME).exists()
        and not real.exists()
    ):
        real.mkdir(mode=0o700)
        for pattern in ("temporal.*", "redis.log", "appendonlydir", "key"):
            for entry in list(folder.glob(pattern)):
                entry.rename(real / entry.name)
    if is_real:
        real.mkdir(mode=0o700, exist_ok=True)
    return real if is_real else folder


async def _install(settings: Settings, context: Context) -> None:
    try:
        await install(settings, context.temporal)
    except WrongInstallation:
        raise OncewardError(
            f"the database {context.database.part(Installations).name} does not go with dev's"
            " state, so dev left it alone. Give dev another database.url and another --state"
        ) from None
    await context.store.server.expect_new_epoch()  # its Redis restarts with it


async def _keep_closed_runs(temporal: Client) -> None:
    """The dev server's own day of retention is shorter than a key is kept."""
    update = UpdateNamespaceRequest(namespace=temporal.namespace)
    update.config.workflow_execution_retention_ttl.FromTimedelta(timedelta(days=30))
    await temporal.workflow_service.update_namespace(update)


def _write_sandbox_settings(sandbox: Sandbox, folder: Path) -> Path:
    gateway = f"{HOST}:{free_port(_GATEWAY_PORT)}"
    sandbox.gateway_url = f"http://{gateway}"
    tables = sandbox_tables(sandbox, timeout="3s", settle="5s") | {
        "redis": {"url": f"redis://{HOST}:{free_port(_REDIS_PORT)}/0"},
        "gateway": {"listen": gateway, "public_url": sandbox.gateway_url},
        "encryption": {"keys": dev_keys.encryption_keys(folder)},
        "sources": {_SOURCE: {"api_key": dev_keys.api_key(folder)}},
    }
    if (templates := Path("templates").resolve()).is_dir():
        tables["templates"] = {"folder": str(templates)}
    (folder / FILE_NAME).write_text(tomli_w.dumps(tables))
    return folder / FILE_NAME


def _load_for_dev(path: Path, folder: Path) -> Settings:
    own_key = {"encryption": {"keys": dev_keys.encryption_keys(folder)}}
    settings = validate(own_key | read_tables(path))
    if not sqlite_file(read_url(settings.database.url.get_secret_value())):
        raise BadSettings(
            "database.url: dev does not write to a database server, which may be production's."
            " Give it settings without that line, and it uses a SQLite file"
        )
    on_loopback = settings.gateway.model_copy(update={"listen": (HOST, settings.gateway.listen[1])})
    return settings.model_copy(update={"gateway": on_loopback})


@asynccontextmanager
async def _sharing_keys(context: Context, port: int, folder: Path) -> AsyncIterator[None]:
    """Shares dev's own key, or the choice of none. Keys from the user's settings are not copied."""
    own = dev_keys.encryption_keys(folder)

    async def follow_settings() -> None:
        keys = context.config.settings.encryption.revealed()
        shared.share(keys if keys in ({}, own) else None)

    with closing(dev_keys.SharedKeys(port)) as shared:
        await follow_settings()
        async with in_background(repeat(follow_settings, 1)):
            yield


def _redis_port(settings: Settings) -> int:
    url = urlsplit(settings.redis.url.get_secret_value())
    if url.scheme != "redis" or url.hostname not in (HOST, "localhost") or url.password:
        raise BadSettings(f"redis.url: dev starts its own Redis, so use redis://{HOST}:<port>/0")
    if free_port(port := url.port or _REDIS_PORT) != port:
        raise BadSettings(f"redis.url: dev starts its own Redis, but port {port} is in use")
    return port
