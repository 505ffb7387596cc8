import asyncio
import sqlite3
import threading

import pytest

from examples.login_code import send_code
from onceward import BlockingClient, Client, InvalidRequest, KeyConflict, NotFound
from onceward.testing import BlockingRecordingClient, RecordingClient


def sms(key, text="Hello", to="+12025550123"):
    shared = {"source": "login", "purpose": "code", "channel": "sms"}
    return shared | {"key": key, "to": to, "content": {"text": text}}


async def story(client):
    """What a caller can see of repeats, conflicts and bad requests."""
    seen = []
    for request in (sms("a"), sms("a", to="+1 202 555 0123"), sms("a", "Bye"), sms("b", " ")):
        try:
            seen.append((await client.submit(request)).repeated)
        except (InvalidRequest, KeyConflict) as error:
            seen.append(repr(error))
    record = await client.send(sms("b"))
    summary = await client.send_many([sms("a"), sms("b", "Bye"), sms("c"), sms("c"), {}])
    with pytest.raises(NotFound):
        await client.status("login:sms:never")
    counts = (summary.new, summary.repeated, summary.conflicting, summary.invalid)
    return seen, record.state, record.maybe_sent, await client.request(record), counts


async def test_the_recording_client_answers_as_the_real_one_does(world):
    await world.start()
    recording = RecordingClient()
    assert isinstance(recording, Client)
    assert await story(recording) == await story(world.client)
    assert [request.key for request in recording.sent] == ["a", "b", "c"]


def test_a_service_can_assert_what_it_would_have_sent():
    with BlockingRecordingClient(state="rejected", source="login") as client:
        assert isinstance(client, BlockingClient)
        for _ in range(2):
            record = send_code(client, "+12025550123", "challenge-1", "482913")
        assert (record.state, record.maybe_sent) == ("rejected", False)
        assert not client.abandon(record.workflow_id, by="ana").applied
    (request,) = client.sent
    assert (request.priority, request.content.text[-6:]) == ("critical", "482913")


def test_the_blocking_send_many_iterates_and_reports_on_the_callers_thread():
    async def later():
        await asyncio.sleep(0)
        yield sms("async")

    def broken():
        yield sms("before")
        raise LookupError

    database, threads = sqlite3.connect(":memory:"), set()
    cursor = database.execute("select 'a' union select 'b'")  # refuses any other thread
    with BlockingRecordingClient() as client:
        summary = client.send_many(
            (sms(key) for (key,) in cursor), on_result=lambda _: threads.add(threading.get_ident())
        )
        assert (summary.new, threads) == (2, {threading.get_ident()})
        assert client.send_many(later()).new == 1
        with pytest.raises(LookupError):
            client.send_many(broken())
    database.close()
    assert [request.key for request in client.sent] == ["a", "b", "async", "before"]
