"""Postmark's stand-in."""

import base64
import json
import time
from collections import defaultdict
from datetime import UTC, datetime
from email.utils import parseaddr
from typing import Any

from activities.providers.contract import Webhook
from activities.providers.shared import mail
from workers.sandbox.faults import Fault, Rule
from workers.sandbox.imitation import Call, EmailImitation, Letter, Refusal, Reply
from workers.sandbox.providers.templates import KeptTemplates

_SERVER_TOKEN = "sandbox-server-token"
_WEBHOOK_CREDENTIALS = "postmark:sandbox-password"
_ERRORS = {
    Fault.REFUSE: (422, 300, "Invalid 'To' address: '{to}'."),
    Fault.BAD_KEY: (401, 10, "The request has no valid server token."),
    Fault.BAD_SENDER: (422, 400, "The 'From' address is not a Sender Signature."),
    Fault.RATE_LIMIT: (429, 429, "Rate limit exceeded."),
    Fault.LOOKUP_LIMITED: (429, 429, "Rate limit exceeded."),
    Fault.ERROR: (500, 101, "Internal server error."),
    Fault.UNAVAILABLE: (503, 100, "The API is offline for maintenance."),
}


class PostmarkImitation(EmailImitation):
    kind = "postmark"

    def __init__(self, name: str) -> None:
        super().__init__(name)
        self.templates = KeptTemplates()
        self.server_token = _SERVER_TOKEN
        self._ids_by_reference: defaultdict[str | None, list[str]] = defaultdict(list)
        self._id_by_bounce: dict[str, str] = {}

    def settings(self) -> dict[str, Any]:
        return {
            "base_url": self.url,
            "server_token": self.server_token,
            "webhook_credentials": _WEBHOOK_CREDENTIALS,
        }

    def read(self, call: Call) -> Letter | None:
        if call.headers.get("x-postmark-server-token") != self.server_token:
            raise Refusal(self.fail(Rule(fault=Fault.BAD_KEY)))
        if call.headers.get("accept") != "application/json":
            raise Refusal(error(422, 409, "JSON is required."))
        if call.method != "POST" or call.path not in ("/email", "/email/withTemplate"):
            return None
        try:
            body = json.loads(call.body)
            metadata = body.get("Metadata", {})
            if call.path == "/email":
                subject, text = body["Subject"], body.get("TextBody") or body["HtmlBody"]
            else:
                subject, text = self._filled_template(body)
            letter = Letter(
                to=parseaddr(body["To"])[1],
                from_=body["From"],
                subject=subject,
                text=text,
                reference=metadata.get(mail.REFERENCE_FIELD),
                attempt=mail.attempt_number(metadata.get(mail.ATTEMPT_FIELD)),
                request=body,
            )
        except ValueError, LookupError, TypeError, AttributeError:
            raise Refusal(error(422, 300, "Invalid email request.")) from None
        if any(len(name) > 20 or len(value) > 80 for name, value in metadata.items()):
            raise Refusal(error(422, 300, "Invalid metadata content."))
        self._ids_by_reference[letter.reference].append(letter.id)
        return letter

    def _filled_template(self, body: dict[str, Any]) -> tuple[str, str]:
        if body.keys() & {"Subject", "TextBody", "HtmlBody"}:
            raise Refusal(error(422, 1123, "A template takes no subject or body beside it."))
        template_id = str(body.get("TemplateId") or body["TemplateAlias"])
        if template_id in self.templates.missing:
            raise Refusal(error(422, 1101, "The template is not valid or was not found."))
        return self.templates.fill(template_id, body["TemplateModel"])

    def accept(self, letter: Letter) -> Reply:
        receipt = {"To": letter.to, "SubmittedAt": _time(letter), "MessageID": letter.id}
        return Reply.json(200, receipt | {"ErrorCode": 0, "Message": "OK"})

    def fail(self, rule: Rule) -> Reply:
        if rule.fault is Fault.LOOKUP_FORBIDDEN:
            return Reply(403, b"<html>403 Forbidden</html>", {"content-type": "text/html"})
        status, code, message = _ERRORS[rule.fault]
        headers = {"retry-after": rule.retry_after} if rule.retry_after else {}
        return error(status, code, message.format(to=rule.to), headers)

    def answer(self, call: Call) -> Reply:
        match call.path.split("/")[1:]:
            case ["messages", "outbound"] if {"count", "offset"} <= call.query.keys():
                ids = self._ids_by_reference.get(call.query.get(f"metadata_{mail.REFERENCE_FIELD}"))
                rows = [
                    _row(letter)
                    for letter in map(self.letter_by_id.get, ids or ())
                    if letter
                    and letter.at + self.lookup_lag <= time.time()
                    and _stream(letter) == call.query.get("messagestream", "outbound")
                ]
                return Reply.json(200, {"TotalCount": len(rows), "Messages": rows})
            case ["messages", "outbound", message_id, "details"] if message_id in self.letter_by_id:
                return Reply.json(200, self._details(self.letter_by_id[message_id]))
            case ["bounces", bounce_id] if bounce_id in self._id_by_bounce:
                return Reply.json(200, bounce(self.letter_by_id[self._id_by_bounce[bounce_id]]))
        return error(422, 701, "This message was not found.")

    def receipt(self, letter: Letter, webhook_url: str) -> Webhook:
        if letter.bounces:
            return self.posted(letter, bounce(letter))
        delivery = {"Recipient": letter.to, "DeliveredAt": _time(letter), "Details": "250 OK"}
        return self.posted(letter, {"RecordType": "Delivery", **delivery})

    def posted(self, letter: Letter, event: dict[str, Any]) -> Webhook:
        pair = base64.b64encode(_WEBHOOK_CREDENTIALS.encode()).decode()
        headers = {"content-type": "application/json", "authorization": f"Basic {pair}"}
        return Webhook("", headers, json.dumps(_identity(letter) | event).encode())

    def _details(self, letter: Letter) -> dict[str, Any]:
        event: dict[str, Any] = {"Type": "Delivered", "Details": {"DeliveryMessage": "250 OK"}}
        if letter.bounces:
            self._id_by_bounce[bounce_id := str(bounce(letter)["ID"])] = letter.id
            event = {"Type": "Bounced", "Details": {"BounceID": bounce_id}}
        event |= {"Recipient": letter.to, "ReceivedAt": _time(letter)}
        return _row(letter) | {"MessageEvents": [event]}


