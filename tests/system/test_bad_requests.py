"""A bad request fails at once, names its field, and leaves its key free."""

import json

import pytest
from temporalio.api.common.v1 import Payload
from temporalio.client import (
    WithStartWorkflowOperation,
    WorkflowFailureError,
    WorkflowUpdateFailedError,
)
from temporalio.common import RawValue, WorkflowIDConflictPolicy

from onceward import InvalidRequest
from tests.support.world import id_of


def raw(data, encoding="json/plain"):
    return RawValue(Payload(metadata={"encoding": encoding.encode()}, data=data))


def bad_arguments(good):
    def email(**content):
        return [good | {"content": good["content"] | content}]

    return [
        ("request", []),
        ("request", [good, good]),
        ("request", ["a string"]),
        ("request", [None]),
        ("request", [[good]]),
        ("request", [raw(json.dumps(good).encode()[:-9])]),
        ("request", [raw(b"\xff\xfe", "binary/plain")]),
        ("request", [raw(b"[" * 100_000)]),
        ("key", [good | {"key": None}]),
        ("key", [good | {"key": 4.2}]),
        ("workflow id", [good | {"key": "another"}]),
        ("colour", [good | {"colour": "red"}]),
        ("source", [good | {"source": "Statements"}]),
        ("channel", [good | {"channel": "fax"}]),
        ("priority", [good | {"priority": "critical"}]),
        ("to", [good | {"to": "zoe@example.com, ana@example.com"}]),
        ("to", [good | {"to": "zoe at example.com"}]),
        ("send_at", [good | {"send_at": "2027-01-31T09:00:00"}]),
        ("expires_at", [good | {"expires_at": 1800000000}]),
        ("expires_at", [good | {"expires_at": "2999-01-01T00:00:00Z"}]),
        ("track_for", [good | {"track_for": -1}]),
        ("batch", [good | {"batch": "b" * 3000}]),
        ("timezone", [good | {"timezone": "../etc"}]),
        ("sender", [good | {"sender": "nobody"}]),
        ("sender", [good | {"sender": "bank-texts"}]),
        ("sender", [good | {"purpose": "marketing"}]),
        ("sender", [good | {"purpose": "marketing", "sender": None}]),
        ("content.subject", email(subject="Hello\r\nBcc: eve@example.com")),
        ("content.headers", email(headers={"Bcc": "eve@example.com"})),
        ("content.cc.0", email(cc=["zoe@"])),
        ("content.attachments.0.content", email(attachments=[{"filename": "a", "content": "*"}])),
        ("content", email(text="x" * 1_100_000)),
        ("content.template", [good | {"content": {"template": "statement"}}]),
        (
            "fallback.to",
            [good | {"fallback": {"channel": "sms", "to": "2025550123", "content": {"text": "t"}}}],
        ),
    ]


async def test_each_kind_of_bad_input_fails_and_names_its_field(world):
    await world.prepare()
    world.tables["senders"]["bank-mail"]["purposes"] = ["monthly-*"]
    await world.start()
    good = world.request()
    for field, arguments in bad_arguments(good):
        handle = await world.client.temporal.start_workflow(
            "Notification", args=arguments, id=id_of(good), task_queue="onceward-normal"
        )
        with pytest.raises(WorkflowFailureError) as failure:
            await handle.result()
        cause = failure.value.cause
        assert (cause.type, cause.non_retryable) == ("InvalidRequest", True)
        assert cause.message.startswith(f"{field}: "), cause.message
        assert "example.com" not in cause.message
        assert "WORKFLOW_TASK_FAILED" not in (await handle.fetch_history()).to_json()
    assert world.sandbox.calls == []
    assert (await world.client.send(good | {"sender": None})).state == "accepted"


async def test_outcome_raises_the_workflows_own_error(world):
    await world.start()
    request = world.request(sender="nobody")
    start = WithStartWorkflowOperation(
        "Notification",
        request,
        id=id_of(request),
        task_queue="onceward-normal",
        id_conflict_policy=WorkflowIDConflictPolicy.FAIL,
    )
    with pytest.raises(WorkflowUpdateFailedError) as failure:
        await world.client.temporal.execute_update_with_start_workflow(
            "outcome", start_workflow_operation=start
        )
    assert failure.value.cause.type == "InvalidRequest"
    with pytest.raises(InvalidRequest, match="sender"):
        await world.client.send(request)


async def test_a_sender_is_never_guessed_among_two_and_sources_are_checked(world):
    await world.prepare({"mail": "sendgrid", "other": "postmark"})
    world.tables["senders"]["bank-other"]["sources"] = ["billing"]
    await world.start()
    with pytest.raises(InvalidRequest, match="bank-mail, bank-other"):
        await world.client.send(world.request(source="billing", sender=None))
    with pytest.raises(InvalidRequest, match="does not allow this source"):
        await world.client.send(world.request("other"))
    assert (await world.client.send(world.request(sender=None))).sender == "bank-mail"
