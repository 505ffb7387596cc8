"""`onceward dev`, as a user runs it."""

import asyncio
import json
import os
import re
import signal
import sys
from contextlib import asynccontextmanager

import psutil
import pytest
import tomli_w

from activities.database.installation import Installations
from onceward import Client, InvalidRequest, history
from onceward.codec import is_encrypted, new_key
from onceward.keys import dev_keys
from tests.support.world import eventually, id_of, onceward, run
from workers.local.demo.story import statement
from workers.local.sandbox_settings import sandbox_tables
from workers.local.servers import HOST, free_port
from workers.local.throwaway import LocalTemporal
from workers.sandbox.server import Sandbox, imitation_of

REQUEST = json.dumps(statement("2027-01/c42", "zoe@example.com"))


@asynccontextmanager
async def dev(folder, port):
    """Ends with Ctrl-C, which a terminal sends to the whole foreground group."""
    command = [
        sys.executable,
        "-m",
        "workers.cli",
        "dev",
        f"--port={port}",
        f"--ui-port={free_port()}",
    ]
    process = await asyncio.create_subprocess_exec(
        *command, cwd=folder, stdout=asyncio.subprocess.PIPE, start_new_session=True
    )
    try:
        banner = (await process.stdout.readuntil(b"Ready.")).decode()
        family = [
            psutil.Process(process.pid),
            *psutil.Process(process.pid).children(recursive=True),
        ]
        sockets = [
            one for member in family for one in member.net_connections() if one.status == "LISTEN"
        ]
        assert {one.laddr.ip for one in sockets} == {"127.0.0.1"}
        yield banner
    finally:
        os.killpg(process.pid, signal.SIGINT)
        await process.wait()
    assert (process.returncode, len(family)) == (0, 3)
    assert not [member for member in family if member.is_running()]


async def test_the_sandbox_and_real_providers_keep_separate_state_through_restarts(tmp_path):
    port = free_port()
    here = {"cwd": tmp_path, "env": {"TEMPORAL_ADDRESS": f"127.0.0.1:{port}"}}
    async with dev(tmp_path, port) as banner:
        (curl,) = [line for line in banner.splitlines() if line.startswith("curl ")]
        assert re.search(r"API key +(\w+)", banner)[1] in curl
        answer = (await run("sh", "-c", curl, env={"no_proxy": HOST})).json
        assert answer["workflow_id"] == "dev:email:hello-1"
        assert answer["state"] in ("accepted", "delivered")
        messages = re.search(r"http://\S+/messages", banner)[0]
        assert "It works." in (await run("curl", messages, env={"no_proxy": HOST})).out
        first = (await onceward("send", REQUEST, "--json", **here)).json
        refused = await onceward("dev", f"--port={port}", **here)
        assert (refused.code, "in use" in refused.err) == (1, True)

    async with Sandbox(imitation_of("postmark", "mail")) as own_provider:
        tables = sandbox_tables(own_provider) | {
            "redis": {"url": f"redis://127.0.0.1:{free_port()}/0"},
            "gateway": {"listen": f"0.0.0.0:{free_port()}"},
        }
        (tmp_path / "onceward.toml").write_text(tomli_w.dumps(tables))
        async with dev(tmp_path, port):
            real = (await onceward("send", REQUEST, "--json", **here)).json
        assert real["reference"] != first["reference"]
        assert len(own_provider.received) == 1

    (tmp_path / "onceward.toml").unlink()
    async with dev(tmp_path, port):
        shown = (await onceward("show", first["workflow_id"], "--json", **here)).json
        assert shown["attempts"] == first["attempts"]


async def test_it_leaves_a_production_database_alone(world, tmp_path):
    await world.prepare()
    world.tables["redis"] = {"url": f"redis://127.0.0.1:{free_port()}/0"}
    before = await world.database.part(Installations).read()
    options = ("dev", f"--port={free_port()}", f"--ui-port={free_port()}")
    ran = await world.cli(*options, cwd=tmp_path)
    assert (ran.code, "dev left it alone" in ran.err) == (1, True), ran.err
    assert await world.database.part(Installations).read() == before

    world.tables["database"] = {"url": f"postgresql://onceward@127.0.0.1:{free_port()}/onceward"}
    ran = await world.cli(*options, cwd=tmp_path)
    assert (ran.code, "database.url" in ran.err) == (1, True)


async def test_callers_get_devs_key_and_an_edit_of_its_settings_takes_effect(tmp_path, monkeypatch):
    monkeypatch.delenv("ONCEWARD_KEYS", raising=False)
    temporal, path = LocalTemporal(free_port()), tmp_path / "onceward.toml"
    by_client, by_command = (statement(key, "zoe@example.com") for key in ("client", "command"))
    edited = statement("edited", "zoe@example.com") | {"sender": "added"}
    async with Sandbox(imitation_of("postmark", "mail")) as provider:
        tables = sandbox_tables(provider) | {
            "redis": {"url": f"redis://{HOST}:{free_port()}/0"},
            "gateway": {"listen": f"{HOST}:{free_port()}"},
        }
        path.write_text(tomli_w.dumps(tables))
        async with dev(tmp_path, temporal.port):
            client = await Client.connect(**temporal.options)
            await client.send(by_client)
            ran = await onceward("send", json.dumps(by_command), cwd=tmp_path, env=temporal.env)
            assert ran.code == 0, ran.err
            for request in (by_client, by_command):
                handle = client.temporal.get_workflow_handle(id_of(request))
                assert is_encrypted(await history.first_payload(handle))

            with pytest.raises(InvalidRequest, match="sender"):
                await client.send(edited)
            tables["senders"]["added"] = tables["senders"]["bank-mail"]
            own_key = dev_keys(f"{HOST}:{temporal.port}")["dev"]
            tables["encryption"] = {"keys": {"mine": new_key(), "dev": own_key}}
            path.write_text(tomli_w.dumps(tables))
            await eventually(lambda: dev_keys(f"{HOST}:{temporal.port}") is None)
            client = await Client.connect(keys=tables["encryption"]["keys"], **temporal.options)
            assert (await client.send(edited)).state == "accepted"
    assert len(provider.received) == 3
