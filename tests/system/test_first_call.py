"""A call inside the first workflow task is never made again, whatever becomes of that task."""

import asyncio
import json
import signal
from datetime import timedelta

import pytest
from temporalio.api.enums.v1 import EventType

from activities.database.record_reader import RecordReader
from activities.database.used_keys import UsedKeys
from tests.support.operating import QUICK_REVIEW, in_review
from tests.support.runs import reset, start_plainly
from tests.support.world import ROOT, eventually, id_of, in_seconds
from workers.local.servers import python_process
from workers.operations.interruptions import mark_interrupted

COUNT = 5
COMPLETED = EventType.EVENT_TYPE_WORKFLOW_TASK_COMPLETED
TIMED_OUT = EventType.EVENT_TYPE_WORKFLOW_TASK_TIMED_OUT
# The SDK ends a task and asks for another, its heartbeat, after four fifths of this.
TASK_TIMEOUT = timedelta(seconds=4)


async def prepare(world, timeout="5s"):
    """A relay has no log and sends no events, so only Onceward's own marks can stop a repeat."""
    await world.prepare({"relay": "smtp"}, timeout=timeout, settle="0s", on_unknown="review")


async def start_calls(world, fault="take-then-hang", **rule):
    world.sandbox.act_out(fault, times=COUNT, **rule)
    requests = [world.request(priority="critical") for _ in range(COUNT)]
    for request in requests:
        await start_plainly(world, request, task_timeout=TASK_TIMEOUT)
    await eventually(lambda: len(world.sandbox.calls) == COUNT)
    return requests


async def ends(world, requests):
    """The states that they come to rest in, and the copies that the provider took."""
    records = [await world.reaches(one, "review", "accepted", "unresolved") for one in requests]
    return {record.state for record in records}, len(world.sandbox.received)


async def events_of(world, request):
    return (await world.handle(request).fetch_history()).events


async def regular_activities(world, request):
    events = await events_of(world, request)
    names = (one.activity_task_scheduled_event_attributes.activity_type.name for one in events)
    return list(filter(None, names))


async def local_activities(world, request):
    markers = (one.marker_recorded_event_attributes for one in await events_of(world, request))
    return {
        json.loads(one.details["data"].payloads[0].data)["activity_type"]: json.loads(
            one.details["result"].payloads[0].data
        )
        for one in markers
        if "result" in one.details
    }


async def has(world, request, kind):
    return any(one.event_type == kind for one in await events_of(world, request))


async def past_the_heartbeat(world, requests):
    for request in requests:
        await eventually(lambda request=request: has(world, request, COMPLETED))


async def worker_with(world, rule):
    if rule is None:
        return await world.start()
    env = world.stack.env | {"PYTHONPATH": str(ROOT)}
    log = world.stack.folder / f"{rule}.log"
    worker = python_process(["tests.support.weakened_worker", rule], log, env)
    return await world.exits.enter_async_context(worker)


async def test_the_history_of_one_task_shows_the_call_and_how_it_ended(world):
    await prepare(world)
    await world.start()
    await (await start_plainly(world, request := world.request())).result()
    kinds = [one.event_type for one in await events_of(world, request)]
    assert kinds.count(EventType.EVENT_TYPE_WORKFLOW_TASK_STARTED) == 1
    assert await regular_activities(world, request) == []
    attempt = (await local_activities(world, request))["admit"]["first_call"]["result"]["attempt"]
    assert (attempt["provider"], attempt["outcome"]) == ("relay", "accepted")
    assert world.received(request) == 1


@pytest.mark.parametrize(
    ("late", "rule", "expected"),
    [
        (False, None, ({"review"}, COUNT)),
        (True, None, ({"review"}, COUNT)),
        (False, "none", ({"accepted"}, 2 * COUNT)),
        (True, "length alone", ({"accepted"}, 2 * COUNT)),
    ],
    ids=["at once", "past the heartbeat", "control: no rule", "control: the length alone"],
)
async def test_the_worker_is_killed_and_redis_flushed(world, late, rule, expected):
    await prepare(world, "8s" if late else "5s")
    worker = await worker_with(world, "whole")
    requests = await start_calls(world)
    if late:
        await past_the_heartbeat(world, requests)
    await worker.kill()
    await world.redis.flushall()
    await worker_with(world, rule)
    assert await ends(world, requests) == expected


