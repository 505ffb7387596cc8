"""`onceward erase`: nothing more goes out, nothing is left, and nobody else is touched."""

import asyncio

import pytest

from activities.database.opt_outs import ERASED, Nameless
from activities.sending.claimer import Claimer
from activities.settings.file import validate
from activities.settings.loaded import LoadedSettings
from onceward import Codec, InvalidRequest, NotFound
from onceward.codec import new_key, unkeyed_hash
from tests.support.consent import in_force, opt_out, suppress
from tests.support.operating import cli
from tests.support.records import delete_run
from tests.support.world import eventually, id_of, in_seconds

NUMBER = "+12025550123"


async def erase(world, *arguments):
    return (await cli(world, "erase", *arguments, "--json")).json


def ids_in(report):
    return sorted(run["workflow_id"] for run in report["runs"])


async def redis_text(world):
    """Every key with its contents, apart from the marks that stop repeats."""
    readers = {
        "string": world.redis.get,
        "hash": world.redis.hgetall,
        "set": world.redis.smembers,
        "zset": lambda name: world.redis.zrange(name, 0, -1),
        "stream": world.redis.xrange,
        "none": world.redis.get,
    }
    contents = {
        name: await readers[await world.redis.type(name)](name)
        for name in await world.redis.keys()
        if name.split(":")[2] not in ("key", "seen")
    }
    return str({name: held for name, held in contents.items() if held != {"heard": "1"}})


async def is_gone(world, request):
    with pytest.raises(NotFound):
        await world.client.status(id_of(request))
    return True


async def test_erasing_an_address_leaves_only_its_keys_and_its_opt_out(world):
    await world.prepare()
    world.tables["recipient_cap"] = {"count": 50, "per": "1h"}
    await world.start(receipts=True)
    texts, url = world.sandbox.imitations["texts"], f"{world.gateway_url}/webhooks/texts"
    await world.post("texts", texts.reply(NUMBER, "Who is this?", url))  # fits no notification
    await eventually(lambda: world.redis.xlen("onceward:v1:unmatched"))
    delivered, closed, doubtful, held = requests = [
        world.request("texts", to=NUMBER, content={"text": f"Code {n}"}, **fields)
        for n, fields in enumerate([{"supersedes": "code"}, {"track_for": 0}, {}, {}])
    ]
    await world.submit_all([delivered, closed, other := world.request("texts")])
    records = [await world.reaches(delivered, "delivered"), await world.reaches(other, "delivered")]
    await world.handle(closed).result()
    world.sandbox.act_out("drop", times=1)
    records.append(await world.client.send(doubtful))
    world.sandbox.act_out("rate-limit", times=1, retry_after="600")
    await world.submit(held)
    await eventually(lambda: world.redis.keys("onceward:v1:waiting:*"))
    records += [await world.client.status(id_of(one)) for one in (closed, held)]
    await world.post("texts", texts.reply(NUMBER, "STOP", url))
    await eventually(lambda: world.redis.keys("onceward:v1:replies:*"))
    await world.submit(bad := world.request("texts", to=NUMBER, sender="nobody"))
    with pytest.raises(InvalidRequest):
        await world.client.outcome(id_of(bad))
    await eventually(lambda: world.count("ExecutionStatus = 'Failed'"))
    await world.redis.delete(f"onceward:v1:key:{id_of(delivered)}")

    preview = await erase(world, "--to", "+1 (202) 555-0123")
    assert ids_in(preview) == sorted(map(id_of, [*requests, bad]))
    assert preview["redis"].keys() >= {
        *("calls", "events", "replies", "id", "latest", "twins", "recent", "newest"),
        *("lookups", "waiting", "unmatched"),
    }
    assert preview["database"]["addresses of opt-outs"] == 1
    declined = await world.cli("erase", "--to", NUMBER, "--apply", stdin=b"n\n")
    assert (declined.code, (await world.client.status(id_of(held))).interrupted) == (1, None)

    assert ids_in(await erase(world, "--to", NUMBER, "--apply", "--yes")) == ids_in(preview)
    assert all([await is_gone(world, one) for one in (*requests, bad)])
    left, (kept,) = (
        await redis_text(world),
        [one for one in records if one.workflow_id == id_of(other)],
    )
    assert [one for one in records if one.reference in left] == [kept]
    assert not any(id_of(one) in left for one in requests)
    assert world.client.codec.keyed_hashes(NUMBER.encode())[0] not in left
    listed = (await cli(world, "suppressions", "list", "--json")).json
    assert [(one["reason"], one["address"]) for one in listed] == [("stop", "*** (erased)")]
    assert ('"sealed"' in left, "+1***23" in left) == (False, False)
    assert not await world.redis.exists(f"onceward:v1:key:{id_of(bad)}")
    again = await erase(world, "--to", NUMBER, "--apply", "--yes")
    assert (again["runs"], again["redis"], again["database"]) == ([], {}, {})
    assert [row["workflow_id"] for row in (await cli(world, "list", "--json")).json] == [
        id_of(other)
    ]

    calls = len(world.sandbox.calls)
    for one in (delivered, closed, held):
        assert (await world.client.send(one)).state == "duplicate"
    new = {"k2": new_key()}
    world.tables["encryption"]["keys"] = new | world.tables["encryption"]["keys"]
    assert (await cli(world, "setup")).code == 0
    world.tables["encryption"]["keys"], world.client.codec = new, Codec(new)
    world.context.config = LoadedSettings(validate(world.tables))
    assert (await world.client.send(world.request("texts", to=NUMBER))).code == "suppressed"
    assert len(world.sandbox.calls) == calls


