"""A machine's proxy variables must not break a stack that runs on loopback."""

import jwt
from aiohttp import ClientSession, web
from aiohttp.test_utils import TestServer as LoopbackServer
from cryptography.hazmat.primitives.asymmetric import ec

from tests.support.network import Relay, clear_proxy_variables
from workers.local.servers import HOST, free_port


async def test_sends_receipts_temporal_and_an_issuers_keys_bypass_the_proxy(world, monkeypatch):
    proxy = await world.exits.enter_async_context(Relay(free_port()))
    clear_proxy_variables(monkeypatch)
    for name in ("HTTP_PROXY", "HTTPS_PROXY", "ALL_PROXY", "http_proxy", "https_proxy"):
        monkeypatch.setenv(name, f"http://{HOST}:{proxy.port}")
    key = ec.generate_private_key(ec.SECP256R1())

    async def jwks(_):
        published = jwt.algorithms.ECAlgorithm.to_jwk(key.public_key(), as_dict=True)
        return web.json_response({"keys": [published | {"kid": "a"}]})

    (app := web.Application()).router.add_get("/jwks", jwks)
    issuer = await world.exits.enter_async_context(LoopbackServer(app))
    await world.prepare()
    trusted = {"issuer": "https://login.bank.example", "audience": "ui", "allow": {"sub": "ana"}}
    world.tables["gateway"]["codec"] = {
        "jwt": trusted | {"jwks_url": str(issuer.make_url("/jwks"))}
    }
    await world.start(receipts=True)

    await world.submit(request := world.request())
    await world.reaches(request, "delivered", seconds=20)
    claims = {"iss": trusted["issuer"], "aud": "ui", "sub": "ana", "exp": 2**32}
    token = jwt.encode(claims, jwt.Key.load(key, "ES256"), headers={"kid": "a"})
    headers = {"authorization": f"Bearer {token}"}
    async with ClientSession(world.gateway_url, headers=headers) as http:
        assert (await http.post("/codec/decode", json={"payloads": []})).status == 200
    assert proxy.opened == 0
