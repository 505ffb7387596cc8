"""The sandbox over SMTP. Each provider has a port of its own."""

import asyncio
import logging
from contextlib import AsyncExitStack
from typing import cast
from weakref import WeakSet

from aiosmtpd.smtp import SMTP, AuthResult, Envelope, LoginPassword, Session

from workers.sandbox.imitation import Call
from workers.sandbox.providers.smtp import SmtpImitation
from workers.sandbox.server import Sandbox


async def listen(sandbox: Sandbox, stack: AsyncExitStack) -> None:
    logging.getLogger("mail.log").setLevel(logging.ERROR)  # aiosmtpd logs every address
    for imitation in sandbox.imitations.values():
        if isinstance(imitation, SmtpImitation):
            relay = _Relay(sandbox, imitation)
            server = await asyncio.get_running_loop().create_server(relay.connect, sandbox.host, 0)
            stack.callback(relay.hang_up)
            stack.callback(server.close)
            imitation.url = f"smtp://{sandbox.host}:{server.sockets[0].getsockname()[1]}"


class _Relay:
    """aiosmtpd finds the `handle_` methods by name."""

    def __init__(self, sandbox: Sandbox, imitation: SmtpImitation) -> None:
        self._sandbox, self._imitation = sandbox, imitation
        self._connections: WeakSet[SMTP] = WeakSet()

    def connect(self) -> SMTP:
        connection = SMTP(
            self,
            hostname="sandbox.example",
            enable_SMTPUTF8=True,
            data_size_limit=64 * 1024 * 1024,
            auth_require_tls=False,
            authenticator=self._log_in,
            loop=asyncio.get_running_loop(),
        )
        self._connections.add(connection)
        return connection

    def hang_up(self) -> None:
        for connection in self._connections:
            _cut(connection)

    async def handle_RCPT(
        self, connection: SMTP, _: Session, envelope: Envelope, address: str, options: list[str]
    ) -> str:
        if self._sandbox.drops_before_body(self._imitation):
            _cut(connection)
        envelope.rcpt_tos.append(address)
        return "250 2.1.5 Ok"

    async def handle_DATA(self, connection: SMTP, _: Session, envelope: Envelope) -> bytes:
        query = {"from": envelope.mail_from or "", "to": "\n".join(envelope.rcpt_tos)}
        call = Call("DATA", "", query, {}, envelope.original_content or b"")
        act = await self._sandbox.handle(self._imitation, call)
        if act.reply and not act.cut_short:
            return act.reply.body
        _cut(connection, act.reply.body[: len(act.reply.body) // 2] if act.reply else b"")
        return b""

    def _log_in(
        self, connection: SMTP, _: Session, envelope: Envelope, method: str, login: LoginPassword
    ) -> AuthResult:
        expected = (self._imitation.username.encode(), self._imitation.password.encode())
        return AuthResult(success=(login.login, login.password) == expected, handled=False)


def _cut(connection: SMTP, last_words: bytes = b"") -> None:
    transport = cast(asyncio.Transport | None, connection.transport)
    if transport and not transport.is_closing():
        transport.write(last_words)
        transport.abort()  # unlike close, this discards the reply that aiosmtpd writes next
