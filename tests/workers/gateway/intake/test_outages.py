"""What both ways in answer while a part is away."""

import asyncio
from dataclasses import replace

from activities.database.connection import Database
from activities.database.record_reader import RecordReader
from onceward.client import connect_temporal
from tests.support.network import Relay
from tests.support.ways_in import (
    draft,
    is_in_temporal,
    new_mail,
    path_of,
    prepare_ways_in,
    send_mail,
)
from tests.support.world import eventually, in_seconds
from workers.gateway.api import notifications, records
from workers.gateway.intake import starter
from workers.gateway.server import run_gateway
from workers.local.servers import HOST


async def test_with_no_worker_a_request_is_stored_and_read_as_pending(world, monkeypatch):
    await prepare_ways_in(world)
    await world.start(gateway=True)
    await world.stop_worker()
    monkeypatch.setattr(records, "TEMPORAL_SECONDS", 1)
    monkeypatch.setattr(notifications, "ABANDON_SECONDS", 2)
    request = draft(world, send_at=in_seconds(3600))
    sent = await world.shop.post("/notifications", json=request)
    assert (sent.status_code, sent.json()["state"]) == (202, "pending")
    changed = await world.shop.post("/notifications", json=request | {"to": "other@example.com"})
    assert changed.status_code == 409
    path = path_of(sent.json()["workflow_id"])

    async def state():
        return (await world.shop.get(path)).json().get("state")

    assert await eventually(state) == "pending"
    assert (await world.shop.post(f"{path}/abandon")).status_code == 202
    await world.start_worker()
    await world.reaches(sent.json()["workflow_id"], "cancelled")


async def test_without_temporal_callers_are_told_to_retry_and_records_are_read(world, monkeypatch):
    await prepare_ways_in(world)
    await world.start()
    old, new = draft(world, track_for=0), draft(world)
    old_id = (await world.client.send(old | {"source": "shop"})).workflow_id
    await world.handle(old_id).result()
    await eventually(lambda: world.database.part(RecordReader).for_id(old_id))
    monkeypatch.setattr(starter, "START_SECONDS", 0.2)
    monkeypatch.setattr(records, "TEMPORAL_SECONDS", 0.2)
    async with Relay(world.temporal.port) as relay:
        options = world.temporal.options | {"target_host": f"{HOST}:{relay.port}"}
        temporal = await connect_temporal(**options)
        relay.freeze()
        async with run_gateway(replace(world.context, temporal=temporal)):
            for refused in [
                await world.shop.post("/notifications", json=new),
                await world.shop.post("/notifications/batch", json={"notifications": [new]}),
                await world.shop.get(path_of("shop:email:never-seen")),
            ]:
                assert (refused.status_code, refused.headers["retry-after"]) == (503, "5")
                assert HOST not in refused.text
            assert (await send_mail(world, new_mail("zoe@example.com")))[0] == 451
            assert (await world.shop.get(path_of(old_id))).json()["state"] == "accepted"
            assert (await world.shop.post("/notifications", json=old)).status_code == 200


async def test_without_the_database_requests_are_still_taken(world, tmp_path):
    await prepare_ways_in(world)
    await world.start()
    async with (
        Database(f"sqlite:///{tmp_path / 'gone.db'}") as gone,
        run_gateway(replace(world.context, database=gone)),
    ):
        request = draft(world)
        for status in (202, 200):
            sent = await world.shop.post("/notifications?wait=60", json=request)
            assert (sent.status_code, sent.json()["state"]) == (status, "accepted")
        assert (await world.shop.get(path_of(sent.json()["workflow_id"]))).status_code == 200
        assert (await world.shop.get(path_of("shop:email:never-seen"))).status_code == 503
        assert (await world.shop.post("/opt-outs", json={"address": "a@b.com"})).status_code == 503
    assert world.received(request) == 1


async def test_a_gateway_that_stops_answers_those_who_wait(world):
    await prepare_ways_in(world)
    await world.start()
    request = draft(world, send_at=in_seconds(3600))
    async with run_gateway(world.context):
        waiting = asyncio.create_task(world.shop.post("/notifications?wait=60", json=request))
        await eventually(lambda: is_in_temporal(world, f"shop:email:{request['key']}"))
    assert (await waiting).status_code == 202
