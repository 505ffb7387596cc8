import json
from contextlib import closing

import pytest

from onceward import BadSetup, BlockingClient, Client
from onceward.codec import new_key
from onceward.keys import dev_keys, dev_keys_file
from tests.support.world import id_of, run
from workers.local.dev_keys import SharedKeys


@pytest.fixture(autouse=True)
def no_keys(monkeypatch, tmp_path):
    monkeypatch.delenv("ONCEWARD_KEYS", raising=False)
    monkeypatch.setattr("pathlib.Path.home", lambda: tmp_path)


async def is_plain(world, request):
    events = (await world.handle(request).fetch_history()).events
    return request["to"].encode() in events[0].SerializeToString()


async def test_a_client_with_no_key_reads_but_stores_plain_only_by_choice(world, monkeypatch):
    await world.start()
    keyless, request = await Client.connect(**world.temporal.options), world.request()
    for sending in (keyless.send(request), keyless.send_many([request])):
        with pytest.raises(BadSetup, match="ONCEWARD_KEYS=none"):
            await sending
    with closing(SharedKeys(world.temporal.port)) as shared:
        shared.share(world.keys)
        assert not (await keyless.send(request)).repeated
    assert not await is_plain(world, request)
    assert (await keyless.status(id_of(request))).state == "accepted"

    await Client(world.client.temporal, keys={}).submit(by_argument := world.request())
    monkeypatch.setenv("ONCEWARD_KEYS", "none")
    await Client(world.client.temporal).submit(by_variable := world.request())
    assert [await is_plain(world, one) for one in (by_argument, by_variable)] == [True, True]


async def test_devs_key_serves_only_its_own_temporal_and_only_while_it_runs():
    with closing(SharedKeys(7001)) as shared:
        shared.share(keys := {"dev": new_key()})
        assert dev_keys("localhost:7001") == keys
        assert dev_keys_file(7001).stat().st_mode & 0o077 == 0
        assert dev_keys("127.0.0.1:7002") is dev_keys("temporal.example:7001") is None
    assert dev_keys("localhost:7001") is None
    ended = int((await run("sh", "-c", "echo $$")).out)
    dev_keys_file(7001).write_text(json.dumps({"pid": ended, "keys": keys}))
    assert dev_keys("localhost:7001") is None


@pytest.mark.parametrize("value", [new_key(), "k1", "k1=short", "off"], ids=range(4))
def test_a_malformed_key_fails_at_once_and_is_not_quoted(value, monkeypatch):
    monkeypatch.setenv("ONCEWARD_KEYS", value)
    with pytest.raises(BadSetup) as raised:
        BlockingClient()
    assert len(value) < 4 or value.rstrip("=") not in str(raised.value)
