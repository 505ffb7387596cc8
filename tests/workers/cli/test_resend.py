import asyncio
import json
import sqlite3
from contextlib import closing

import pytest
from temporalio.client import WorkflowFailureError

from activities.database.engine import sqlite_file
from activities.database.late_events import LateEvents
from activities.store.connection import Store
from onceward import NoAnswer
from tests.support.operating import cli
from tests.support.runs import reset, start_plainly
from tests.support.story import event
from tests.support.world import eventually, id_of, in_seconds
from workers.operations.importing.records import import_records, start_over
from workers.operations.resending import Resender


async def closed(world, **fields):
    await world.submit(request := world.request(**fields))
    await world.handle(request).result()
    return request


async def expired(world, **fields):
    return await closed(world, expires_at=in_seconds(-1), **fields)


async def resend(world, request):
    ran = await cli(world, "resend", id_of(request), "--by=ana", "--reason=mended", "--json")
    answer = json.loads(ran.out)
    assert ran.code == (0 if answer["applied"] else 1)
    return answer


@pytest.mark.databases
async def test_a_resend_sends_once_under_its_own_key_whatever_is_repeated(world):
    await world.start({"relay": "smtp"})
    request = await expired(world, priority="critical")
    first = await world.client.status(id_of(request))
    assert (await (await start_plainly(world, request)).result())["state"] == "duplicate"

    assert (await resend(world, request))["state"] == "accepted"
    await world.handle(request).result()
    assert (await resend(world, request))["cause"] == "it is accepted"
    shown = (await cli(world, "show", id_of(request), "--json")).json
    assert shown["state"] == "accepted"
    assert [shown["resend"][name] for name in ("of", "by", "reason")] == [
        first.reference,
        "ana",
        "mended",
    ]

    await world.redis.flushall()
    stale_decision = {"onceward_resend": shown["resend"]}
    for memo in (None, stale_decision):
        repeat = await (await start_plainly(world, request, memo=memo)).result()
        assert repeat["duplicate_of"] == {"run_id": shown["run_id"], "state": "accepted"}
    assert world.received(request) == 1


async def test_a_resend_checks_opt_outs_late_events_and_newer_messages_again(world):
    await world.start({"relay": "smtp"})
    opted_out, arrived = await expired(world), await expired(world)
    old = await expired(world, supersedes="balance")
    await closed(world, to=old["to"], supersedes="balance")
    await cli(world, "suppressions", "add", opted_out["to"], "--reason", "bounce")
    reference = (await world.client.status(id_of(arrived))).reference
    await world.database.part(LateEvents).add(reference, [event("delivered")])

    assert (await resend(world, opted_out))["reason"] == "suppressed: bounce"
    assert (await resend(world, arrived))["cause"] == "it is now delivered"
    assert (await resend(world, old))["state"] == "cancelled"
    await world.handle(old).result()
    assert "replaced" in (await resend(world, old))["cause"]
    assert len(world.sandbox.calls) == 1

    await cli(world, "suppressions", "remove", opted_out["to"])
    await world.handle(opted_out).result()
    assert (await resend(world, opted_out))["state"] == "accepted"


async def test_a_replay_resends_the_unsent_once_and_never_a_critical_one(world, tmp_path):
    await world.start({"relay": "smtp"})
    world.sandbox.act_out("refuse", times=1)
    wanted = [await closed(world), await expired(world)]
    code = await expired(world, priority="critical")
    states, plan = ("--state=rejected", "--state=expired"), tmp_path / "resend.plan"
    seen = (await cli(world, "replay", *states, "--save", plan, "--json")).json
    assert (seen["count"], seen["left_out"]) == (2, {"critical": 1})

    # An edited plan is no way round the rule.
    edited = plan.read_text().replace('"critical"', '"normal"').replace(',"left_out":"normal"', "")
    plan.write_text(edited)
    apply = ("replay", "--plan", plan, "--apply", "--yes", "--json")
    result = (await cli(world, *apply)).json["result"]
    assert (result["applied"], result["skipped"]) == (2, {"critical": 1})
    await asyncio.gather(*(world.handle(request).result() for request in wanted))
    next(tmp_path.glob("*.done")).unlink()
    assert (await cli(world, *apply)).json["result"]["applied"] == 0
    again = (await cli(world, "replay", *states, "--json")).json
    assert (again["count"], again["left_out"]) == (0, {"critical": 1})
    assert [one["total"] for one in (await cli(world, "report", "--json")).json] == [3]
    assert [world.received(one) for one in (*wanted, code)] == [1, 1, 0]


async def test_a_cancelled_one_stays_cancelled_after_a_reset_until_it_is_resent(world):
    await world.start({"relay": "smtp"})
    await world.submit(request := world.request(send_at=in_seconds(3)))
    await world.reaches(request, "scheduled")
    await world.handle(request).cancel()
    await world.handle(request).result()
    await world.redis.flushall()
    record = await (await reset(world, request)).result()
    assert (record["state"], record["reason"]) == ("cancelled", "abandoned by Temporal's Cancel")
    assert world.sandbox.calls == []
    assert (await resend(world, request))["applied"]
    await world.reaches(request, "accepted")
    assert world.received(request) == 1


