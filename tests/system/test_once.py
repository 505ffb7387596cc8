"""Keys and claims: whatever is repeated, killed or reset, the provider gets one message."""

import asyncio

import pytest
from temporalio.exceptions import WorkflowAlreadyStartedError

from onceward import KeyConflict
from tests.support.runs import reset, start_plainly
from tests.support.world import eventually, id_of, in_seconds


async def test_one_key_while_open_after_a_flush_and_after_the_close_gives_one_message(world):
    await world.start()
    first = await world.client.send(request := world.request(track_for=5))
    with pytest.raises(WorkflowAlreadyStartedError):
        await start_plainly(world, request)
    await world.redis.flushall()
    assert (await world.client.submit(request)).repeated
    await world.handle(request).result()

    repeat = await (await start_plainly(world, request)).result()
    assert repeat["state"] == "duplicate"
    assert repeat["duplicate_of"] == {"run_id": first.run_id, "state": "accepted"}
    assert (await world.client.status(id_of(request))).run_id == first.run_id
    assert (await world.client.send(request)).attempts == first.attempts
    assert len(world.sandbox.calls) == 1


@pytest.mark.parametrize("track_for", [0, 600], ids=["closed", "open"])
async def test_another_message_conflicts_but_another_spelling_does_not(world, track_for):
    await world.start()
    first = await world.client.send(request := world.request(track_for=track_for))
    for change in ({"to": "else@example.com"}, {"content": {"subject": "s", "text": "t"}}):
        with pytest.raises(KeyConflict):
            await world.client.send(request | change)
    assert (await world.client.status(id_of(request))).run_id == first.run_id
    respelt = request | {"to": f" Zoë <{request['to'].replace('example', 'EXAMPLE')}> "}
    assert (await world.client.send(respelt)).run_id == first.run_id
    assert len(world.sandbox.calls) == 1


async def test_one_key_on_two_channels_is_two_notifications(world):
    await world.start()
    for provider in ("mail", "texts"):
        assert (await world.client.send(world.request(provider, key="one"))).state == "accepted"
    assert len(world.sandbox.received) == 2


async def test_a_terminated_run_still_holds_its_key(world):
    await world.start()
    await world.client.send(request := world.request())
    await world.handle(request).terminate()
    repeat = await (await start_plainly(world, request)).result()
    assert repeat["duplicate_of"]["state"] == "accepted"
    assert (await world.client.status(id_of(request))).interrupted == "terminated"
    assert len(world.sandbox.calls) == 1


@pytest.mark.parametrize("late", [False, True], ids=["in time", "past the deadline"])
async def test_a_reset_sends_nothing_again_and_still_shows_the_send(world, late):
    await world.start()
    world.sandbox.act_out("unavailable", times=1)
    request = world.request(track_for=0, expires_at=in_seconds(6 if late else 600))
    first = await world.client.send(request)
    await asyncio.sleep(5 if late else 0)
    again = await (await reset(world, request)).result()
    assert again["state"] == "accepted"
    assert again["attempts"][-1]["provider_id"] == first.attempts[-1].provider_id
    assert (len(world.sandbox.calls), world.received(request)) == (2, 1)


async def test_sigkill_during_slow_sends_gives_unknowns_and_no_blind_resend(world):
    await world.prepare(timeout="6s", settle="1s")
    world.sandbox.act_out("slow", delay=30)
    world.sandbox.act_out("lookup-forbidden")
    worker = await world.process()
    await world.submit_all([world.request() for _ in range(50)])
    await eventually(lambda: len(world.sandbox.calls) == 50)
    await worker.kill()
    await world.start()
    await world.has(50, "review")
    assert len(world.sandbox.calls) == 50


async def test_a_call_lost_with_its_worker_and_its_claim_is_never_shown_as_cancelled(world):
    await world.prepare(timeout="2s")
    world.sandbox.act_out("take-then-hang")
    world.sandbox.act_out("lookup-forbidden")
    worker = await world.process()
    await world.submit(request := world.request())
    await eventually(lambda: world.received(request))
    await worker.kill()
    await world.redis.flushall()
    await world.handle(request).signal("abandon")
    await world.start()
    record = await world.reaches(request, "unresolved", "cancelled")
    assert (record.state, [one.code for one in record.attempts]) == (
        "unresolved",
        ["dispatch_lost"],
    )


async def test_sigterm_during_slow_sends_drains_with_no_unknown(world):
    await world.prepare()
    world.sandbox.act_out("slow", delay=5)
    world.sandbox.act_out("lookup-forbidden")
    worker = await world.process()
    await world.submit_all([world.request() for _ in range(50)])
    await eventually(lambda: len(world.sandbox.calls) == 50)
    await worker.stop()
    assert worker.process.returncode == 0
    await world.start()
    await world.has(50, "accepted")
    assert len(world.sandbox.calls) == 50


async def test_redis_read_only_and_then_empty_holds_and_then_sends_each_once(world):
    await world.start()
    scheduled = [world.request(send_at=in_seconds(3)) for _ in range(5)]
    await world.submit_all(scheduled)
    await world.has(5, "scheduled")
    await world.redis.replicaof("127.0.0.1", 0)  # a primary that cannot exist
    await world.submit_all(fresh := [world.request() for _ in range(5)])
    await world.has(10, "held")
    assert world.sandbox.calls == []
    await world.stack.redis.kill()
    for file in (world.stack.folder / "appendonlydir").iterdir():
        file.unlink()
    await world.stack.redis.start()
    await world.has(10, "accepted")
    assert [len(world.calls(request)) for request in scheduled + fresh] == [1] * 10


async def test_a_repeat_while_redis_is_down_is_a_duplicate_and_cannot_expire(world):
    await world.start({"relay": "smtp"})
    await (await start_plainly(world, request := world.request())).result()
    await world.stack.redis.kill()
    late = request | {"expires_at": in_seconds(-1)}
    assert (await (await start_plainly(world, late)).result())["state"] == "duplicate"
    assert (await world.client.status(id_of(request))).state == "accepted"


@pytest.mark.parametrize("late", [False, True], ids=["in time", "past the deadline"])
async def test_a_reset_to_a_later_task_after_a_flush_still_shows_the_send(world, late):
    await world.start({"relay": "smtp"})
    request = world.request(send_at=in_seconds(1), expires_at=in_seconds(5 if late else 600))
    await world.submit(request)
    await world.handle(request).result()
    await world.redis.flushall()
    await asyncio.sleep(4 if late else 0)
    await reset(world, request, task=1)
    record = await world.reaches(request, "accepted", "expired")
    assert (record.state, world.received(request)) == ("accepted", 1)
