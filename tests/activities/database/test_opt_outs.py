import asyncio
from datetime import UTC, datetime, timedelta
from itertools import permutations

from sqlalchemy import select

from activities.database import opt_outs as module
from activities.database.opt_outs import ERASED, Change, Nameless, OptOuts
from onceward import Channel
from onceward.codec import unkeyed_hash
from tests.support.consent import in_force, new_data_key, opt_out

NUMBER = "+12025550123"
THEN = datetime(2026, 5, 1, tzinfo=UTC)


def reply(number, minute, *, start=False):
    at = THEN + timedelta(minutes=minute)
    return Change(opt_out(number, at=at), event_id=f"texts:{minute}:{start}", lifts=start)


async def test_the_last_reply_stands_in_whatever_order_and_batches_they_come(database):
    key, opt_outs, stopped = await new_data_key(database), database.part(OptOuts), set()
    for n, (order, last_is_start, batched) in enumerate(
        (order, start, batched)
        for order in permutations(range(3))
        for start in (True, False)
        for batched in (True, False)
    ):
        number = f"+120255501{n:02}"
        changes = [reply(number, i, start=last_is_start != (i == 1)) for i in order] * 2
        for batch in [changes] if batched else [[one] for one in changes]:
            await opt_outs.apply(key, batch)
        stopped |= set() if last_is_start else {number}
    assert {one.address(key) for one in await in_force(database)} == stopped


async def test_a_repeat_with_no_time_of_its_own_changes_nothing_and_a_stop_wins_a_tie(database):
    key, opt_outs = await new_data_key(database), database.part(OptOuts)
    for event_id, stays in [("stop", True), ("start", False), ("stop", False)]:
        await opt_outs.apply(key, [Change(opt_out(NUMBER), event_id, lifts=event_id == "start")])
        assert bool(await in_force(database)) is stays
    for number, first_is_start in [("+12025550124", True), ("+12025550125", False)]:
        for start in (first_is_start, not first_is_start):
            await opt_outs.apply(key, [reply(number, 1, start=start)])
    assert len(await in_force(database)) == 2


async def test_a_late_report_does_not_undo_an_operator(database):
    key, opt_outs = await new_data_key(database), database.part(OptOuts)
    await opt_outs.apply(key, [reply(NUMBER, 1)])
    await opt_outs.lift(await in_force(database), "ana")
    await opt_outs.apply(key, [reply(NUMBER, 2)])
    assert await in_force(database) == []
    assert await opt_outs.add(key, [opt_out(NUMBER, origin="ana\0", at=THEN)] * 2) == 1
    assert await opt_outs.add(key, [opt_out(NUMBER, origin="bo")]) == 0
    await opt_outs.apply(key, [reply(NUMBER, 3, start=True)])
    (entry,) = await in_force(database)
    assert (entry.origin[:3], entry.at, entry.masked) == ("ana", THEN, "+1***23")


async def test_batches_that_overlap_all_commit_and_are_listed_in_pages(database, monkeypatch):
    monkeypatch.setattr(module, "PAGE", 7)
    key, opt_outs = await new_data_key(database), database.part(OptOuts)
    changes = [reply(f"+120255501{n:02}", 1) for n in range(50)]
    await asyncio.gather(*(opt_outs.apply(key, changes[::step]) for step in (1, -1, 2, -2)))
    assert await opt_outs.add(key, []) == 0
    assert len({one.address_hash for one in await in_force(database)}) == 50
    assert [one async for one in opt_outs.entries(Channel.EMAIL)] == []


async def test_erasure_keeps_an_opt_out_without_its_address_and_drops_the_rest(database):
    key, opt_outs = await new_data_key(database), database.part(OptOuts)
    zoe = "zoe@example.com"
    await opt_outs.add(key, [opt_out(zoe, "complaint")])
    await opt_outs.lift(await in_force(database), "ana")
    theirs = [opt_out(zoe, "bounce"), opt_out(f"Zoë <{zoe}>", "unsubscribe", topic="tips")]
    await opt_outs.add(key, [*theirs, opt_out("al@example.com", "bounce")])
    await opt_outs.erase(key, [key.address_hash(Channel.EMAIL, zoe)])
    (kept,) = await opt_outs.find([key.address_hash(Channel.EMAIL, zoe)])
    assert (kept.topic, kept.address(key)) == ("tips", Nameless(unkeyed_hash(zoe.encode()), ERASED))
    rows = await database.read(lambda db: db.execute(select(module.opt_outs)).all())
    assert (len(rows), "al@example" in str(rows)) == (2, False)
