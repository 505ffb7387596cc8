"""Keys and records outlive Redis and Temporal, and wait out an outage of the database."""

import asyncio
import json
import os
import uuid

import pytest
from sqlalchemy import select
from temporalio.api.common.v1 import WorkflowExecution
from temporalio.api.workflowservice.v1 import DeleteWorkflowExecutionRequest
from temporalio.client import WorkflowFailureError

from activities.database.installation import Installation, Installations
from activities.database.record_table import records
from onceward import Client, KeyConflict
from onceward.codec import new_key
from onceward.rpc import found
from tests.support.operating import cli
from tests.support.postgresql import postgresql_server
from tests.support.runs import start_plainly
from tests.support.world import eventually, id_of, in_seconds


async def rows(world, **equal):
    query = select(records).filter_by(**equal).order_by(records.c.started_at)
    return await world.database.read(lambda connection: connection.execute(query).all(), None)


async def forget(world, request):
    """As after Temporal's retention, and Redis's 48 hours."""
    temporal, execution = world.client.temporal, WorkflowExecution(workflow_id=id_of(request))
    await temporal.workflow_service.delete_workflow_execution(
        DeleteWorkflowExecutionRequest(namespace=temporal.namespace, workflow_execution=execution)
    )

    async def is_gone():
        return not await found(world.handle(request).describe())

    await eventually(is_gone)
    await world.redis.flushall()


@pytest.mark.databases
async def test_a_key_is_a_duplicate_after_redis_and_temporal_have_forgotten_it(world):
    await world.start()
    first = await world.client.send(request := world.request(track_for=0))
    await world.handle(request).result()
    await forget(world, request)
    with pytest.raises(KeyConflict):
        await world.client.send(request | {"to": "else@example.com"})
    repeat = await (await start_plainly(world, request)).result()
    assert repeat["duplicate_of"] == {"run_id": first.run_id, "state": "accepted"}
    assert len(world.sandbox.calls) == 1
    states = [(row.state, row.code) for row in await rows(world)]
    assert states == [
        ("accepted", "accepted"),
        ("rejected", "key_conflict"),
        ("duplicate", "duplicate"),
    ]


@pytest.mark.databases
async def test_a_record_follows_its_notification_and_holds_no_address_or_content(world):
    await world.start(receipts=True)
    await world.client.send(request := world.request(require_approval=True, customer="c42"))
    assert [row.state for row in await rows(world, customer="c42")] == ["parked"]
    await world.client.approve(id_of(request), by="ana")
    (row,) = await eventually(lambda: rows(world, state="delivered"))
    assert (row.provider, row.provider_id) == ("mail", world.sandbox.received[0].id)
    assert request["to"] not in str(row)
    assert request["content"]["text"] not in str(row)


async def test_writing_records_adds_no_workflow_task(world):
    await world.start()
    await world.submit(request := world.request(track_for=0))
    await world.handle(request).result()
    events = (await world.handle(request).fetch_history()).events
    assert sum(one.HasField("workflow_task_completed_event_attributes") for one in events) == 1
    assert [row.state for row in await rows(world)] == ["accepted"]


@pytest.mark.databases
async def test_a_refused_request_is_recorded_and_confirmed(world):
    await world.prepare({"mail": "sendgrid", "hooks": "webhook"})
    world.tables["sources"] = {"statements": {"confirm_to": world.request("hooks")["to"]}}
    await world.start()
    await world.submit(world.request(to="zoe@example", customer="c42"))
    await eventually(lambda: world.sandbox.received)
    told = json.loads(world.sandbox.received[0].request.body)["data"]
    assert (told["state"], told["code"]) == ("rejected", "invalid_request")
    assert (told["customer"], told["purpose"]) == ("c42", "monthly-statement")
    (row,) = await rows(world, state="rejected")
    assert (row.customer, row.channel, "zoe@example" in row.record) == ("c42", "email", False)


@pytest.mark.databases
@pytest.mark.parametrize("argument", [[1], "text", {"customer": "a\0b", "channel": 7}, None])
async def test_a_start_that_is_no_request_at_all_has_a_record_too(world, argument):
    await world.start()
    run = await world.client.temporal.start_workflow(
        "Notification", argument, id=uuid.uuid4().hex, task_queue="onceward-normal"
    )
    with pytest.raises(WorkflowFailureError):
        await run.result()
    assert [(row.workflow_id, row.code) for row in await rows(world)] == [
        (run.id, "invalid_request")
    ]


