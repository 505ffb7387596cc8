"""Mailgun's stand-in."""

import base64
import hmac
import json
import secrets
import time
from collections import defaultdict
from email import message_from_bytes, policy
from email.utils import parseaddr
from typing import Any

from activities.providers.contract import Webhook
from activities.providers.shared import mail
from workers.sandbox.faults import Fault, Rule
from workers.sandbox.imitation import Call, EmailImitation, Letter, Refusal, Reply
from workers.sandbox.providers.templates import KeptTemplates

_API_KEY = "key-sandbox"
_WEBHOOK_KEY = "sandbox-signing-key"
_DOMAIN = "mg.bank.example"
_EVENTS_PATH = f"/v3/{_DOMAIN}/events"
_ERRORS = {
    Fault.REFUSE: (400, "to parameter is not a valid address: {to}"),
    Fault.BAD_SENDER: (400, "from parameter is not a valid address"),
    Fault.LOOKUP_FORBIDDEN: (403, "Access denied"),
    Fault.RATE_LIMIT: (429, "Request limit exceeded, try again after {wait} seconds"),
    Fault.LOOKUP_LIMITED: (429, "Too many requests"),
    Fault.ERROR: (500, "Internal Server Error"),
    Fault.UNAVAILABLE: (503, "Service Unavailable"),
}


class MailgunImitation(EmailImitation):
    kind = "mailgun"

    def __init__(self, name: str) -> None:
        super().__init__(name)
        self.templates = KeptTemplates()
        self.api_key = _API_KEY
        self.page_size = 300

    def settings(self) -> dict[str, Any]:
        keys = {"api_key": self.api_key, "webhook_key": _WEBHOOK_KEY}
        return {"base_url": self.url, "domain": _DOMAIN, **keys}

    def read(self, call: Call) -> Letter | None:
        if not call.path.startswith("/v3/"):
            raise Refusal(Reply(200, b"Mailgun Magnificent API"))
        pair = base64.b64encode(f"api:{self.api_key}".encode()).decode()
        if call.headers.get("authorization") != f"Basic {pair}":
            raise Refusal(self.fail(Rule(fault=Fault.BAD_KEY)))
        if (call.method, call.path) != ("POST", f"/v3/{_DOMAIN}/messages"):
            return None
        try:
            form = _form(call)
            subject, text = self._wording(form)
            return Letter(
                to=parseaddr(form["to"][0])[1],
                from_=form["from"],
                subject=subject,
                text=text,
                reference=form.get(f"v:{mail.REFERENCE_FIELD}"),
                attempt=mail.attempt_number(form.get(f"v:{mail.ATTEMPT_FIELD}")),
                request=form,
            )
        except ValueError, LookupError:
            raise Refusal(Reply.json(400, {"message": "A parameter is missing"})) from None

    def _wording(self, form: dict[str, Any]) -> tuple[str, str]:
        if not (name := form.get("template")):
            return form["subject"], form.get("text") or form["html"]
        if name in self.templates.missing:
            raise Refusal(Reply.json(400, {"message": f"template '{name}' not found"}))
        subject, text = self.templates.fill(name, json.loads(form.get("t:variables", "{}")))
        return form.get("subject", subject), text

    def accept(self, letter: Letter) -> Reply:
        return Reply.json(200, {"id": f"<{letter.id}@{_DOMAIN}>", "message": "Queued. Thank you."})

    def fail(self, rule: Rule) -> Reply:
        if rule.fault is Fault.BAD_KEY:
            return Reply(401, b"Forbidden")
        status, text = _ERRORS[rule.fault]
        message = text.format(to=rule.to, wait=rule.retry_after or 1)
        headers = {"retry-after": rule.retry_after} if rule.retry_after else {}
        return Reply.json(status, {"message": message}, headers)

    def answer(self, call: Call) -> Reply:
        if not call.path.startswith(_EVENTS_PATH):
            return Reply.json(404, {"message": "Domain not found"})
        cursor = call.path.removeprefix(_EVENTS_PATH).lstrip("/")
        query = json.loads(base64.urlsafe_b64decode(cursor)) if cursor else dict(call.query)
        if "message-id" in query:
            letter = self.letter_by_id.get(query["message-id"].removesuffix(f"@{_DOMAIN}"))
            letters = [letter] if letter else []
        else:
            letters = self.listed(query.get("recipient", "").strip('"'))
        events = [
            event
            for letter in letters
            if letter.at >= float(query.get("begin", 0))
            for event in self.logged(letter)
        ]
        start = int(query.get("offset", 0))
        end = start + min(int(query.get("limit", 100)), self.page_size)
        following = base64.urlsafe_b64encode(json.dumps(query | {"offset": end}).encode())
        paging = {"next": f"{self.url}{_EVENTS_PATH}/{following.decode()}"}
        return Reply.json(200, {"items": events[start:end], "paging": paging})

    def logged(self, letter: Letter) -> list[dict[str, Any]]:
        return [self.event(letter, "accepted"), self._final_event(letter)]

    def receipt(self, letter: Letter, webhook_url: str) -> Webhook:
        return self.signed(self._final_event(letter))

    def event(self, letter: Letter, name: str, **fields: Any) -> dict[str, Any]:
        headers = {
            "message-id": f"{letter.id}@{_DOMAIN}",
            "from": letter.from_,
            "to": letter.request["to"][0],
            "subject": letter.subject,
        }
        variables = {key[2:]: value for key, value in letter.request.items() if key[:2] == "v:"}
        return {
            "event": name,
            "id": f"{name}-{letter.id}",
            "timestamp": letter.at,
            "recipient": letter.to,
            "message": {"headers": headers, "attachments": [], "size": len(letter.text)},
            "user-variables": variables,
            **fields,
        }

    def signed(self, event: dict[str, Any], age: int = 0) -> Webhook:
        timestamp, token = str(int(time.time()) - age), secrets.token_hex(25)
        digest = hmac.digest(_WEBHOOK_KEY.encode(), (timestamp + token).encode(), "sha256")
        signature = {"timestamp": timestamp, "token": token, "signature": digest.hex()}
        body = json.dumps({"signature": signature, "event-data": event})
        return Webhook("", {"content-type": "application/json"}, body.encode())

    def _final_event(self, letter: Letter) -> dict[str, Any]:
        if not letter.bounces:
            return self.event(letter, "delivered")
        status = {"code": 550, "message": f"5.1.1 <{letter.to}> user unknown"}
        failure = self.event(letter, "failed", severity="permanent", reason="bounce")
        return failure | {"delivery-status": status}


def _form(call: Call) -> dict[str, Any]:
    """Recipients and tags are lists, and files are lists of (name, type, bytes)."""
    head = f"Content-Type: {call.headers['content-type']}\r\n\r\n".encode()
    form: defaultdict[str, Any] = defaultdict(list)
    for part in message_from_bytes(head + call.body, policy=policy.HTTP).iter_parts():
        name = str(part.get_param("name", header="content-disposition"))
        if not isinstance(data := part.get_payload(decode=True), bytes):
            raise ValueError("a part holds parts")
        if filename := part.get_filename():
            form[name].append((filename, dict(part.raw_items())["Content-Type"], data))
        elif name in ("to", "cc", "bcc", "o:tag"):
            form[name].append(data.decode())
        else:
            form[name] = data.decode()
    return dict(form)
