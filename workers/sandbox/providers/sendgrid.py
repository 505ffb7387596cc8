"""SendGrid's stand-in."""

import base64
import json
import re
import time
from datetime import UTC, datetime
from typing import Any

from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

from activities.providers.contract import Webhook
from activities.providers.shared import mail
from workers.sandbox.faults import Fault, Rule
from workers.sandbox.imitation import Call, EmailImitation, Letter, Refusal, Reply
from workers.sandbox.providers.templates import KeptTemplates

_API_KEY = "SG.sandbox-key"
_RECIPIENT_SUFFIX = ".recvd-sandbox-1.0"
_ERRORS = {
    Fault.REFUSE: (400, "{to} does not contain a valid address."),
    Fault.BAD_KEY: (401, "The provided authorization grant is invalid, expired, or revoked"),
    Fault.BAD_SENDER: (403, "The from address does not match a verified Sender Identity."),
    Fault.LOOKUP_FORBIDDEN: (403, "access forbidden"),
    Fault.RATE_LIMIT: (429, "too many requests"),
    Fault.LOOKUP_LIMITED: (429, "too many requests"),
    Fault.ERROR: (500, "internal server error"),
    Fault.UNAVAILABLE: (503, "service unavailable"),
}


class SendGridImitation(EmailImitation):
    kind = "sendgrid"

    def __init__(self, name: str) -> None:
        super().__init__(name)
        self.templates = KeptTemplates()
        self.api_key = _API_KEY
        self._signing_key = ec.derive_private_key(0x5A4DB0C5, ec.SECP256R1())

    def settings(self) -> dict[str, Any]:
        public_key = self._signing_key.public_key().public_bytes(
            serialization.Encoding.DER, serialization.PublicFormat.SubjectPublicKeyInfo
        )
        return {
            "base_url": self.url,
            "api_key": self.api_key,
            "webhook_key": base64.b64encode(public_key).decode(),
        }

    def read(self, call: Call) -> Letter | None:
        if call.headers.get("authorization") != f"Bearer {self.api_key}":
            raise Refusal(self.fail(Rule(fault=Fault.BAD_KEY)))
        if (call.method, call.path) != ("POST", "/v3/mail/send"):
            return None
        try:
            body = json.loads(call.body)
            (personalization,) = body["personalizations"]
            labels = personalization.get("custom_args", {})
            if template_id := body.get("template_id"):
                variables = personalization.get("dynamic_template_data", {})
                subject, text = self.templates.fill(template_id, variables)
            else:
                subject, text = body["subject"], body["content"][0]["value"]
            return Letter(
                to=personalization["to"][0]["email"],
                from_=body["from"]["email"],
                subject=subject,
                text=text,
                reference=labels.get(mail.REFERENCE_FIELD),
                attempt=mail.attempt_number(labels.get(mail.ATTEMPT_FIELD)),
                request=body,
            )
        except ValueError, LookupError, TypeError:
            raise Refusal(_error(400, "Bad Request")) from None

    def accept(self, letter: Letter) -> Reply:
        return Reply(202, headers={"x-message-id": letter.id})

    def fail(self, rule: Rule) -> Reply:
        status, message = _ERRORS[rule.fault]
        headers = {"retry-after": rule.retry_after} if rule.retry_after else {}
        if status == 429 and not headers:
            headers = {"x-ratelimit-remaining": "0", "x-ratelimit-reset": str(int(time.time()) + 2)}
        return _error(status, message.format(to=rule.to), headers)

    def answer(self, call: Call) -> Reply:
        if call.path == "/v3/logs":
            body = json.loads(call.body)
            # Mail is sent as the key's own account, so a subuser's log has none of it.
            letters = [] if body.get("subusers") else self._matching(body["query"])
            rows = [_log_row(letter) for letter in letters]
            return Reply.json(200, {"messages": rows})
        if call.path == "/v3/messages":
            rows = [_activity_row(letter) for letter in self._matching(call.query["query"])]
            return Reply.json(200, {"messages": rows})
        folder, _, message_id = call.path.rpartition("/")
        letter = self.letter_by_id.get(message_id.removesuffix(_RECIPIENT_SUFFIX))
        if letter and folder == "/v3/logs":
            origin = {"api_key_id": "sandbox", "client_ip": "127.0.0.1", "events": []}
            return Reply.json(200, _log_row(letter) | origin | {"custom_args": _labels(letter)})
        if letter and folder == "/v3/messages":
            labels = json.dumps(_labels(letter))
            return Reply.json(200, _activity_row(letter) | {"unique_args": labels, "events": []})
        return _error(404, "not found")

    def receipt(self, letter: Letter, webhook_url: str) -> Webhook:
        # SendGrid looks for the template only after it has accepted the call.
        if letter.request.get("template_id") in self.templates.missing:
            return self.signed([self.event(letter, "dropped", reason="Invalid SMTPAPI header")])
        if letter.bounces:
            reason = f"550 5.1.1 <{letter.to}> user unknown"
            return self.signed([self.event(letter, "bounce", type="bounce", reason=reason)])
        return self.signed([self.event(letter, "delivered", response="250 OK")])

    def event(self, letter: Letter, name: str, **fields: Any) -> dict[str, Any]:
        return {
            "event": name,
            "email": letter.to,
            "timestamp": int(time.time()),
            "sg_event_id": f"{name}-{letter.id}",
            "sg_message_id": letter.id + _RECIPIENT_SUFFIX,
            **_labels(letter),
            **fields,
        }

    def signed(self, events: list[Any]) -> Webhook:
        body = ("[" + ",\r\n".join(map(json.dumps, events)) + "]\r\n").encode()
        timestamp = str(int(time.time()))
        signature = self._signing_key.sign(timestamp.encode() + body, ec.ECDSA(hashes.SHA256()))
        headers = {
            "content-type": "application/json",
            "x-twilio-email-event-webhook-timestamp": timestamp,
            "x-twilio-email-event-webhook-signature": base64.b64encode(signature).decode(),
        }
        return Webhook("", headers, body)

    def _matching(self, query: str) -> list[Letter]:
        since = datetime.fromisoformat(re.findall(r'TIMESTAMP "(.+?)"', query)[0]).timestamp()
        recipients = re.findall(r'to_email="(.+?)"', query)
        return [letter for to in recipients for letter in self.listed(to) if letter.at >= since]


def _error(status: int, message: str, headers: dict[str, str] | None = None) -> Reply:
    return Reply.json(status, {"errors": [{"message": message}]}, headers)


def _labels(letter: Letter) -> dict[str, str]:
    return dict(letter.request["personalizations"][0].get("custom_args", {}))


def _row(letter: Letter) -> dict[str, Any]:
    return {"from_email": letter.from_, "to_email": letter.to, "subject": letter.subject}


def _log_row(letter: Letter) -> dict[str, Any]:
    return _row(letter) | {
        "sg_message_id": letter.id + _RECIPIENT_SUFFIX,
        "status": "bounced" if letter.bounces else "processed",
        "sg_message_id_created_at": datetime.fromtimestamp(letter.at, UTC).isoformat(),
    }


def _activity_row(letter: Letter) -> dict[str, Any]:
    return _row(letter) | {
        "msg_id": letter.id + _RECIPIENT_SUFFIX,
        "status": "not_delivered" if letter.bounces else "processed",
        "opens_count": 0,
        "clicks_count": 0,
        "last_event_time": datetime.fromtimestamp(letter.at, UTC).isoformat(),
    }