async def test_erasing_a_customer_stops_every_send_that_has_not_reached_a_provider(
    world, monkeypatch
):
    await world.start()
    customer, about_to_claim, erased = 'O\'Neil "42"', asyncio.Event(), asyncio.Event()
    lookalikes = [world.request(customer=one) for one in (customer.lower(), f"{customer}0")]
    await asyncio.gather(*map(world.client.send, lookalikes))

    ask = Claimer._ask

    async def ask_after_the_fence(self, sendable, *arguments, **options):
        if sendable.request.key == "claiming":
            about_to_claim.set()
            await erased.wait()
        return await ask(self, sendable, *arguments, **options)

    monkeypatch.setattr(Claimer, "_ask", ask_after_the_fence)
    monkeypatch.setattr("activities.sending.dispatch._LATEST_START_SECONDS", 600)
    fallback = {"channel": "sms", "to": NUMBER, "content": {"text": "See your mail"}, "after": 600}
    claiming = world.request(key="claiming", customer=customer)
    parked = world.request(customer=customer, require_approval=True, fallback=fallback)
    in_flight = world.request(customer=customer)
    await world.submit_all([claiming, parked])
    unread = world.request(customer=customer)
    await world.client.temporal.start_workflow(
        "Notification", unread, id=id_of(unread), task_queue="no-worker-serves-this"
    )
    await about_to_claim.wait()
    await world.has(1, "parked")
    world.sandbox.act_out("slow", to=in_flight["to"], delay=4)
    await world.submit(in_flight)
    await eventually(lambda: world.calls(in_flight))

    report = await erase(world, "--customer", customer, "--apply", "--yes")
    erased.set()
    requests = [claiming, parked, in_flight, unread]
    assert ids_in(report) == sorted(map(id_of, requests))
    assert all([await is_gone(world, one) for one in requests])
    late_fallback = world.request("texts", key=parked["key"], to=NUMBER)
    for one in (unread, late_fallback):
        assert (await world.client.send(one)).state == "duplicate"
    await world.stop_worker()  # lets the dispatch that was about to claim run to its end
    assert sorted(call.to for call in world.sandbox.calls) == sorted(
        one["to"] for one in (*lookalikes, in_flight)
    )
    left = await redis_text(world)
    assert [one for one in (*lookalikes, *requests) if id_of(one) in left] == lookalikes
    assert await world.count("OncewardState = 'accepted'") == 2


async def test_a_device_token_matches_in_its_own_case_only_and_a_wrong_key_is_an_error(world):
    await world.start({"push": "fcm"})
    upper, lower = (world.request(to=token) for token in ("Token-X", "token-x"))
    await world.submit_all([upper, lower])
    await world.has(2, "accepted")
    await world.stop_worker()
    theirs = world.client.codec.keyed_hashes(b"Token-X")[0]
    for fields in ({"note": "{"}, {"no": "note"}, {"note": f'{{"address_digests": ["{theirs}"'}):
        await world.redis.xadd("onceward:v1:inbox", fields)
    report = await erase(world, "--to", "Token-X")
    assert (ids_in(report), report["redis"]["inbox"]) == ([id_of(upper)], 1)
    assert report["database"] == {"records": 1}
    world.tables["encryption"]["keys"] = {"k1": new_key()}
    ran = await cli(world, "erase", "--to", "Token-X")
    assert (ran.code, "encryption.keys" in ran.err) == (1, True)


async def test_erasing_a_customer_takes_resends_and_the_bounces_of_forgotten_runs(world):
    await world.start({"relay": "smtp"})
    forgotten, other = world.request(customer="c42"), world.request(customer="c43")
    resent = world.request(customer="c42", expires_at=in_seconds(-1))
    for one in (forgotten, other, resent):
        await world.submit(one)
        await world.handle(one).result()
    assert (await cli(world, "resend", id_of(resent))).code == 0
    await world.handle(resent).result()
    await suppress(
        world,
        *(opt_out(one["to"], "bounce") for one in (forgotten, other)),
        opt_out(forgotten["to"], "complaint"),
    )
    await delete_run(world, forgotten)

    report = await erase(world, "--customer", "c42", "--apply", "--yes")
    assert ids_in(report) == [id_of(resent)] * 2
    assert report["database"] == {"records": 3, "bounces": 1, "addresses of opt-outs": 1}
    data_key = await world.context.data_key()
    assert {one.reason: one.address(data_key) for one in await in_force(world.database)} == {
        "bounce": other["to"],
        "complaint": Nameless(unkeyed_hash(forgotten["to"].encode()), ERASED),
    }
    assert await is_gone(world, resent)
    assert (await cli(world, "resend", id_of(resent))).code == 1
    await world.redis.flushall()
    repeat = await world.client.send(resent)
    assert (repeat.state, repeat.duplicate_of.state) == ("duplicate", "accepted")
    assert world.received(resent) == 1


async def test_erasing_an_address_stops_a_fallback_to_it_and_spares_the_first_address(world):
    await world.start()
    theirs, other = (
        world.request(
            require_approval=True,
            fallback={"channel": "sms", "to": number, "content": {"text": "See your mail"}},
        )
        for number in ("+1 (202) 555-0123", "+12025550124")
    )
    await world.submit_all([theirs, other])
    await world.has(2, "parked")
    await suppress(world, opt_out(theirs["to"], "bounce"))

    report = await erase(world, "--to", NUMBER, "--apply", "--yes")
    assert (ids_in(report), report["database"]) == ([id_of(theirs)], {"records": 1})
    assert await is_gone(world, theirs)
    late_fallback = world.request("texts", key=theirs["key"], to=NUMBER)
    assert (await world.client.send(late_fallback)).state == "duplicate"
    assert (world.sandbox.calls, len(await in_force(world.database))) == ([], 1)
