"""With `[staging]`, who gets what, counted at the provider."""

import asyncio
from types import SimpleNamespace

import pytest

from activities.lookups.redirected import RedirectChanged, as_sent
from activities.settings.file import validate
from activities.settings.loaded import LoadedSettings
from tests.support.consent import in_force
from tests.support.world import eventually, id_of
from workers.sandbox.imitation import Reply

KINDS = {"mail": "sendgrid", "texts": "twilio", "push": "fcm", "chat": "slack", "hooks": "webhook"}
QA, QA_NUMBER = "qa@tests.example", "+12025550199"


def set_staging(world, **staging):
    world.tables["staging"] = staging
    world.context.config = LoadedSettings(validate(world.tables))


def with_content(request, **fields):
    return request | {"content": request["content"] | fields}


def left_out(record):
    return [(one.field, one.reason.partition(" #")[0]) for one in record.attempts[-1].left_out]


async def suppressed(world):
    key = await world.context.data_key()
    return {entry.address(key) for entry in await in_force(world.database)}


async def test_an_empty_section_stops_every_channel_and_what_was_already_open(world):
    await world.prepare(KINDS | {"rooms": "apprise"})
    world.tables["sources"] = {"shop": {"confirm_to": "endpoint-1"}}
    await world.start()
    world.sandbox.act_out("rate-limit", retry_after="2")
    await world.submit(waiting := world.request("mail"))
    await world.reaches(waiting, "held")
    set_staging(world)

    sms = {"channel": "sms", "to": "+12025550123", "content": {"text": "Hello"}}
    requests = [world.request(name, priority="critical") for name in world.sandbox.imitations]
    requests += [world.request("mail", fallback=sms, source="shop")]
    await world.submit_all(requests)
    for request in (waiting, *requests):
        record = await world.reaches(request, "rejected")
        assert "staging: the recipient is not in staging.allow" in record.reason
        assert not record.maybe_sent
    await world.has(len(requests) + 4, "rejected")  # with a fallback and two confirmations
    assert {call.to for call in world.sandbox.calls} == {waiting["to"]}
    assert (world.sandbox.received, await suppressed(world)) == ([], set())


async def test_the_allowed_get_theirs_and_the_rest_goes_to_each_channels_redirect(world):
    await world.start(KINDS)
    names = ("push", "chat", "hooks")
    push, chat, hook = (world.sandbox.imitations[name].recipient(9) for name in names)
    redirect = {"email": QA, "sms": QA_NUMBER, "push": push, "chat": chat, "webhook": hook}
    set_staging(world, allow=["*@bank.example"], redirect=redirect)

    requests = [world.request(name) for name in KINDS]
    requests[3] = with_content(requests[3], thread="1700000000.000100")
    for record in await asyncio.gather(*map(world.client.send, requests)):
        ((field, reason),) = left_out(record)
        assert (record.state, field) == ("accepted", "to")
        assert reason.startswith("staging: redirected to ")
        assert not [one for one in (QA, QA_NUMBER, push) if one in record.model_dump_json()]
    assert sorted(letter.to for letter in world.sandbox.received) == sorted(redirect.values())
    assert left_out(await world.client.status(id_of(requests[4])))[0][1].endswith(hook)
    assert "thread_ts" not in world.sandbox.received_by(chat)[0].request

    copies = {"cc": ['"a@bank.example" <a@example.com>', "b@bank.example"], "bcc": [QA]}
    copies["unsubscribe_url"] = "https://bank.example/unsubscribe/1"
    record = await world.client.send(with_content(world.request(to="zoe@bank.example"), **copies))
    (people,) = (mail := world.sandbox.received[-1].request)["personalizations"]
    assert [people[field] for field in ("to", "cc", "bcc")] == [
        [{"email": address}] for address in ("zoe@bank.example", "b@bank.example", QA)
    ]
    assert left_out(record) == [("cc", "staging: not allowed")]
    assert "unsubscribe/1" in str(mail)

    record = await world.client.send(with_content(world.request(), **copies))
    (people,) = (mail := world.sandbox.received[-1].request)["personalizations"]
    assert (people["to"], people["cc"]) == ([{"email": QA}], [{"email": "b@bank.example"}])
    assert [field for field, _ in left_out(record)] == ["to", "cc", "bcc"]
    assert "bcc" not in people
    assert "unsubscribe/1" not in str(mail)


