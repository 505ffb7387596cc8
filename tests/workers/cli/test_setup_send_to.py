"""`onceward setup --check --send-to`, counted at the provider."""

import asyncio
import json

import pytest

from activities.providers import BUILT_IN
from activities.settings.file import validate
from activities.settings.loaded import LoadedSettings
from onceward import Channel, OncewardError
from tests.support.operating import cli
from workers.operations.live_check.acceptance import new_request
from workers.operations.live_check.event import await_event
from workers.operations.live_check.lookup import look_up
from workers.operations.live_check.run import run_live_check
from workers.operations.live_check.target import Target, choose_target


async def check(world, to, provider):
    target = choose_target(world.context.config, to, f"bank-{provider}", provider)
    return await run_live_check(world.context, target, wait=60)


def statuses(checked):
    return [step.status for step in checked.steps.values()]


async def test_every_provider_gets_one_message_and_each_step_it_offers_works(world):
    await world.start({kind: kind for kind in BUILT_IN}, receipts=True, lookup_rate="100/s")
    checks = (check(world, one.recipient(1), one.name) for one in world.sandbox.imitations.values())
    for checked in await asyncio.gather(*checks):
        can = world.context.config.adapters[checked.provider].capabilities
        offered = ["worked" if one else "not offered" for one in (True, can.events, can.lookup)]
        assert statuses(checked) == offered, checked
    assert sorted(call.provider for call in world.sandbox.calls) == sorted(BUILT_IN)


async def test_a_failed_call_is_named_and_never_repeated(world):
    faults = {
        "bad-key": "account_fault",
        "refuse": "It was not sent",
        "unavailable": "It may have arrived",
        "take-then-drop": "It may have arrived",
    }
    await world.start(dict.fromkeys(faults, "sendgrid"), settle="0s", on_unknown="resend")
    for fault, said in faults.items():
        checked = await check(world, to := f"{fault}@sandbox.example", fault)
        assert statuses(checked) == ["failed"] * 3
        assert said in checked.acceptance.detail
        await world.reaches(checked.workflow_id, "cancelled", "rejected", "unresolved", "accepted")
        assert len(world.sandbox.calls_to(to)) == 1

    # The workers keep to one call by themselves, should the command be killed.
    world.sandbox.act_out("unavailable", to="left@example.com", times=1)
    target = Target("bank-refuse", "refuse", Channel.EMAIL, "left@example.com")
    left = new_request(target, world.context.config.settings, 60)
    record = await world.reaches(await world.submit(left), "unresolved", "accepted")
    assert (record.code, len(world.sandbox.calls_to(left.to))) == ("check", 1)


async def test_the_command_chooses_respects_staging_and_names_each_cause(world, monkeypatch):
    # It would tie this process's log to a stream that the command's runner then closes.
    monkeypatch.setattr("workers.cli.commands.setup.start_logging", lambda _: None)
    await world.prepare({"mail": "sendgrid", "backup": "resend", "texts": "twilio"})
    del world.tables["senders"]["bank-backup"], world.tables["providers"]["backup"]["webhook_key"]
    world.tables["senders"]["bank-mail"] |= {"providers": ["mail", "backup"], "sources": ["shop"]}
    world.tables["staging"] = {"redirect": {"email": "qa@bank.example"}}

    async def command(to, *options):
        ran = await cli(world, "setup", "--check", "--json", "--send-to", to, *options)
        assert ran.code == 1
        return json.loads(ran.out)["message"] if ran.out else ran.err

    assert "--sender bank-mail --provider backup" in await command("zoe@example.com")
    assert "staging.allow" in (await command("+12025550142"))["acceptance"]["detail"]
    message = await command("zoe@example.com", "--provider=backup")
    assert (message["workflow_id"], "no worker" in message["acceptance"]["detail"]) == (None, True)

    await world.start()
    await world.reaches(await world.submit(world.request("texts", priority="critical")), "rejected")
    assert world.sandbox.calls == []
    message = await command("zoe@example.com", "--provider=backup")
    assert [message[step]["status"] for step in ("acceptance", "lookup")] == ["worked", "worked"]
    assert "staging: redirected" in message["acceptance"]["detail"]
    assert "providers.backup.webhook_key is not set" in message["event"]["detail"]
    assert [(one.provider, one.to) for one in world.sandbox.calls] == [
        ("backup", "qa@bank.example")
    ]

    # The workers still have the earlier key, which would work.
    monkeypatch.setattr("workers.operations.live_check.run._PAUSES", (0, 0))
    world.tables["providers"]["backup"]["api_key"] = "re_edited_a_moment_ago"
    message = await command("zoe@example.com", "--provider=backup")
    assert "the workers have other settings" in message["acceptance"]["detail"]
    assert len(world.sandbox.calls) == 1

    world.sandbox.act_out("lookup-forbidden")
    record = await world.client.send(world.request(source="shop"))
    target = Target("bank-mail", "mail", Channel.EMAIL, "qa@bank.example")
    now = asyncio.get_running_loop().time()
    event = await await_event(world.context, "mail", record, until=now)
    assert (event.status, "/webhooks/mail cannot be reached" in event.detail) == ("failed", True)
    lookup = await look_up(world.context, target, record, until=now + 60)
    assert (lookup.status, "403" in lookup.detail) == ("failed", True)


@pytest.mark.parametrize(
    ("address", "sender", "said"),
    [("zoe", None, "no provider takes this address"), ("zoe@example.com", "x", "--sender mail")],
)
async def test_a_bad_address_or_name_is_explained(address, sender, said):
    mail = {"channel": "email", "from": "a@bank.example", "providers": "relay"}
    tables = {
        "providers": {"relay": {"kind": "smtp", "host": "127.0.0.1"}},
        "senders": {"mail": mail | {"sources": "*", "purposes": "*"}},
    }
    with pytest.raises(OncewardError, match=said):
        choose_target(LoadedSettings(validate(tables)), address, sender, None)
