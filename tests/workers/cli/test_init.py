"""`onceward init`. tests/project/test_first_day.py sends with what it writes."""

import asyncio

import pytest
from typer.testing import CliRunner

from activities.settings.file import load_settings
from tests.support.world import ROOT
from workers.cli import app

SERVER = ["--smtp=smtp.bank.example:465", "--from=a@bank.example"]
COMPOSE = f"--compose={ROOT / 'docker-compose.yml'}"


async def init(*arguments, password=""):
    command = ["init", *map(str, arguments)]
    return await asyncio.to_thread(CliRunner().invoke, app, command, input=password)


def files_in(folder):
    return {path: path.read_text() for path in folder.rglob("*") if path.is_file()}


async def test_secrets_are_private_and_text_stays_text(tmp_path):
    (tmp_path / "templates").mkdir()
    name = 'a"b\\${HOME}'
    ran = await init(tmp_path, *SERVER, f"--username={name}", password="hunter2\n")
    settings = load_settings(path := tmp_path / "onceward.toml")
    smtp = settings.providers["smtp"]
    assert (smtp.username, smtp.tls) == (name, "implicit")
    assert smtp.password.get_secret_value() == "hunter2"
    assert settings.templates.folder == tmp_path / "templates"
    for secret in (tmp_path / "secrets").glob("[a-z]*"):
        assert secret.stat().st_mode & 0o077 == 0
        assert secret.read_text() not in path.read_text() + ran.output


async def test_only_the_owner_and_the_containers_can_read_a_production_folder(tmp_path):
    assert (await init(folder := tmp_path / "production", COMPOSE)).exit_code == 0
    assert [path.stat().st_mode & 0o077 for path in (folder, folder / ".env")] == [0, 0]
    assert all(path.stat().st_mode & 0o004 for path in (folder / "settings").glob("**"))
    assert "a new folder" in (await init(folder, COMPOSE)).stderr


@pytest.mark.parametrize("name", ["onceward.toml", "secrets/encryption-key"])
async def test_it_writes_nothing_if_one_file_exists(tmp_path, name):
    (tmp_path / "secrets").mkdir()
    (tmp_path / name).write_text("mine")
    ran = await init(tmp_path, *SERVER)
    assert (ran.exit_code, files_in(tmp_path)) == (1, {tmp_path / name: "mine"})


@pytest.mark.parametrize(
    ("options", "said"),
    [
        (["--smtp=smtp://host", "--from=a@bank.example"], "--smtp"),
        (["--smtp=1025", "--from=a@bank.example"], "--smtp"),
        (["--smtp=host:70000", "--from=a@bank.example"], "port"),
        (["--smtp=host", "--from=nobody"], "from"),
        (["--smtp=host"], "together"),
        ([*SERVER, "--username=ann"], "password is empty"),
        (["--smtp=localhost", "--from=a@bank.example", COMPOSE], "container"),
    ],
)
async def test_a_bad_option_is_named_and_leaves_nothing(tmp_path, options, said):
    ran = await init(tmp_path / "new", *options)
    assert ran.exit_code
    assert said in ran.stderr
    assert list(tmp_path.iterdir()) == []