async def states_of(world, request):
    rows = (await cli(world, "list", "--json", "--key", request["key"])).json
    return [row["state"] for row in rows]


async def is_indexed(world, request, state):
    query = f"WorkflowId = '{id_of(request)}' AND OncewardState = '{state}'"
    return await eventually(lambda: world.count(query))


async def test_a_database_from_before_a_resend_allows_no_second_one(world):
    await world.start({"relay": "smtp"})
    if not (file := sqlite_file(world.database.url)):
        pytest.skip("it copies a SQLite file")
    request = await expired(world)
    with closing(sqlite3.connect(file)) as live, closing(sqlite3.connect(":memory:")) as backup:
        live.backup(backup)
        await resend(world, request)
        await world.handle(request).result()
        backup.backup(live)
    await world.redis.flushall()
    await (await start_plainly(world, request)).result()
    await is_indexed(world, request, "accepted")
    assert (await resend(world, request))["cause"] == "it is accepted"

    store = Store.at(world.tables["redis"]["url"])
    world.exits.push_async_callback(store.close)
    await start_over(world.database)
    await import_records(world.client.temporal, store, world.database, world.client.codec)
    assert await states_of(world, request) == ["accepted", "resent"]
    repeat = await (await start_plainly(world, request)).result()
    assert (repeat["duplicate_of"]["state"], world.received(request)) == ("accepted", 1)


@pytest.mark.parametrize("task", [0, 1])
async def test_a_reset_of_the_earlier_run_sends_nothing_and_changes_no_record(world, task):
    await world.start({"relay": "smtp"})
    world.sandbox.act_out("refuse", times=1)
    await world.submit(request := world.request(require_approval=True))
    await world.reaches(request, "parked")
    await world.client.approve(id_of(request), by="ana")
    first = await world.reaches(request, "rejected")
    await world.handle(request).result()
    await resend(world, request)
    await world.client.approve(id_of(request), by="ana")
    await world.handle(request).result()

    await world.redis.flushall()
    await (await reset(world, request, task, first.run_id)).result()
    assert world.received(request) == 1
    assert await states_of(world, request) == ["accepted", "resent"]
    shown = (await cli(world, "show", id_of(request), "--json")).json
    assert (shown["state"], shown["notes"]) == ("accepted", [])


async def test_a_resend_that_was_refused_or_terminated_unread_strands_no_key(world):
    await world.start({"relay": "smtp"})
    refused, terminated = await expired(world), await expired(world)
    await world.redis.flushall()
    with pytest.raises(WorkflowFailureError):
        await (await start_plainly(world, refused | {"sender": "nobody"})).result()
    await world.stop_worker()
    resender = Resender(world.client, by="ana", reason=None, timeout=0.5)
    with pytest.raises(NoAnswer):
        await resender.resend(await world.client.status(id_of(terminated)))
    await world.handle(terminated).terminate()
    await world.start_worker()
    for request in (refused, terminated):
        await is_indexed(world, request, "expired")
        assert (await resend(world, request))["applied"]
        await world.handle(request).result()
        assert world.received(request) == 1


async def test_a_resend_counts_on_in_confirmations_and_respects_its_fallback(world):
    await world.prepare({"relay": "smtp", "other": "smtp", "hooks": "webhook"})
    world.tables["sources"] = {"confirmed": {"confirm_to": world.request("hooks")["to"]}}
    await world.start()

    async def fell_back(refusals):
        request = world.request()
        fallback = {name: request[name] for name in ("channel", "to", "content")}
        request["fallback"] = fallback | {"sender": "bank-other"}
        world.sandbox.act_out("refuse", to=request["to"], times=refusals)
        await world.submit(request)
        fallback_id = (await world.handle(request).result())["fallback"]["workflow_id"]
        await world.handle(fallback_id).result()
        return request, fallback_id

    request, _ = await fell_back(refusals=1)
    assert (await resend(world, request))["cause"] == "its fallback on the same channel is accepted"
    assert world.received(request) == 1

    request, fallback_id = await fell_back(refusals=4)
    await resend(world, request)
    record = await world.handle(request).result()
    assert (record["state"], record["fallback"]) == ("rejected", None)
    in_bulk = ("--state=rejected", "--key", request["key"], "--apply", "--yes", "--json")
    result = (await cli(world, "replay", *in_bulk)).json["result"]
    assert (result["applied"], result["skipped"]) == (1, {"fell_back": 1})
    await world.handle(fallback_id).result()
    await resend(world, request)
    await world.handle(request).result()
    assert "the first notification is accepted" in (await resend(world, fallback_id))["cause"]
    assert world.received(request) == 1

    world.sandbox.act_out("refuse", provider="relay", times=1)
    await resend(world, await closed(world, source="confirmed"))

    def sequences():
        told = [json.loads(one.text) for one in world.sandbox.received if one.provider == "hooks"]
        return len(told) == 2 and {one["state"]: one["sequence"] for one in told}

    told = await eventually(sequences)
    assert told["accepted"] > told["rejected"]