async def test_the_worker_is_frozen_redis_flushed_and_the_worker_resumed(world):
    await prepare(world)
    worker = await worker_with(world, "whole")
    requests = await start_calls(world)
    worker.process.send_signal(signal.SIGSTOP)
    try:
        await world.redis.flushall()
        for request in requests:
            await eventually(lambda request=request: has(world, request, TIMED_OUT))
    finally:
        worker.process.send_signal(signal.SIGCONT)
    assert await ends(world, requests) == ({"review"}, COUNT)


async def test_it_closes_redis_is_flushed_and_it_is_reset(world):
    await prepare(world, "1s")
    await world.start()
    requests = await start_calls(world, "slow", delay=0)
    await start_plainly(world, scheduled := world.request(send_at=in_seconds(1)))
    requests.append(scheduled)  # it makes no first call, so only its record tells of its call
    for request in requests:
        await world.handle(request).result()
    await world.redis.flushall()
    for request in requests:
        await reset(world, request)
    assert await ends(world, requests) == ({"review"}, COUNT + 1)


async def test_it_is_cancelled_during_the_call(world):
    await prepare(world)
    await world.start()
    requests = await start_calls(world, "slow", delay=2)
    await asyncio.gather(*(world.handle(request).cancel() for request in requests))
    assert await ends(world, requests) == ({"accepted"}, COUNT)


async def test_temporal_is_killed_during_the_call_and_redis_flushed(own_world):
    await prepare(world := own_world)
    await world.process()
    requests = await start_calls(world, "slow", delay=2)
    await world.temporal.server.kill()
    await world.redis.flushall()
    await world.temporal.server.start()
    assert await ends(world, requests) == ({"accepted"}, COUNT)


async def test_a_call_that_outlives_its_task_is_waited_for(world):
    await prepare(world, "8s")
    worker = await world.process()
    world.sandbox.act_out("slow", delay=1)
    await start_plainly(world, request := world.request(), task_timeout=timedelta(seconds=2))
    await eventually(lambda: world.calls(request))
    worker.process.send_signal(signal.SIGSTOP)
    try:
        # These use up the frozen worker's polls, each of which would swallow the task again.
        await world.submit_all([world.request(require_approval=True) for _ in range(10)])
        await world.start()
        await eventually(lambda: local_activities(world, request))
    finally:
        worker.process.send_signal(signal.SIGCONT)
    record = await world.reaches(request, "accepted", "review")
    assert [one.state for one in record.timeline] == ["pending", "accepted"]
    assert world.received(request) == 1


@pytest.mark.parametrize("early", ["a signal", "three signals", "a delay and an update"])
async def test_a_history_that_is_long_for_a_harmless_reason_leaves_no_doubt(world, early):
    await prepare(world)
    delay = timedelta(seconds=1) if "delay" in early else None
    run = await start_plainly(world, request := world.request(), start_delay=delay)
    for _ in range({"a signal": 1, "three signals": 3}.get(early, 0)):
        await run.signal("no such signal")
    outcome = asyncio.create_task(world.client.outcome(id_of(request)))
    await world.start()
    assert [one.state for one in (await outcome).timeline] == ["pending", "accepted"]
    assert world.received(request) == 1


async def test_a_task_that_is_lost_before_its_claim_leaves_no_doubt(world):
    await prepare(world)
    worker = await world.process()
    await world.client.send(world.request())
    await asyncio.sleep(1)  # Redis must be older than the task by more than the clocks' skew
    worker.process.send_signal(signal.SIGSTOP)
    await start_plainly(world, request := world.request(), task_timeout=TASK_TIMEOUT)
    await eventually(lambda: has(world, request, TIMED_OUT))
    await worker.kill()
    await world.start()
    record = await world.reaches(request, "accepted", "review")
    assert (record.state, len(record.attempts), world.received(request)) == ("accepted", 1, 1)


