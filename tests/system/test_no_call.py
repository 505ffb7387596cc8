"""A call that was never made leaves no doubt."""

import pytest
from redis.exceptions import TimeoutError as RedisTimeout

from activities import metrics
from activities.sending import recording
from activities.settings.loaded import BadSettings
from tests.support.world import eventually, id_of, in_seconds


@pytest.mark.parametrize("error", [BadSettings("encryption.keys: k0 is missing"), KeyError("x")])
async def test_an_error_before_the_claim_holds_the_message(world, monkeypatch, error):
    await world.start()

    before = stuck_tries()

    async def fail(_):
        raise error

    with monkeypatch.context() as broken:
        broken.setattr(world.context.store.calls, "claim", fail)
        await world.submit(request := world.request())
        record = await world.reaches(request, "held", "unknown", "review")
        assert (record.state, record.attempts) == ("held", [])
        await eventually(lambda: stuck_tries() > before)
    await world.reaches(request, "accepted")
    assert len(world.calls(request)) == 1


def stuck_tries():
    return sum(one.value for one in metrics.STUCK_TRIES.collect()[0].samples if "total" in one.name)


@pytest.mark.parametrize("then", ["sent", "replaced by its fallback"])
async def test_a_claim_that_redis_runs_after_we_gave_up_is_no_attempt(world, monkeypatch, then):
    await world.start()
    calls = world.context.store.calls
    claim = calls.claim

    async def answer_is_lost(request):
        if ":email:" in request.workflow_id and (then != "sent" or request.dispatch == 1):
            await claim(request)
            raise RedisTimeout
        return await claim(request)

    monkeypatch.setattr(calls, "claim", answer_is_lost)
    text = {name: world.request("texts")[name] for name in ("channel", "to", "content")}
    fallback = None if then == "sent" else text | {"after": 2}
    await world.submit(request := world.request(track_for=0, fallback=fallback))
    await world.handle(request).result()
    record = await world.client.status(id_of(request))
    expected = ("accepted", 1) if then == "sent" else ("cancelled", 0)
    assert (record.state, len(record.attempts)) == expected
    await eventually(lambda: len(world.sandbox.received) == 1)


@pytest.mark.parametrize(
    ("redis", "state", "calls"),
    [("untouched", "accepted", 1), ("flushed", "review", 0), ("restarted", "review", 0)],
)
async def test_a_missing_claim_proves_no_call_only_if_redis_lost_nothing(
    world, redis, state, calls
):
    await world.prepare({"relay": "smtp"}, timeout="1s", settle="0s")
    worker = await world.process()
    await world.submit(request := world.request(require_approval=True))
    await world.reaches(request, "parked")
    await eventually(lambda: world.redis.exists("onceward:v1:intact"))

    # The dispatch reaches the worker, and its claim never reaches Redis.
    await world.redis.execute_command("CLIENT PAUSE", 60_000, "WRITE")
    await world.handle(request).signal("approve")
    await eventually(lambda: dispatch_has_started(world, request))
    await worker.kill()
    await world.redis.client_kill_filter(_type="normal", skipme=True)
    await world.redis.client_unpause()
    if redis == "flushed":
        await world.redis.flushall()
    elif redis == "restarted":
        await world.stack.redis.kill()
        await world.stack.redis.start()

    await world.start()
    record = await world.reaches(request, "accepted", "review")
    assert (record.state, len(world.calls(request)), len(record.attempts)) == (state, calls, 1)


async def dispatch_has_started(world, request):
    pending = (await world.handle(request).describe()).raw_description.pending_activities
    return any(one.HasField("last_started_time") for one in pending)


async def test_a_recovery_waits_for_redis_whose_claim_holds_the_answer(world, monkeypatch):
    await world.start({"relay": "smtp"}, settle="0s")
    calls, outages = world.context.store.calls, [RedisTimeout()]
    fence = calls.fence

    async def record_and_die(*arguments):
        await recording.record(*arguments)
        raise RuntimeError

    async def down_once(*arguments):
        if outages:
            raise outages.pop()
        return await fence(*arguments)

    monkeypatch.setattr("activities.sending.dispatch.record", record_and_die)
    monkeypatch.setattr(calls, "fence", down_once)
    await world.submit(request := world.request(send_at=in_seconds(1)))
    record = await world.reaches(request, "accepted", "review")
    assert (record.state, world.received(request), outages) == ("accepted", 1, [])