def error(status: int, code: int, message: str, headers: dict[str, str] | None = None) -> Reply:
    return Reply.json(status, {"ErrorCode": code, "Message": message}, headers)


def bounce(letter: Letter) -> dict[str, Any]:
    return {
        "RecordType": "Bounce",
        "ID": int(letter.id[:8], 16),
        "Type": "HardBounce",
        "MessageID": letter.id,
        "Email": letter.to,
        "BouncedAt": _time(letter),
        "Inactive": True,
        "Details": f"smtp;550 5.1.1 <{letter.to}> user unknown",
    }


def _time(letter: Letter) -> str:
    return f"{datetime.fromtimestamp(letter.at, UTC):%Y-%m-%dT%H:%M:%S.%f}0Z"


def _stream(letter: Letter) -> str:
    return str(letter.request.get("MessageStream", "outbound"))


def _identity(letter: Letter) -> dict[str, Any]:
    metadata = letter.request.get("Metadata", {})
    return {"MessageID": letter.id, "MessageStream": _stream(letter), "Metadata": metadata}


def _row(letter: Letter) -> dict[str, Any]:
    return _identity(letter) | {
        "To": [{"Email": letter.to, "Name": None}],
        "Recipients": [letter.to],
        "Subject": letter.subject,
        "Status": "Sent",
        "ReceivedAt": _time(letter),
    }
