"""An SMTP relay's stand-in. A reply's body is the line that answers the final dot."""

from email import message_from_bytes, policy
from email.message import EmailMessage
from typing import Any
from urllib.parse import urlsplit

from activities.providers.shared import mail, mime
from activities.providers.shared.proxies import is_loopback
from workers.sandbox.faults import Fault, Rule
from workers.sandbox.imitation import Call, EmailImitation, Letter, Reply

_ERRORS = {
    Fault.REFUSE: "550 5.1.1 <{to}>: Recipient address rejected: User unknown",
    Fault.BAD_KEY: "535 5.7.8 Authentication credentials invalid",
    Fault.BAD_SENDER: "553 5.1.8 Sender address rejected",
    Fault.RATE_LIMIT: "454 Throttling failure: Maximum sending rate exceeded",
    Fault.UNAVAILABLE: "421 4.3.2 Service not available",
    # Every SMTP error code promises that nothing was sent. The nearest to a 500 is no code at all.
    Fault.ERROR: "internal error",
}


class SmtpImitation(EmailImitation):
    kind = "smtp"
    protocol = "smtp"

    def __init__(self, name: str) -> None:
        super().__init__(name)
        self.username, self.password = "sandbox", "sandbox-password"

    def settings(self) -> dict[str, Any]:
        url = urlsplit(self.url)
        settings = {"host": url.hostname, "port": url.port, "tls": "none"}
        if not is_loopback(url.hostname or ""):  # the adapter would refuse to log in without TLS
            return settings
        return settings | {"username": self.username, "password": self.password}

    def read(self, call: Call) -> Letter:
        """The query holds the envelope: `from`, and `to` with one recipient on each line."""
        parsed = message_from_bytes(call.body, policy=policy.default)
        recipients = call.query["to"].splitlines()
        return Letter(
            to=recipients[0],
            from_=call.query["from"],
            subject=str(parsed.get("Subject", "")),
            text=text_of(parsed),
            reference=parsed.get(mime.REFERENCE_HEADER),
            attempt=mail.attempt_number(parsed.get(mime.ATTEMPT_HEADER)),
            request={"recipients": recipients, "message": parsed, "raw": call.body},
        )

    def accept(self, letter: Letter) -> Reply:
        return Reply(250, f"250 2.0.0 Ok: queued as {letter.id}".encode())

    def fail(self, rule: Rule) -> Reply:
        return Reply(500, _ERRORS[rule.fault].format(to=rule.to).encode())


def text_of(parsed: EmailMessage) -> str:
    body = parsed.get_body(("plain", "html"))
    return body.get_content().replace("\r\n", "\n").removesuffix("\n") if body else ""
