"""Histories that earlier versions stored still replay."""

import gzip
import json
import os
import re
from pathlib import Path

import pytest
from temporalio.client import WorkflowHistory
from temporalio.worker.workflow_sandbox import SandboxedWorkflowRunner, SandboxRestrictions

from onceward import InvalidRequest, State
from tests.support.runs import reset
from tests.support.world import eventually, id_of, in_seconds
from workers.operations.upgrade_check import replay_failures
from workflows.lifecycle.plan import LIFECYCLE_VERSION

HISTORIES = Path(__file__).parent / "histories"


async def saved(pattern="*/*", edit=lambda text: text):
    for path in sorted(HISTORIES.glob(f"{pattern}.json.gz")):
        text = edit(gzip.decompress(path.read_bytes()).decode())
        started = json.loads(text)["events"][0]["workflowExecutionStartedEventAttributes"]
        yield WorkflowHistory.from_json(started["workflowId"], text)


async def test_saved_histories_of_every_state_replay_even_in_temporals_sandbox():
    folder = HISTORIES / f"v{LIFECYCLE_VERSION}"
    assert {path.name.partition(".")[0] for path in folder.iterdir()} >= set(State)
    assert (await replay_failures(saved()))[1] == {}
    libraries = (
        "pydantic",
        "pydantic_core",
        "annotated_types",
        "onceward",
        "workflows.lifecycle.facts",
    )
    restrictions = SandboxRestrictions.default.with_passthrough_modules(*libraries)
    assert (await replay_failures(saved(), SandboxedWorkflowRunner(restrictions=restrictions)))[
        1
    ] == {}


async def test_a_history_that_the_code_would_not_produce_is_reported():
    changed = saved("v1/accepted", lambda text: text.replace('"dispatch"', '"send"'))
    count, failures = await replay_failures(changed)
    assert (count, len(failures)) == (1, 1)


async def test_a_worker_fails_the_task_of_a_newer_run_and_a_newer_worker_finishes_it(
    world, monkeypatch
):
    monkeypatch.setattr("activities.admission.planning.LIFECYCLE_VERSION", LIFECYCLE_VERSION + 1)
    await world.start()
    await world.submit(request := world.request())

    async def task_failures():
        events = (await world.handle(request).fetch_history()).events
        failures = (one.workflow_task_failed_event_attributes.failure.message for one in events)
        return list(filter(None, failures))

    assert "Upgrade the worker" in (await eventually(task_failures))[0]
    assert world.sandbox.calls == []
    for module in ("workflows.lifecycle.machine", "activities.sending.loading"):
        monkeypatch.setattr(f"{module}.LIFECYCLE_VERSION", LIFECYCLE_VERSION + 1)
    await world.reaches(request, "accepted")
    assert world.received(request) == 1


@pytest.mark.skipif("ONCEWARD_RECORD_HISTORIES" not in os.environ, reason="only on request")
async def test_record_histories(world):
    """Saves what this lifecycle version lacks. A saved history is never recorded again."""
    await world.prepare({"mail": "sendgrid", "texts": "twilio", "hooks": "webhook"}, settle="1s")
    world.tables["providers"]["texts"]["settle"] = "1h"
    world.tables["sources"] = {"confirmed": {"confirm_to": world.request("hooks")["to"]}}
    await world.start(gateway=True)
    mail, runs = world.sandbox.imitations["mail"], {}

    async def play(name, state, *faults, then=None, **fields):
        request = world.request(**fields)
        for fault in faults:
            world.sandbox.act_out(fault, to=request["to"], times=1, retry_after="3")
        await world.submit(request)
        if then:
            await world.client.outcome(id_of(request))
            await then(request)
        await world.reaches(request, state)
        runs[name] = await world.handle(request).fetch_history()
        return request

    def receipt(request):
        return world.post("mail", mail.receipt(world.sandbox.received_by(request["to"])[0], ""))

    def signal(name):
        return lambda request: world.handle(request).signal(name, {"attempt": 1})

    def signal_approve(request):
        return world.handle(request).signal("approve")

    sms = {name: world.request("texts")[name] for name in ("channel", "to", "content")}
    await play("scheduled", "scheduled", send_at=in_seconds(3600))
    await play("pending", "pending", "slow", require_approval=True, then=signal_approve)
    await play("parked", "parked", require_approval=True)
    await play(
        "cancelled", "cancelled", require_approval=True, then=lambda r: world.handle(r).cancel()
    )
    await play("expired", "expired", expires_at=in_seconds(-1))
    await play("rejected", "rejected", "refuse", fallback=sms, source="confirmed")
    await play("delivered", "delivered", "unavailable", then=receipt)
    await play("undelivered", "undelivered", "bounce", then=receipt)
    await play("resent", "accepted", "drop")
    await play("found", "accepted", "take-then-drop")
    await play("unknown", "unknown", "drop", provider="texts")
    await play("unresolved", "unresolved", "drop", provider="texts", then=signal("abandon"))
    await play("marked", "accepted", "drop", provider="texts", then=signal("mark_sent"))
    await play("approved", "accepted", "drop", provider="texts", then=signal("approve"))
    await play("released", "accepted", "bad-key")
    world.sandbox.act_out("lookup-forbidden")
    await play("review", "review", "drop")
    sent = await play("accepted", "accepted", track_for=0)
    await world.handle(sent).result()
    runs["accepted"] = await world.handle(sent).fetch_history()
    await (await reset(world, sent)).result()
    runs["reset"] = await world.handle(sent).fetch_history()
    await world.client.temporal.execute_workflow(
        "Notification", sent, id=id_of(sent), task_queue="onceward-normal"
    )
    runs["duplicate"] = await world.handle(sent).fetch_history()
    with pytest.raises(InvalidRequest):
        await world.client.send(bad := world.request(sender="nobody"))
    runs["invalid"] = await world.handle(bad).fetch_history()
    await play("held", "held", "rate-limit")
    async for run in world.client.temporal.list_workflows("TaskQueue = 'onceward-control'"):
        handle = world.client.temporal.get_workflow_handle(run.id, run_id=run.run_id)
        runs[run.workflow_type.lower()] = await handle.fetch_history()

    (folder := HISTORIES / f"v{LIFECYCLE_VERSION}").mkdir(parents=True, exist_ok=True)
    for name, history in runs.items():
        text = re.sub(r"\d+@[\w.-]+", "worker", history.to_json())
        text = re.sub(r'"stackTrace": ".*"', '"stackTrace": ""', text)
        if not (path := folder / f"{name}.json.gz").exists():
            path.write_bytes(gzip.compress(text.encode(), mtime=0))
