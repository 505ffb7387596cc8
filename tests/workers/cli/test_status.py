import asyncio
import json
from datetime import UTC, datetime, timedelta

from activities.events.inbox import Inbox
from activities.holds import pauses
from activities.providers.contract import Inbound, Report
from onceward.record import EventKind, State
from tests.support.world import eventually, id_of
from workers.operations import counts
from workers.operations.interruptions import mark_interrupted
from workers.operations.queues import read_queues


async def test_one_screen_tells_of_a_bad_night_also_when_redis_goes_down(world):
    await world.start({"mail": "sendgrid", "texts": "twilio", "spare": "sendgrid"})
    temporal = world.client.temporal
    world.sandbox.act_out("bad-key", provider="texts")
    world.sandbox.act_out("rate-limit", provider="spare", retry_after="900")
    sent = world.request(batch="jan", track_for=0)
    parked, frozen = (world.request(batch="jan", require_approval=True) for _ in range(2))
    await world.submit_all([sent, parked, frozen, world.request("spare"), world.request()])
    await world.submit(world.request("texts", batch="jan"))
    await world.handle(sent).result()
    await temporal.start_workflow(
        "Notification", sent, id=id_of(sent), task_queue="onceward-normal"
    )
    await temporal.start_workflow("Notification", {}, id="bad", task_queue="onceward-normal")
    await temporal.start_workflow("Notification", {}, id="lost", task_queue="onceward-urgent")
    await world.reaches(frozen, "parked")
    await world.handle(frozen).terminate()
    await pauses.pause(temporal, "pause:batch:feb", by="ann", reason="[red]wrong\x1b[2J rates")
    inbox = Inbox(world.context.store, world.context.config)
    bounce = Report(id="e1", kind=EventKind.UNDELIVERED, name="bounce", recipient="zoe@example.com")
    await inbox.add("mail", [bounce])
    await inbox.add("texts", [Inbound(id="r1", text="who is this?", author="+12025550177")])

    async def settled():
        counted = await counts.count_all(temporal)
        unmatched = await world.redis.xlen("onceward:v1:unmatched")
        numbers = [counted.states[state].count for state in (State.HELD, State.ACCEPTED)]
        return [*numbers, *counted.apart.values(), unmatched] == [2, 2, 1, 1, 1, 2]

    await eventually(settled)
    await mark_interrupted(temporal, world.database)
    await world.stop_worker()
    whole, screen, batch, events = await asyncio.gather(
        world.cli("status", "--json"),
        world.cli("status"),
        world.cli("status", "--batch", "jan", "--json"),
        world.cli("unmatched", "--json"),
    )

    status = whole.json
    assert (status["total"], status["unseen"]["count"], status["unmatched"]) == (6, 1, 2)
    assert status["states"]["parked"]["oldest_seconds"] is not None
    assert [(b["lane"], b["cause"]) for b in status["breakers"]] == [
        ("provider:texts", "account_fault")
    ]
    assert [wait["lane"] for wait in status["waits"]] == ["provider:spare"]
    assert status["receipts"][0] == {"provider": "mail", "unreported": 1, "overdue": 0}
    assert status["queues"][-1] == {
        "name": "onceward-urgent",
        "workers": 0,
        "last_poll_seconds": None,
        "unseen": 1,
    }
    for words in ("account fault", "onceward-urgent", "batch:feb", "[red]wrong", "2 unmatched"):
        assert words in screen.out
    assert "! 1 refused in the last day" in screen.out
    assert status["database"]["size_bytes"] > 0
    assert "\x1b" not in screen.out

    states = {name: one["count"] for name, one in batch.json["states"].items() if one["count"]}
    assert states.pop("accepted") == states.pop("parked") == sum(states.values()) == 1
    assert (batch.json["total"], batch.json["unseen_of_any_batch"]) == (3, 1)
    assert batch.json["apart"] == {"duplicate": 1, "refused": 0, "terminated": 1, "resent": 0}
    assert {(one["what"], one["detail"]) for one in events.json} == {
        ("bounce", ""),
        ("reply", "who is this?"),
    }

    await world.stack.redis.kill()
    no_redis = (await world.cli("status", "--json")).json
    assert (list(no_redis["errors"]), no_redis["total"]) == (["redis"], 6)
    assert no_redis["pauses"][0]["by"] == "ann"


async def test_queues_that_never_had_a_worker_and_a_temporal_that_is_down(world):
    await world.prepare()
    await world.submit(world.request(priority="critical"))
    await eventually(lambda: world.count("OncewardState IS NULL"))
    queues = await read_queues(world.client.temporal, any_unseen=True)
    assert [(one.workers, one.unseen) for one in queues] == [(0, 1), (0, 0), (0, 0), (0, 0)]

    ran = await world.cli("status", "--json", env={"TEMPORAL_NAMESPACE": "misspelt"})
    status = json.loads(ran.out)
    assert (ran.code, list(status["errors"]), status["inbox"]) == (1, ["temporal"], 0)


async def test_the_oldest_is_found_beyond_the_first_page(world, monkeypatch):
    monkeypatch.setattr(counts, "_PAGE", 3)
    monkeypatch.setattr(counts, "_PRECISION", timedelta(milliseconds=1))
    await world.prepare()
    first = world.request()
    await world.submit(first)
    started = (await world.handle(first).describe()).start_time
    await asyncio.sleep(1)
    await world.submit_all([world.request() for _ in range(10)])

    async def all_indexed():
        return await world.count("OncewardState IS NULL") == 11

    await eventually(all_indexed)
    now = datetime.now(UTC)
    monkeypatch.setattr(counts, "seconds_since", lambda moment: now - moment)
    unseen = (await counts.count_waiting(world.client.temporal)).unseen
    assert abs(unseen.oldest_seconds - (now - started)) < timedelta(milliseconds=1)
