import asyncio
import itertools
from types import SimpleNamespace
from unittest.mock import patch

import pytest

from activities.concurrency import in_background
from onceward import Client, Interrupted, Unavailable, pacing
from tests.support.world import World, eventually
from workers.local import servers
from workers.local.throwaway import throwaway_temporal
from workers.operations.backlog.applying import PlanRun
from workers.operations.backlog.plan import ReplayPlan

WARNING = "Temporal is at a rate limit"


@pytest.fixture
async def limited_world():
    with patch.dict(servers._TEMPORAL_TUNING, {"frontend.namespaceRPS": 30}):
        async with throwaway_temporal() as temporal:
            world = World(temporal)
            async with world.exits:
                yield await world.start()


async def test_codes_and_bulk_both_go_out_while_two_endless_runs_meet_a_rate_limit(
    limited_world, caplog
):
    world, stored = limited_world, []

    def endless_run():
        requests = (world.request(priority="bulk") for _ in itertools.count())
        return world.client.send_many(requests, on_result=stored.append)

    async with in_background(endless_run(), endless_run()) as runs:
        await eventually(lambda: len(stored) >= 15)
        for _ in range(5):
            await world.submit(code := world.request("texts", priority="critical"))
            await eventually(lambda code=code: world.received(code))
        await eventually(lambda: len(world.sandbox.received) >= 25)
        assert not any(run.done() for run in runs)
    assert WARNING in caplog.text


async def test_with_no_limit_and_no_worker_every_check_succeeds(world, caplog):
    await world.prepare()
    service, answers = world.client.temporal.workflow_service, []
    read = service.get_workflow_execution_history

    async def watched_read(*arguments, **options):
        answers.append(None)
        place = len(answers) - 1
        answers[place] = await read(*arguments, **options)

    with patch.object(service, "get_workflow_execution_history", watched_read):
        requests = [world.request() for _ in range(30)]
        summary = await world.client.send_many(requests, concurrency=1)
    assert summary.new == 30
    assert answers
    assert all(answer and answer.history.events for answer in answers)
    assert WARNING not in caplog.text


@pytest.fixture
def no_room(monkeypatch):
    monkeypatch.setattr(pacing, "_is_refused", lambda *_: asyncio.sleep(0, True))
    monkeypatch.setattr(pacing, "_CHECK_EVERY_SECONDS", 0.01)
    monkeypatch.setattr(pacing, "_LONGEST_GAP_SECONDS", 0.1)


async def test_with_no_room_a_run_still_ends_and_waiting_uses_no_patience(world, no_room, caplog):
    await world.prepare()
    requests = [world.request() for _ in range(5)]
    assert (await world.client.send_many(requests, concurrency=1, patience=0)).new == 5
    assert caplog.text.count(WARNING) == 1


async def test_a_run_that_fails_starts_none_of_those_that_await_a_turn(world, no_room):
    await world.prepare()
    stored = SimpleNamespace(repeated=False)
    denied = Unavailable("acted out", stored=False)
    with (
        patch.object(Client, "_start", side_effect=[stored, denied]) as start,
        pytest.raises(Interrupted) as stopped,
    ):
        await world.client.send_many([world.request() for _ in range(50)])
    assert (start.call_count, stopped.value.summary.total) == (2, 1)


async def test_a_refused_check_halves_the_pace_and_it_recovers(monkeypatch):
    now, refusals = 0.0, []

    async def sleep(seconds):
        nonlocal now
        now += seconds

    async def is_refused(*_):
        return refusals and refusals.pop()

    async def turns_in(seconds):
        turns, end = 0, now + seconds
        while now < end:
            await pacer.turn()
            await sleep(0.005)  # the work itself, which allows 200 a second
            turns += 1
        return turns

    monkeypatch.setattr(pacing, "_is_refused", is_refused)
    monkeypatch.setattr(pacing, "time", SimpleNamespace(monotonic=lambda: now))
    clocked = SimpleNamespace(sleep=sleep, gather=asyncio.gather, Lock=asyncio.Lock)
    monkeypatch.setattr(pacing, "asyncio", clocked)
    pacer = pacing.Pacer(object())
    pacer.stored_id = "stored"
    assert await turns_in(10) == pytest.approx(2000, abs=2)
    refusals.append(True)
    await turns_in(1)
    assert await turns_in(1) == pytest.approx(100, rel=0.1)
    await turns_in(35)
    assert await turns_in(1) == pytest.approx(200, abs=2)


async def test_a_replay_paces_itself_too(world, no_room, caplog, tmp_path):
    await world.start()
    await world.submit_all([world.request(require_approval=True) for _ in range(3)])
    await world.has(3, "parked")
    await world.cli("replay", "--code", "require_approval", "--save", path := tmp_path / "plan")
    await PlanRun(world.client, ReplayPlan(path), by="ops", reason=None).run(concurrency=1)
    await eventually(lambda: len(world.sandbox.received) == 3)
    assert WARNING in caplog.text
