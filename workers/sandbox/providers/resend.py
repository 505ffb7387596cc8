"""Resend's stand-in."""

import base64
import json
import time
from datetime import UTC, datetime
from email.utils import parseaddr
from typing import Any

import standardwebhooks

from activities.providers.contract import Webhook
from activities.providers.shared import mail
from workers.sandbox.faults import Fault, Rule
from workers.sandbox.imitation import Call, EmailImitation, Letter, Refusal, Reply

_API_KEY = "re_sandbox_key"
_WEBHOOK_KEY = "whsec_" + base64.b64encode(b"sandbox signing secret").decode()
_ERRORS = {
    Fault.REFUSE: (422, "validation_error", "Invalid `to` field: {to}"),
    Fault.BAD_KEY: (400, "validation_error", "API key is invalid"),
    Fault.BAD_SENDER: (403, "validation_error", "The bank.example domain is not verified."),
    Fault.LOOKUP_FORBIDDEN: (401, "restricted_api_key", "This API key may only send emails."),
    Fault.RATE_LIMIT: (429, "rate_limit_exceeded", "Too many requests."),
    Fault.LOOKUP_LIMITED: (429, "rate_limit_exceeded", "Too many requests."),
    Fault.ERROR: (500, "application_error", "An unexpected error occurred."),
    Fault.UNAVAILABLE: (503, "service_unavailable", "The API is unavailable."),
}


class ResendImitation(EmailImitation):
    kind = "resend"

    def __init__(self, name: str) -> None:
        super().__init__(name)
        self.api_key = _API_KEY
        self._by_key: dict[str, tuple[str, bytes]] = {}

    def settings(self) -> dict[str, Any]:
        return {"base_url": self.url, "api_key": self.api_key, "webhook_key": _WEBHOOK_KEY}

    def read(self, call: Call) -> Letter | None:
        if not call.headers.get("user-agent"):
            raise Refusal(Reply(403))
        if call.headers.get("authorization") != f"Bearer {self.api_key}":
            raise Refusal(self.fail(Rule(fault=Fault.BAD_KEY)))
        if (call.method, call.path) != ("POST", "/emails"):
            return None
        try:
            body = json.loads(call.body)
            letter = Letter(
                to=parseaddr(body["to"][0])[1],
                from_=body["from"],
                subject=body["subject"],
                text=body.get("text") or body["html"],
                reference=_tags(body).get(mail.REFERENCE_FIELD),
                idempotency_key=call.headers.get("idempotency-key"),
                request=body,
            )
        except ValueError, LookupError, TypeError:
            raise Refusal(error(422, "missing_required_field", "A field is missing.")) from None
        if key := letter.idempotency_key:
            earlier_id, earlier_body = self._by_key.get(key, ("", b""))
            if earlier_id not in self.letter_by_id:
                self._by_key[key] = (letter.id, call.body)
            elif earlier_body != call.body:
                raise Refusal(error(409, "invalid_idempotent_request", "The body has changed."))
        return letter

    def accept(self, letter: Letter) -> Reply:
        return Reply.json(200, {"id": letter.id})

    def fail(self, rule: Rule) -> Reply:
        status, name, message = _ERRORS[rule.fault]
        wait = rule.retry_after or ("1" if status == 429 else None)
        return error(
            status, name, message.format(to=rule.to), {"retry-after": wait} if wait else {}
        )

    def answer(self, call: Call) -> Reply:
        if call.path == "/emails":
            newest_first = [
                letter.id
                for letter in reversed(self.letter_by_id.values())
                if letter.at + self.lookup_lag <= time.time()
            ]
            start = newest_first.index(call.query["after"]) + 1 if "after" in call.query else 0
            end = start + int(call.query.get("limit", 20))
            rows = [_row(self.letter_by_id[listed]) for listed in newest_first[start:end]]
            more = end < len(newest_first)
            return Reply.json(200, {"object": "list", "has_more": more, "data": rows})
        if letter := self.letter_by_id.get(call.path.removeprefix("/emails/")):
            return Reply.json(200, _row(letter) | {"tags": letter.request.get("tags")})
        return error(404, "not_found", "Email not found")

    def receipt(self, letter: Letter, webhook_url: str) -> Webhook:
        if not letter.bounces:
            return self.signed(letter, "delivered")
        bounce = {
            "type": "Permanent",
            "subType": "NoEmail",
            "message": "The address does not exist.",
            "diagnosticCode": [f"smtp; 550 5.1.1 <{letter.to}> user unknown"],
        }
        return self.signed(letter, "bounced", bounce=bounce)

    def signed(self, letter: Letter, name: str, **fields: Any) -> Webhook:
        now, event_id = datetime.now(UTC), f"msg_{name}_{letter.id}"
        data = _email(letter) | {"email_id": letter.id, "tags": _tags(letter.request)} | fields
        body = json.dumps({"type": f"email.{name}", "created_at": now.isoformat(), "data": data})
        headers = {
            "content-type": "application/json",
            "svix-id": event_id,
            "svix-timestamp": str(int(now.timestamp())),
            "svix-signature": standardwebhooks.Webhook(_WEBHOOK_KEY).sign(event_id, now, body),
        }
        return Webhook("", headers, body.encode())


def error(status: int, name: str, message: str, headers: dict[str, str] | None = None) -> Reply:
    return Reply.json(status, {"statusCode": status, "name": name, "message": message}, headers)


def _tags(body: dict[str, Any]) -> dict[str, str]:
    return {tag["name"]: tag["value"] for tag in body.get("tags", ())}


def _email(letter: Letter) -> dict[str, Any]:
    return {
        "from": letter.from_,
        "to": letter.request["to"],
        "subject": letter.subject,
        "created_at": datetime.fromtimestamp(letter.at, UTC).isoformat(),
    }


def _row(letter: Letter) -> dict[str, Any]:
    return _email(letter) | {
        "id": letter.id,
        "created_at": f"{datetime.fromtimestamp(letter.at, UTC):%Y-%m-%d %H:%M:%S.%f}+00",
        "last_event": "bounced" if letter.bounces else "delivered",
    }
