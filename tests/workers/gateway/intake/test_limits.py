import asyncio
import weakref
from types import SimpleNamespace

import pytest

from activities.settings.file import validate
from workers.gateway.intake import room
from workers.gateway.intake.errors import OverRate, TryLater
from workers.gateway.intake.rates import Rates


async def test_a_large_body_waits_for_a_place_and_holds_up_no_smaller_one(monkeypatch):
    monkeypatch.setattr(room, "WAIT_SECONDS", 0.05)
    shared, large = room.Room(), room.MAX_BODY_BYTES
    async with asyncio.timeout(None) as reading:
        with shared.place() as first, shared.place() as second, shared.place() as third:
            await first.grow_to(large, reading)
            await second.grow_to(large, reading)
            await third.grow_to(1_000_000, reading)
            with pytest.raises(TryLater):
                await third.grow_to(large, reading)
            first.leave()
            await third.grow_to(large, reading)
    assert not shared.places_for(large).locked()


async def test_a_body_in_a_reference_cycle_is_freed_when_its_place_is_left():
    class Body:
        pass

    body = Body()
    body.itself, watched = body, weakref.ref(body)
    async with asyncio.timeout(None) as reading:
        with room.Room().place() as place:
            await place.grow_to(room.MAX_BODY_BYTES, reading)
            del body
    await asyncio.sleep(0)
    assert watched() is None


def test_a_batch_counts_each_notification_against_the_rate():
    settings = validate({"sources": {"shop": {"rate": "1/s"}}})
    rates = Rates(SimpleNamespace(config=SimpleNamespace(settings=settings)))
    rates.admit("shop")
    rates.charge("shop", 500)
    with pytest.raises(OverRate) as refused:
        rates.admit("shop")
    assert 400 < refused.value.seconds <= 491
