"""The gateway's routes and health checks, and how it starts and stops."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress

from starlette.applications import Starlette
from starlette.requests import Request
from starlette.responses import PlainTextResponse, Response
from starlette.routing import Route

from activities.background import supervised
from activities.context import Context
from activities.database.connection import DatabaseUnavailable
from activities.events.forwarder import Forwarder
from activities.store.connection import UNAVAILABLE
from workers.gateway.api.routes import Api, no_such_route
from workers.gateway.codec import CodecEndpoint
from workers.gateway.intake.shared import Intake
from workers.gateway.smtp.server import serve_smtp
from workers.gateway.unsubscribe.endpoint import UnsubscribeEndpoint
from workers.gateway.webhooks import WebhookEndpoint
from workers.runtime.http_server import listening_socket, serve_http


class Gateway:
    def __init__(self, context: Context) -> None:
        self._context = context
        self.intake = Intake(context)
        self.api = Api(self.intake)
        self.app = Starlette(
            routes=[
                *self.api.routes(),
                Route("/webhooks/{provider}", WebhookEndpoint(context).answer, methods=["POST"]),
                Route("/codec/{action}", CodecEndpoint(context), methods=["POST", "OPTIONS"]),
                *UnsubscribeEndpoint(context).routes(),
                Route("/healthz", self._alive),
                Route("/readyz", self._ready),
            ],
            exception_handlers={404: no_such_route, 405: no_such_route},
        )

    async def _alive(self, _: Request) -> Response:
        return PlainTextResponse("ok")

    async def _ready(self, _: Request) -> Response:
        """Temporal is not needed: events wait in Redis until it is back."""
        store = self._context.store
        try:
            await store.server.check_writable()
        except UNAVAILABLE:
            return PlainTextResponse("Redis is down or read-only", 503)
        return PlainTextResponse("ok")


@asynccontextmanager
async def run_gateway(context: Context) -> AsyncIterator[asyncio.Task[None]]:
    """Serve until the block ends, then finish the requests in flight."""
    with suppress(DatabaseUnavailable, *UNAVAILABLE):
        await context.check_keys(context.config)
    gateway = Gateway(context)
    listen = context.config.settings.gateway.listen
    async with (
        supervised(Forwarder(context).run),
        serve_smtp(gateway.intake, grace_seconds=10),
        serve_http(
            gateway.app, listening_socket(*listen), grace_seconds=10, max_connections=500
        ) as running,
    ):
        try:
            yield running
        finally:
            gateway.api.stop_waiting()
