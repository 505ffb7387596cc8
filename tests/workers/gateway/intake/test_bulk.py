"""What keeps many notifications at once from crowding out a login code."""

import asyncio
from datetime import UTC, datetime

from activities.database.key_lookups import KeyLookups
from activities.database.used_keys import UsedKey, UsedKeys
from onceward import pacing
from tests.support.ways_in import draft, is_in_temporal, new_mail, prepare_ways_in, send_mail
from workers.gateway.intake import bulk_pace
from workers.gateway.intake.grouping import Grouping
from workers.gateway.server import run_gateway


async def test_at_temporals_limit_bulk_work_waits_and_other_sends_do_not(world, monkeypatch):
    await prepare_ways_in(world)
    batch = {"notifications": [draft(world) for _ in range(10)]}
    team = [f"member-{number}@example.com" for number in range(10)]
    async with world.stack.context() as context, run_gateway(context):
        with monkeypatch.context() as at_the_limit:
            at_the_limit.setattr(pacing, "_is_refused", lambda *_: asyncio.sleep(0, True))
            at_the_limit.setattr(bulk_pace, "PATIENCE_SECONDS", 0.3)
            await world.shop.post("/notifications", json=draft(world, priority="bulk"))
            refused = await world.shop.post("/notifications/batch", json=batch)
            assert (refused.status_code, refused.headers["retry-after"]) == (503, "5")
            assert (await send_mail(world, new_mail(team[0]), *team))[0] == 451
            assert (await send_mail(world, new_mail(team[0]), *team[:2]))[0] == 250
            codes = {"notifications": [draft(world, priority="critical") for _ in range(10)]}
            at_the_limit.setattr(Grouping, "join", None)  # nor do codes wait for a group
            assert (await world.shop.post("/notifications/batch", json=codes)).status_code == 200
        monkeypatch.setattr(bulk_pace, "_IDLE_SECONDS", 0)
        again = (await world.shop.post("/notifications/batch", json=batch)).json()
    assert again["refused"] == 0
    assert all([await is_in_temporal(world, one["workflow_id"]) for one in again["results"]])


async def test_keys_that_are_looked_up_together_each_get_their_own_answer(database):
    used = UsedKey(
        workflow_id="shop:email:ü", reference="0" * 32, fingerprint="f", used_at=datetime.now(UTC)
    )
    await database.part(UsedKeys).keep([used])
    ids = ["shop:email:new", used.workflow_id, "crm:email:ü", used.workflow_id]
    found = await asyncio.gather(*(database.part(KeyLookups).find(one, 30) for one in ids))
    assert [one and one.reference for one in found] == [None, used.reference] * 2
