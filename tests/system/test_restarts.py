"""What earlier runs stored keeps working, whatever is restarted or changed."""

import asyncio
import os
from collections import Counter

from onceward import Client
from onceward.codec import new_key
from tests.support.world import eventually, in_seconds


async def test_a_key_rotation_and_a_rolling_restart_under_150_open_workflows(world):
    await world.prepare({"mail": "sendgrid", "backup": "postmark"})
    old, new = world.tables["encryption"]["keys"], {"k2": new_key()}
    workers = [await world.process("worker", name) for name in ("a", "b")]
    # Sent, waiting for approval, and due at some point during the restarts.
    requests = [world.request() for _ in range(30)]
    requests += (parked := [world.request(require_approval=True) for _ in range(20)])
    requests += [world.request(send_at=in_seconds(5 + n / 4)) for n in range(100)]
    await world.submit_all(requests)

    world.tables["priorities"] = {"normal": {"expires_after": "1h", "on_unknown": "review"}}
    world.tables["senders"]["bank-mail"]["providers"] = ["backup", "mail"]
    for keys in (old | new, new | old):
        world.tables["encryption"]["keys"] = keys
        for worker in workers:
            await worker.stop()
            assert world.stack.env  # writes the settings out
            await worker.start()
    world.client = Client(world.client.temporal, keys=new | old)
    await world.submit_all(requests[::10])
    await world.submit_all(fresh := [world.request() for _ in range(10)])
    await asyncio.gather(*(world.handle(request).signal("approve") for request in parked))

    await world.has(160, "accepted", seconds=120)
    assert Counter(map(world.received, requests + fresh)) == {1: 160}
    assert not [worker for worker in workers if "ondetermin" in worker.log.read_text()]
    report = (await world.cli("check-upgrade", "--per-state", "40", "--json")).json
    assert report["replayed"] >= 40
    assert report["failures"] == {}


async def test_temporal_and_redis_each_stopped_under_load_recover_unattended(own_world):
    """Set ONCEWARD_TEST_OUTAGE_SECONDS=60 for the long version."""
    seconds = float(os.environ.get("ONCEWARD_TEST_OUTAGE_SECONDS", 3))
    world = await own_world.prepare(timeout="3s", settle="2s")
    world.sandbox.gateway_url = world.gateway_url
    processes = [await world.process(command) for command in ("worker", "gateway")]
    requests = []
    for server in (world.temporal.server, world.stack.redis):
        requests += (batch := [world.request(send_at=in_seconds(n / 7)) for n in range(30)])
        await world.submit_all(batch)
        await eventually(lambda batch=batch: world.received(batch[5]))
        await server.kill()
        await asyncio.sleep(seconds)
        await server.start()
        await eventually(lambda batch=batch: all(map(world.received, batch)), 120)
    await world.has(60, "delivered", seconds=120)
    assert Counter(map(world.received, requests)) == {1: 60}
    assert [process.process.poll() for process in processes] == [None, None]
