"""The codec endpoint, asked as the Temporal UI and the real `temporal` CLI ask it."""

import json
import time

import httpx
import jwt
import pytest
from aiohttp import web
from aiohttp.test_utils import TestServer as LoopbackServer
from cryptography.hazmat.primitives.asymmetric import ec
from google.protobuf.json_format import MessageToDict
from temporalio.api.common.v1 import Payloads

from activities.settings.file import validate
from activities.settings.loaded import BadSettings, LoadedSettings
from onceward import Codec
from onceward.codec import new_key
from tests.support.world import id_of, run
from workers.local.programs import program

TOKEN, UI = new_key(), "https://temporal.bank.example"
ISSUER = {"issuer": "https://login.bank.example", "audience": "temporal-ui"}


def as_json(*payloads):
    return MessageToDict(Payloads(payloads=payloads))


async def test_the_temporal_cli_reads_a_request_and_its_signal_stays_plain(world):
    await world.prepare()
    world.tables["gateway"]["codec"] = {"token": TOKEN}
    await world.start(gateway=True)
    await world.client.send(request := world.request("texts", require_approval=True))

    async def temporal(*arguments, token=None):
        codec = [
            "--codec-endpoint",
            f"{world.gateway_url}/codec",
            "--codec-auth",
            f"Bearer {token}",
        ]
        command = [
            "workflow",
            *arguments,
            "--workflow-id",
            id_of(request),
            *(codec if token else []),
        ]
        return await run(await program("temporal"), *command, env=world.temporal.env)

    assert request["to"] in (await temporal("show", "--detailed", token=TOKEN)).out
    without = (await temporal("show", "--detailed")).out
    assert ("WorkflowExecutionStarted" in without, request["to"] in without) == (True, False)
    async with httpx.AsyncClient(trust_env=False) as http:
        for bearer in ("Bearer", f"Bearer {TOKEN[:-1]}", f"Basic {TOKEN}"):
            url, headers = f"{world.gateway_url}/codec/decode", {"authorization": bearer}
            assert (await http.post(url, json={}, headers=headers)).status_code == 401

    ran = await temporal("signal", "--name", "approve", "--input", '{"by": "ana"}', token=TOKEN)
    assert ran.code == 0, ran.err
    assert (await world.reaches(request, "accepted")).decisions[0].by == "ana"


async def test_only_an_allowed_user_of_the_ui_can_decode(world):
    key, strangers_key = (ec.generate_private_key(ec.SECP256R1()) for _ in range(2))
    published = jwt.algorithms.ECAlgorithm.to_jwk(key.public_key(), as_dict=True) | {"kid": "a"}

    async def jwks(_):
        return web.json_response({"keys": [published]})

    (issuer := web.Application()).router.add_get("/jwks", jwks)
    server = await world.exits.enter_async_context(LoopbackServer(issuer))
    await world.start(gateway=True)
    http = await world.exits.enter_async_context(
        httpx.AsyncClient(base_url=f"{world.gateway_url}/codec", trust_env=False)
    )
    sealed, plain = world.client.codec.seal(b'"secret"'), Codec().seal(b'"secret"')

    def token(signer=key, algorithm="ES256", **changes):
        claims = {"iss": ISSUER["issuer"], "aud": ISSUER["audience"], "sub": "ana"}
        claims |= {"exp": time.time() + 600, "groups": ["staff", "support"]} | changes
        claims = {name: value for name, value in claims.items() if value is not None}
        return jwt.encode(
            claims, signer and jwt.Key.load(signer, algorithm), algorithm, {"kid": "a"}
        )

    async def decode(bearer, *payloads, **headers):
        headers |= {"authorization": f"Bearer {bearer}", "origin": UI}
        return await http.post("/decode", json=as_json(*payloads or [sealed]), headers=headers)

    def configure(path):
        allowed = {"jwks_url": str(server.make_url(path)), "allow": {"groups": "support"}}
        codec = {"jwt": ISSUER | allowed, "origins": [f"{UI}/"], "max_body_bytes": 5000}
        world.tables["gateway"]["codec"] = codec
        world.context.config = LoadedSettings(validate(world.tables))

    assert (await decode(token())).status_code == 404
    configure("/jwks")

    foreign, tampered = (Codec({name: new_key()}).seal(b"1") for name in ("k9", "k1"))
    answer = await decode(token(), sealed, foreign, tampered, plain)
    assert answer.json() == as_json(plain, foreign, tampered, plain)
    assert answer.headers["access-control-allow-origin"] == UI
    assert (await decode("opaque", **{"authorization-extras": token()})).json() == as_json(plain)

    for refused in (
        "x",
        token(strangers_key),
        token(None, "none"),
        token("s" * 32, "HS256"),
        token(exp=time.time() - 600),
        token(exp=None),
        token(aud="payroll"),
        token(iss="https://login.other.example"),
        token(groups=["staff"]),
        token(groups=None),
    ):
        assert (await decode(refused)).status_code == 401
    assert (await http.post("/decode", json=as_json(sealed))).status_code == 401

    asking = {
        "access-control-request-method": "POST",
        "access-control-request-headers": "authorization,authorization-extras,x-namespace",
    }
    assert (await http.options("/decode", headers=asking | {"origin": UI})).status_code == 200
    elsewhere = await http.options("/decode", headers=asking | {"origin": "https://other.example"})
    assert "access-control-allow-origin" not in elsewhere.headers

    http.headers["authorization"] = f"Bearer {token()}"
    assert (await http.post("/encode", json=as_json(plain, sealed))).json() == as_json(
        plain, sealed
    )
    for body in (b"", b"[1]", b"\xff", b"[" * 4000, json.dumps({"payloads": [{"data": 1}]})):
        assert (await http.post("/decode", content=body)).status_code == 400
    assert (await http.post("/decode", content=b" " * 5001)).status_code == 413

    configure("/missing")
    assert (await decode(token())).status_code == 503


@pytest.mark.parametrize(
    ("table", "cause"),
    [
        ({"origins": [UI]}, "never open to all"),
        ({"token": "short"}, "at least 32"),
        ({"token": TOKEN, "origins": ["*"]}, "origins"),
        ({"jwt": ISSUER | {"jwks_url": "https://login.bank.example/keys"}}, "allow: is required"),
        ({"jwt": ISSUER | {"jwks_url": "http://login.bank.example/keys"}}, "https://"),
    ],
)
def test_settings_that_would_leave_it_open_are_refused(table, cause):
    with pytest.raises(BadSettings, match=cause):
        validate({"gateway": {"codec": table}})
