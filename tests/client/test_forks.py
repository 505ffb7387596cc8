"""The clients under servers that fork, with sends counted at the sandbox."""

import asyncio
import sys
from collections import Counter

import httpx
from celery import Celery

from tests.support.world import ROOT, eventually
from workers.local.servers import HOST, Server, free_port

IN_A_CHILD = ["inherited", "new", "inherited-async", "new-async"]
WORKED = {"forked": True, "states": ["accepted"] * 3}


def server(world, name, arguments, ready, env):
    log = world.stack.folder / f"{name}.log"

    async def is_ready():
        return ready in log.read_text()

    env = world.caller_env | {"APP_NAME": name, "PYTHONPATH": str(ROOT)} | env
    return Server([sys.executable, "-m", *arguments], log, is_ready, env)


async def under_gunicorn(world, name, env):
    address = f"{HOST}:{free_port()}"
    arguments = ["gunicorn", "--preload", "--timeout=120", f"--bind={address}"]
    env = env | {"XDG_RUNTIME_DIR": str(world.stack.folder / name)}  # for its control socket
    (world.stack.folder / name).mkdir()
    async with (
        server(world, name, [*arguments, "tests.support.forking_app:wsgi"], "Booting", env),
        httpx.AsyncClient(timeout=120, trust_env=False) as http,
    ):
        return (await http.get(f"http://{address}/")).json()


async def under_celery(world, name, env):
    arguments = ["celery", "--app=tests.support.forking_app:celery", "worker", "--pool=prefork"]
    arguments += ["--concurrency=1", "--loglevel=info", "--without-mingle", "--without-gossip"]

    def run_task():
        with Celery(broker=env["BROKER"], backend=env["BROKER"], set_as_current=False) as app:
            return app.send_task("send").get(timeout=120)

    async with server(world, name, arguments, " ready.", env):
        return await asyncio.to_thread(run_task)


async def test_clients_from_before_and_after_a_fork_send_whether_or_not_the_parent_has(world):
    await world.start()
    redis = world.tables["redis"]["url"].removesuffix("/0")
    cases = {
        "gunicorn-idle": (under_gunicorn, ""),
        "gunicorn-used": (under_gunicorn, "yes"),
        "celery-idle": (under_celery, ""),
        "celery-used": (under_celery, "yes"),
    }
    answers = await asyncio.gather(
        *(
            under(world, name, {"PARENT_SENDS": used, "BROKER": f"{redis}/{number}"})
            for number, (name, (under, used)) in enumerate(cases.items(), 1)
        )
    )
    assert answers == [WORKED] * 4
    expected = [f"{name}-{kind}" for name in cases for kind in IN_A_CHILD]
    expected += ["gunicorn-used-parent", "celery-used-parent"]
    await eventually(lambda: len(world.sandbox.received) >= len(expected))
    received = Counter(letter.to.partition("@")[0] for letter in world.sandbox.received)
    assert received == Counter(expected)
