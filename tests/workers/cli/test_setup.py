"""`onceward setup`, and its check."""

import json

import pytest
from temporalio.api.enums.v1 import IndexedValueType
from temporalio.api.operatorservice.v1 import AddSearchAttributesRequest

from activities.providers import BUILT_IN
from onceward import OncewardError
from onceward.client import connect_temporal
from tests.support.operating import cli
from tests.support.world import onceward
from workers.operations.preflight import run_preflight
from workers.operations.search_attributes import missing_attributes, require_attributes


async def checked(world):
    ran = await cli(world, "setup", "--check", "--json")
    report = json.loads(ran.out)
    assert ran.code == (0 if report["ok"] else 1)
    return ran.code, {one["subject"]: (one["status"], one["detail"]) for one in report["checks"]}


def with_status(checks, status):
    return {subject for subject, (found, _) in checks.items() if found == status}


async def test_setup_needs_no_settings_and_can_run_twice(world, tmp_path, monkeypatch):
    for name, value in world.temporal.env.items():
        monkeypatch.setenv(name, value)
    monkeypatch.chdir(tmp_path)
    failed = {one.subject for one in await run_preflight(None) if one.status == "failed"}
    assert failed == {"settings", "search attributes"}
    assert "OncewardState" in (await onceward("setup", "--json")).json["registered"]
    assert (await onceward("setup", "--json")).json["registered"] == []
    assert await missing_attributes(await connect_temporal()) == []


async def test_the_check_passes_every_provider_and_changes_and_sends_nothing(world):
    await world.prepare({kind: kind for kind in BUILT_IN})
    before = sorted(await world.redis.keys())
    code, checks = await checked(world)
    assert (code, with_status(checks, "warning")) == (0, set())
    assert with_status(checks, "not checked") == {
        "apns: credentials",
        "apprise: credentials",
        "webhook: credentials",
        "slack: lookup",
    }
    assert (world.sandbox.calls, sorted(await world.redis.keys())) == ([], before)
    assert {"database", "database writes", "installation"} <= with_status(checks, "ok")


async def test_the_check_says_that_staging_is_on_and_which_confirmations_it_stops(world):
    await world.prepare({"mail": "sendgrid", "hooks": "webhook"})
    world.tables["sources"] = {"shop": {"confirm_to": "endpoint-1"}}
    world.tables["staging"] = {"allow": ["*@bank.example"], "redirect": {"email": "q@qa.example"}}
    code, checks = await checked(world)
    assert code == 0
    assert with_status(checks, "warning") == {"staging", "staging: confirmations to shop"}
    assert checks["staging"][1].startswith("on: it allows only *@bank.example. The rest are redir")


async def test_the_check_names_opt_outs_that_a_renamed_topic_left_behind(world):
    await world.prepare()
    world.tables["purposes"] = {"newsletter": {"topic": "marketing"}}
    await cli(
        world, "suppressions", "add", "zoe@example.com", "--reason=unsubscribe", "--topic=marketing"
    )
    assert "topics" not in (await checked(world))[1]
    world.tables["purposes"] = {"newsletter": {"topic": "offers"}}
    status, detail = (await checked(world))[1]["topics"]
    assert (status, "marketing" in detail) == ("warning", True)


async def test_the_check_names_each_fault(world):
    await world.prepare()
    world.tables["providers"]["texts"]["auth_token"] = "a-wrong-token"
    del world.tables["providers"]["mail"]["webhook_key"], world.tables["gateway"]["public_url"]
    world.sandbox.act_out("lookup-forbidden")
    await world.redis.config_set("maxmemory-policy", "allkeys-lru", "appendonly", "no")
    await world.redis.execute_command("ACL", "SETUSER", "default", "-config")
    code, checks = await checked(world)
    assert code == 1
    assert with_status(checks, "failed") == {"redis eviction", "mail: lookup", "texts: credentials"}
    assert with_status(checks, "warning") == {"redis persistence", "mail: events", "texts: events"}
    assert "webhook_key and gateway.public_url" in checks["mail: events"][1]

    await world.redis.execute_command("ACL", "SETUSER", "default", "-info")
    assert "redis durability" in with_status((await checked(world))[1], "not checked")

    await world.stack.redis.kill()
    assert "redis" in with_status((await checked(world))[1], "failed")
    ran = await cli(world, "setup")
    assert (ran.code, "Redis could not be read" in ran.err) == (1, True)

    del world.tables["encryption"]
    assert "encryption.keys" in (await checked(world))[1]["settings"][1]


async def test_an_attribute_of_the_wrong_type_is_refused_by_name(world, monkeypatch):
    for name, value in world.temporal.env.items():
        monkeypatch.setenv(name, value)
    temporal = await connect_temporal()
    types = {
        "OncewardTags": IndexedValueType.INDEXED_VALUE_TYPE_KEYWORD,
        "OncewardBatch": IndexedValueType.INDEXED_VALUE_TYPE_TEXT,
    }
    await temporal.operator_service.add_search_attributes(
        AddSearchAttributesRequest(namespace=temporal.namespace, search_attributes=types)
    )
    said = "OncewardTags has the type Keyword, and must be a KeywordList"
    with pytest.raises(OncewardError, match=f"OncewardBatch has the type Text.*{said}"):
        await require_attributes(temporal)
    assert any(said in one.detail and one.status == "failed" for one in await run_preflight(None))
    ran = await onceward("setup")
    assert (ran.code, said in ran.err) == (1, True)
