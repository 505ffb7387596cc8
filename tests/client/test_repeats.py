"""Which second requests are repeats. The client, a worker and a bulk run must all agree."""

import asyncio
from datetime import UTC, datetime, timedelta, timezone

import pytest

from onceward import InvalidRequest, KeyConflict, Request
from onceward.repeats import SeenKeys
from tests.support.records import delete_run
from tests.support.world import id_of, in_seconds

AT = datetime.now(UTC).replace(microsecond=0) - timedelta(minutes=1)
ELSEWHERE = timezone(timedelta(hours=5, minutes=30))
BY_MAIL = {"channel": "email", "to": "zoe@example.com", "content": {"subject": "s", "text": "t"}}
# The first request's fields, the second's, and whether they conflict.
CASES = {
    "same": ({"send_at": AT}, {"send_at": AT}, False),
    "other sender": ({}, {"sender": "whatsapp"}, True),
    "other than the default sender": ({"sender": None}, {"sender": "whatsapp"}, True),
    "sender defaulted, then named": ({"sender": None}, {}, False),
    "sender named, then defaulted": ({}, {"sender": None}, False),
    "other time": ({"send_at": AT}, {"send_at": AT + timedelta(seconds=1)}, True),
    "time added": ({}, {"send_at": AT}, True),
    "time dropped": ({"send_at": AT}, {}, True),
    "time in another zone": ({"send_at": AT}, {"send_at": AT.astimezone(ELSEWHERE)}, False),
    "approval added": ({}, {"require_approval": True}, True),
    "other fallback": ({"fallback": BY_MAIL}, {"fallback": BY_MAIL | {"to": "a@b.example"}}, True),
    "deadline and labels": (
        {"expires_at": in_seconds(3600)},
        {"expires_at": in_seconds(3700), "batch": "again", "priority": "bulk"},
        False,
    ),
}
CONFLICTS = {name: conflicts for name, (_, _, conflicts) in CASES.items()}


async def conflicts(sending):
    try:
        assert (await sending).repeated
    except KeyConflict:
        return True
    return False


async def test_the_client_and_a_worker_judge_a_second_request_alike(world):
    await world.prepare()
    senders = world.tables["senders"]
    senders["whatsapp"] = senders["bank-texts"] | {"purposes": ["chat"]}
    senders["whatsapp"]["from"] = "whatsapp:+12025550100"
    senders["bank-texts"]["purposes"] = ["monthly-statement", "chat"]
    await world.start()
    firsts, seconds = [], []
    for first, second, _ in CASES.values():
        firsts.append((request := world.request("texts", track_for=0)) | first)
        seconds.append(request | second | ({"purpose": "chat"} if second.get("sender") else {}))
    answers = await asyncio.gather(*map(world.client.send, firsts))
    assert {(one.state, one.repeated) for one in answers} == {("accepted", False)}

    async def verdicts(send):
        found = await asyncio.gather(*(conflicts(send(one)) for one in seconds))
        return dict(zip(CASES, found, strict=True))

    assert await verdicts(world.client.submit) == CONFLICTS
    await asyncio.gather(*(world.handle(one).result() for one in firsts))
    await asyncio.gather(*(delete_run(world, one) for one in firsts))
    assert await verdicts(world.client.send) == CONFLICTS
    assert len(world.sandbox.calls) == len(CASES)


async def test_a_checked_submit_hears_of_a_forgotten_first_run_and_of_a_refusal(world):
    await world.start()
    request = world.request(track_for=0)
    assert not (await world.client.submit(request, checked=True)).repeated
    await world.handle(request).result()
    await delete_run(world, request)
    await world.redis.delete(f"onceward:v1:key:{id_of(request)}")
    assert (await world.client.submit(request, checked=True)).repeated
    with pytest.raises(InvalidRequest, match="sender"):
        await world.client.submit(world.request(sender="nobody"), checked=True)
    assert len(world.sandbox.calls) == 1


@pytest.mark.parametrize("name", [name for name in CASES if "default sender" not in name])
def test_a_bulk_run_judges_its_own_rows_alike(name):
    first, second, is_conflict = CASES[name]
    request = {"source": "s", "key": "k", "purpose": "p", "channel": "sms", "sender": "texts"}
    request |= {"to": "+12025550123", "content": {"text": "Hello"}}
    seen = SeenKeys()
    assert not seen.enter(Request.read(request | first))
    if is_conflict:
        with pytest.raises(KeyConflict):
            seen.enter(Request.read(request | second))
    else:
        assert seen.enter(Request.read(request | second))
