"""The stand-in for messages.dev. A letter's id is that of its outbox item."""

import json
import time
import uuid
from typing import Any

from activities.providers.contract import Webhook
from activities.providers.messages_dev import OUTBOX_PREFIX, signature
from workers.sandbox.faults import Fault, Rule
from workers.sandbox.imitation import Call, Letter, Refusal, Reply, SmsImitation

_CHAT_PREFIX = "cht_"
_ERRORS = {
    Fault.REFUSE: (403, "contact_has_not_messaged", "{to} has not written to this line."),
    Fault.BAD_KEY: (401, "invalid_api_key", "The API key is not valid."),
    Fault.BAD_SENDER: (403, "line_not_accessible", "The key may not use this line."),
    Fault.LOOKUP_FORBIDDEN: (403, "insufficient_scope", "The key lacks a scope."),
    Fault.RATE_LIMIT: (429, "rate_limit_exceeded", "Too many requests."),
    Fault.LOOKUP_LIMITED: (429, "rate_limit_exceeded", "Too many requests."),
    Fault.ERROR: (500, "internal_error", "Something went wrong."),
    Fault.UNAVAILABLE: (503, "internal_error", "Try again later."),
}
_ERROR_TYPES = {
    "invalid_api_key": "authentication_error",
    "line_not_accessible": "authorization_error",
    "insufficient_scope": "authorization_error",
    "outbox_item_not_found": "not_found_error",
}


class MessagesDevImitation(SmsImitation):
    kind = "messages-dev"

    def __init__(self, name: str) -> None:
        super().__init__(name)
        self.api_key = "sk_live_sandbox"
        self.webhook_key = "sandbox-webhook-secret"
        self.max_page_size = 100
        self.newest_first = True

    def settings(self) -> dict[str, Any]:
        # The sandbox has no hourly budget, and the real one would make a demo crawl.
        return {
            "base_url": self.url,
            "api_key": self.api_key,
            "webhook_key": self.webhook_key,
            "rate": "100/s",
            "lookup_rate": "50/s",
        }

    def read(self, call: Call) -> Letter | None:
        if call.headers.get("authorization") != f"Bearer {self.api_key}":
            raise Refusal(self.fail(Rule(fault=Fault.BAD_KEY)))
        if (call.method, call.path) != ("POST", "/v1/messages"):
            return None
        try:
            body = json.loads(call.body)
            return Letter(
                id=OUTBOX_PREFIX + uuid.uuid4().hex,
                to=body["to"],
                from_=body["from"],
                text=body["text"],
                request=body,
            )
        except ValueError, LookupError, TypeError:
            raise Refusal(_error(400, "missing_required_parameter", "Bad request.")) from None

    def accept(self, letter: Letter) -> Reply:
        return _reply(201, {"id": letter.id, "status": "pending"})

    def fail(self, rule: Rule) -> Reply:
        status, code, message = _ERRORS[rule.fault]
        headers = {"retry-after": rule.retry_after} if rule.retry_after else {}
        return _error(status, code, message.format(to=rule.to), headers)

    def answer(self, call: Call) -> Reply:
        if call.path == "/v1/lines":
            line = {"id": "ln_sandbox", "handle": self.from_, "service": "auto", "is_active": True}
            return _reply(200, {"data": [line], "has_more": False, "next_cursor": None})
        if call.path == "/v1/messages":
            return self._page(call)
        letter = self.letter_by_id.get(call.query.get("id", ""))
        if call.path != "/v1/outbox" or letter is None:
            return _error(404, "outbox_item_not_found", "Not found.")
        item = {
            "id": letter.id,
            "status": "failed" if letter.bounces else "sent",
            "error": f"{letter.to} could not be reached" if letter.bounces else None,
            "created_at": _milliseconds(letter.at),
            "completed_at": _milliseconds(letter.at),
        }
        return _reply(200, item)

    def receipt(self, letter: Letter, webhook_url: str) -> Webhook | None:
        """A failure has no event, and shows only in the outbox."""
        return None if letter.bounces else self.sent_event(letter)

    def sent_event(self, letter: Letter, **fields: Any) -> Webhook:
        data = _outgoing(letter) | {"line_handle": letter.from_}
        return self.signed("message.sent", data | fields)

    def reply(self, author: str, text: str | None, **fields: Any) -> Webhook:
        """The signed webhook for a message that `author` wrote to us."""
        data = _message(uuid.uuid4().hex, author, text, time.time())
        data |= {"sender": author, "is_from_me": False, "line_handle": self.from_}
        return self.signed("message.received", data | fields)

    def signed(self, event: str, data: dict[str, Any], at: float | None = None) -> Webhook:
        timestamp, delivery_id = _milliseconds(at or time.time()), f"dlv_{uuid.uuid4().hex}"
        envelope = {"event": event, "data": data, "timestamp": timestamp}
        body = json.dumps(envelope | {"delivery_id": delivery_id}).encode()
        headers = {
            "content-type": "application/json",
            "x-webhook-timestamp": str(timestamp),
            "x-webhook-delivery-id": delivery_id,
            "x-webhook-signature": signature(str(timestamp), body, self.webhook_key.encode()),
        }
        return Webhook("", headers, body)

    def _page(self, call: Call) -> Reply:
        if not call.query.keys() >= {"from", "to"}:
            return _error(400, "missing_required_parameter", "from and to are required.")
        listed = self.listed(call.query["to"].replace(_CHAT_PREFIX, "+"))
        letters = [letter for letter in listed if letter.from_ == call.query["from"]]
        letters.sort(key=lambda letter: letter.at, reverse=self.newest_first)
        start = int(call.query.get("cursor", 0))
        end = start + min(int(call.query.get("limit", 50)), self.max_page_size)
        rows = [
            _outgoing(letter)
            | {
                "line_id": "ln_sandbox",
                "outbox_id": letter.id,
                "synced_at": _milliseconds(letter.at),
            }
            for letter in letters[start:end]
        ]
        cursor = str(end) if end < len(letters) else None
        return _reply(200, {"data": rows, "has_more": bool(cursor), "next_cursor": cursor})


def _milliseconds(at: float) -> int:
    return int(at * 1000)


def _message(serial: str, contact: str, text: str | None, at: float) -> dict[str, Any]:
    return {
        "id": f"msg_{serial}",
        "guid": serial.upper(),
        "chat_id": contact.replace("+", _CHAT_PREFIX),
        "text": text,
        "attachments": [],
        "sent_at": _milliseconds(at),
    }


def _outgoing(letter: Letter) -> dict[str, Any]:
    message = _message(letter.id.removeprefix(OUTBOX_PREFIX), letter.to, letter.text, letter.at)
    return message | {"sender": letter.from_, "is_from_me": True}


def _reply(status: int, body: dict[str, Any], headers: dict[str, str] | None = None) -> Reply:
    return Reply.json(status, body | {"request_id": f"req_{uuid.uuid4().hex}"}, headers)


def _error(status: int, code: str, message: str, headers: dict[str, str] | None = None) -> Reply:
    kind = _ERROR_TYPES.get(code, "invalid_request_error")
    return _reply(status, {"error": {"type": kind, "code": code, "message": message}}, headers)
