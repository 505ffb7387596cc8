"""Unusual addresses, from the request to the provider, and past the suppression list."""

from email import message_from_bytes, policy

from tests.support.consent import gets_through, opt_out, suppress
from tests.support.mailpit import mailpit_server
from tests.support.operating import cli

PERSIAN = "علی\u200cرضا"


async def test_unusual_addresses_are_sent_until_another_spelling_opts_out(world, tmp_path):
    async with mailpit_server(tmp_path) as (port, mailpit):
        await world.prepare({"mail": "smtp", "texts": "twilio"})
        relay = {"kind": "smtp", "host": "127.0.0.1", "port": port, "tls": "none"}
        world.tables["providers"]["mail"] = relay
        await world.start()
        for to, name, user, opted_out in [
            ('"taro..yamada"@mobile.example', "", "taro..yamada", "Taro..Yamada@mobile.example"),
            ('Robert "Bob" Lee <bob@example.com>', 'Robert "Bob" Lee', "bob", "bob@example.com"),
            ('"Tremblay, Zoe" <zoe@example.com>', "Tremblay, Zoe", "zoe", '"zoe"@example.com'),
            (f"{PERSIAN} <ali@example.com>", PERSIAN, "ali", "ali@example.com"),
            ("ops@corp.local", "", "ops", "OPS@corp.local"),
        ]:
            assert (await world.client.send(world.request(to=to))).state == "accepted"
            raw = (await mailpit.get("/message/latest/raw")).content
            (shown,) = message_from_bytes(raw, policy=policy.default)["To"].addresses
            assert (shown.display_name, shown.username) == (name, user)
            await cli(world, "suppressions", "add", opted_out, "--reason", "bounce")
            assert (await world.client.send(world.request(to=to))).code == "suppressed"
        assert (await mailpit.get("/messages")).json()["total"] == 5

    record = await world.client.send(world.request("texts", to="+5215512345678"))
    assert record.state == "accepted"
    assert len(world.sandbox.received_by("+525512345678")) == 1
    await suppress(world, opt_out("+525512345678"))
    assert not await gets_through(world, "texts", "+5215512345678")
    assert len(world.sandbox.received) == 1
