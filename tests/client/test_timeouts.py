"""A Temporal that refuses or is silent, and one with no worker."""

import asyncio

import pytest
from temporalio.client import Interceptor, OutboundInterceptor
from temporalio.service import RPCError, RPCStatusCode

from onceward import BlockingClient, Client, Interrupted, NoAnswer, Unavailable
from tests.support.network import Relay
from tests.support.records import snapshot
from tests.support.world import id_of, in_seconds
from workers.local.servers import HOST, free_port

SHORT = 0.3
REQUEST = {
    "source": "s",
    "key": "k",
    "purpose": "p",
    "channel": "sms",
    "to": "+12025550123",
    "content": {"text": "Hello"},
}


async def error_of(call):
    """The SDK's own limits, which once applied, are 10 s and more."""
    with pytest.raises((Unavailable, NoAnswer)) as raised:
        await asyncio.wait_for(call, 9)
    return type(raised.value), raised.value.stored


@pytest.fixture(params=["refusing", "silent"])
async def absent(request):
    """The options for a Temporal that has never answered."""
    port, writers = free_port(), []
    options = {"target_host": f"{HOST}:{port}", "keys": {}, "tls": False, "api_key": None}
    if request.param == "refusing":
        yield options
        return
    server = await asyncio.start_server(lambda _, writer: writers.append(writer), HOST, port)
    yield options
    server.close()
    for writer in writers:
        writer.close()


async def test_every_call_ends_at_its_timeout_and_a_write_says_that_nothing_was_stored(absent):
    client, blocking = await Client.connect(**absent), BlockingClient(**absent)
    record = snapshot().record
    writes = [
        client.submit(REQUEST, timeout=SHORT),
        client.send(REQUEST, timeout=SHORT),
        client.abandon("s:sms:k", by="ana", timeout=SHORT),
        asyncio.to_thread(blocking.send, REQUEST, timeout=SHORT),
    ]
    reads = [
        client.status("s:sms:k", timeout=SHORT),
        client.outcome("s:sms:k", timeout=SHORT),
        client.request(record, timeout=SHORT),
        client.replies(record, timeout=SHORT),
    ]
    errors = await asyncio.gather(*map(error_of, writes + reads))
    assert errors == [(Unavailable, False)] * 4 + [(Unavailable, None)] * 4
    blocking.close()


async def test_a_bulk_run_that_never_reaches_temporal_is_interrupted():
    client = await Client.connect(keys={}, target_host=f"{HOST}:{free_port()}")
    with pytest.raises(Interrupted, match="cannot reach Temporal"):
        await client.send_many([REQUEST], patience=SHORT)


async def test_a_client_made_while_temporal_is_down_works_once_it_is_up(own_world):
    world = await own_world.prepare()
    await world.temporal.server.kill()
    client, request = await Client.connect(keys={}, **world.temporal.options), world.request()
    assert await error_of(client.submit(request, timeout=SHORT)) == (Unavailable, False)
    submitting = asyncio.create_task(client.submit(request, timeout=60))
    await world.temporal.server.start()
    assert not (await submitting).repeated
    assert (await client.submit(request)).repeated


async def test_a_temporal_that_falls_silent_leaves_only_the_first_write_in_doubt(world):
    await world.prepare()
    async with Relay(world.temporal.port) as relay:
        options = world.temporal.options | {"target_host": f"{HOST}:{relay.port}"}
        client = await Client.connect(keys={}, **options)
        await client.submit(world.request())
        relay.freeze()
        assert await error_of(client.send(world.request(), timeout=SHORT)) == (Unavailable, None)
        assert await error_of(client.send(world.request(), timeout=SHORT)) == (Unavailable, False)


async def test_with_no_worker_it_is_stored_and_says_so_and_is_sent_later(world):
    await world.prepare()
    client, request = world.client, world.request()
    await client.submit(request)
    calls = [
        client.send(request, timeout=3),
        client.submit(request, timeout=3, checked=True),
        client.outcome(id_of(request), timeout=3),
        client.status(id_of(request), timeout=3),
        client.mark_sent(id_of(request), by="ana", timeout=3),
    ]
    assert await asyncio.gather(*map(error_of, calls)) == [(NoAnswer, True)] * 5
    await world.start()
    await world.reaches(request, "accepted")
    assert world.received(request) == 1


async def test_one_that_is_still_under_way_at_the_timeout_gives_its_record(world):
    await world.start()
    await world.submit(request := world.request(send_at=in_seconds(600)))
    await world.reaches(request, "scheduled")
    assert (await world.client.send(request, timeout=3)).state == "scheduled"
    assert (await world.client.send(request, timeout=0)).state == "scheduled"


class LosesFirstAnswer(Interceptor):
    def intercept_client(self, following):
        class Outbound(OutboundInterceptor):
            has_lost = False

            async def start_workflow(self, start):
                handle = await super().start_workflow(start)
                if self.has_lost:
                    return handle
                self.has_lost = True
                raise RPCError("acted out", RPCStatusCode.UNAVAILABLE, b"")

        return Outbound(following)


async def test_a_start_whose_answer_was_lost_is_tried_again_and_is_no_repeat(world):
    await world.start()
    options = world.temporal.options | {"interceptors": [LosesFirstAnswer()]}
    client = await Client.connect(keys=world.keys, **options)
    record = await client.send(request := world.request())
    assert (record.state, record.repeated, world.received(request)) == ("accepted", False, 1)


async def test_a_wrong_namespace_is_named_and_is_not_a_missing_notification(world):
    client = await Client.connect(keys={}, **world.temporal.options | {"namespace": "misspelt"})
    assert await error_of(client.submit(REQUEST)) == (Unavailable, False)
    with pytest.raises(Unavailable, match="misspelt"):
        await client.status("s:sms:k")
