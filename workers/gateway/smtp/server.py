"""Listens for SMTP, if the settings ask for it."""

import asyncio
import logging
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from weakref import WeakSet

from activities.database.connection import DatabaseUnavailable
from workers.gateway.intake.shared import Intake
from workers.gateway.smtp.certificate import Certificate
from workers.gateway.smtp.connection import Connection
from workers.runtime.http_connections import ConnectionLimit
from workers.runtime.http_server import listening_socket

MAX_CONNECTIONS = 200


@asynccontextmanager
async def serve_smtp(intake: Intake, *, grace_seconds: int) -> AsyncIterator[None]:
    """Serve until the block ends, then give mails in flight `grace_seconds` to finish."""
    settings = intake.context.config.settings.gateway
    if settings.smtp_listen is None:
        yield
        return
    # Its warnings quote what a client sent, which may be a key.
    logging.getLogger("mail.log").setLevel(logging.ERROR)
    with suppress(DatabaseUnavailable):  # once it is read, mail is taken without the database
        await intake.context.data_key()
    chain = settings.smtp_certificate
    certificate = Certificate(chain, settings.smtp_private_key) if chain else None
    limit = ConnectionLimit(MAX_CONNECTIONS)
    connections: WeakSet[Connection] = WeakSet()

    def connect() -> Connection:
        connection = Connection(intake, limit, certificate.context() if certificate else None)
        connections.add(connection)
        return connection

    async def finish(connection: Connection) -> None:
        with suppress(TimeoutError):
            await asyncio.wait_for(connection.between_mails.wait(), grace_seconds)
        connection.hang_up("421 4.3.2 The gateway is stopping")

    listener = listening_socket(*settings.smtp_listen)
    server = await asyncio.get_running_loop().create_server(connect, sock=listener, backlog=1024)
    try:
        yield
    finally:
        server.close()
        await asyncio.gather(*map(finish, list(connections)))
