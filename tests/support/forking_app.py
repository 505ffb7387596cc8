"""A web application and a Celery task whose clients are made on import, before the fork."""

import asyncio
import json
import os

from celery import Celery

from onceward import BlockingClient, Client

PARENT, NAME = os.getpid(), os.environ["APP_NAME"]
inherited = BlockingClient(source="shop")


def request(kind):
    name = f"{NAME}-{kind}"
    content = {"subject": "Hello", "text": "Hello"}
    to = f"{name}@example.com"
    return {"key": name, "purpose": "test", "channel": "email", "to": to, "content": content}


if os.environ.get("PARENT_SENDS"):
    inherited.send(request("parent"))
    inherited_async = asyncio.run(Client.connect(source="shop"))
else:
    inherited_async = asyncio.run(Client.connect(source="shop", lazy=True))


def send_in_every_way():
    async def send_async():
        new = await Client.connect(source="shop")
        assert (await new.send_many([request("new-async")])).ok
        return await inherited_async.send(request("inherited-async"))

    with BlockingClient(source="shop") as new:
        records = [inherited.send(request("inherited")), new.send(request("new"))]
    records.append(asyncio.run(send_async()))
    return {"forked": os.getpid() != PARENT, "states": [one.state.value for one in records]}


def wsgi(environ, start_response):
    body = json.dumps(send_in_every_way()).encode()
    start_response("200 OK", [("Content-Length", str(len(body)))])
    return [body]


celery = Celery(broker=os.environ["BROKER"], backend=os.environ["BROKER"])
celery.task(name="send")(send_in_every_way)
