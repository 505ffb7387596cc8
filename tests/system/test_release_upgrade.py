"""A release, installed from git, leaves work in every open state. Today's code finishes it."""

import asyncio
import json
import sys
from collections import Counter
from contextlib import asynccontextmanager
from datetime import UTC, datetime, timedelta
from pathlib import Path

import pytest

from activities.database.data_key import DataKeys
from activities.database.migrate import migrate
from activities.database.used_keys import UsedKeys
from activities.store.connection import Store
from onceward import State
from tests.support.operating import cli
from tests.support.records import delete_run
from tests.support.world import ROOT, eventually, id_of, run
from workers.local.servers import Server
from workers.operations.importing import records

UV = Path(sys.executable).with_name("uv")
RELEASES = {"0.1.0": "29b0173"}
PROVIDERS = {
    "mail": "sendgrid",
    "texts": "twilio",
    "locked": "postmark",
    "flaky": "mailgun",
    "unlisted": "sendgrid",
    "hooks": "webhook",
}


class Release:
    """The `onceward` command of a release, in an environment of its own."""

    def __init__(self, folder):
        self.folder, self.command = folder, folder / "venv/bin/onceward"

    async def install(self, commit):
        source = self.folder / "source"
        for command in (
            ["git", "clone", "--quiet", "--no-checkout", ROOT, source],
            ["git", "-C", source, "checkout", "--quiet", commit],
            [UV, "venv", "--python", sys.executable, self.folder / "venv"],
            [
                UV,
                "pip",
                "install",
                "-p",
                self.folder / "venv",
                "-c",
                source / "constraints.txt",
                source,
            ],
        ):
            ran = await run(*command)
            assert ran.code == 0, ran.err

    async def cli(self, world, *arguments):
        ran = await run(self.command, *arguments, env=world.stack.env, cwd=self.folder)
        assert ran.code == 0, ran.err + ran.out
        return ran

    @asynccontextmanager
    async def process(self, world, name):
        log = self.folder / f"{name}.log"

        async def is_ready():
            return " is running" in log.read_text()

        async with Server([self.command, name], log, is_ready, world.stack.env) as server:
            yield server


@pytest.fixture(params=RELEASES)
async def release(request, tmp_path):
    await (release := Release(tmp_path)).install(RELEASES[request.param])
    return release


def stores_of(world):
    store = Store.at(world.tables["redis"]["url"])
    world.exits.push_async_callback(store.close)
    return world.client.temporal, store, world.database, world.client.codec


async def listed(world, *filters):
    rows = (await cli(world, "list", "--json", *filters)).json
    return {row["workflow_id"]: row["state"] for row in rows if row["source"] != "onceward"}


async def import_in_two_goes(world, monkeypatch):
    await migrate(world.database)
    await world.database.part(DataKeys).keep_under(world.tables["encryption"]["keys"])
    monkeypatch.setattr(records, "_PAGE", 5)
    done = []

    def stop_after_a_page(imported):
        if imported.records:
            done.append(imported.records)
            raise InterruptedError

    with pytest.raises(InterruptedError):
        await records.import_records(*stores_of(world), stop_after_a_page)
    rest = await records.import_records(*stores_of(world))
    assert (rest.keys, done[0] + rest.records) == (
        0,
        await world.count("StartTime IS NOT NULL") - 1,
    )
    await records.import_records(*stores_of(world))


