"""Callers of the HTTP API and of SMTP in, and a world that the tests of one file share."""

import asyncio
import smtplib
import uuid
from contextlib import asynccontextmanager, contextmanager
from dataclasses import replace
from email.message import EmailMessage
from email.utils import make_msgid
from urllib.parse import quote, unquote

import httpx
from google.protobuf.duration_pb2 import Duration
from temporalio.api.workflowservice.v1 import (
    RegisterNamespaceRequest,
)

from activities.database.record_reader import RecordReader
from activities.settings.file import validate
from activities.settings.loaded import LoadedSettings
from onceward.client import connect_temporal
from onceward.rpc import found
from tests.support.records import delete_run
from tests.support.world import PATIENCE_SECONDS, World, eventually
from workers.local.servers import HOST, free_port

KEYS = {"shop": "shop-key-0123456789abcdef", "crm": "crm-key-0123456789abcdef"}


async def prepare_ways_in(world, kinds=None):
    await world.prepare(kinds)
    world.smtp_port = free_port()
    world.tables["gateway"]["smtp_listen"] = f"{HOST}:{world.smtp_port}"
    world.tables["sources"] = {
        "shop": {"api_key": KEYS["shop"], "purpose": "transactional"},
        "crm": {"api_key": KEYS["crm"]},
    }
    world.tables["purposes"] = {"news": {"topic": "marketing"}}
    for source, key in KEYS.items():
        caller = httpx.AsyncClient(
            base_url=f"{world.gateway_url}/v1",
            headers={"Authorization": f"Bearer {key}"},
            timeout=2 * PATIENCE_SECONDS,
            trust_env=False,
        )
        setattr(world, source, await world.exits.enter_async_context(caller))


@asynccontextmanager
async def shared_world(temporal, kinds=None):
    """Prepared, and not yet started."""
    client = await connect_temporal(**temporal.options)
    namespace = f"test-{uuid.uuid4().hex[:12]}"
    await client.workflow_service.register_namespace(
        RegisterNamespaceRequest(
            namespace=namespace, workflow_execution_retention_period=Duration(seconds=86400)
        )
    )
    world = World(replace(temporal, namespace=namespace, server=None))
    async with world.exits:
        await prepare_ways_in(world, kinds)
        yield world


@contextmanager
def with_source(world, name, **table):
    """Changes the running gateway's settings, as a reload does."""
    before = world.context.config
    sources = world.tables["sources"] | {name: table}
    world.context.config = LoadedSettings(validate(world.tables | {"sources": sources}))
    try:
        yield
    finally:
        world.context.config = before


def draft(world, provider=None, **fields):
    """A request as a caller of the API writes it."""
    request = world.request(provider, **fields)
    return request if "source" in fields else {k: v for k, v in request.items() if k != "source"}


def path_of(workflow_id):
    return f"/notifications/{quote(workflow_id, safe='')}"


async def is_in_temporal(world, workflow_id):
    return await found(world.handle(workflow_id).describe())


async def pass_retention(world, workflow_id):
    """Leave only what the database has."""
    await world.handle(workflow_id).result()
    await eventually(lambda: world.database.part(RecordReader).for_id(workflow_id))
    await delete_run(world, workflow_id)


def new_mail(to, text="Your order has shipped.", **headers):
    mail = EmailMessage()
    defaults = {"To": to, "Subject": "Your order", "Message-ID": make_msgid(domain="shop.example")}
    for name, value in (defaults | {k.replace("_", "-"): v for k, v in headers.items()}).items():
        if value is not None:
            mail[name] = value
    mail.set_content(text)
    return mail


def connect(world, source="shop"):
    """It blocks, so use it in a thread."""
    client = smtplib.SMTP(HOST, world.smtp_port, "test", timeout=2 * PATIENCE_SECONDS)
    client.ehlo()
    if source:
        client.login(source, KEYS[source])
    return client


async def send_mail(world, mail, *recipients, source="shop"):
    """The code and text of the reply to DATA."""
    data = (
        mail if isinstance(mail, bytes) else mail.as_bytes(policy=mail.policy.clone(linesep="\r\n"))
    )

    def send():
        with connect(world, source) as client:
            assert client.mail("app@shop.example")[0] == 250
            for recipient in recipients or [mail["To"].addresses[0].addr_spec]:
                assert client.rcpt(recipient)[0] == 250
            code, text = client.data(data)
        return code, text.decode()

    return await asyncio.to_thread(send)


def ids_in(reply):
    assert reply[0] == 250, reply
    return [unquote(line.split()[2]) for line in reply[1].splitlines()]
