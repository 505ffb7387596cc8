"""One message on an SMTP connection, from MAIL to the reply to the final dot."""

import asyncio
import re
import time
from collections.abc import Callable
from typing import Self, cast

import aiosmtplib

from activities.providers.contract import TOO_LATE, Answer, Message, Scope
from activities.providers.http import NotSent
from activities.providers.shared import mime
from activities.providers.shared.body import Body, Encoding
from activities.providers.shared.smtp_replies import Stage, judge_reply, passes_in_minutes, quoted
from activities.recipients.addresses import mailbox
from onceward.content import EmailContent
from onceward.record import Outcome
from onceward.request import Priority

PAST_DEADLINE = Answer(Outcome.RETRYABLE, TOO_LATE, "the deadline passed before the final dot")

_DRAIN_POLL_SECONDS = 0.005
_COPY_WAIT_SECONDS = 15 * 60
_COPY_WAIT_ATTEMPTS = 3
_COPY_WAIT_NEEDS_SECONDS = 3600


class Transaction:
    def __init__(self, message: Message[EmailContent], body: Body, written: bytes) -> None:
        self.stage = Stage.LOGIN
        """How far it got."""
        self._message = message
        self._is_ascii = written.isascii()
        self._body = body.around(re.sub(rb"(?m)^\.", b"..", written))  # base64 has no dots
        self._from, self._to = mailbox(message.from_).email, mailbox(message.to).email
        copies = [mailbox(one).email for one in (*message.content.cc, *message.content.bcc)]
        self._copies = [one for one in dict.fromkeys(copies) if one != self._to]

    @classmethod
    async def of(cls, message: Message[EmailContent]) -> Self:
        body = Body(Encoding.BASE64_LINES)
        return cls(message, body, await mime.render(message, body))

    async def run(self, client: aiosmtplib.SMTP, before_final_dot: Callable[[], None]) -> Answer:
        options = [f"SIZE={len(self._body)}"] if client.supports_extension("size") else []
        if not (self._is_ascii and "".join(self._copies).isascii()):
            if not client.supports_extension("smtputf8"):
                return self._needs_smtputf8()
            options.append("SMTPUTF8")
        try:
            self.stage = Stage.MAIL
            await client.mail(self._from, options=options, encoding="utf-8")
            self.stage = Stage.RCPT
            await client.rcpt(self._to, encoding="utf-8")
        except (aiosmtplib.SMTPSenderRefused, aiosmtplib.SMTPRecipientRefused) as refusal:
            return self._judge(refusal.code, refusal.message)
        refused = await self._add_copies(client)
        notes = [f"copy to {r.recipient} refused: {quoted(r.code, r.message)}" for r in refused]
        if self._waits_for(refused):
            return Answer(
                Outcome.RETRYABLE, "copy_deferred", "; ".join(notes), scope=Scope.RECIPIENT
            )
        # The library's `data` would hide on which side of the final dot a failure fell.
        self.stage = Stage.DATA
        reply = await client.execute_command(b"DATA")
        if reply.code != aiosmtplib.SMTPStatus.start_input:
            return self._judge(reply.code, reply.message)
        await self._write_body(client)
        # No timer fires while a process is frozen, so read the clock at the last moment.
        if time.time() >= self._message.deadline.timestamp():
            raise NotSent(PAST_DEADLINE)  # drops the connection, and the relay then drops the body
        before_final_dot()
        self.stage = Stage.FINAL_DOT
        reply = await client.execute_command(b".")
        if not 200 <= reply.code < 300:
            return self._judge(reply.code, reply.message)
        detail = "; ".join([*notes, quoted(reply.code, reply.message)])
        return Answer(Outcome.ACCEPTED, detail=detail, provider_id=mime.message_id(self._message))

    def _judge(self, code: int, text: str) -> Answer:
        return judge_reply(self.stage, code, text, has_copies=bool(self._copies))

    def _needs_smtputf8(self) -> Answer:
        code, detail = "no_smtputf8", "the relay takes only ASCII addresses"
        if self._from.isascii():
            return Answer(Outcome.REJECTED, code, detail)
        return Answer(Outcome.ACCOUNT_FAULT, code, detail, scope=Scope.SENDER)

    async def _add_copies(self, client: aiosmtplib.SMTP) -> list[aiosmtplib.SMTPRecipientRefused]:
        refused = []
        for address in self._copies:
            try:
                await client.rcpt(address, encoding="utf-8")
            except aiosmtplib.SMTPRecipientRefused as refusal:
                if refusal.code == aiosmtplib.SMTPStatus.domain_unavailable:  # it has hung up
                    raise
                refused.append(refusal)
        return refused

    def _waits_for(self, refused: list[aiosmtplib.SMTPRecipientRefused]) -> bool:
        """A copy cannot be sent later by itself, so a message with time to spare waits for it.

        The wait is short, since a copy must never cost the main recipient the message.
        """
        message = self._message
        if message.priority is Priority.CRITICAL or message.seconds_left < _COPY_WAIT_NEEDS_SECONDS:
            return False
        young = time.time() - message.created_at.timestamp() < _COPY_WAIT_SECONDS
        # A message from a long backlog is old at its first attempt.
        patient = young or message.attempt <= _COPY_WAIT_ATTEMPTS
        return patient and any(passes_in_minutes(one.code, one.message) for one in refused)

    async def _write_body(self, client: aiosmtplib.SMTP) -> None:
        """Returns once the socket has taken it all. The library has no public call for that."""
        transport = cast(asyncio.WriteTransport, client.transport)
        # In pieces, because a TLS transport takes one write of any size and reports no buffer.
        async for piece in self._body:
            _require_connection(client)
            transport.write(piece)
            while client.is_connected and transport.get_write_buffer_size():  # noqa: ASYNC110
                await asyncio.sleep(_DRAIN_POLL_SECONDS)
        _require_connection(client)


def _require_connection(client: aiosmtplib.SMTP) -> None:
    if not client.is_connected:
        raise aiosmtplib.SMTPServerDisconnected("Connection lost")
