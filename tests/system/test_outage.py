"""Breakers, holds, rates, bulkheads and failover, with no operator."""

import asyncio
import time
from collections import Counter
from itertools import pairwise

import pytest

from activities.holds.pauses import pause
from tests.support.world import eventually, id_of, in_seconds
from workers.local.servers import free_port

TWO_MAIL_PROVIDERS = {"mail": "sendgrid", "backup": "postmark"}


async def with_failover(world, **provider_settings):
    await world.prepare(TWO_MAIL_PROVIDERS, **provider_settings)
    world.tables["senders"]["bank-mail"]["providers"] = ["mail", "backup"]


@pytest.mark.parametrize("fault", ["unavailable", "bad-key"])
async def test_an_outage_holds_everything_and_then_drains_by_priority(world, fault):
    await world.start()
    world.sandbox.act_out(fault)
    bulk = [world.request(priority="bulk") for _ in range(80)]
    await world.submit_all(bulk)
    await world.has(80, "held")
    stale = world.request(priority="critical", expires_at=in_seconds(2))
    await world.submit_all(
        [stale, *(codes := [world.request(priority="critical") for _ in range(3)])]
    )
    await world.reaches(stale, "expired", "unresolved")
    await world.has(83, "held")
    assert len(world.sandbox.calls) <= 60
    world.sandbox.recover()
    await world.has(83, "accepted")
    assert Counter(map(world.received, bulk + codes)) == {1: 83}
    assert world.received(stale) == 0
    assert {code["to"] for code in codes} <= {letter.to for letter in world.sandbox.received[:20]}


async def test_a_held_notification_does_not_poll_and_outlives_a_flush(world):
    await world.start()
    world.sandbox.act_out("rate-limit", times=1, retry_after="600")
    await world.submit(world.request())
    await world.has(1, "held")
    await world.submit(request := world.request())
    await world.has(2, "held")
    before = (await world.handle(request).describe()).history_length
    await asyncio.sleep(3)
    assert (await world.handle(request).describe()).history_length == before
    assert len(world.sandbox.calls) == 1
    await world.redis.flushall()
    await world.has(2, "accepted")


async def test_a_flush_between_a_hold_and_its_record_strands_nothing(world, monkeypatch):
    await world.start()
    world.sandbox.act_out("rate-limit", times=1, retry_after="600")
    await world.submit(world.request())
    await world.has(1, "held")
    claim = world.context.store.calls.claim

    async def flushed_once_held(request):
        answer = await claim(request)
        if answer.verdict == "held":
            await world.has(1, "pending")
            await world.redis.flushall()
            await world.has(1, "accepted")  # the rebuild has come and gone
        return answer

    monkeypatch.setattr(world.context.store.calls, "claim", flushed_once_held)
    await world.submit(world.request(send_at=in_seconds(1)))  # so that it has a regular dispatch
    await world.has(2, "accepted", seconds=30)


async def test_a_corrected_secret_takes_effect_with_no_restart_and_no_replay(world):
    await world.prepare()
    secret = world.stack.folder / "api-key"
    secret.write_text("SG.expired\n")
    world.tables["providers"]["mail"]["api_key"] = "${file:api-key}"
    await world.process()
    await world.submit(request := world.request())
    assert (await world.reaches(request, "held")).attempts[0].outcome == "account_fault"
    secret.write_text(world.sandbox.imitations["mail"].api_key + "\n")
    await world.reaches(request, "accepted")
    assert world.received(request) == 1


async def test_one_refused_country_is_held_and_the_others_flow(world):
    await world.start({"texts": "twilio"})
    world.sandbox.imitations["texts"].disabled_countries.add("GB")
    await world.submit(abroad := world.request(to="+447400123456"))
    assert "21408" in (await world.reaches(abroad, "held")).reason
    assert (await world.client.send(world.request())).state == "accepted"
    world.sandbox.imitations["texts"].disabled_countries.clear()
    await world.reaches(abroad, "accepted")


async def test_one_dead_webhook_endpoint_does_not_hold_another(world):
    await world.start({"hooks": "webhook"})
    dead, alive = (world.sandbox.imitations["hooks"].recipient(number) for number in (6, 7))
    world.sandbox.act_out("unavailable", to=dead)
    await world.submit_all([world.request(to=dead) for _ in range(6)])
    await world.has(6, "held")
    record = await world.client.send(world.request(to=alive))
    assert [change.state for change in record.timeline] == ["pending", "accepted"]


async def test_a_lone_message_is_held_through_an_outage_and_resumes_by_itself(world):
    await world.start({"relay": "smtp"})
    world.sandbox.act_out("down")
    await world.submit(request := world.request())
    await eventually(lambda: len(world.calls(request)) > 5)
    assert (await world.reaches(request, "held", "parked")).state == "held"
    world.sandbox.recover()
    await world.reaches(request, "accepted")
    assert world.received(request) == 1


