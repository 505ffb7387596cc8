"""The Django example as its reader would run it, counted at the sandbox."""

import shutil
import sys

from tests.support.outbox import Application
from tests.support.world import ROOT, eventually, run
from workers.relay.relay import run_relay

RESET_TWICE = """
from django.test import Client
assert Client(SERVER_NAME="localhost").get("/accounts/password_reset/").status_code == 200
for _ in range(2):
    page = Client(SERVER_NAME="localhost").post("/accounts/password_reset/", {"email": "%s"})
    assert page.status_code == 302
assert Client(SERVER_NAME="localhost").get(page.url).status_code == 200
"""


async def test_a_committed_order_and_two_password_resets_are_each_sent_once(world, tmp_path):
    await world.start()
    left_out = shutil.ignore_patterns("shop.db*", ".onceward")
    folder = shutil.copytree(ROOT / "examples/django_shop", tmp_path / "shop", ignore=left_out)
    env = {"ONCEWARD_KEYS": f"k1={world.tables['encryption']['keys']['k1']}"}

    async def manage(*arguments, code=0):
        ran = await run(sys.executable, "manage.py", *arguments, cwd=folder, env=env)
        assert ran.code == code, ran.err

    await manage("migrate")
    async with run_relay(world.context, url := f"sqlite:///{folder}/shop.db"):
        await manage("order", "sam@example.com", "+12025550143", "--declined", code=1)
        await manage("order", "zoe@example.com", "+12025550142")
        await manage("shell", "--command", RESET_TWICE % "zoe@example.com")
        await eventually(lambda: Application(url).count() == 0)
    await world.has(4, "accepted")
    assert sorted((one.to, one.subject or one.text) for one in world.sandbox.received) == [
        ("+12025550142", "We have your order 1."),
        ("zoe@example.com", "Order 1"),
        *[("zoe@example.com", "Password reset on localhost")] * 2,
    ]
