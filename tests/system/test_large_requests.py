"""However large a request and however long its hold, it is stored once and kept in no worker."""

import asyncio
import os
import secrets
import sys
from datetime import timedelta

import psutil
import pytest
from temporalio.api.common.v1 import WorkflowExecution
from temporalio.api.workflowservice.v1 import ResetWorkflowExecutionRequest

from onceward import Attachment, history
from tests.support.world import eventually, id_of, in_seconds

FILE = Attachment.of("statement.pdf", os.urandom(700_000))
MAIL = {"subject": "s", "text": "t", "attachments": [FILE]}
TEMPLATE = {"template": "paid", "variables": {"payee": "Ana"}, "attachments": [FILE]}
LONG_TEXT = secrets.token_hex(100_000)


def write_template(world, text):
    folder = world.stack.folder / "templates"
    world.tables["templates"] = {"folder": str(folder)}
    (folder / "paid").mkdir(parents=True, exist_ok=True)
    (folder / "paid/subject.txt").write_text("Paid")
    for name in ("email.txt", "sms.txt"):
        (folder / "paid" / name).write_text(text)


async def events_of(world, request):
    return (await world.handle(request).fetch_history()).events


async def history_bytes(world, request):
    return sum(event.ByteSize() for event in await events_of(world, request))


async def until_markers(world, request, count):
    """Each local activity leaves a marker."""

    async def has_them():
        events = await events_of(world, request)
        return sum(event.HasField("marker_recorded_event_attributes") for event in events) >= count

    await eventually(has_them)


async def test_a_template_with_an_attachment_is_stored_once_through_a_providers_outage(world):
    write_template(await world.prepare(), "Paid to {{ payee }}")
    await world.start()
    world.sandbox.act_out("unavailable", times=2)
    await world.submit(request := world.request(content=TEMPLATE))
    await eventually(lambda: world.calls(request))
    write_template(world, "Edited")
    record = await world.reaches(request, "accepted")
    (letter,) = world.sandbox.received
    assert letter.text == "Paid to Ana"
    assert letter.request["attachments"][0]["content"] == FILE.content
    assert await history_bytes(world, request) < 1.1 * len(FILE.content)
    shown = (await world.client.request(record)).content
    assert (shown.text, shown.attachments) == ("Paid to Ana", [FILE])


async def test_a_long_rendering_is_stored_once_through_an_outage_of_redis(world):
    write_template(await world.prepare(), LONG_TEXT)
    await world.start()
    await world.stack.redis.stop()
    await world.submit(request := world.request(content={"template": "paid"}))
    await until_markers(world, request, 3)
    await world.stack.redis.start()
    record = await world.reaches(request, "accepted")
    write_template(world, "Edited")
    assert [letter.text for letter in world.sandbox.received] == [LONG_TEXT]
    assert (await world.client.request(record)).content.text == LONG_TEXT
    assert await history_bytes(world, request) < 1.6 * len(LONG_TEXT)  # base64 adds a third


async def test_a_small_request_is_not_copied_into_every_one_of_many_dispatches(world, monkeypatch):
    monkeypatch.setattr("workflows.lifecycle.timing.patient_delay", lambda *_, **__: timedelta())
    write_template(await world.prepare({"mail": "smtp"}), text := LONG_TEXT[:7000])
    await world.start()
    world.sandbox.act_out("greylist", times=14)
    await world.submit(request := world.request(content={"template": "paid"}))
    await eventually(lambda: world.calls(request))
    write_template(world, "Edited")
    assert len((await world.reaches(request, "accepted")).attempts) == 15
    assert [letter.text.strip() for letter in world.sandbox.received] == [text]
    dispatches = (
        one.activity_task_scheduled_event_attributes for one in await events_of(world, request)
    )
    assert sum(len(one.input.payloads[1].data) for one in dispatches if one.input.payloads) < 66_000


async def test_a_lookup_and_a_fallback_read_a_large_request_back(world):
    await world.prepare({"texts": "twilio", "mail": "sendgrid"}, settle="1s")
    world.tables["providers"]["texts"]["timeout"] = "2s"
    write_template(world, "Hi")
    await world.start()
    mail = world.request("mail")
    fallback = {"channel": "email", "to": mail["to"], "content": MAIL, "after": 3}
    world.sandbox.act_out("take-then-hang", provider="texts", times=1)
    text = world.request(content={"template": "paid"}, fallback=fallback)
    await world.submit(text)
    await eventually(lambda: world.calls(text))
    write_template(world, "Edited")
    await world.reaches(text, "accepted")
    assert [letter.text for letter in world.sandbox.received_by(text["to"])] == ["Hi"]
    (letter,) = await eventually(lambda: world.sandbox.received_by(mail["to"]))
    assert letter.request["attachments"][0]["content"] == FILE.content


async def test_a_run_that_is_reset_after_its_admission_sends_the_text_it_was_admitted_with(world):
    write_template(await world.prepare(), "Paid to {{ payee }}")
    await world.start()
    await world.submit(request := world.request(content=TEMPLATE, require_approval=True))
    await world.reaches(request, "parked")
    write_template(world, "Edited")
    await world.handle(request).signal("wake")

    async def later_tasks():
        events = await events_of(world, request)
        marker = next(one for one in events if one.HasField("marker_recorded_event_attributes"))
        after = events[marker.event_id :]
        return [one for one in after if one.HasField("workflow_task_completed_event_attributes")]

    await world.client.temporal.workflow_service.reset_workflow_execution(
        ResetWorkflowExecutionRequest(
            namespace=world.temporal.namespace,
            workflow_execution=WorkflowExecution(workflow_id=id_of(request)),
            workflow_task_finish_event_id=(await eventually(later_tasks))[0].event_id,
            request_id="reset",
        )
    )
    assert (await world.client.approve(id_of(request), by="ana")).applied
    await world.reaches(request, "accepted")
    assert [letter.text for letter in world.sandbox.received] == ["Paid to Ana"]


async def test_only_a_few_large_requests_are_read_back_at_once(world, monkeypatch):
    reading, counts, read = set(), [], history.first_payload

    async def slowly(handle):
        reading.add(handle.id)
        counts.append(len(reading))
        await asyncio.sleep(0.5)
        reading.remove(handle.id)
        return await read(handle)

    monkeypatch.setattr(history, "first_payload", slowly)
    await world.prepare()
    content = {"subject": "s", "text": LONG_TEXT[:10_000]}
    await world.submit_all([world.request(content=content) for _ in range(24)])
    await world.start()
    await world.has(24, "accepted")
    assert len(world.sandbox.received) == 24
    assert max(counts) <= 8


@pytest.mark.skipif(sys.platform != "linux", reason="other systems count memory differently")
async def test_a_worker_keeps_no_copy_of_the_large_requests_that_are_open(world):
    worker = psutil.Process((await (await world.prepare()).process()).process.pid)

    async def memory_after(count):
        for _ in range(count):
            await world.submit(request := world.request(content=MAIL, send_at=in_seconds(3600)))
            await world.reaches(request, "scheduled")
        return worker.memory_info().rss

    warm = await memory_after(10)
    assert await memory_after(40) - warm < 40 * len(FILE.content) / 2
