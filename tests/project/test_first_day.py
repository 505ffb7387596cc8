"""Runs the commands of docs/first-day.md as written, but on free ports and with no container."""

import asyncio
import json
import os
import re
import signal
import sys
from contextlib import asynccontextmanager
from pathlib import Path

from activities.settings.file import load_settings
from activities.settings.loaded import LoadedSettings
from tests.support.mailpit import accepts_connections
from tests.support.world import ROOT, eventually, run
from workers.local.programs import program
from workers.local.servers import HOST, free_port

GUIDE = (ROOT / "docs/first-day.md").read_text()
BLOCKS = re.findall(r"```sh\n(.*?)```", GUIDE, re.S)


class Reader:
    def __init__(self, folder, programs):
        self.folder = folder
        self.ports = {port: str(free_port()) for port in ("1025", "8025", "8480")}
        self.temporal_port = free_port()
        self.env = {
            "PATH": os.pathsep.join([*map(str, programs), os.environ["PATH"]]),
            "CHECKOUT": str(ROOT),
            "TEMPORAL_ADDRESS": f"{HOST}:{self.temporal_port}",
            "MP_DISABLE_VERSION_CHECK": "true",
            "MP_SMTP_DISABLE_RDNS": "true",
            "no_proxy": HOST,
        }

    def on_free_ports(self, text):
        return re.sub(r"(?<=127\.0\.0\.1:)\d+", lambda port: self.ports.get(port[0], port[0]), text)

    async def types(self, block, stdin=b""):
        script = 'docker() { shift; docker-compose "$@"; }\n' + self.on_free_ports(block)
        ran = await run("sh", "-ec", script, env=self.env, cwd=self.folder, stdin=stdin)
        assert ran.code == 0, ran.out + ran.err
        return ran.out

    @asynccontextmanager
    async def leaves_running(self, block):
        script = f"exec {self.on_free_ports(block)}"
        process = await asyncio.create_subprocess_shell(
            script, env=os.environ | self.env, cwd=self.folder, stdout=asyncio.subprocess.PIPE
        )
        try:
            yield process.stdout
        finally:
            process.send_signal(signal.SIGINT)
            await process.communicate()

    @asynccontextmanager
    async def runs_dev(self, block):
        ports = f" --port {self.temporal_port} --ui-port {free_port()}"
        async with self.leaves_running(block.strip() + ports) as output:
            yield (await output.readuntil(b"Ready.")).decode()


async def test_each_step_works_the_first_time(tmp_path, monkeypatch):
    _install, dev, send, mailpit, init, dev_again, check, curl, keys, production, _up = BLOCKS
    tools = [(await program(name)).parent for name in ("mailpit", "docker-compose")]
    reader = Reader(tmp_path, [Path(sys.executable).parent, *tools])

    async with reader.runs_dev(dev) as banner:
        reader.ports["8490"] = re.search(r":(\d+)/messages", banner)[1]
        assert '"received": 1' in await reader.types(send)

    async with reader.leaves_running(mailpit):
        await reader.types(init)
        settings = tmp_path / "onceward.toml"
        settings.write_text(reader.on_free_ports(settings.read_text()))
        async with reader.runs_dev(dev_again):
            await eventually(lambda: accepts_connections(int(reader.ports["1025"])))
            report = await reader.types(check)
            shown = re.search(r"```text\n(.*?)```", GUIDE, re.S)[1]
            assert re.sub(r"\w{32}@", "", shown) in re.sub(r"\w{32}@", "", report)
            assert "warning" not in report
            assert json.loads(await reader.types(curl))["state"] == "accepted"
        inbox = json.loads(await reader.types("curl http://127.0.0.1:8025/api/v1/messages"))
        assert [mail["To"][0]["Address"] for mail in inbox["messages"]] == ["zoe@example.com"] * 2
    own_key = load_settings(settings).encryption.revealed()["k1"]
    assert await reader.types(keys + 'printf %s "$ONCEWARD_KEYS"') == f"k1={own_key}"

    await reader.types(production, stdin=b"pa$$ word\n")
    config = await reader.types("cd production; docker compose config --format json")
    worker = json.loads(config)["services"]["worker"]
    for name, value in worker["environment"].items():
        monkeypatch.setenv(name, value)
    (mounted,) = [one["source"] for one in worker["volumes"] if one["target"] == "/etc/onceward"]
    loaded = LoadedSettings(load_settings(Path(mounted, "onceward.toml")))
    assert loaded.settings.providers["smtp"].password.get_secret_value() == "pa$$ word"
    assert loaded.settings.encryption.revealed()["k1"] != own_key
    await loaded.close()
