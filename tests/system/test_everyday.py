"""Templates, fallback, superseding, quiet hours, the recipient cap and confirmations."""

import json
from datetime import UTC, datetime, timedelta

import pytest

from onceward import InvalidRequest
from tests.support.world import eventually, id_of, in_seconds


def write_templates(world, files):
    world.tables["templates"] = {"folder": str(folder := world.stack.folder / "templates")}
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)


async def test_a_template_is_escaped_in_html_only_and_rendered_once(world):
    await world.prepare(settle="1s")
    paid = "Paid to {{ payee }}\n"
    names = ("subject.txt", "email.txt", "email.html", "sms.txt")
    write_templates(world, {f"paid/{name}": paid for name in names})
    await world.start()
    content = {"template": "paid", "variables": {"payee": "O'Neil & Sons"}}
    world.sandbox.act_out("unavailable", times=1, retry_after="2")
    await world.submit(mail := world.request(content=content, track_for=0))
    await eventually(lambda: world.calls(mail))
    write_templates(world, {"paid/email.txt": "Edited"})
    await world.handle(mail).result()
    (letter,) = world.sandbox.received
    assert letter.subject == letter.text == "Paid to O'Neil & Sons"
    assert letter.request["content"][1]["value"] == "Paid to O&#39;Neil &amp; Sons"
    repeat = await world.client.temporal.execute_workflow(
        "Notification", mail, id=id_of(mail), task_queue="onceward-normal"
    )
    assert repeat["state"] == "duplicate"

    world.sandbox.act_out("take-then-drop", times=1)
    await world.submit(text := world.request("texts", content=content))
    record = await world.reaches(text, "accepted")
    assert [letter.text for letter in world.sandbox.received_by(text["to"])] == [letter.text]
    assert (await world.client.request(record)).content.text == letter.text

    with pytest.raises(InvalidRequest, match=r"content\.variables.*payee"):
        await world.client.send(world.request(content={"template": "paid"}))


async def test_push_falls_back_to_sms_on_a_refusal_or_on_silence(world):
    await world.start({"push": "fcm", "texts": "twilio"})
    for fault, after, state in (("refuse", None, "rejected"), (None, 1, "accepted")):
        sms = world.request("texts")
        fallback = {"after": after, **{name: sms[name] for name in ("channel", "to", "content")}}
        if fault:
            world.sandbox.act_out(fault, provider="push", times=1)
        first = await world.client.send(push := world.request(key=sms["key"], fallback=fallback))
        await eventually(lambda sms=sms: world.received(sms))
        second = await world.reaches(sms, "accepted")
        assert (first.state, second.deadline) == (state, first.deadline)
        assert (await world.client.status(id_of(push))).fallback.workflow_id == id_of(sms)
    assert len(world.sandbox.received) == 3


async def test_a_fallback_waits_for_a_permit_while_the_first_is_in_doubt(world):
    await world.start(settle="2s")
    world.sandbox.act_out("take-then-drop", provider="mail")
    world.sandbox.act_out("lookup-forbidden")
    sms = world.request("texts")
    fallback = {"after": 1, **{name: sms[name] for name in ("channel", "to", "content")}}
    await world.submit(mail := world.request(key=sms["key"], fallback=fallback))
    await world.reaches(mail, "review")
    assert world.received(sms) == 0
    await world.client.approve(id_of(mail), by="ana")
    assert (await world.reaches(mail, "unresolved")).code == "fell_back"
    await eventually(lambda: world.received(sms))
    assert len(world.calls(mail)) == 1


@pytest.mark.parametrize("seen_in_order", [True, False])
async def test_a_new_code_cancels_the_unsent_older_one(world, seen_in_order):
    await world.prepare()
    to, later = world.request("texts")["to"], in_seconds(4)
    old, new = (
        world.request("texts", to=to, content={"text": text}, supersedes="login", send_at=later)
        for text in ("old", "new")
    )
    other = world.request("texts", supersedes="login", send_at=later)
    if seen_in_order:
        await world.start()
        await world.submit(old)
        await world.reaches(old, "scheduled")
    else:
        await world.submit(old)
    await world.submit_all([new, other])
    if not seen_in_order:
        await world.start()
    assert (await world.reaches(old, "cancelled")).code == "superseded"
    await world.has(2, "accepted")
    assert [letter.text for letter in world.sandbox.received_by(to)] == ["new"]


async def test_quiet_hours_delay_all_but_codes_in_the_recipients_own_zone(world):
    await world.prepare()
    now = datetime.now(UTC)
    start, end = (f"{now + timedelta(hours=hours):%H:%M}" for hours in (-1, 1))
    world.tables["quiet_hours"] = {"start": start, "end": end, "timezone": "UTC"}
    await world.start()
    await world.submit(asleep := world.request(priority="bulk"))
    for awake in (world.request(priority="critical"), world.request(timezone="asia/tokyo")):
        assert (await world.client.send(awake)).state == "accepted"
    assert (await world.reaches(asleep, "scheduled")).code == "quiet_hours"
    assert world.calls(asleep) == []


async def test_the_recipient_cap_parks_and_drops_nothing(world):
    await world.prepare()
    world.tables["recipient_cap"] = {"count": 2, "per": "1h"}
    await world.start()
    requests = [world.request(to="zoe@example.com") for _ in range(3)]
    requests.append(world.request(to="zoe@example.com", priority="critical"))
    codes = [(await world.client.send(request)).code for request in requests]
    assert codes == ["accepted", "accepted", "recipient_cap", "accepted"]
    await world.client.approve(id_of(requests[2]), by="ana")
    await eventually(lambda: world.received(requests[0]) == 4)


async def test_the_caller_gets_one_signed_confirmation_of_each_state_and_no_loop(world):
    await world.prepare({"mail": "sendgrid", "hooks": "webhook"})
    endpoint = world.sandbox.imitations["hooks"].recipient(1)
    world.tables["sources"] = {"statements": {"confirm_to": endpoint}}
    await world.start(receipts=True)
    world.sandbox.receipt_delay = 2
    world.sandbox.act_out("unavailable", provider="hooks", times=1)
    await world.submit(request := world.request())
    await world.reaches(request, "delivered")
    await eventually(lambda: world.received({"to": endpoint}) == 2)
    told = [json.loads(letter.text) for letter in world.sandbox.received_by(endpoint)]
    told.sort(key=lambda data: data["sequence"])
    assert [(data["key"], data["state"]) for data in told] == [
        (request["key"], "accepted"),
        (request["key"], "delivered"),
    ]
    assert "example.com" not in str(told)
    await world.has(2, "accepted")
    assert await world.count("OncewardSource = 'onceward'") == 2
