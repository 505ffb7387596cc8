"""A client meets workers of a later release, which have more states, fields and choices."""

import json

import pytest
from pydantic import ValidationError
from temporalio import workflow
from temporalio.common import RawValue
from temporalio.worker import UnsandboxedWorkflowRunner, Worker

from onceward import Record, State
from onceward.record import TAKEN
from tests.support.world import id_of

AT = "2027-01-31T09:00:00Z"
NEWER = {
    "workflow_id": "shop:voice:1",
    "reference": "r",
    "started_at": AT,
    "state": "read",
    "channel": "voice",
    "cost": 3,
    "attempts": [
        {"number": 1, "provider": "p", "outcome": "queued", "at": AT, "region": "eu"}
        | {"permit": {"rule": "new_rule", "evidence": "e", "at": AT}}
    ],
    "events": [
        {"id": "e", "provider": "p", "kind": "seen", "name": "n", "received_at": AT, "via": "feed"}
    ],
    "timeline": [{"at": AT, "state": state, "reason": ""} for state in ("accepted", "read")],
}


@workflow.defn(name="Notification")
class NewerNotification:
    closing = False

    @workflow.run
    async def run(self, _: RawValue) -> dict:
        await workflow.wait_condition(lambda: self.closing)
        return NEWER

    @workflow.query
    def status(self) -> dict:
        return NEWER

    @workflow.update
    def outcome(self) -> dict:
        return NEWER

    @workflow.signal
    def close(self) -> None:
        self.closing = True


async def test_unknown_values_keep_their_text_in_an_outcome_a_status_and_a_result(world):
    await world.prepare()
    client, request = world.client, world.request()
    async with Worker(
        world.client.temporal,
        task_queue="onceward-normal",
        workflows=[NewerNotification],
        workflow_runner=UnsandboxedWorkflowRunner(),
    ):
        records = [await client.send(request), await client.status(id_of(request))]
        await world.handle(request).signal("close")
        await world.handle(request).result()
    for record in [*records, await client.status(id_of(request))]:
        assert (record.state, record.state.value, record.state in TAKEN) == ("read", "read", False)
        assert (record.channel, record.attempts[0].permit.rule) == ("voice", "new_rule")
        assert record.timeline[0].state is State.ACCEPTED
        dumped = json.loads(record.model_copy(deep=True).model_dump_json())
        assert (dumped["state"], dumped["attempts"][0]["outcome"]) == ("read", "queued")
        assert (dumped["events"][0]["kind"], dumped["events"][0]["via"]) == ("seen", "feed")
    with pytest.raises(ValidationError):  # as a worker would read it
        Record.model_validate(NEWER)
    assert "read" not in list(State)
