"""No container is started here: each service's command runs as a process on loopback."""

import asyncio
import json
import re
import shutil
import sys
import tomllib
from pathlib import Path

import aiohttp
import pytest

from activities.providers.contract import ProviderSettings
from activities.settings.file import load_settings
from activities.settings.loaded import LoadedSettings
from activities.unsubscribe.links import public_url_problem
from onceward import Channel, Client
from onceward.codec import new_key
from tests.support.postgresql import postgresql_server
from tests.support.world import ROOT, eventually, onceward, run
from workers.local.programs import program
from workers.local.servers import HOST, Server, free_port, python_process
from workers.sandbox.server import imitation_of
from workflows.lifecycle.timing import DISPATCH_MARGIN_SECONDS

ENV = {
    "POSTGRES_PASSWORD": "postgres-password",
    "DATABASE_PASSWORD": "database-password",
    "REDIS_PASSWORD": "redis-password",
    "ONCEWARD_KEY": new_key(),
    "ONCEWARD_SETTINGS": "./deploy/settings/sandbox",
    "OTEL_EXPORTER_OTLP_ENDPOINT": "",
    "TEMPORAL_NAMESPACE": "bank",
}


async def compose_config(env):
    options = ["--env-file", "/dev/null", "--profile", "*", "config", "--format", "json"]
    return await run(await program("docker-compose"), *options, env=env, cwd=ROOT)


@pytest.fixture(scope="module")
async def services():
    return (await compose_config(ENV)).json["services"]


async def test_compose_is_pinned_checked_and_on_loopback(services):
    for name, service in services.items():
        assert "build" in service or re.search(r":v?\d+\.\d+", service["image"]), name
        assert all(port["host_ip"] == HOST for port in service.get("ports", ())), name
        assert ("healthcheck" in service) == (service.get("restart") == "unless-stopped"), name
        binds = [one for one in service.get("volumes", ()) if one["type"] == "bind"]
        assert all(Path(one["source"]).exists() and one["read_only"] for one in binds), name
    minutes = int(services["worker"]["stop_grace_period"].removesuffix("m0s"))
    limits = ProviderSettings.model_fields["timeout"].metadata
    longest_timeout = min(limit.le for limit in limits if hasattr(limit, "le"))
    assert minutes * 60 > longest_timeout + DISPATCH_MARGIN_SECONDS
    assert re.search(r"^USER [1-9]", (ROOT / "Dockerfile").read_text(), re.M)
    assert services["temporal-ui"]["environment"]["TEMPORAL_CSRF_COOKIE_INSECURE"] == "true"
    assert [name for name, service in services.items() if "profiles" in service] == ["sandbox"]
    working_folder = re.findall(r"^WORKDIR (.+)", (ROOT / "Dockerfile").read_text(), re.M)[-1]
    mounts = {one["target"]: one["type"] for one in services["worker"]["volumes"]}
    assert mounts[working_folder] == "volume"
    assert "REDIS_PASSWORD" in (await compose_config(ENV | {"REDIS_PASSWORD": ""})).err


async def test_the_production_example_loads_once_its_secrets_are_there(tmp_path, monkeypatch):
    folder = shutil.copytree(ROOT / "deploy/settings/production", tmp_path / "settings")
    (folder / "secrets").mkdir()
    for kind in ("sendgrid", "twilio"):
        for name, secret in imitation_of(kind).settings().items():
            (folder / "secrets" / f"{kind}-{name.replace('_', '-')}").write_text(f"{secret}\n")
    monkeypatch.setenv("REDIS_URL", "rediss://redis.bank.example")
    monkeypatch.setenv("DATABASE_URL", "postgresql://onceward@db.bank.example/onceward")
    monkeypatch.setenv("ONCEWARD_KEY", new_key())
    config = LoadedSettings(load_settings(folder / "onceward.toml"))
    assert config.sender_for(None, Channel.SMS, "login", "login-code") == "bank-texts"
    await config.close()