@pytest.mark.parametrize("then", ["Redis is down", "its sender is gone"])
async def test_a_lost_call_is_not_shown_as_unsent_if_admission_now_fails(world, then):
    await prepare(world)
    worker = await world.process()
    world.sandbox.act_out("take-then-hang")
    await start_plainly(world, request := world.request(), task_timeout=TASK_TIMEOUT)
    await eventually(lambda: world.received(request))
    await worker.kill()
    if then == "its sender is gone":
        world.tables["senders"]["renamed"] = world.tables["senders"].pop("bank-relay")
    await world.start()
    if then == "Redis is down":
        await world.stack.redis.kill()
    await world.reaches(request, "held")
    await world.handle(request).signal("abandon")
    assert (await world.reaches(request, "unresolved", "cancelled")).state == "unresolved"


@pytest.mark.parametrize("priority", ["normal", "critical"])
async def test_a_run_that_is_terminated_during_the_call_keeps_its_key_through_a_flush(
    world, priority
):
    await prepare(world, "30s")
    await world.start()
    world.sandbox.act_out("take-then-hang", times=1)
    run = await start_plainly(world, request := world.request(priority=priority))
    await eventually(lambda: world.received(request))
    await run.terminate()
    await eventually(lambda: world.database.part(UsedKeys).find(id_of(request), 5), seconds=20)
    await world.redis.flushall()
    assert (await world.client.status(id_of(request))).interrupted == "terminated"
    assert (await (await start_plainly(world, request)).result())["state"] == "duplicate"
    assert len(world.sandbox.calls) == 1
    await world.sandbox.__aexit__()


async def test_hanging_first_calls_leave_slots_for_other_providers_and_for_signals(
    world, monkeypatch
):
    monkeypatch.setattr("activities.sending.first_call.FIRST_CALLS_AT_ONCE", 6)
    monkeypatch.setattr("workers.worker.FIRST_CALLS_AT_ONCE", 6)
    monkeypatch.setattr("workers.worker._SPARE_SLOTS", 12)
    await world.start(timeout="30s")
    await world.client.send(parked := world.request("texts", require_approval=True))
    world.sandbox.act_out("hang", provider="mail")
    await world.submit_all(hanging := [world.request("mail") for _ in range(20)])
    await eventually(lambda: len(world.sandbox.calls) >= len(hanging))
    await world.handle(parked).signal("approve")
    for request in (parked, await world.submit(world.request("texts"))):
        await world.reaches(request, "accepted")
    assert await world.count("OncewardState = 'unknown'") == 0  # so they were hanging all along
    await world.sandbox.__aexit__()


async def test_a_first_call_that_would_wait_for_the_rate_is_left_to_a_dispatch(world):
    await world.prepare({"relay": "smtp"}, rate="2/s")
    await world.start()
    await world.submit_all(requests := [world.request() for _ in range(3)])
    await world.has(3, "accepted")
    assert "dispatch" in [name for one in requests for name in await regular_activities(world, one)]
    assert len(world.sandbox.calls) == 3


async def test_a_first_call_that_ends_after_its_run_was_terminated_leaves_it_marked(world):
    await prepare(world, "4s")
    await world.start()
    world.sandbox.act_out("take-then-hang")
    run = await start_plainly(world, request := world.request())
    await eventually(lambda: world.received(request))
    await run.terminate()

    async def stored():
        await mark_interrupted(world.client.temporal, world.database)
        return await rows()

    async def rows():
        reference = run.result_run_id.replace("-", "")
        found = await world.database.part(RecordReader).by_reference([reference])
        return [(one.state, one.record.maybe_sent) for one in found.values()]

    marked = await eventually(stored)
    await world.stop_worker()  # it waits for the call
    assert (marked, await rows()) == ([("terminated", True)],) * 2


async def test_any_event_settles_a_doubt_though_redis_has_since_got_the_answer(world):
    await world.start(gateway=True, **QUICK_REVIEW)
    request = await in_review(world, "take-then-drop")
    # What a frozen worker writes when it resumes.
    (calls,) = await world.redis.keys("*calls:*")
    claim = json.loads(await world.redis.hget(calls, "1"))
    claim["called"]["attempt"]["outcome"] = "accepted"
    await world.redis.hset(calls, "1", json.dumps(claim))
    mail, (letter,) = world.sandbox.imitations["mail"], world.sandbox.received
    await world.post("mail", mail.signed([mail.event(letter, "processed")]))

    async def is_settled():  # by the workflow's own word, not the database's
        return (await world.handle(request).query("status"))["state"] == "accepted"

    await eventually(is_settled)
