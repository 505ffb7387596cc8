"""Any SMTP relay. What a failure proves depends on how far the conversation had got."""

import asyncio
import re
import time

from activities.providers.contract import Adapter, Answer, Capabilities, Diagnosis, Message, Scope
from activities.providers.shared import mail, mime
from activities.providers.shared.smtp_relay import Relay
from activities.providers.shared.smtp_replies import FAILURES, Stage, judge_failure
from activities.providers.shared.smtp_settings import SmtpSettings
from activities.providers.shared.smtp_transaction import PAST_DEADLINE, Transaction
from activities.recipients.addresses import mailbox
from onceward.content import Channel, EmailContent
from onceward.record import Outcome


class Smtp(Adapter[SmtpSettings, EmailContent]):
    title = "SMTP"
    Settings = SmtpSettings
    capabilities = Capabilities(
        channel=Channel.EMAIL, options=mail.EVERY_OPTION - {"provider_template", "provider_tags"}
    )

    def __init__(self, settings: SmtpSettings, webhook_url: str | None = None) -> None:
        super().__init__(settings, webhook_url)
        self._relay = Relay(settings)

    def check(self, message: Message[EmailContent]) -> None:
        mime.require_ascii_labels(message.content)

    def route(self, message: Message[EmailContent]) -> str:
        return mailbox(message.to).email.rpartition("@")[2]

    async def send(self, message: Message[EmailContent]) -> Answer:
        try:
            transaction = await Transaction.of(message)
        except Exception as error:
            return Answer(Outcome.RETRYABLE, "not_built", type(error).__name__)
        if (seconds_left := message.deadline.timestamp() - time.time()) <= 0:
            return PAST_DEADLINE
        now = asyncio.get_running_loop().time()
        give_up_at, deadline = now + self.settings.timeout, now + seconds_left
        limit = asyncio.timeout_at(min(give_up_at, deadline))
        answer = None
        try:
            async with limit, self._relay.logged_in() as client:
                # The deadline ends at the final dot: cutting off the reply would make an unknown.
                answer = await transaction.run(client, lambda: limit.reschedule(give_up_at))
        except Exception as error:
            if answer:  # nothing that happens during QUIT changes it
                return answer
            if limit.expired() and limit.when() == deadline:
                return PAST_DEADLINE
            return judge_failure(transaction.stage, error)
        return answer

    async def ping(self) -> bool:
        try:
            async with asyncio.timeout(self.settings.timeout), self._relay.greeted():
                return True
        except FAILURES:
            return False

    async def diagnose(self) -> list[Diagnosis]:
        """Goes as far as RCPT, since Postfix saves its objections to our host until then."""
        # No sender is known here, so a refusal that may be about this stand-in proves nothing.
        username = self.settings.username or ""
        stand_in = username if re.fullmatch(r"[\w.+-]+@[\w.-]+", username, re.ASCII) else ""
        refusal = await self._rehearse(stand_in, self.settings.check_to)
        if refusal and refusal.recognised and refusal.scope is not Scope.SENDER:
            return [Diagnosis("credentials", _problem(refusal))]
        return [Diagnosis("credentials")]

    async def diagnose_sender(self, from_: str) -> str | None:
        """What would stop all mail from this address, found without sending any."""
        sender = mailbox(from_).email
        refusal = await self._rehearse(sender, self.settings.check_to)
        if refusal and _is_the_recipients_own(refusal):
            # The relay stops at its first objection, which may hide one that concerns us.
            refusal = await self._rehearse(sender, sender)
        return _problem(refusal) if refusal else None

    async def close(self) -> None:
        await self._relay.close()

    async def _rehearse(self, sender: str, recipient: str) -> Answer | None:
        """Log in and name a sender and a recipient, but never say DATA. Returns the failure."""
        stage = Stage.LOGIN
        try:
            async with asyncio.timeout(self.settings.timeout), self._relay.logged_in() as client:
                stage = Stage.MAIL
                options = [] if f"{sender}{recipient}".isascii() else ["SMTPUTF8"]
                await client.mail(sender, options=options, encoding="utf-8")
                stage = Stage.RCPT
                await client.rcpt(recipient, encoding="utf-8")
        except FAILURES as error:
            return judge_failure(stage, error)
        return None


def _is_the_recipients_own(refusal: Answer) -> bool:
    rejected = refusal.outcome is Outcome.REJECTED and refusal.recognised
    return rejected or refusal.scope is Scope.RECIPIENT


def _problem(refusal: Answer) -> str | None:
    if _is_the_recipients_own(refusal):
        return None
    if refusal.scope is Scope.ROUTE or not refusal.recognised:
        return f"{refusal.detail} (if the relay takes only some recipients, set check_to to one)"
    return refusal.detail
