"""Takes SendGrid's signed events on the port that its argument names, and signals each."""

import asyncio
import base64
import json
import os
import sys

from aiohttp import web
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from temporalio.client import Client

from benchmarks.peers import provider_of

_HEADER = "x-twilio-email-event-webhook-"


async def main(port):
    client = await Client.connect(os.environ["TEMPORAL_ADDRESS"])
    key = serialization.load_der_public_key(base64.b64decode(provider_of({})["webhook_key"]))

    async def take(request):
        body, headers = await request.read(), request.headers
        signature = base64.b64decode(headers[f"{_HEADER}signature"])
        signed = headers[f"{_HEADER}timestamp"].encode() + body
        key.verify(signature, signed, ec.ECDSA(hashes.SHA256()))
        for event in json.loads(body):
            await client.get_workflow_handle(event["workflow_id"]).signal("receipt", event["event"])
        return web.Response()

    await (runner := web.ServerRunner(web.Server(take))).setup()
    await web.TCPSite(runner, "127.0.0.1", port).start()
    print("the receiver is running", flush=True)
    await asyncio.Future()


if __name__ == "__main__":
    asyncio.run(main(int(sys.argv[1])))
