import asyncio

import pytest

from activities.providers import BUILT_IN
from tests.support.benches import bench_for
from workers.sandbox.imitation import Refusal, Reply

WITHOUT_A_PING = ("apns", "apprise", "webhook")
WITH_A_PING = [kind for kind in BUILT_IN if kind not in (*WITHOUT_A_PING, "smtp")]


def answer_everything_with(bench, status):
    def refuse(call):
        raise Refusal(Reply(status))

    bench.imitation.read = refuse


@pytest.mark.parametrize("kind", WITH_A_PING)
async def test_only_a_server_error_means_down(kind):
    async with bench_for(kind) as bench:
        warm = bench.adapter
        assert await warm.ping() is True
        for status in (401, 403, 404, 429, 500, 502, 503):
            answer_everything_with(bench, status)
            fresh = bench.adapter_with() if kind == "fcm" else warm  # it has no access token yet
            assert [await warm.ping(), await fresh.ping()] == [status < 500] * 2, status
        assert bench.sandbox.calls == []


@pytest.mark.parametrize("kind", ["sendgrid", "fcm"])
async def test_a_provider_that_never_answers_is_down(kind):
    async with bench_for(kind) as bench:
        connections = []
        silent = await asyncio.start_server(lambda _, out: connections.append(out), "127.0.0.1", 0)
        bench.imitation.url = f"http://127.0.0.1:{silent.sockets[0].getsockname()[1]}"
        assert await bench.adapter_with(timeout=0.3).ping() is False
        for opened in (*connections, silent):
            opened.close()


@pytest.mark.parametrize("kind", WITHOUT_A_PING)
async def test_without_a_harmless_call_no_call_is_made(kind):
    async with bench_for(kind) as bench:
        assert await bench.adapter.ping() is None
        assert bench.sandbox.calls == bench.sandbox.lookups == []
