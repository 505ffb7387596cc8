"""`take_key.lua`, `close.lua` and `keep_erased_key.lua`, on a real Redis."""

from datetime import UTC, datetime, timedelta

from activities.store.used_keys import CapCheck
from tests.support.claims import LATER, NOW, option, request
from workflows.lifecycle.steps import Close

HOUR = timedelta(hours=1)


def take(store, name="a", run="first", started_at=NOW, **more):
    return store.used_keys.take(name, run, "k1:f", started_at=started_at, keep_until=LATER, **more)


def close(store, run="first", calls_seen=0):
    task = Close(
        reference="ref-a",
        state="accepted",
        fingerprint="k1:f",
        calls_seen=calls_seen,
        deadline=datetime.now(UTC),
    )
    return store.used_keys.close("a", run, task, HOUR)


async def test_the_first_run_has_the_key_however_often_it_asks(store):
    assert [(await take(store)).first for _ in range(2)] == [None, None]
    assert (await take(store, run="second")).first.run_id == "first"


async def test_a_close_keeps_a_key_that_redis_had_lost_and_never_takes_anothers(store):
    await close(store)
    await close(store, run="second")
    first = (await take(store, run="third")).first
    assert (first.run_id, first.state) == ("first", "accepted")


async def test_a_close_reports_the_calls_that_the_run_does_not_know_and_leaves_its_lists(store):
    for attempt in (1, 2):
        await store.calls.claim(request(attempt=attempt))
    await store.calls.claim(request("a", option(busy=True), attempt=3))
    assert [claim.provider for claim in await close(store, calls_seen=1)] == ["mail"]
    assert await store.holds.waiting() == {}


async def test_the_cap_counts_each_run_once(store):
    cap = CapCheck(subjects=["k1:to"], count=2, per_ms=60_000)
    taken = [await take(store, name, name, cap=cap) for name in "aabc"]
    assert [one.capped for one in taken] == [False, False, False, True]


async def test_a_later_start_supersedes_an_earlier_one_and_not_the_reverse(store):
    await take(store, "b", series=["s"])
    assert (await take(store, "a", series=["s"], started_at=NOW - HOUR)).older is None
    assert (await take(store, "c", series=["s"], started_at=NOW + HOUR)).older == "b"


async def test_an_erased_key_still_stops_a_repeat_and_has_no_fingerprint(store):
    await take(store)
    await store.used_keys.keep_erased("a", "first", HOUR)
    assert (await take(store, run="second")).first.fingerprint == "(erased):"


async def test_a_cap_and_a_series_outlast_a_change_of_the_first_encryption_key(store):
    def under(*keys):
        cap = CapCheck(subjects=[f"{key}:to" for key in keys], count=2, per_ms=60_000)
        return {"cap": cap, "series": [f"{key}:to:label" for key in keys]}

    await take(store, "a", "r1", **under("k1", "k2"))
    assert (await take(store, "b", "r2", started_at=NOW + HOUR, **under("k2", "k1"))).older == "a"
    assert (await take(store, "c", "r3", **under("k2", "k1"))).capped
