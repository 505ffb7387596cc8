"""`show` and `list` answer from the database, where late events go too."""

from datetime import UTC, datetime, timedelta

import pytest

from activities.database.connection import DatabaseUnavailable
from activities.database.late_events import LateEvents
from activities.events import failures, forwarder
from activities.store.events import Note
from onceward import Record, Request
from onceward.record import Attempt, Change
from tests.support.operating import cli
from tests.support.records import delete_run, event
from tests.support.runs import reset
from tests.support.world import eventually, id_of
from workers.cli.commands.show import _print_details
from workers.local.servers import free_port
from workers.operations.details import NotificationDetails

INBOX = "onceward:v1:inbox"


async def report(world, kind, **clues):
    note = Note(provider="mail", event=event(kind), **clues)
    await world.redis.xadd(INBOX, {"note": note.model_dump_json()})


async def inbox_holds(world, count):
    async def is_so():
        return await world.redis.xlen(INBOX) == count

    await eventually(is_so)


@pytest.mark.databases
async def test_a_bounce_counts_and_is_shown_after_temporal_and_redis_have_forgotten(world):
    await world.start()
    record = await world.client.send(request := world.request(track_for=0, customer="c42"))
    await world.handle(request).result()
    await delete_run(world, request)
    await world.redis.flushall()
    await report(world, "undelivered", provider_ids=[record.provider_id])
    await inbox_holds(world, 0)
    await world.redis.flushall()

    for env in ({}, {"TEMPORAL_ADDRESS": f"127.0.0.1:{free_port()}"}):
        shown = (await cli(world, "show", id_of(request), "--json", env=env)).json
        assert (shown["state"], shown["request"]) == ("undelivered", None)
        assert [one["kind"] for one in shown["late_events"]] == ["undelivered"]
        assert ("cannot reach Temporal" if env else "has forgotten") in shown["notes"][0]
        (row,) = (await cli(world, "list", "--to", request["to"], "--json", env=env)).json
        assert (row["state"], row["run_id"]) == ("undelivered", record.run_id)
    assert (await cli(world, "show", "no:such:id")).code == 1

    erased = (await cli(world, "erase", "--customer", "c42", "--apply", "--yes", "--json")).json
    assert (erased["runs"], erased["database"]) == ([], {"records": 1, "late events": 1})
    assert (await cli(world, "show", id_of(request))).code == 1
    await world.redis.flushall()
    assert (await world.client.send(request | {"to": "else@example.com"})).state == "duplicate"


async def test_late_events_wait_for_the_database_while_signals_flow(world, monkeypatch):
    monkeypatch.setattr(failures, "_RETRIED_FOR_SECONDS", 0)
    monkeypatch.setattr(forwarder, "_DATABASE_REST_SECONDS", 0)
    monkeypatch.setattr(forwarder, "_SIGNALS_PER_KIND", 1)
    monkeypatch.setattr(forwarder, "_SWEEP_SECONDS", 0.1)
    monkeypatch.setattr(forwarder, "_ABANDONED_AFTER", timedelta(seconds=0.1))
    await world.start()
    closed = await world.client.send(first := world.request(track_for=0))
    await world.handle(first).result()
    still_open = await world.client.send(second := world.request())
    await reset(world, second)
    tries = []

    async def down(*arguments):
        tries.append(arguments)
        raise DatabaseUnavailable("down")

    with monkeypatch.context() as patch:
        patch.setattr(LateEvents, "add", down)
        for record in (closed, still_open, still_open):
            await report(world, "delivered", reference=record.reference)
        await world.reaches(second, "delivered")
        await eventually(lambda: len(tries) > 6)
        await inbox_holds(world, 2)
    await inbox_holds(world, 0)
    for record in (closed, still_open):
        assert len(await world.database.part(LateEvents).of(record.reference)) == 1
    assert len((await cli(world, "list", "--state", "delivered", "--json")).json) == 2


def test_a_result_is_shown_after_its_call_and_copies_as_a_plain_list(capsys):
    called = datetime(2027, 1, 8, tzinfo=UTC)
    earlier = called - timedelta(milliseconds=2)
    record = Record(
        workflow_id="shop:email:1",
        reference="a-run",
        started_at=earlier,
        attempts=[Attempt(number=1, provider="mail", outcome="accepted", at=called)],
        timeline=[Change(at=earlier, state="accepted", reason="the provider took it")],
    )
    content = {"subject": "Hello", "text": "Hello", "cc": ["a@example.com", "b@example.com"]}
    fields = {"source": "shop", "key": "1", "purpose": "receipt", "sender": "shop"}
    request = Request(**fields, channel="email", to="zoe@example.com", content=content)
    _print_details(NotificationDetails(record, request))
    printed = capsys.readouterr().out
    assert printed.index("attempt 1") < printed.index("the provider took it")
    assert "a@example.com, b@example.com" in printed
