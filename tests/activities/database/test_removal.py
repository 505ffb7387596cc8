import asyncio
from dataclasses import replace
from datetime import UTC, datetime, timedelta

from sqlalchemy import select

from activities.database import removal
from activities.database.late_events import LateEvents
from activities.database.opt_outs import Change, OptOuts, opt_out_events
from activities.database.record_reader import RecordFilter, RecordReader
from activities.database.record_writer import RecordWriter
from activities.database.removal import Removal
from activities.database.used_keys import ERASED_FINGERPRINT, UsedKeys
from tests.support.consent import in_force, new_data_key, opt_out
from tests.support.records import event, snapshot


async def stored(database):
    pages = database.part(RecordReader).pages(RecordFilter())
    return {one.record.workflow_id async for page in pages for one in page}


async def test_erasing_leaves_the_key_and_no_late_write_brings_anything_back(database):
    writer, late = database.part(RecordWriter), database.part(LateEvents)
    await writer.save_all([theirs := snapshot("theirs"), other := snapshot("other")])
    reference, workflow_id = theirs.record.reference, theirs.record.workflow_id
    await late.add(reference, [event("delivered")])
    for apply in (False, True):
        counts = await database.part(Removal).erase({reference: workflow_id}, apply=apply)
        assert counts == {"records": 1, "late events": 1}
    await writer.save(replace(theirs, revision=theirs.revision + 1))
    await writer.interrupt([theirs])
    await late.add(reference, [event("delivered")])
    for racing in (snapshot(f"k{n}") for n in range(20)):
        runs = {racing.record.reference: racing.record.workflow_id}
        await asyncio.gather(database.part(Removal).erase(runs, apply=True), writer.save(racing))
    assert (await stored(database), await late.of(reference)) == ({other.record.workflow_id}, [])
    key = await database.part(UsedKeys).find(workflow_id, 60)
    assert (key.fingerprint, key.state) == (ERASED_FINGERPRINT, "delivered")


async def test_pruning_takes_only_what_is_old_and_can_no_longer_send(database, monkeypatch):
    monkeypatch.setattr(removal, "_BATCH", 2)
    now = datetime.now(UTC)
    long_ago = now - timedelta(days=500)
    old = [snapshot(f"old{n}", at=long_ago) for n in range(5)]
    kept = [
        snapshot("new"),
        snapshot("waiting", "scheduled", long_ago),
        snapshot("just sent", at=long_ago, changed_at=now),
    ]
    late = database.part(LateEvents)
    await database.part(RecordWriter).save_all(old + kept)
    for one in old + kept[:1]:
        await late.add(one.record.reference, [event("delivered")])
    batches = []
    while count := await database.part(Removal).prune(now - timedelta(days=400)):
        batches.append(count)
    assert batches == [4, 4, 2]
    assert await stored(database) == {one.record.workflow_id for one in kept}
    keys = database.part(UsedKeys)
    assert [one for one in old + kept if await keys.find(one.record.workflow_id, 60)] == kept
    assert [one for one in old + kept if await late.of(one.record.reference)] == kept[:1]


async def test_pruning_forgets_an_opt_outs_event_once_no_provider_would_repeat_it(
    database, monkeypatch
):
    key, now = await new_data_key(database), datetime.now(UTC)
    stop = Change(opt_out("+12025550123", at=now - timedelta(days=500)), "texts:1")
    await database.part(OptOuts).apply(key, [stop])
    tomorrow = now + timedelta(days=1)
    assert await database.part(Removal).prune(tomorrow) == 0
    monkeypatch.setattr(removal, "_EVENT_IDS_KEPT", -timedelta(days=1))
    assert await database.part(Removal).prune(now - timedelta(days=1)) == 0
    assert await database.part(Removal).prune(tomorrow) == 1
    assert await database.read(lambda one: one.execute(select(opt_out_events)).all()) == []
    assert len(await in_force(database)) == 1
