"""A short run of the fault campaign, and proof that its judge can object."""

from temporalio.common import RetryPolicy

from benchmarks.campaign.run import run_campaign
from onceward import Request
from tests.support.world import eventually, id_of, in_seconds
from workers.local.demo.night import records_of
from workers.sandbox.judge import judge


async def test_every_fault_at_once_breaks_no_promise():
    result = await run_campaign(count=200, seed=7, rounds=1, settling=60)
    verdict = result.verdict
    assert verdict.promises_kept, {to: result.records[to] for to in verdict.broken}
    assert len(verdict.received) + len(verdict.unsent_with_reason) == 200
    assert len(verdict.received) > 160
    assert result.repeats > 0
    # So short a run is all mishaps: a code may expire in one, and a doubt may use up its permit.
    unsent = [result.records[to] for to in verdict.unsent.though_sendable]
    assert [record for record in unsent if record.priority != "critical"] == []


async def test_the_judge_objects_when_temporal_retries_dispatch_with_claims_off(world, monkeypatch):
    monkeypatch.setattr("workflows.notification._ONE_ATTEMPT", RetryPolicy())
    await world.start()
    store, failures = world.context.store, [RuntimeError()]
    claim = store.calls.claim

    async def without_claims(request):
        await world.redis.delete(f"onceward:v1:calls:{request.reference}")
        return await claim(request)

    def die_once_after_the_call(*_):
        if failures:
            raise failures.pop()
        return ""

    monkeypatch.setattr(store.calls, "claim", without_claims)
    monkeypatch.setattr("activities.sending.recording.scrub", die_once_after_the_call)
    await world.client.send(request := world.request(send_at=in_seconds(1)))
    verdict = judge(world.sandbox, await records_of(world.client, [Request.read(request)]))
    assert verdict.blind_duplicates == verdict.contradicted == [request["to"]]


async def test_the_judge_objects_to_a_loss_a_stale_send_and_a_false_record(world):
    await world.start()
    await world.submit(request := world.request())
    await eventually(lambda: world.received(request))
    record, to = await world.client.outcome(id_of(request)), request["to"]
    assert judge(world.sandbox, [(to, record)]).promises_kept
    assert judge(world.sandbox, [("else", record), ("gone", None)]).lost == ["else", "gone"]
    overdue = record.model_copy(update={"deadline": record.started_at})
    assert judge(world.sandbox, [(to, overdue)]).stale == [to]
    denied = record.model_copy(update={"state": "expired"})
    assert judge(world.sandbox, [(to, denied)]).contradicted == [to]
