import asyncio
from dataclasses import replace

import aiohttp

from activities.database.late_events import LateEvents
from activities.providers import BUILT_IN, adapter_class
from tests.support.world import eventually, id_of


async def sent(world, provider="mail", **fields):
    await world.client.send(request := world.request(provider, **fields))
    return request, world.sandbox.received[-1], world.sandbox.imitations[provider]


async def inbox_is_empty(world):
    async def empty():
        return await world.redis.xlen("onceward:v1:inbox") == 0

    await eventually(empty)


async def test_every_provider_with_events_reports_delivery_end_to_end(world):
    kinds = [kind for kind in BUILT_IN if adapter_class(kind).capabilities.events]
    await world.start({kind: kind for kind in kinds}, receipts=True)
    await world.submit_all([world.request(kind) for kind in kinds])
    await world.has(len(kinds), "delivered")


async def test_what_is_unsigned_unconfigured_or_too_large_is_refused(world):
    await world.prepare({"mail": "sendgrid", "open": "sendgrid"})
    del world.tables["providers"]["open"]["webhook_key"]
    await world.start(gateway=True)
    request, letter, mail = await sent(world)
    receipt = mail.receipt(letter, "")
    assert await world.post("mail", replace(receipt, body=receipt.body + b" ")) == 401
    assert await world.post("open", receipt) == 401
    assert await world.post("nobody", receipt) == 404

    async def endless():
        for _ in range(3000):
            yield b" " * 1024

    async with aiohttp.ClientSession(world.gateway_url) as http:
        assert (await http.post("/webhooks/mail", data=endless())).status == 413
        assert [(await http.get(path)).status for path in ("/healthz", "/readyz")] == [200, 200]
        assert (await world.client.status(id_of(request))).events == []
        await world.stack.redis.kill()
        assert [(await http.get(path)).status for path in ("/healthz", "/readyz")] == [200, 503]
    assert await world.post("mail", receipt) == 503


async def test_odd_repeated_and_unmatched_events_do_not_fail_their_batch(world):
    await world.start(gateway=True)
    request, letter, mail = await sent(world)
    late_bounce = {"event": "bounce", "email": "gone@example.com", "sg_event_id": "late"}
    odd = [
        7,
        None,
        {},
        mail.event(letter, "open", timestamp="soon"),
        mail.event(letter, "x", sg_event_id=[]),
    ]
    good = [mail.event(letter, name) for name in ("delivered", "processed", "delivered", "novel")]
    for _ in range(2):
        assert await world.post("mail", mail.signed([*odd, late_bounce, *good])) == 200
    await inbox_is_empty(world)
    record = await world.reaches(request, "delivered")
    assert [event.name for event in record.events] == ["delivered"]
    assert await only_in_the_database(world, record) == ["novel", "processed", "x"]
    assert all(event.occurred_at and event.received_at for event in record.events)
    set_aside = [fields for _, fields in await world.redis.xrange("onceward:v1:unmatched")]
    assert [fields["why"] for fields in set_aside].count("unmatched") == 1
    assert "example.com" not in str(set_aside)


async def only_in_the_database(world, record):
    return sorted(one.name for one in await world.database.part(LateEvents).of(record.reference))


async def test_a_flood_of_opens_wakes_no_workflow_and_cannot_hide_a_bounce(world):
    await world.start(gateway=True)
    request, letter, mail = await sent(world)
    opens = [mail.event(letter, "open", sg_event_id=f"open-{number}") for number in range(300)]
    await world.post("mail", mail.signed([*opens, mail.event(letter, "bounce")]))
    await inbox_is_empty(world)
    record = await world.reaches(request, "undelivered")
    assert (len(record.events), len(await only_in_the_database(world, record))) == (1, 300)
    shown = (await world.cli("show", id_of(request), "--json")).json
    assert len(shown["late_events"]) == 300


async def test_any_event_wakes_a_workflow_in_doubt_but_only_so_many_do(world):
    await world.start(gateway=True, settle="1h")
    world.sandbox.act_out("take-then-drop")
    world.sandbox.act_out("lookup-forbidden")
    assert (await world.client.send(request := world.request())).state == "unknown"
    mail, (letter,) = world.sandbox.imitations["mail"], world.sandbox.received
    opens = [mail.event(letter, "open", sg_event_id=f"open-{number}") for number in range(30)]
    await world.post("mail", mail.signed(opens))
    await inbox_is_empty(world)
    assert len((await world.reaches(request, "accepted")).events) == 10


async def test_a_bounce_of_a_copy_is_not_the_recipients(world):
    await world.start(gateway=True)
    request, letter, mail = await sent(
        world, content={"subject": "s", "text": "t", "cc": "cc@example.com"}
    )
    events = [mail.event(letter, "bounce", email="cc@example.com"), mail.event(letter, "delivered")]
    await world.post("mail", mail.signed(events))
    await inbox_is_empty(world)
    record = await world.reaches(request, "delivered")
    assert await only_in_the_database(world, record) == ["bounce"]


async def test_an_event_after_the_close_is_shown_and_starts_nothing(world):
    await world.start(gateway=True)
    request, letter, mail = await sent(world, track_for=0)
    await world.handle(request).result()
    await world.post("mail", mail.receipt(letter, ""))
    await inbox_is_empty(world)
    shown = (await world.cli("show", id_of(request), "--json")).json
    assert (shown["state"], shown["late_events"][0]["kind"]) == ("delivered", "delivered")
    assert "webhook" in (await world.cli("show", id_of(request))).out
    assert await world.count("OncewardSource = 'statements'") == 1


async def test_an_event_finds_its_notification_after_redis_has_lost_the_index(world):
    await world.start(gateway=True)
    request, letter, mail = await sent(world)
    await world.has(1, "accepted")
    await world.redis.flushall()
    await world.post("mail", mail.receipt(letter, ""))
    await world.reaches(request, "delivered")


async def test_a_reply_is_kept_apart_and_is_not_delivery(world):
    await world.start(gateway=True)
    request, _, twilio = await sent(world, "texts")
    reply = twilio.reply(request["to"], "Was this you?", f"{world.gateway_url}/webhooks/texts")
    assert await world.post("texts", reply) == 204
    await inbox_is_empty(world)
    record = await world.client.status(id_of(request))
    assert (record.state, record.events, record.replies[0].text) == ("accepted", [], None)
    assert [one.text for one in await world.client.replies(record)] == ["Was this you?"]


async def test_what_was_acknowledged_outlives_temporal_being_down_and_a_kill(own_world):
    world = await own_world.prepare()
    async with world.stack.process("worker"):
        request, letter, mail = await sent(world)
    await world.temporal.server.kill()
    gateway = await world.process("gateway")
    assert await world.post("mail", mail.receipt(letter, "")) == 200
    await asyncio.sleep(0.5)  # long enough for it to take the event and be stuck with it
    await gateway.kill()
    await world.temporal.server.start()
    await world.start()
    await world.reaches(request, "delivered")
