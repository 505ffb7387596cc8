"""The send path, through a real workflow to the sandbox's socket."""

import asyncio
import os
from datetime import datetime, timedelta
from itertools import pairwise

import pytest
from temporalio.client import WithStartWorkflowOperation
from temporalio.common import WorkflowIDConflictPolicy

from activities.providers import BUILT_IN
from onceward import Attachment, BlockingClient, InvalidRequest, NoAnswer
from tests.support.world import eventually, id_of, in_seconds


async def test_a_plain_temporal_client_sends_once_and_reads_one_record(world):
    await world.start()
    request = world.request(track_for=1, batch="jan", customer="c42", expires_at=None)
    start = WithStartWorkflowOperation(
        "Notification",
        request,
        id=id_of(request),
        task_queue="onceward-normal",
        id_conflict_policy=WorkflowIDConflictPolicy.FAIL,
    )
    outcome = await world.client.temporal.execute_update_with_start_workflow(
        "outcome", start_workflow_operation=start
    )
    handle = await start.workflow_handle()
    assert outcome == await handle.result() == await handle.query("status")
    assert (outcome["state"], outcome["to"]) == ("accepted", "c***@example.com")
    (letter,) = world.sandbox.received
    assert outcome["attempts"][0]["provider_id"] == letter.id
    query = (
        "OncewardState = 'accepted' AND OncewardPriority = 'normal' AND OncewardChannel = 'email'"
        " AND OncewardProvider = 'mail' AND OncewardSource = 'statements' AND OncewardBatch = 'jan'"
        " AND OncewardPurpose = 'monthly-statement' AND OncewardCustomer = 'c42'"
    )
    await eventually(lambda: world.count(query))


async def test_each_provider_sends_through_a_workflow(world):
    await world.start({kind: kind for kind in BUILT_IN})
    requests = [world.request(kind) for kind in sorted(BUILT_IN, reverse=True)]
    records = await asyncio.gather(*map(world.client.send, requests))
    assert {record.state for record in records} == {"accepted"}
    assert sorted(letter.provider for letter in world.sandbox.received) == sorted(BUILT_IN)


async def test_the_blocking_client_works_without_an_event_loop(world):
    await world.start()
    request = world.request("texts", priority="critical", to="+1 (202) 555-0123")

    def send():
        with BlockingClient(
            keys=world.tables["encryption"]["keys"], **world.temporal.options
        ) as client:
            return client.send(request), client.abandon(id_of(request), by="me")

    record, decision = await asyncio.to_thread(send)
    assert (record.state, decision.applied) == ("accepted", False)
    assert [letter.to for letter in world.sandbox.received] == ["+12025550123"]


async def test_a_refusal_is_final_and_its_text_is_masked(world):
    await world.start()
    request = world.request(to="refuse@sandbox.example")
    record = await world.client.send(request)
    assert (record.state, record.maybe_sent, len(world.calls(request))) == ("rejected", False, 1)
    assert "valid address" in record.reason
    assert "refuse@" not in (await world.handle(request).fetch_history()).to_json()


async def test_a_culprit_backs_off_and_is_parked_until_an_operator_approves(world):
    await world.start()
    world.sandbox.act_out("unavailable", to=(request := world.request())["to"])
    async with world.other_traffic():
        record = await world.client.send(request)
    world.sandbox.recover()
    assert (record.state, record.maybe_sent, world.received(request)) == ("parked", True, 0)
    gaps = [later.at - earlier.at for earlier, later in pairwise(world.calls(request))]
    assert len(gaps) >= 4
    assert gaps[-1] >= 4
    assert {attempt.permit.rule for attempt in record.attempts[1:]} == {"retry_after_503"}
    assert (await world.client.approve(id_of(request), by="ana")).applied
    record = await world.reaches(request, "accepted")
    assert (record.attempts[-1].permit.by, world.received(request)) == ("ana", 1)


@pytest.mark.parametrize("fault", ["rate-limit", "unavailable"])
async def test_a_stated_wait_is_kept(world, fault):
    await world.start()
    world.sandbox.act_out(fault, times=1, retry_after="3")
    record = await world.client.send(request := world.request())
    first, second = world.calls(request)
    assert second.at - first.at >= 3
    assert (record.state, world.received(request)) == ("accepted", 1)


async def test_a_wait_past_the_deadline_ends_in_expiry(world):
    await world.start()
    world.sandbox.act_out("rate-limit", times=1, retry_after="120")
    record = await world.client.send(request := world.request(expires_at=in_seconds(5)))
    assert (record.state, record.maybe_sent, len(world.calls(request))) == ("expired", False, 1)


async def test_a_code_whose_deadline_passed_with_no_worker_is_never_sent(world):
    await world.prepare()
    world.tables["priorities"] = {"critical": {"expires_after": "1s"}}
    await world.submit(code := world.request("texts", priority="critical"))
    with pytest.raises(NoAnswer, match="no worker"):
        await world.client.status(id_of(code), timeout=1.5)
    await world.start()
    assert (await world.reaches(code, "expired")).attempts == []
    assert world.sandbox.calls == []


async def test_a_scheduled_send_outlives_two_restarts_and_goes_once(world):
    await world.start()
    await world.submit(request := world.request(send_at=(send_at := in_seconds(6))))
    record = await world.reaches(request, "scheduled")
    assert record.deadline - record.send_at == timedelta(hours=72)
    for _ in range(2):
        await world.stop_worker()
        await world.start_worker()
    await world.reaches(request, "accepted")
    (call,) = world.calls(request)
    assert call.at >= datetime.fromisoformat(send_at).timestamp()


async def test_a_large_attachment_arrives_whole_and_is_in_the_history_once(world):
    await world.start()
    world.sandbox.act_out("unavailable", times=1)
    file = Attachment.of("statement.pdf", os.urandom(700_000))
    request = world.request(content={"subject": "s", "text": "t", "attachments": [file]})
    assert (await world.client.send(request)).state == "accepted"
    assert world.sandbox.received[0].request["attachments"][0]["content"] == file.content
    history = await world.handle(request).fetch_history()
    assert sum(event.ByteSize() for event in history.events) < 1.1 * len(file.content)


async def test_a_send_stays_accepted_when_redis_fails_right_after_it(world):
    await world.start()
    world.sandbox.act_out("slow", delay=1.5)
    await world.submit(request := world.request())
    await eventually(lambda: world.calls(request))
    await world.stack.redis.kill()
    await world.reaches(request, "accepted")
    assert len(world.calls(request)) == 1


async def test_a_send_stays_accepted_when_our_metrics_raise(world, monkeypatch):
    await world.start()
    monkeypatch.setattr("activities.metrics.CALLS", None)
    assert (await world.client.send(request := world.request())).state == "accepted"
    assert len(world.calls(request)) == 1


async def test_the_longest_key_and_labels_in_emoji_still_fit_temporals_index(world):
    await world.start()
    with pytest.raises(InvalidRequest, match="emoji"):
        await world.client.send(world.request(key="\N{BELL}" * 200))
    label = "\N{BELL}" * 124
    request = world.request(key=label, purpose=label, batch=label, customer=label)
    assert (await world.client.send(request)).state == "accepted"
    await world.has(1, "accepted")