async def test_while_the_database_is_down_codes_go_out_and_the_rest_waits(world):
    """Set ONCEWARD_TEST_OUTAGE_SECONDS=60 for the long version."""
    async with postgresql_server() as server:
        world.database_url = await server.new_database()
        await world.start()
        await world.submit(scheduled := world.request(send_at=in_seconds(3)))
        await world.reaches(scheduled, "scheduled")
        await server.kill()
        await world.stop_worker()  # a worker must also be able to start now
        await world.start_worker()
        waiting = [scheduled, world.request(), world.request(priority="bulk")]
        await world.submit_all([*waiting[1:], world.request(to="not an address")])
        codes = [world.request(priority="critical", track_for=0) for _ in range(3)]
        for code in codes:
            assert (await world.client.send(code)).state == "accepted"
        await asyncio.sleep(float(os.environ.get("ONCEWARD_TEST_OUTAGE_SECONDS", 3)))
        assert [(await world.reaches(one, "held")).code for one in waiting] == ["database"] * 3
        assert len(world.sandbox.calls) == 3

        await server.start()

        async def all_recorded():
            states = sorted(row.state for row in await rows(world))
            return states == ["accepted"] * 6 + ["rejected"]

        await eventually(all_recorded)
        assert [len(world.calls(one)) for one in waiting + codes] == [1] * 6
        await world.stop_worker()


async def test_a_refusal_keeps_no_address_secret_or_variable(world, tmp_path):
    await world.prepare({"mail": "sendgrid", "hooks": "webhook"})
    (tmp_path / "plan").mkdir()
    (tmp_path / "plan/subject.txt").write_text("Your plan")
    (tmp_path / "plan/email.txt").write_text("{{ plans[who] }}")
    world.tables["templates"] = {"folder": str(tmp_path)}
    await world.start()
    content = {"template": "plan", "variables": {"plans": {}, "who": "Tremblay"}}
    for request in (
        world.request("hooks", to="https://x.example/?token=SECRET"),
        world.request(to="zoe@example.com +12025550123"),
        world.request(content=content),
    ):
        with pytest.raises(WorkflowFailureError):
            await (await start_plainly(world, request)).result()
    stored = str(found_rows := await rows(world))
    assert len(found_rows) == 3
    assert [word for word in ("SECRET", "5550123", "Tremblay") if word in stored] == []


async def test_a_request_that_no_worker_can_open_has_a_record(world):
    await world.start()
    await Client(world.client.temporal, keys={"k9": new_key()}).submit(request := world.request())
    await world.reaches(request, "held")
    await world.handle(request).signal("abandon")
    await world.handle(request).result()
    assert [(row.state, row.key) for row in await rows(world)] == [("cancelled", request["key"])]


async def test_a_refused_repeat_names_the_run_that_was_sent(world):
    await world.start()
    first = await world.client.send(request := world.request(track_for=0))
    await world.handle(request).result()
    with pytest.raises(WorkflowFailureError):
        await (await start_plainly(world, request | {"sender": "gone"})).result()
    (refused,) = await rows(world, state="rejected")
    assert json.loads(refused.record)["duplicate_of"]["run_id"] == first.run_id


async def test_a_copys_bounce_is_not_the_recipients_even_after_a_flush(world):
    await world.start(gateway=True)
    request = world.request(content={"subject": "s", "text": "t", "cc": "copy@example.com"})
    await world.client.send(request)
    await world.redis.flushall()
    mail, letter = world.sandbox.imitations["mail"], world.sandbox.received[0]
    await world.post("mail", mail.signed([mail.event(letter, "bounce", email="copy@example.com")]))

    async def once_it_has_heard():
        record = await world.client.status(id_of(request))
        return record.events and record

    assert (await eventually(once_it_has_heard)).state == "accepted"


async def test_commands_refuse_another_installations_database(world):
    await world.prepare()
    stranger = Installation("another", world.temporal.namespace, "onceward", complete=True)
    await world.database.part(Installations).replace(stranger)
    for command in (
        ["erase", "--customer", "c42", "--apply", "--yes"],
        ["suppressions", "add", "zoe@example.com", "--reason", "unsubscribe"],
        ["list"],
    ):
        ran = await cli(world, *command)
        assert (ran.code, "installation" in ran.err) == (1, True)
