"""One SMTP connection. Nothing is taken without a source's login, so it is no open relay."""

import asyncio
import re
import socket
import ssl
import sys
from typing import Any

import structlog
from aiosmtpd.smtp import SMTP, AuthResult, Envelope, Session, TLSSetupException, syntax

from activities.recipients.addresses import mailbox, with_quotes_restored
from onceward.errors import OncewardError
from workers.gateway.intake.api_keys import source_of
from workers.gateway.intake.errors import OverRate
from workers.gateway.intake.room import MAX_BODY_BYTES
from workers.gateway.intake.shared import Intake
from workers.gateway.smtp.data import read_data
from workers.gateway.smtp.storing import refusal, store_mail
from workers.runtime.http_connections import ConnectionLimit

MAX_RECIPIENTS = 100
MAX_LOGIN_TRIES = 6
IDLE_SECONDS = 300
_MAIL_SECONDS = 600
_NO_LOGIN = "530 5.7.0 Log in with a source's name and its api_key"
_PLAIN_PATH = re.compile(r"<([\w+-]+(?:\.[\w+-]+)*@[\w-]+(?:\.[\w-]+)*)>(?: (\w.*))?", re.ASCII)
log = structlog.get_logger()


class Hooks:
    """What aiosmtpd asks about each command."""

    def __init__(self, intake: Intake) -> None:
        self._intake = intake

    def source_of(self, login: Any) -> str | None:
        """Asked for each mail, so that a withdrawn key stops an open connection too."""
        source = login and source_of(login.password, self._intake.context.config.settings)
        return source if source and source.encode() == login.login else None

    async def handle_MAIL(
        self, _: SMTP, session: Session, envelope: Envelope, address: str, options: list[str]
    ) -> str:
        if not (source := self.source_of(session.auth_data)):
            return _NO_LOGIN
        try:
            self._intake.rates.admit(source)
        except OverRate as error:
            return f"451 4.7.0 {error}"
        envelope.mail_from = address
        return "250 2.1.0 OK"

    async def handle_RCPT(
        self, _: SMTP, session: Session, envelope: Envelope, address: str, options: list[str]
    ) -> str:
        try:
            address = mailbox(with_quotes_restored(address)).email
        except ValueError as error:
            return f"553 5.1.3 The recipient {error}"
        if address.lower() not in map(str.lower, envelope.rcpt_tos):
            if len(envelope.rcpt_tos) >= MAX_RECIPIENTS:
                return f"452 4.5.3 A mail can have {MAX_RECIPIENTS} recipients; send the rest apart"
            envelope.rcpt_tos.append(address)
        return "250 2.1.5 OK"

    async def handle_exception(self, error: Exception) -> str:
        """aiosmtpd would answer 500, and the client would give the mail up."""
        if not isinstance(error, TLSSetupException | asyncio.IncompleteReadError):
            log.error("could not take a mail", cause=type(error).__name__)
        return "451 4.3.0 The gateway has failed; repeating this is safe"


class Connection(SMTP):
    def __init__(self, intake: Intake, limit: ConnectionLimit, tls: ssl.SSLContext | None) -> None:
        self._intake, self._limit, self._hooks = intake, limit, Hooks(intake)
        self._socket: asyncio.Transport | None = None
        self.between_mails = asyncio.Event()
        self.between_mails.set()
        super().__init__(
            self._hooks,
            hostname=socket.gethostname(),
            ident="Onceward",
            data_size_limit=MAX_BODY_BYTES,
            enable_SMTPUTF8=True,
            timeout=IDLE_SECONDS,
            tls_context=tls,
            require_starttls=tls is not None,
            auth_require_tls=tls is not None,
            authenticator=self._log_in,
            command_call_limit={"AUTH": MAX_LOGIN_TRIES, "*": sys.maxsize},
            loop=asyncio.get_running_loop(),
        )

    def connection_made(self, transport: Any) -> None:
        super().connection_made(transport)
        if self._socket is None:  # it is called again after STARTTLS
            self._socket = transport
            self._limit.admit(transport)
            if self._limit.is_exceeded:
                self.hang_up("421 4.3.2 Too many connections")
            else:
                self._limit.awaits_request(transport)

    def connection_lost(self, error: Exception | None) -> None:
        super().connection_lost(error)
        if self._socket:
            self._limit.forget(self._socket)

    def hang_up(self, reply: str) -> None:
        if self.transport and self._handler_coroutine and not self.transport.is_closing():
            self._handler_coroutine.cancel()
            self._writer.write(f"{reply}\r\n".encode())
            self.transport.close()

    @syntax("DATA")
    async def smtp_DATA(self, arg: str) -> None:
        assert self.session
        assert self.envelope
        if not (source := self._hooks.source_of(self.session.auth_data)):
            await self.push(_NO_LOGIN)
        elif not self.envelope.rcpt_tos:
            await self.push("503 5.5.1 Send RCPT first")
        else:
            self.between_mails.clear()
            self._reset_timeout(_MAIL_SECONDS)
            try:
                await self.push("354 End the mail with <CR><LF>.<CR><LF>")
                await self.push(await self._take_mail(source, self.envelope.rcpt_tos))
                self._reset_timeout()
            except TimeoutError:
                self.hang_up("421 4.4.2 The mail did not arrive in time")
            finally:
                self.envelope = Envelope()
                self.between_mails.set()

    async def _take_mail(self, source: str, recipients: list[str]) -> str:
        self._intake.rates.charge(source, len(recipients))
        try:
            with self._intake.room.place() as place:
                data = await read_data(self._reader, place)
                return await store_mail(self._intake, source, recipients, data)
        except OncewardError as error:
            reply = refusal(error)
        log.info("refused a mail", source=source, status=int(reply[:3]))
        return reply

    def _getaddr(self, arg: str) -> tuple[str | None, str | None]:
        """An address and the options after it. aiosmtpd's way is slow, so it gets only odd ones."""
        if plain := _PLAIN_PATH.fullmatch(arg):
            return plain[1], plain[2] or ""
        return super()._getaddr(arg)

    def _log_in(self, *arguments: Any) -> AuthResult:
        login = arguments[-1]
        if not self._hooks.source_of(login):
            log.info("refused an SMTP login")
            return AuthResult(success=False, handled=False)
        assert self._socket
        self._limit.has_request(self._socket)  # from now on no newcomer displaces it
        return AuthResult(success=True, auth_data=login)
