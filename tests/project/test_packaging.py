"""Each way of installing Onceward, into an empty environment outside the checkout."""

import shutil
import sys
from pathlib import Path

import pytest

from tests.support.world import ROOT, run

UV = Path(sys.executable).with_name("uv")
SHIPPED = ["client", "workflows", "activities", "workers", "pyproject.toml", "README.md", "LICENSE"]


async def succeed(*command, **options):
    ran = await run(*command, **options)
    assert ran.code == 0, ran.err
    return ran


async def installed(folder, requirement):
    await succeed(UV, "venv", "--python", sys.executable, folder / "venv")
    python = folder / "venv/bin/python"
    await succeed(UV, "pip", "install", "-p", python, "-c", ROOT / "constraints.txt", requirement)
    return python


async def as_wheel(folder):
    await succeed(UV, "build", "--out-dir", folder / "dist", ROOT)
    return next((folder / "dist").glob("*.whl"))


async def as_git_url(folder):
    (repository := folder / "repository").mkdir()
    for name in [*SHIPPED, ".gitignore"]:
        (shutil.copytree if (ROOT / name).is_dir() else shutil.copy)(ROOT / name, repository / name)
    author = ["-c", "user.name=Test", "-c", "user.email=test@example.com"]
    for command in (["init"], ["add", "."], [*author, "commit", "--message", "Test"]):
        await succeed("git", *command, cwd=repository)
    return f"git+{repository.as_uri()}"


@pytest.mark.parametrize("package", [as_wheel, as_git_url])
async def test_the_demo_runs_once_installed(tmp_path, package):
    python = await installed(tmp_path, await package(tmp_path))
    demo = (await run(python.with_name("onceward"), "demo", "--json", cwd=tmp_path)).json
    states = [scene["record"]["state"] for scene in demo["scenes"]]
    assert states[:8] == ["accepted"] * 3 + ["rejected", "expired"] + ["accepted"] * 3
    assert states[8:] == ["rejected", "accepted", "undelivered"]
    assert [scene["received"] for scene in demo["scenes"]] == [1, 1, 1, 0, 0, 1, 1, 1, 0, 1, 1]
    render = "from workers.gateway.unsubscribe.page import page; print(page('bad_link', 404).body)"
    assert "color-scheme" in (await succeed(python, "-c", render, cwd=tmp_path)).out


async def test_the_client_installs_alone_with_nothing_of_the_service(tmp_path):
    python = await installed(tmp_path, ROOT / "client")
    probe = (
        "import importlib.util, onceward, onceward.testing;"
        "print([m for m in ('workflows', 'redis', 'httpx') if importlib.util.find_spec(m)])"
    )
    assert (await succeed(python, "-c", probe, cwd=tmp_path)).out.strip() == "[]"
