"""A fallback from WhatsApp to SMS: another sender on the same channel."""

import pytest

from activities.admission.fallback_request import fallback_of
from onceward import Request
from tests.support.operating import cli
from tests.support.world import id_of, in_seconds


@pytest.fixture
async def by_whatsapp(world, tmp_path):
    """Gives requests that WhatsApp's provider refuses."""
    await world.prepare({"texts": "twilio", "app": "twilio"})
    world.tables["senders"]["bank-app"]["from"] = "whatsapp:+12025550100"
    (tmp_path / "code").mkdir()
    (tmp_path / "code" / "sms.txt").write_text("By SMS: {{ code }}")
    world.tables["templates"] = {"folder": str(tmp_path)}
    await world.start()
    world.sandbox.act_out("refuse", provider="app")

    def request(**fields):
        first = world.request("app", **fields)
        content = {"template": "code", "variables": {"code": 482913}}
        fallback = {"channel": "sms", "sender": "bank-texts", "to": first["to"], "content": content}
        return first | {"fallback": fallback}

    return request


async def test_it_goes_once_under_an_id_that_no_key_can_take_and_is_found_with_the_first(
    world, by_whatsapp
):
    for lookalike in ("k:fallback", "k/fallback", "fallback:k", "sms.fallback:k"):
        await world.client.send(world.request("texts", key=lookalike))
    request, fallback_id = by_whatsapp(key="k", customer=42), "statements:sms.fallback:k"
    await world.client.send(request)
    first = await world.reaches(request, "rejected")
    await world.handle(request).result()
    second = await world.reaches(fallback_id, "accepted")
    assert (await world.client.status(id_of(request))).fallback.workflow_id == fallback_id
    assert (first.sender, second.sender, second.customer) == ("bank-app", "bank-texts", "42")
    assert (await world.client.send(request)).repeated
    assert [one.text for one in world.sandbox.received_by(request["to"])] == ["By SMS: 482913"]

    both = {id_of(request), fallback_id}
    assert fallback_id in (await cli(world, "show", id_of(request))).out
    assert (await cli(world, "show", fallback_id, "--json")).json["state"] == "accepted"
    listed = (await cli(world, "list", "--key", "k", "--channel", "sms", "--json")).json
    assert {row["workflow_id"] for row in listed} == both
    for person in (("--customer", "42"), ("--to", request["to"])):
        runs = (await cli(world, "erase", *person, "--json")).json["runs"]
        assert {run["workflow_id"] for run in runs} == both


async def test_a_fallback_that_starts_after_a_newer_code_does_not_cancel_it(world, by_whatsapp):
    older = Request.read(by_whatsapp(supersedes="code"))
    newer = world.request("texts", to=older.to, supersedes="code", send_at=in_seconds(600))
    await world.client.submit(newer, checked=True)
    assert (await world.client.send(fallback_of(older))).state == "accepted"
    assert (await world.client.status(id_of(newer))).state == "scheduled"
