import asyncio
import json

from tests.support.operating import QUICK_REVIEW, cli, in_review
from tests.support.world import id_of
from workers.operations.backlog import applying


async def test_each_decision_says_whether_it_applied(world):
    await world.start(**QUICK_REVIEW)
    lost, arrived, unwanted = await asyncio.gather(
        in_review(world), in_review(world, "take-then-drop"), in_review(world)
    )

    stale = await cli(world, "approve", id_of(lost), "--attempt", 7)
    assert (stale.code, len(world.calls(lost))) == (1, 1)
    assert "did not apply" in stale.out
    assert "the latest is 1" in stale.out
    world.sandbox.act_out("drop", to=lost["to"], times=1)
    first = await cli(world, "approve", id_of(lost), "--by", "ana", "--reason", "not in the log")
    assert first.code == 0
    record = await world.reaches(lost, "review")
    assert (record.decisions[-1].by, record.decisions[-1].reason) == ("ana", "not in the log")
    assert record.attempts[1].permit.by == "ana"
    blind = await cli(world, "approve", id_of(lost))
    assert blind.code == 1
    assert "already approved by ana" in blind.out
    assert (await cli(world, "approve", id_of(lost), "--attempt", 2, "--json")).json["applied"]
    await world.reaches(lost, "accepted")

    marked = (await cli(world, "mark-sent", id_of(arrived), "--json")).json
    assert (marked["applied"], marked["state"]) == (True, "accepted")
    late = await cli(world, "abandon", id_of(arrived), "--json")
    assert (late.code, json.loads(late.out)["cause"]) == (1, "wrong state: it is accepted")
    assert "now unresolved" in (await cli(world, "abandon", id_of(unwanted))).out
    assert (await cli(world, "approve", id_of(unwanted))).code == 1

    assert [len(world.calls(one)) for one in (lost, arrived, unwanted)] == [3, 1, 1]
    assert [world.received(one) for one in (lost, arrived, unwanted)] == [1, 1, 0]


async def test_a_decision_that_nothing_can_take_is_never_reported_as_applied(world, monkeypatch):
    await world.start()
    closed, terminated, waiting = (world.request(require_approval=True) for _ in range(3))
    await asyncio.gather(*map(world.client.send, (closed, terminated, waiting)))
    assert "now cancelled" in (await cli(world, "abandon", id_of(closed))).out
    await world.handle(closed).result()
    await world.handle(terminated).terminate()
    for arguments, said in {
        ("approve", id_of(closed)): "closed as cancelled",
        ("approve", id_of(terminated)): "terminated while parked",
        ("approve", "statements:email:none"): "no notification with the id",
        ("approve", id_of(waiting), "--reason", "\udcff"): "UTF-8",
        ("abandon", "", "--apply", "--yes"): "the ID is empty",
        ("abandon", id_of(waiting), "--batch", "b"): "without filters",
    }.items():
        ran = await cli(world, *arguments)
        assert ran.code != 0
        assert said in ran.out + ran.err

    await world.stop_worker()
    monkeypatch.setattr(applying, "ANSWER_SECONDS", 0.5)
    unheard = await cli(world, "approve", id_of(waiting))
    assert (unheard.code, world.sandbox.calls) == (1, [])
    assert "the decision is stored" in unheard.err
    await world.start_worker()
    await world.reaches(waiting, "accepted")
    assert len(world.sandbox.calls) == 1
