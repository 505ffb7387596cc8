import asyncio
from contextlib import ExitStack, contextmanager

import pytest

from workers.gateway.intake import grouping
from workers.gateway.intake.grouping import Grouping


@pytest.fixture
def groups(monkeypatch):
    monkeypatch.setattr(grouping, "LONGEST_WAIT_SECONDS", 3600)
    return Grouping()


@contextmanager
def starts_under_way(groups, count):
    with ExitStack() as starts:
        for _ in range(count):
            starts.enter_context(groups.starting())
        yield


async def are_done(calls):
    for _ in range(3):
        await asyncio.sleep(0)
    return [call.done() for call in calls]


@pytest.mark.parametrize("starts", [0, 3])
async def test_a_call_does_not_wait_while_few_starts_are_under_way(groups, starts):
    with starts_under_way(groups, starts):
        assert await are_done([asyncio.create_task(groups.join())]) == [True]


async def test_calls_go_on_together_once_they_are_enough(groups):
    with starts_under_way(groups, 9):
        calls = [asyncio.create_task(groups.join()) for _ in range(2)]
        assert await are_done(calls) == [False, False]
        calls.append(asyncio.create_task(groups.join()))
        assert await are_done(calls) == [True, True, True]


async def test_a_call_goes_on_when_the_starts_fail_though_another_has_given_up(groups):
    with pytest.raises(OSError, match="away"), starts_under_way(groups, 30):  # noqa: PT012
        calls = [asyncio.create_task(groups.join()) for _ in range(2)]
        assert await are_done(calls) == [False, False]
        calls[0].cancel()
        raise OSError("away")
    assert await are_done(calls) == [True, True]


async def test_starts_that_hang_hold_no_call_for_long(groups, monkeypatch):
    monkeypatch.setattr(grouping, "LONGEST_WAIT_SECONDS", 0.001)
    with starts_under_way(groups, 30):
        for _ in range(2):
            assert await asyncio.wait_for(groups.join(), 30) is None