async def test_the_services_commands_deliver_a_message(services, world, tmp_path):
    server = postgresql_server(superuser="temporal", fsync="off")
    postgresql = await world.exits.enter_async_context(server)
    ports = {"7233": world.temporal.port, "5432": postgresql.port} | {
        n: free_port() for n in ("6379", "8480", "8490", "9464")
    }
    namespace = f"{world.temporal.namespace}-bank"

    def local(text):
        # The sandbox posts receipts to another address than `public_url`, as in Compose.
        text = text.replace("//gateway:", "//localhost:")
        text = re.sub(r"0\.0\.0\.0|\b(temporal|postgres|redis|sandbox|gateway)(?=:\d)", HOST, text)
        return re.sub(rf"\b({'|'.join(ports)})\b", lambda port: str(ports[port[0]]), text)

    def command(name):
        return [local(part) for part in services[name]["command"]]

    def env(name):
        given = {key: local(value) for key, value in services[name].get("environment", {}).items()}
        own = {"TEMPORAL_NAMESPACE": namespace, "ONCEWARD_CONFIG": str(settings)}
        return world.temporal.env | given | own

    async def start(name, **more):
        process = python_process(
            ["workers.cli", *command(name)], tmp_path / f"{name}.log", env(name) | more
        )
        await world.exits.enter_async_context(process)
        check = map(local, services[name]["healthcheck"]["test"][2:])
        assert (await run(sys.executable, *check)).code == 0, name

    async def redis_is_ready():
        return "Ready to accept" in (tmp_path / "redis.log").read_text()

    settings = tmp_path / "onceward.toml"
    shipped = (ROOT / "deploy/settings/sandbox/onceward.toml").read_text()
    assert public_url_problem(tomllib.loads(shipped)["gateway"]["public_url"]) is None
    settings.write_text(local(shipped) + '[purposes.code]\ntopic = "codes"\n')
    redis = [await program("redis-server"), *command("redis")[1:]]
    redis += ["--bind", HOST, "--port", ports["6379"], "--dir", tmp_path]
    await world.exits.enter_async_context(Server(redis, tmp_path / "redis.log", redis_is_ready))
    path = {"PATH": f"{(await program('temporal')).parent}:/usr/bin:/bin"}
    script = ROOT / "deploy/temporal/namespace.sh"
    for _ in range(2):
        assert (await run("sh", script, env=env("temporal-namespace") | path)).code == 0
        psql = [postgresql.programs / "psql", "--file", ROOT / "deploy/postgresql/onceward.sql"]
        ran = await run(*psql, env=env("database") | {"PGHOST": HOST, "PGPORT": str(ports["5432"])})
        assert ran.code == 0, ran.err
    ran = await onceward(*command("setup"), env=env("setup"))
    assert ran.code == 0, ran.err
    await start("sandbox")
    await start("worker")
    await start("gateway", ONCEWARD_METRICS_LISTEN=f"{HOST}:{free_port()}")

    options = world.temporal.options | {"namespace": namespace}
    client = await Client.connect(keys={"k1": ENV["ONCEWARD_KEY"]}, **options)
    request = {"source": "login", "key": "1", "purpose": "code", "channel": "sms"}
    request |= {"to": "+12025550142", "content": {"text": "Your code is 482913"}}
    record, checked = await asyncio.gather(
        client.send(request),
        onceward("setup", "--check", "--json", "--send-to=+12025550143", env=env("worker")),
    )

    async def delivered():
        return (await client.status(record.workflow_id)).state == "delivered"

    await eventually(delivered)
    async with aiohttp.request("GET", local("http://sandbox:8490/messages")) as response:
        assert (await response.json())["calls"] == 2
    assert not re.search("warning|failed", json.dumps(checked.json))
    assert checked.json["message"]["event"]["status"] == "worked"
