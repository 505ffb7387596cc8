import asyncio
import json

import pytest

from onceward.codec import new_key
from tests.support.operating import cli
from tests.support.runs import reset, start_plainly
from tests.support.world import eventually, id_of
from workers.local.servers import free_port
from workers.operations.interruptions import mark_interrupted

ODD = [
    *("a", "A", "ab", "a b", "a/b", "a:b", "a%", "a_", "é", "日本", "[red]x"),
    *("O'Neil", "'a'", 'a"b', "a\\b", "a\\\\b", "a\\", "a\tb", "' OR 1=1 --", '" OR "', "a?", "?"),
]
AWAITING = ("--code", "require_approval", "--json")


async def listed(world, *filters):
    rows = (await cli(world, "list", "--json", *filters)).json
    return sorted(row["workflow_id"] for row in rows)


def ids(*requests):
    return sorted(map(id_of, requests))


@pytest.mark.databases
async def test_odd_values_match_themselves_and_nothing_else(world):
    await world.start()
    requests = [world.request(key=odd, batch=odd, require_approval=True) for odd in ODD]
    await world.submit_all(requests)
    await world.has(len(ODD), "parked")
    for odd, request in zip(ODD, requests, strict=True):
        assert await listed(world, "--key", odd) == ids(request), odd
        assert await listed(world, "--batch", odd) == ids(request), odd
    assert await listed(world, "--batch", "a", "--batch", 'a"b') == ids(requests[0], requests[13])
    for odd in ("a?", "?", 'a"b', "a\\", "'a'"):
        assert (await cli(world, "replay", "--batch", odd, *AWAITING)).json["count"] == 1, odd
        assert (await cli(world, "status", "--batch", odd, "--json")).json["total"] == 1, odd

    table = await cli(world, "list", "--key", "[red]x")
    assert "statements:email:[red]x" in table.out
    few = await cli(world, "list", "--limit", 3, "--json")
    assert len(few.json) == 3
    assert "there are more" in few.err
    assert (await cli(world, "list", "--limit", len(ODD))).err == ""


async def test_support_finds_a_customers_messages_or_is_told_why_it_cannot(world, tmp_path):
    await world.start()
    mail = world.request(to="Zoë <Zoe@Bücher.example>", customer="c1", priority="bulk")
    text = world.request("texts", to="+442079460123", customer="c1", source="login", purpose="code")
    other = world.request(batch="january")
    records = [await world.client.send(request) for request in (mail, other, text)]
    await world.has(3, "accepted")

    for filters, expected in {
        ("--to", " ZOE@xn--bcher-kva.example"): [mail],
        ("--to", "mailto:zoe@bücher.example"): [mail],
        ("--to", "+44 (0)20 7946-0123"): [text],
        ("--provider-id", records[1].attempts[0].provider_id): [other],
        ("--customer", "c1"): [mail, text],
        ("--customer", "c1", "--channel", "email"): [mail],
        ("--state", "accepted", "--priority", "bulk"): [mail],
        ("--provider", "texts"): [text],
        ("--source", "login", "--purpose", "code"): [text],
        ("--batch", "january"): [other],
        ("--state", "review"): [],
        ("--since", "1h", "--until", records[2].started_at.isoformat()): [mail, other],
        ("--since", records[2].started_at.isoformat()): [text],
        ("--to", "Zoe Smith"): [],
    }.items():
        assert await listed(world, *filters) == ids(*expected), filters
    nobody = await cli(world, "list", "--to", "nobody@example.com")
    assert (nobody.code, nobody.out) == (0, "")

    for filters, said in {
        ("--to", "020 7946 0123"): "country code",
        ("--to", "z***@example.com"): "masked",
        ("--to", "zoe@"): "not one email address",
        ("--to", ""): "empty",
        ("--batch", ""): "--batch",
        ("--since", "March"): "--since",
        ("--state", "sent"): "accepted",
        ("--channel", "fax"): "'sms'",
    }.items():
        refused = await cli(world, "list", *filters)
        assert (refused.code, refused.out) == (1, ""), filters
        assert said in refused.err

    (keyless := tmp_path / "keyless.toml").write_text("")
    for keys in ("", f"k1={new_key()}", f"k2={new_key()}"):
        env = {"ONCEWARD_CONFIG": str(keyless), "ONCEWARD_KEYS": keys}
        refused = await cli(world, "list", "--to", text["to"], env=env)
        assert (refused.code, refused.out) == (1, "")
        assert "encryption key 'k1'" in refused.err
    assert len((await cli(world, "list", "--customer", "c1", "--json", env=env)).json) == 2
    world.tables["encryption"]["keys"] = {"k1": new_key()}
    refused = await cli(world, "list", "--to", text["to"])
    assert (refused.code, "encryption keys" in refused.err) == (1, True)

    world.tables["database"]["url"] = f"postgresql://onceward@127.0.0.1:{free_port()}/onceward"
    partial = await cli(world, "list", "--customer", "c1", "--json")
    assert (partial.code, len(json.loads(partial.out))) == (1, 2)
    assert "only what Temporal still has" in partial.err


async def test_repeats_refusals_resets_and_terminations_do_not_pass_for_messages(world):
    await world.start()
    await world.client.send(sent := world.request(track_for=0))
    await world.handle(sent).result()
    await (await reset(world, sent)).result()
    await (await start_plainly(world, sent)).result()
    conflict = await start_plainly(world, sent | {"to": "else@example.com", "customer": "c9"})
    await asyncio.gather(conflict.result(), return_exceptions=True)
    await world.client.send(stopped := world.request(require_approval=True))
    await world.handle(stopped).terminate()
    await world.stop_worker()
    await world.submit(unread := world.request())

    async def indexed():
        statuses = {"Completed": 3, "Failed": 1, "Terminated": 1, "Running": 1}
        return all(
            [await world.count(f"ExecutionStatus = '{s}'") == n for s, n in statuses.items()]
        )

    await eventually(indexed)
    rows = (await cli(world, "list", "--json")).json
    assert sorted((row["workflow_id"], row["state"]) for row in rows) == [
        (id_of(sent), "accepted"),
        (id_of(sent), "refused"),
        (id_of(stopped), "terminated"),
        (id_of(unread), "pending"),
    ]
    assert [row["state"] for row in rows if not row["closed_at"]] == ["pending"]
    assert await listed(world, "--state", "parked") == []
    await mark_interrupted(world.client.temporal, world.database)
    for state, expected in {"parked": [], "terminated": [stopped], "pending": [unread]}.items():
        assert await listed(world, "--state", state) == ids(*expected)
    for state in ("accepted", "duplicate", "refused"):
        assert await listed(world, "--state", state, "--key", sent["key"]) == ids(sent)
    assert await listed(world, "--customer", "c9") == ids(sent)
    assert await listed(world, "--key", unread["key"]) == ids(unread)
    missed = await cli(world, "list", "--purpose", unread["purpose"])
    assert "1 are not yet read" in missed.err
