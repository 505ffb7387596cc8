import asyncio
import json

import pytest

from activities.database.late_events import LateEvents
from tests.support.operating import cli
from tests.support.runs import reset, start_plainly
from tests.support.story import event
from tests.support.world import id_of, in_seconds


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
