"""A notification stays open, and is woken, only while that can change something."""

import pytest

from benchmarks.sizing import billable_actions
from tests.support.world import eventually, id_of


async def closed_history(world, request):
    await world.handle(request).result()
    return (await world.handle(request).fetch_history()).events


async def test_it_closes_in_three_actions_if_no_evidence_can_come(world):
    kinds = ["fcm", "apns", "smtp", "webhook", "sendgrid", "mailgun"]
    await world.prepare({kind: kind for kind in kinds})
    del world.tables["providers"]["sendgrid"]["webhook_key"]
    world.tables["providers"]["mailgun"] |= {"webhook_key": [], "poll_after": 0}
    await world.start()
    for kind in kinds:
        await world.submit(request := world.request(kind))
        assert billable_actions(await closed_history(world, request)) == 3, kind
        assert (await world.client.status(id_of(request))).state == "accepted"
    assert len(world.sandbox.received) == len(kinds)


@pytest.mark.parametrize("reason", ["a webhook secret", "polling"])
async def test_it_stays_open_if_evidence_can_come(world, reason):
    await world.prepare({"mail": "mailgun"})
    provider = world.tables["providers"]["mail"]
    provider |= {"webhook_key": []} if reason == "polling" else {"poll_after": 0}
    await world.start()
    await world.client.send(request := world.request())
    events = (await world.handle(request).fetch_history()).events
    assert any(one.HasField("timer_started_event_attributes") for one in events)


async def test_a_pending_fallback_and_a_confirmation_keep_it_open(world):
    await world.prepare({"push": "fcm", "texts": "twilio", "hooks": "webhook"})
    hook = world.request("hooks")
    world.tables["sources"] = {"statements": {"confirm_to": hook["to"]}}
    await world.start()
    text = {name: world.request("texts")[name] for name in ("channel", "to", "content")}
    await world.submit(request := world.request(fallback=text | {"after": 2}))
    await closed_history(world, request)
    await eventually(lambda: world.received(text) and world.received(hook))


async def test_a_whole_life_takes_seven_actions_however_many_opens_come(world):
    await world.start(gateway=True)
    await world.client.send(request := world.request(track_for=8))
    mail, (letter,) = world.sandbox.imitations["mail"], world.sandbox.received
    for name in ("processed", "delivered", "open", "click"):
        await world.post("mail", mail.signed([mail.event(letter, name)]))
    assert billable_actions(await closed_history(world, request)) == 7
    shown = (await world.cli("show", id_of(request), "--json")).json
    assert shown["state"] == "delivered"
    assert sorted(one["name"] for one in shown["late_events"]) == ["click", "open", "processed"]
