"""Nothing personal or secret is stored plain, and no trouble with keys loses a notification."""

import base64
import re
from contextlib import suppress

import httpx
import pytest
from temporalio.api.common.v1 import Payload
from temporalio.common import RawValue

from onceward import Client, InvalidRequest, Request
from onceward.codec import new_key
from tests.support.operating import cli
from tests.support.world import eventually, id_of
from workers.local.servers import HOST, free_port


def unwrapped(data, depth=2):
    """The bytes, and whatever any base64 in them decodes to."""
    layers = [data]
    for found in re.findall(rb"[A-Za-z0-9+/]{16,}", data) if depth else ():
        for start in range(4):  # a length byte before the text may look like base64 too
            with suppress(ValueError):
                layers.append(unwrapped(base64.b64decode(found[start:] + b"=="), depth - 1))
    return b"\n".join(layers)


async def test_a_code_its_address_and_the_secrets_are_nowhere_to_be_read(world, monkeypatch):
    await world.prepare()
    world.sandbox.gateway_url = world.gateway_url
    ports = {role: free_port() for role in ("worker", "gateway")}
    for role, port in ports.items():
        monkeypatch.setenv("ONCEWARD_METRICS_LISTEN", f"{HOST}:{port}")
        await world.process(role)
    content, answer = {"text": "Your code is XQ7-482913"}, "I never asked for this"
    code = world.request("texts", priority="critical", to="+12025550177", content=content)
    refused = code | {"key": "refused", "to": "+12025550188"}
    bounced = world.request("mail", to="zoe.quill@example.com", content=content | {"subject": "Hi"})
    world.sandbox.act_out("refuse", to=refused["to"])  # both errors quote the address
    world.sandbox.act_out("bounce", to=bounced["to"])
    await world.submit_all(requests := [code, refused, bounced])
    for request, state in zip(requests, ["delivered", "rejected", "undelivered"], strict=True):
        await world.reaches(request, state)
    url = f"{world.gateway_url}/webhooks/texts"
    await world.post("texts", world.sandbox.imitations["texts"].reply(code["to"], answer, url))

    async def has_reply():
        return (await world.client.status(id_of(code))).replies

    await eventually(has_reply)

    revealed = (await cli(world, "show", id_of(code))).out
    assert all(text in revealed for text in (code["to"], content["text"], answer))
    (keyless := world.stack.folder / "keyless.toml").write_text(
        f'[redis]\nurl = "{world.tables["redis"]["url"]}"'
    )
    hidden = await cli(world, "show", id_of(code), env={"ONCEWARD_CONFIG": str(keyless)})
    assert "delivered" in hidden.out

    places = {"show without the key": (hidden.out + hidden.err).encode()}
    for request in requests:
        events = (await world.handle(request).fetch_history()).events
        places[id_of(request)] = b"".join(event.SerializeToString() for event in events)
    async with httpx.AsyncClient(trust_env=False) as http:
        for role, port in ports.items():
            places[f"{role} metrics"] = (await http.get(f"http://{HOST}:{port}/metrics")).content
    await world.redis.config_set("rdbcompression", "no")
    await world.redis.save()
    for pattern in ("*.log", "*.rdb", "*.db", "*.db-wal", "appendonlydir/*"):
        places |= {path.name: path.read_bytes() for path in world.stack.folder.glob(pattern)}
    assert b'outcome="rejected"' in places["worker metrics"]
    assert b"called a provider" in places["worker.log"]
    assert b"events:" in places["dump.rdb"]
    assert len((await cli(world, "suppressions", "list", "--channel", "email", "--json")).json) == 1

    providers = world.tables["providers"]
    private = ["XQ7-482913", "Your code", "2025550177", "2025550188", "zoe.quill", answer]
    private += [providers["mail"]["api_key"], providers["texts"]["auth_token"]]
    private += world.tables["encryption"]["keys"].values()
    places = {name: unwrapped(data) for name, data in places.items()}
    assert [(name, one) for name in places for one in private if one.encode() in places[name]] == []


async def test_a_worker_needs_keys_or_an_explicit_choice(world):
    await world.prepare(set_up=False)
    del world.tables["encryption"]
    for role in ("worker", "gateway"):
        ran = await cli(world, role)
        assert (ran.code, "encryption.keys: is required" in ran.err) == (1, True)
    world.tables["encryption"] = {"enabled": False}
    assert (await cli(world, "setup")).code == 0
    await world.process()
    assert (await Client(world.client.temporal, keys={}).send(world.request())).state == "accepted"


async def test_a_tampered_request_fails_and_one_under_a_newer_key_waits_for_it(world):
    await world.prepare()
    await world.process()
    newer = {"k2": new_key()}
    await Client(world.client.temporal, keys=newer).submit(early := world.request())
    assert (await world.reaches(early, "held")).code == "missing_key"

    sealed = world.client.codec.seal(Request.read(request := world.request()).to_json())
    tampered = Payload(
        metadata=sealed.metadata, data=sealed.data[:-1] + bytes([sealed.data[-1] ^ 1])
    )
    await world.client.temporal.start_workflow(
        "Notification", RawValue(tampered), id=id_of(request), task_queue="onceward-normal"
    )
    with pytest.raises(InvalidRequest, match="does not decrypt"):
        await world.client.outcome(id_of(request))
    assert world.sandbox.calls == []

    world.tables["encryption"]["keys"] |= newer
    assert world.stack.env  # saves the settings file
    await world.reaches(early, "accepted")
    assert (await world.client.send(request)).state == "accepted"
    assert [len(world.calls(one)) for one in (early, request)] == [1, 1]
