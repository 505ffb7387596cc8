"""What the Temporal UI is given, read through the calls that the UI makes."""

import json
import re

import pytest
from temporalio.api.sdk.v1 import WorkflowMetadata
from temporalio.client import WorkflowFailureError
from temporalio.common import RawValue, SearchAttributePair, TypedSearchAttributes

from activities.holds import pauses
from onceward import Client, Request, visibility
from onceward.codec import Codec, new_key
from tests.support.runs import start_plainly
from tests.support.world import ROOT, eventually, id_of

(DOCUMENTED_FILTER,) = re.findall("```sql\n(.*)\n```", (ROOT / "docs/operating.md").read_text())


async def metadata(world, request):
    query = "__temporal_workflow_metadata"
    return await world.handle(request).query(query, result_type=WorkflowMetadata)


async def details(world, request):
    return (await metadata(world, request)).current_details


async def rows(world, request):
    events = (await world.handle(request).fetch_history()).events
    return [json.loads(data) for one in events[1:] if (data := one.user_metadata.summary.data)]


async def test_what_waits_for_a_person_is_found_explained_and_told(world):
    await world.start()
    temporal = world.client.temporal
    await pauses.pause(temporal, "pause:batch:jan", by="ana", reason="wrong rates")
    await eventually(lambda: world.context.paused)
    paused, sent = world.request(batch="jan"), world.request()
    parked, ended = (world.request(require_approval=True, summary="EUR 5") for _ in range(2))
    await world.submit_all([paused, sent, parked, ended])
    await Client(temporal, keys={"k9": new_key()}).submit(unread := world.request())
    await world.reaches(ended, "parked")
    await world.handle(ended).terminate()

    async def lists_just(*requests):
        found = {run.id async for run in temporal.list_workflows(DOCUMENTED_FILTER)}
        return found == set(map(id_of, requests))

    await eventually(lambda: lists_just(paused, parked, unread))
    assert "batch jan is paused by ana: wrong rates" in await details(world, paused)
    assert (
        await (await world.handle(parked).describe()).static_summary() == "A normal email: `EUR 5`"
    )
    assert (await world.client.submit(parked | {"summary": "other words"})).repeated

    menu = (await metadata(world, parked)).definition.signal_definitions
    assert [one.name for one in menu] == ["abandon", "approve", "mark_sent"]
    for name in ("mark-sent", "supersede", "evidence", "wake"):
        await world.handle(parked).signal(name, {"by": "ana"})
        assert f"`{name}` did nothing" in await details(world, parked)
    assert (await world.client.status(id_of(parked))).state == "parked"

    world.sandbox.act_out("unavailable", to=paused["to"], times=1)
    await pauses.resume(temporal, "pause:batch:jan", by="ana")
    await world.reaches(paused, "accepted")
    await eventually(lambda: lists_just(parked, unread))
    story = " | ".join(await rows(world, paused))
    assert re.search(
        r"Held by a pause.*Attempt 1 failed \(http_503\).*Attempt 2 was accepted", story
    )
    assert story.lower().count("attempt 1") == 1
    await world.reaches(sent, "accepted")
    assert (await rows(world, sent))[1].startswith("Attempt 1 was accepted")


async def test_a_copied_start_loses_its_attributes_and_a_refusal_is_shown_plainly(world):
    await world.start()
    copied = TypedSearchAttributes(
        [
            SearchAttributePair(key, ["to:old"] if key is visibility.TAGS else "old")
            for key in visibility.ATTRIBUTES
        ]
    )
    good, refused, unread = world.request(), world.request(sender="nobody"), world.request()
    await start_plainly(world, good, search_attributes=copied)
    with pytest.raises(WorkflowFailureError) as failure:
        await (await start_plainly(world, refused, search_attributes=copied)).result()
    await world.client.temporal.start_workflow(
        "Notification",
        RawValue(Codec({"k9": new_key()}).seal(Request.read(unread).to_json())),
        id=id_of(unread),
        task_queue="onceward-normal",
        search_attributes=copied,
    )
    await world.reaches(good, "accepted")
    await world.reaches(unread, "held")
    for request in (good, refused, unread):
        described = await world.handle(request).describe()
        values = [pair.value for pair in described.typed_search_attributes]
        assert "old" not in values
        assert ["to:old"] not in values

    assert not failure.value.cause.failure.stack_trace
    for text in ("**refused**", "sender: is not in", "from `nobody`", "`monthly-statement`"):
        assert text in await details(world, refused)


@pytest.mark.parametrize("summary", ["x" * 200, "é" * 200, '"' * 200])
def test_the_workflows_summary_fits_temporals_limit(summary):
    fields = {"source": "s", "key": "k", "purpose": "p", "channel": "sms", "to": "+12025550123"}
    request = Request.read(fields | {"content": {"text": "hi"}, "summary": summary})
    shown = visibility.summary_of(request)
    assert summary[:40] in shown
    assert shown.endswith("`")
    assert len(json.dumps(shown)) <= 360
