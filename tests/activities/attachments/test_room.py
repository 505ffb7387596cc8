import asyncio

import pytest

from activities.attachments import room as module
from activities.attachments.room import NoRoom, Room


async def test_what_does_not_fit_waits_and_the_most_urgent_goes_first():
    room, order = Room(10), []

    async def enter(name, rank):
        async with room.taken(6, rank, 60):
            order.append(f"+{name}")
            await asyncio.sleep(0)
            order.append(f"-{name}")

    async with room.taken(10, 1, 60):
        waiting = asyncio.gather(enter("bulk", 2), enter("first", 1), enter("second", 1))
        await asyncio.sleep(0.01)
        assert order == []
    await waiting
    assert order == ["+first", "-first", "+second", "-second", "+bulk", "-bulk"]


async def test_a_waiter_that_gives_up_takes_no_room_and_a_full_line_takes_no_more(monkeypatch):
    monkeypatch.setattr(module, "_MOST_WAITING", 1)
    room = Room(10)
    async with room.taken(10, 2, 60):
        with pytest.raises(NoRoom):
            await room.taken(1, 2, 0.01).__aenter__()
        waiter = asyncio.create_task(room.taken(1, 2, 60).__aenter__())
        await asyncio.sleep(0)
        with pytest.raises(NoRoom):
            room.require_place_in_line(2)
        room.require_place_in_line(0)
        waiter.cancel()
    await asyncio.wait([waiter])
    async with room.taken(10, 2, 5):
        pass
