"""Each example as its reader would run it, counted at the sandbox."""

import asyncio
import json
import os
import shutil
import sys
from pathlib import Path

from tests.support.world import eventually, run
from workers.local.programs import program

EXAMPLES = Path(__file__).parents[2] / "examples"
REQUEST = {
    "source": "statements",
    "key": "2027-01/c42",
    "purpose": "monthly-statement",
    "priority": "bulk",
    "channel": "email",
    "sender": "bank-mail",
    "to": "zoe@example.com",
    "content": {"subject": "Your statement", "text": "..."},
}


def with_key(world):
    return world.temporal.env | {"ONCEWARD_KEYS": f"k1={world.tables['encryption']['keys']['k1']}"}


def first_on_path(binary):
    return {"PATH": f"{Path(binary).parent}{os.pathsep}{os.environ['PATH']}"}


async def test_the_python_examples_and_the_statement_run_each_send_once(world):
    await world.prepare()
    world.tables["templates"] = {"folder": str(EXAMPLES / "statement_run" / "templates")}
    await world.start()
    env = world.stack.env | first_on_path(sys.executable)
    code, receipt, statements = await asyncio.gather(
        run(sys.executable, EXAMPLES / "login_code.py", "+12025550123", env=with_key(world)),
        run(sys.executable, EXAMPLES / "from_a_workflow.py", env=with_key(world)),
        run("sh", EXAMPLES / "statement_run" / "send.sh", "--json", env=env),
    )
    assert (code.code, receipt.code) == (0, 0), code.err + receipt.err
    assert code.out.startswith("login:sms:")
    assert receipt.out == "payments:email:receipt/p-1001 accepted\n"
    assert statements.json["new"] == 4
    await eventually(lambda: len(world.sandbox.received) == 6)
    texts = {letter.to: letter.text for letter in world.sandbox.received}
    assert texts["+12025550123"].startswith("Your Example Bank code is ")
    assert texts["sam@example.com"] == "We have payment p-1001."
    assert texts["accounts@example.com"].startswith("Dear O'Neil & Sons,")
    assert texts["zoe@example.com"].endswith("Votre solde est de 310,25\xa0$.")
    assert texts["+12025550144"] == "Ana D’Souza, your 2027-01 statement is ready."


async def test_typescript_sends_plain_and_encrypted_and_reads_the_outcome(world, tmp_path):
    env = first_on_path(await program("node"))
    folder = shutil.copytree(
        EXAMPLES / "typescript", tmp_path / "ts", ignore=shutil.ignore_patterns("node_modules")
    )
    installed = await run("npm", "install", "--no-audit", "--no-fund", cwd=folder, env=env)
    assert installed.code == 0, installed.err
    await world.start()

    async def send(key, variables):
        ran = await run("npm", "start", "--silent", "--", key, cwd=folder, env=env | variables)
        history = await world.handle(f"statements:email:{key}").fetch_history()
        start = history.events[0].workflow_execution_started_event_attributes
        return ran.json["state"], ran.json["repeated"], start.input.payloads[0].data

    plain = world.temporal.env | {"ONCEWARD_KEYS": ""}
    *outcome, stored = await send(REQUEST["key"], plain)
    assert (outcome, json.loads(stored)) == (["accepted", False], REQUEST)
    *outcome, stored = await send("sealed", with_key(world))
    assert outcome == ["accepted", False]
    assert b"zoe" not in stored
    assert (await send("sealed", plain))[:2] == ("accepted", True)
    assert world.received(REQUEST) == 2


async def test_the_temporal_cli_starts_reads_and_signals_with_default_options(world):
    await world.start()
    binary = await program("temporal")

    async def workflow(key, *arguments):
        named = ("--workflow-id", f"statements:email:{key}")
        ran = await run(binary, "workflow", *arguments, *named, env=world.temporal.env)
        assert ran.code == 0, ran.err
        return ran.out

    async def start(request):
        options = ("--type", "Notification", "--task-queue", "onceward-bulk")
        await workflow(request["key"], "start", *options, "--input", json.dumps(request))

    await start(REQUEST)
    outcome = await workflow(REQUEST["key"], "update", "execute", "--name", "outcome")
    assert "state:accepted" in outcome
    assert '"state":"accepted"' in await workflow(REQUEST["key"], "query", "--name", "status")

    await start(parked := REQUEST | {"key": "parked", "require_approval": True})
    assert "state:parked" in await workflow("parked", "update", "execute", "--name", "outcome")
    assert world.received(REQUEST) == 1
    await workflow("parked", "signal", "--name", "approve", "--input", '{"by": "ana"}')
    assert (await world.reaches(parked, "accepted")).decisions[0].by == "ana"
    assert world.received(REQUEST) == 2