async def test_a_bounce_or_a_stop_from_the_redirect_suppresses_only_the_redirect(world):
    await world.start(receipts=True)
    set_staging(world, redirect={"email": QA, "sms": QA_NUMBER})
    world.sandbox.act_out("bounce", to=QA)
    await world.submit(mail := with_content(world.request("mail"), cc=["a@example.com"]))
    await world.reaches(mail, "undelivered")
    await world.client.send(text := world.request("texts"))
    url = f"{world.gateway_url}/webhooks/texts"
    await world.post("texts", world.sandbox.imitations["texts"].reply(QA_NUMBER, "STOP", url))

    async def has_reply():
        return (await world.client.status(id_of(text))).replies

    await eventually(has_reply)
    assert await suppressed(world) == {QA, QA_NUMBER}
    record = await world.client.send(world.request("texts"))
    assert record.reason.endswith("staging: the redirect address is suppressed: stop")

    set_staging(world, allow=[mail["to"], text["to"]])
    for provider, request in (("mail", mail), ("texts", text)):
        await world.client.send(world.request(provider, to=request["to"]))
        assert world.received(request) == 1


async def test_a_promise_to_drop_repeats_does_not_cover_a_call_to_another_address(world):
    await world.start({"mail": "resend"})
    world.sandbox.act_out("take-then-drop", times=1)
    world.sandbox.act_out("unavailable")
    await world.submit(request := world.request())
    await eventually(lambda: world.calls(request))
    set_staging(world, redirect={"email": QA})
    await world.reaches(request, "unknown", "accepted")
    assert (world.received(request), world.sandbox.calls_to(QA)) == (1, [])


async def test_a_refusal_by_staging_has_its_own_code(world):
    await world.start()
    set_staging(world)
    record = await world.client.send(world.request())
    assert (record.state, record.code) == ("rejected", "staging")
    assert record.reason.startswith("staging: the recipient is not in staging.allow")


async def test_a_provider_that_says_the_redirect_opted_out_suppresses_no_real_recipient(world):
    await world.start()
    set_staging(world, redirect={"sms": QA_NUMBER})
    opted_out = Reply.json(400, {"code": 21610, "message": "Unsubscribed recipient"})
    world.sandbox.imitations["texts"].fail = lambda _: opted_out
    world.sandbox.act_out("refuse", to=QA_NUMBER)
    await world.submit(request := world.request("texts"))
    await world.handle(request).result()
    assert (await world.client.status(id_of(request))).code == "21610"
    assert await suppressed(world) == set()


async def test_an_unclear_redirected_call_is_looked_for_where_it_went(world):
    await world.start({"texts": "twilio"}, settle=1)
    set_staging(world, redirect={"sms": QA_NUMBER})
    for fault, permits in (("take-then-drop", []), ("drop", ["resend_if_absent"])):
        world.sandbox.act_out(fault, times=1)
        await world.submit(request := with_content(world.request(), text=fault))
        await world.reaches(request, "unknown", "accepted")
        await world.client.send(with_content(world.request(), text=f"A control for {fault}"))
        record = await world.reaches(request, "accepted", "review")
        assert record.state == "accepted"
        assert [one.permit.rule for one in record.attempts if one.permit] == permits
        assert [one.to for one in world.sandbox.received if one.text == fault] == [QA_NUMBER]


async def test_a_lookup_fails_once_the_redirect_of_its_call_has_changed(world):
    await world.start({"texts": "twilio"}, settle=1)
    set_staging(world, redirect={"sms": QA_NUMBER})
    world.sandbox.act_out("take-then-drop", times=1)
    world.sandbox.act_out("lookup-forbidden")
    await world.submit(request := world.request())
    await world.reaches(request, "unknown", "review")
    set_staging(world, redirect={"sms": "+12025550099"})
    record = await world.client.status(id_of(request))
    message = SimpleNamespace(reference=record.reference, attempt=1, to=request["to"])
    with pytest.raises(RedirectChanged):
        await as_sent(message, "texts", world.context.config, world.context.store)
