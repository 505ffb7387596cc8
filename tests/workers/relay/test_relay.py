import asyncio
import json
import os
import re
from datetime import UTC, datetime, timedelta

import pytest
from prometheus_client import REGISTRY

from activities.database.outbox import Changes, OutboxTable, Room
from activities.settings.file import validate
from activities.settings.loaded import LoadedSettings
from onceward import Priority
from onceward.codec import new_key
from tests.support.files import files_received, mail_with
from tests.support.outbox import Application
from tests.support.world import ROOT, eventually, id_of
from workers.relay import relay
from workers.relay.relay import run_relay


async def application(world):
    """Its outbox shares the service's database, which spares the test a second one."""
    await world.start()
    return Application(world.database_url, world.tables["encryption"]["keys"])


def gauge(name, **labels):
    return REGISTRY.get_sample_value(f"onceward_outbox_{name}", {"outbox": "shop", **labels})


def change_settings(world):
    world.context.config = LoadedSettings(validate(world.tables))
    world.exits.push_async_callback(world.context.config.close)


@pytest.mark.databases
async def test_bad_stale_and_locked_rows_block_nothing_and_can_be_mended(world, monkeypatch):
    monkeypatch.setattr(relay, "MEASURE_SECONDS", 0.1)
    app = await application(world)
    long_ago = datetime.now(UTC) - timedelta(minutes=6)
    good, plain, waited, locked = (world.request() for _ in range(4))
    stale, no_sender = world.request("texts", priority="critical"), world.request(sender="new")
    await world.submit(used := world.request())

    app.add(no_sender, world.request(to="secret"), used | {"to": "secret@example.com"})
    app.insert(request='{"secret')
    app.add(world.request(), keys={"k1": new_key()})
    app.add(locked, keys=(new_keys := {"k9": new_key()}))
    app.insert(request=json.dumps(stale), priority="critical", created_at=long_ago)
    app.insert(request=json.dumps(waited), created_at=long_ago)
    app.insert(request=json.dumps(plain))
    app.add(good, good, used)

    async with run_relay(world.context, app.url, "shop"):
        await eventually(lambda: gauge("set_aside") == 5 and gauge("rows", priority="normal") == 1)
        assert gauge("missing_key") == 1
        assert gauge("oldest_age_seconds", priority="normal") > 0
        assert gauge("oldest_age_seconds", priority="critical") == 0
        watched = "".join(path.read_text() for path in ROOT.glob("deploy/[pg]r*/*"))
        exported = {family.name for family in REGISTRY.collect()}
        assert set(re.findall(r"onceward_outbox_\w+", watched)) <= exported

        await world.reaches(stale, "expired")
        assert (await world.reaches(waited, "accepted")).deadline == long_ago + timedelta(hours=72)
        listed = (await world.cli("relay", "--outbox", app.url, "list", "--json")).json
        assert [row["cause"].split()[0] for row in listed] == [
            *("sender:", "to:", "key:", "request:", "request:", "waits")
        ]
        assert listed[0]["workflow_id"] == id_of(no_sender)
        assert "secret" not in json.dumps(listed)

        world.tables["senders"]["new"] = world.tables["senders"]["bank-mail"]
        world.tables["encryption"]["keys"] |= new_keys
        change_settings(world)
        retried, discarded = await asyncio.gather(
            world.cli("relay", "retry", 1, "--outbox", app.url),
            world.cli("relay", "discard", 2, 3, 4, 5, 99, env={"ONCEWARD_OUTBOX_URL": app.url}),
        )
        assert (retried.code, retried.out) == (0, "Put back in line: 1\n")
        assert (discarded.code, discarded.out) == (1, "Discarded: 4\n")
        await eventually(lambda: app.count() == 0)

    sent = [good, plain, waited, locked, no_sender, used]
    for request in sent:
        await world.reaches(request, "accepted")
    assert sorted(one.to for one in world.sandbox.received) == sorted(one["to"] for one in sent)


async def test_what_only_sqlite_would_store_and_a_forbidden_plain_row_are_set_aside(
    world, tmp_path
):
    await world.start()
    keys, url = world.tables["encryption"]["keys"], f"sqlite:///{tmp_path}/shop.db"
    world.tables["encryption"]["require"] = True
    change_settings(world)
    async with run_relay(world.context, url):
        await eventually(lambda: gauge("up") == 0)  # the application has not yet migrated
    app = Application(url, keys)
    app.add(world.request(), world.request(), good := world.request())
    app.sql("UPDATE onceward_outbox SET created_at = 'yesterday' WHERE id = 1")
    app.sql("UPDATE onceward_outbox SET request = CAST(x'ff00fe' AS TEXT) WHERE id = 2")
    app.insert(request=json.dumps(world.request()))
    async with run_relay(world.context, url):
        await eventually(lambda: app.count("cause IS NULL") == 0)
    created_at, undecryptable, plain = app.sql("SELECT cause FROM onceward_outbox ORDER BY id")
    assert created_at.cause.startswith("created_at: ")
    assert "does not decrypt" in undecryptable.cause
    assert "encryption.require" in plain.cause
    await world.reaches(good, "accepted")


@pytest.mark.databases
async def test_relays_take_different_rows_critical_first_and_a_series_in_order(database_url):
    app = Application(database_url, {})
    code = {"source": "a", "purpose": "b", "channel": "sms", "to": "+12025550142"}
    code |= {"content": {"text": "1"}, "priority": "critical", "supersedes": "code"}
    for priority in ("bulk", "normal"):
        app.add(*(code | {"key": "k", "priority": priority, "supersedes": None} for _ in range(20)))
    app.add(code | {"key": "old"}, code | {"key": "new", "to": "+1 202 555 0142"})

    async def take(table, changes=None, size=10**6):
        rooms = dict.fromkeys(Priority, Room(10, size))
        return [row.id for row in await table.exchange(changes or Changes(), rooms, [])]

    async with OutboxTable(database_url) as one, OutboxTable(database_url) as other:
        first, second = await asyncio.gather(take(one), take(other))
        assert sorted(first + second) == list(range(21, 42))
        assert await take(one, Changes(started=[41, *range(21, 41)]), size=1) == [42, 1]


async def test_a_code_overtakes_a_backlog(world):
    await world.prepare()
    app = Application(world.database_url, world.tables["encryption"]["keys"])
    app.add(*(world.request(priority="bulk") for _ in range(2000)))
    async with world.stack.context() as context, run_relay(context, app.url):
        await eventually(lambda: app.count() < 2000)
        app.add(code := world.request("texts", priority="critical"))
        await eventually(lambda: app.count("priority = 'critical'") == 0)
    assert await world.handle(code).describe()
    assert app.count() > 0


async def test_a_mail_too_large_for_temporal_arrives_whole(world):
    app, data = await application(world), os.urandom(2_000_000)
    app.add(request := world.request(content=mail_with(data)))
    async with run_relay(world.context, app.url):
        await eventually(lambda: app.count("cause IS NULL") == 0)
    await world.reaches(request, "accepted")
    assert files_received(world, request["to"]) == [[data]]