@pytest.mark.parametrize(("fault", "codes"), [("down", 1), ("proxy-page", 1), ("proxy-page", 10)])
async def test_an_outage_with_no_clear_answers_does_not_use_up_the_resends(world, fault, codes):
    await world.start({"texts": "twilio"}, settle="1s")
    world.sandbox.act_out(fault)
    code = {"priority": "critical", "expires_at": in_seconds(100)}
    await world.submit_all(requests := [world.request(**code) for _ in range(codes)])
    await asyncio.sleep(15)
    world.sandbox.recover()
    await world.has(codes, "accepted")
    assert Counter(map(world.received, requests)) == {1: codes}


async def test_a_paused_backlog_does_not_keep_the_probes_from_the_others(world):
    await world.start({"mail": "sendgrid"})
    world.sandbox.act_out("unavailable")
    await world.submit_all(others := [world.request(priority="bulk") for _ in range(3)])
    await world.submit_all([world.request(priority="bulk", batch="jan") for _ in range(80)])
    await world.has(83, "held")
    await pause(world.client.temporal, "pause:batch:jan", by="ana")
    await eventually(lambda: world.context.paused)
    world.sandbox.recover()
    await world.has(3, "accepted", seconds=40)
    assert sorted(letter.to for letter in world.sandbox.received) == [one["to"] for one in others]


@pytest.mark.parametrize("fault", ["error", "proxy-page"])
async def test_a_webhook_is_retried_under_one_id_and_never_parked(world, fault, monkeypatch):
    monkeypatch.setattr("workflows.lifecycle.outcomes.MAX_ATTEMPTS", 2)
    await world.start({"hooks": "webhook"})
    world.sandbox.act_out(fault, times=4)
    record = await world.client.send(request := world.request())
    assert (record.state, len(record.attempts), world.received(request)) == ("accepted", 5, 1)


async def test_codes_fail_over_from_a_provider_that_deduplicates(world):
    await world.prepare({"mail": "resend", "backup": "postmark"}, settle="1s")
    world.tables["senders"]["bank-mail"]["providers"] = ["mail", "backup"]
    await world.start()
    codes = [world.request(priority="critical") for _ in range(8)]
    for code, fault in zip(codes, ["unavailable", "error"] * 4, strict=True):
        world.sandbox.act_out(fault, provider="mail", to=code["to"])
    await world.submit_all(codes)
    await world.has(8, "accepted")
    assert Counter(map(world.received, codes)) == {1: 8}


async def test_the_rate_is_shared_by_workers_and_keeps_a_share_for_codes(world):
    await world.start({"mail": "sendgrid"}, rate="5/s")
    await world.process()
    began = time.time()
    await world.submit_all([world.request(priority="bulk") for _ in range(32)])
    await eventually(lambda: world.count("OncewardState = 'held'"))
    record = await world.client.send(world.request(priority="critical"))
    assert [change.state for change in record.timeline] == ["pending", "accepted"]
    await world.has(33, "accepted")
    assert all(
        count <= 5 * (call.at - began) + 2 for count, call in enumerate(world.sandbox.calls, 1)
    )


async def test_a_hanging_provider_fills_only_its_own_slots(world):
    await world.start(concurrency=4, timeout="60s")
    world.sandbox.act_out("slow", provider="mail", delay=12, times=4)
    await world.submit_all([world.request("mail") for _ in range(30)])
    await eventually(lambda: world.count("OncewardState = 'held'"))
    record = await world.client.send(world.request("texts"))
    assert [change.state for change in record.timeline] == ["pending", "accepted"]
    calls = [call for call in world.sandbox.calls if call.provider == "mail"]
    assert len([call for call in calls if call.at < calls[0].at + 12]) == 4
    await world.has(31, "accepted")
    assert len(world.sandbox.calls) == 31


async def test_failover_is_free_while_it_is_certainly_unsent(world):
    await with_failover(world)
    world.tables["providers"]["mail"]["base_url"] = f"http://127.0.0.1:{free_port()}"
    await world.start()
    record = await world.client.send(request := world.request())
    assert [(one.provider, one.permit) for one in record.attempts] == [
        ("mail", None),
        ("backup", None),
    ]
    assert world.received(request) == 1


async def test_an_account_fault_fails_over_and_later_sends_skip_that_provider(world):
    await with_failover(world)
    await world.start()
    world.sandbox.act_out("bad-key", provider="mail")
    requests = [world.request() for _ in range(10)]
    for request in requests:
        assert (await world.client.send(request)).attempts[-1].provider == "backup"
    at_mail = [call.at for call in world.sandbox.calls if call.provider == "mail"]
    assert all(later - earlier >= 1 for earlier, later in pairwise(at_mail[1:]))


async def test_a_provider_that_takes_and_hangs_is_not_failed_over_without_a_permit(world):
    await with_failover(world, timeout="2s", settle="1s")
    await world.start()
    world.sandbox.act_out("take-then-hang", provider="mail")
    world.sandbox.act_out("lookup-forbidden")
    await world.submit(request := world.request())
    await world.reaches(request, "review")
    assert [call.provider for call in world.calls(request)] == ["mail"]
    await world.client.approve(id_of(request), by="ana")
    last = (await world.reaches(request, "accepted")).attempts[-1]
    assert (last.provider, last.permit.by) == ("backup", "ana")
