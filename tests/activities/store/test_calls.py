"""`claim.lua` and `fence.lua`, on a real Redis."""

import asyncio

import pytest

from activities.store.calls import Claim
from activities.store.claim_script import Block, RateBuckets
from activities.store.events import Arrival, Note
from onceward.record import LeftOut
from tests.support.claims import LATER, NOW, option, outcome, request, spec
from tests.support.story import event

TEN_A_SECOND = RateBuckets(shared_interval=100, critical_interval=500, burst=1, queues=False)


async def verdict(store, *arguments, **changes):
    return (await store.calls.claim(request(*arguments, **changes))).verdict


async def test_of_twenty_that_ask_at_once_one_gets_the_claim(store):
    verdicts = await asyncio.gather(*(verdict(store, run_id=f"run-{n}") for n in range(20)))
    assert sorted(verdicts) == ["claimed"] * 19 + ["go"]
    assert await verdict(store, attempt=2) == "go"


async def test_a_peek_claims_nothing(store):
    assert [await verdict(store, peek=True), await verdict(store)] == ["clear", "go"]


async def test_only_a_later_dispatch_of_its_own_run_takes_over_an_unused_claim(store):
    await verdict(store, dispatch=2)
    assert await verdict(store, dispatch=3, run_id="after a reset") == "claimed"
    assert [await verdict(store, dispatch=number) for number in (1, 2, 3)] == [
        "claimed",
        "claimed",
        "go",
    ]


async def test_a_claim_is_given_back_only_by_the_dispatch_that_holds_it(store):
    await verdict(store, dispatch=2)
    await store.calls.give_back("run-a", spec(dispatch=1))
    assert (await store.calls.latest_claim("ref-a")).dispatch == 2
    await store.calls.give_back("run-a", spec(dispatch=2))
    assert await store.calls.latest_claim("ref-a") is None


async def test_a_fence_stops_a_call_that_has_not_begun_and_leaves_one_that_has(store):
    async def fence(name):
        void = Claim(void=True)
        return (await store.calls.fence(name, f"run-{name}", spec(name, dispatch=1), void)).claim

    assert (await fence("a")).void
    assert await verdict(store, "a") == "claimed"
    await verdict(store, "b")
    assert (await fence("b")).provider == "mail"


async def test_an_event_stops_a_resend_from_the_moment_that_it_is_received(store):
    await verdict(store)
    await store.events.receive("mail", [Arrival(id="1", note="{}", reference="ref-a")])
    assert (await store.calls.claim(request(attempt=2))).events == []
    await store.events.keep("ref-a", "a", Note(provider="mail", event=event("delivered")))
    assert (await store.calls.claim(request(attempt=2))).events == [event("delivered")]


async def test_a_suppressed_a_superseded_and_a_paused_one_get_no_claim(store):
    assert await verdict(store, "a", suppressed=True) == "suppressed"
    await store.used_keys.take("new", "r", "f", started_at=LATER, keep_until=LATER, series=["s"])
    assert (await store.calls.claim(request("b", series=["s"]))).by == "new"
    pause = Block(hold="pause:batch:jan", code="paused", reason="paused")
    assert await verdict(store, "c", pause=pause) == "held"
    assert await store.holds.waiting() == {"pause:batch:jan": 1}
    assert [await store.calls.latest_claim(f"ref-{name}") for name in "abc"] == [None] * 3


async def test_a_call_that_was_made_is_told_before_a_suppression_with_the_copies_it_left_out(store):
    left_out = [LeftOut(field="cc", index=0, address="z***@example.com", reason="bounce")]
    assert await verdict(store, "a", left_out=left_out) == "go"
    answer = await store.calls.claim(request("a", suppressed=True, run_id="after a reset"))
    assert Claim.model_validate_json(answer.claim).as_call(1).attempt.left_out == left_out


async def test_a_paused_provider_is_passed_over_for_the_next(store):
    paused = option(pause=Block(hold="pause:provider:mail", code="paused", reason="paused"))
    assert (await store.calls.claim(request("a", paused, option("backup")))).provider == "backup"


@pytest.mark.parametrize(("may_wait", "expected"), [(True, "busy"), (False, "held")])
async def test_without_a_slot_it_waits_briefly_or_is_held(store, may_wait, expected):
    assert await verdict(store, "a", option(busy=True), may_wait=may_wait) == expected


async def test_the_rate_spaces_calls_and_keeps_a_share_for_critical_ones(store):
    slow = option(rate=TEN_A_SECOND.model_copy(update={"shared_interval": 20_000}))
    assert await verdict(store, "a", slow) == "go"
    assert await verdict(store, "b", slow, longest_wait=30_000) == "wait"
    assert await verdict(store, "b", slow, rate_token_for="mail") == "go"
    assert await verdict(store, "c", slow) == "held"
    assert await verdict(store, "code", slow, rank=0) == "go"


async def test_an_outcome_is_kept_with_the_providers_id(store):
    texts = option(same_text="k1:to:mail:k1:text", conversation="k1:to:mail")
    granted = await store.calls.claim(request("a", texts))
    await store.calls.record_outcome(outcome("a", "accepted", granted, provider_id="id-1"))
    assert (await store.calls.latest_claim("ref-a")).open_for is None
    assert await store.calls.find_reference("mail", ["other", "id-1"]) == "ref-a"
    assert await store.calls.find_reference("mail", [], ["k1:to"]) == "ref-a"
    assert (await store.calls.same_text(texts.same_text))["ref-a"] >= NOW.timestamp() - 1