@pytest.mark.timeout(400)
async def test_todays_code_finishes_what_a_release_left_open(world, release, monkeypatch):
    await world.prepare(PROVIDERS, set_up=False, timeout="4s")
    sandbox, tables = world.sandbox, world.tables
    tables["providers"]["unlisted"]["settle"] = "0s"
    tables["sources"] = {"confirmed": {"confirm_to": world.request("hooks")["to"]}}
    database = tables.pop("database")  # the release knows no such table
    await release.cli(world, "setup")
    left, states = {}, {}

    async def leave(name, state, provider="mail", fault=None, **fields):
        request = left[name] = world.request(provider, **fields)
        if fault:
            sandbox.act_out(fault, to=request["to"], times=1, retry_after="25")
        await world.submit(request)
        await world.reaches(request, state)
        states[id_of(request)] = state
        return request

    def receipt(name):
        (letter,) = sandbox.received_by(left[name]["to"])
        imitation = sandbox.imitations[letter.provider]
        url = f"{world.gateway_url}/webhooks/{letter.provider}"
        return world.post(letter.provider, imitation.receipt(letter, url))

    async with release.process(world, "gateway"), release.process(world, "worker") as worker:
        sandbox.act_out("lookup-forbidden")
        sandbox.act_out("bad-key", provider="locked")
        await release.cli(world, "pause", "--batch", "march")
        await release.cli(world, "suppressions", "add", "+12025550142", "--reason", "stop")

        await leave("closed", "accepted", track_for=0)
        await world.handle(left["closed"]).result()
        await leave("bounced", "accepted", fault="bounce")
        await receipt("bounced")
        await world.reaches(left["bounced"], "undelivered")
        await leave("delivered", "accepted")
        await receipt("delivered")
        await world.reaches(left["delivered"], "delivered")
        await leave("accepted", "accepted", "texts")
        await leave("unknown", "unknown", fault="take-then-drop")
        await leave("unresolved", "unknown", fault="take-then-drop")
        await world.handle(left["unresolved"]).signal("abandon")
        await world.reaches(left["unresolved"], "unresolved")
        await leave("review, arrived", "review", "unlisted", "take-then-drop")
        await leave("review, to mark", "review", "unlisted", "take-then-drop")
        await leave("review, to approve", "review", "unlisted", "drop", source="planned")
        await leave("parked", "parked", require_approval=True, source="confirmed")
        await leave("held by a pause", "held", batch="march")
        await leave("held by an account", "held", "locked")
        await receipt("closed")  # too late for its workflow
        await world.submit(refused := world.request(sender="nobody", customer="c42"))
        await world.client.send(stopped := world.request(require_approval=True))
        await world.handle(stopped).terminate()
        await world.client.send(forgotten := world.request(track_for=0))
        await world.handle(forgotten).result()
        await delete_run(world, forgotten)
        await world.has(2, "parked")
        await eventually(lambda: world.count("ExecutionStatus = 'Failed'"))
        await world.has(3, "review")
        plan = release.folder / "approvals.plan"
        await release.cli(
            world, "replay", "--state", "review", "--source", "planned", "--save", plan
        )

        soon = datetime.now(UTC) + timedelta(seconds=20)
        await leave("scheduled", "scheduled", send_at=soon.isoformat())
        backing_off = await leave("pending", "pending", "flaky", "unavailable")
        await eventually(lambda: world.calls(backing_off))
        in_flight = await leave("killed in its call", "pending", fault="take-then-hang")
        await eventually(lambda: world.received(in_flight))
        await worker.kill()

    # The release's client, which callers may go on using, starts one that no worker has seen.
    left["unseen"] = world.request()
    (rows := release.folder / "unseen.jsonl").write_text(json.dumps(left["unseen"]))
    await release.cli(world, "send", "--file", rows)
    assert not any(world.received(left[name]) for name in ("scheduled", "pending", "unseen"))

    tables["database"] = database
    assert (await world.cli("check-upgrade", "--json")).json["failures"] == {}
    await world.redis.delete(f"onceward:v1:key:{id_of(left['bounced'])}")
    assert "onceward setup" in (await world.cli("worker")).err
    await import_in_two_goes(world, monkeypatch)
    assert (await world.cli("setup")).code == 0
    states |= {id_of(left[name]): "delivered" for name in ("closed", "delivered")}
    states |= {id_of(left["bounced"]): "undelivered", id_of(left["unresolved"]): "unresolved"}
    states |= {id_of(refused): "refused", id_of(stopped): "terminated"}
    found = await listed(world)
    if datetime.now(UTC) > soon and found[id_of(left["scheduled"])] == "pending":
        states[id_of(left["scheduled"])] = "pending"  # its time has come, on a slow machine
    assert found == states | {id_of(left["unseen"]): "pending"}
    assert await listed(world, "--customer", "c42") == {id_of(refused): "refused"}
    assert await listed(world, "--to", left["parked"]["to"]) == {id_of(left["parked"]): "parked"}
    keys = world.database.part(UsedKeys)
    assert (await keys.find(id_of(forgotten), 60)).state == "accepted"
    assert await keys.find(id_of(left["bounced"]), 60)
    assert await keys.find(id_of(refused), 60) is None

    await world.start(gateway=True)
    marked = left["review, to mark"]
    await world.client.mark_sent(id_of(marked), by="ana")

    async def is_followed():
        await records.follow_imported(*stores_of(world))
        return await listed(world, "--key", marked["key"]) == {id_of(marked): "accepted"}

    await eventually(is_followed)
    assert (await world.cli("replay", "--plan", plan, "--apply", "--yes")).code == 0
    await world.reaches(left["review, to approve"], "accepted")
    sandbox.recover()
    assert (await world.cli("resume", "--batch", "march")).code == 0
    assert (await world.client.approve(id_of(left["parked"]), by="ana")).applied
    for name in ("accepted", "unknown", "unresolved"):
        await receipt(name)

    ends = dict.fromkeys(left, State.ACCEPTED) | {"bounced": State.UNDELIVERED}
    ends |= dict.fromkeys(("delivered", "accepted", "unknown", "unresolved"), State.DELIVERED)
    await asyncio.gather(*(world.reaches(left[name], state) for name, state in ends.items()))
    assert {name: world.received(request) for name, request in left.items()} == dict.fromkeys(
        left, 1
    )

    repeat = await world.client.temporal.execute_workflow(
        "Notification", left["closed"], id=id_of(left["closed"]), task_queue="onceward-normal"
    )
    assert (repeat["state"], world.received(left["closed"])) == ("duplicate", 1)
    for blocked in (
        world.request(to=left["bounced"]["to"]),
        world.request("texts", to="+12025550142"),
    ):
        assert (await world.client.send(blocked)).code == "suppressed"

    assert await records.import_records(*stores_of(world)) == records.Imported()

    def confirmations():
        return Counter(one.provider for one in sandbox.received)["hooks"]

    await eventually(lambda: confirmations() == 2)  # parked, and then accepted
