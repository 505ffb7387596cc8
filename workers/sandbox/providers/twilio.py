"""Twilio's stand-in."""

import base64
import json
import uuid
from email.utils import formatdate
from typing import Any
from urllib.parse import parse_qsl, urlencode, urlsplit

from activities.providers.contract import Webhook
from activities.providers.shared.mail import attempt_number
from activities.providers.twilio import WHATSAPP, signature
from activities.recipients.addresses import country_of
from workers.sandbox.faults import Fault, Rule
from workers.sandbox.imitation import Call, Letter, Refusal, Reply, SmsImitation
from workers.sandbox.providers.templates import KeptTemplates

_ERRORS = {
    Fault.REFUSE: (400, 21211, "The 'To' number {to} is not a valid phone number."),
    Fault.BAD_KEY: (401, 20003, "Authenticate"),
    Fault.BAD_SENDER: (400, 21606, "The 'From' number cannot send messages for this account."),
    Fault.LOOKUP_FORBIDDEN: (403, 20403, "Forbidden"),
    Fault.RATE_LIMIT: (429, 20429, "Too Many Requests"),
    Fault.LOOKUP_LIMITED: (429, 20429, "Too Many Requests"),
    Fault.ERROR: (500, 20500, "Internal Server Error"),
    Fault.UNAVAILABLE: (503, 20503, "Service Unavailable"),
}
_UNKNOWN_HANDSET = 30005


class TwilioImitation(SmsImitation):
    kind = "twilio"

    def __init__(self, name: str) -> None:
        super().__init__(name)
        self.templates = KeptTemplates()
        self.account_sid = "AC" + "0" * 32
        self.auth_token = "sandbox-auth-token"
        self.api_key = ("SK" + "0" * 32, "sandbox-key-secret")
        self.max_page_size = 1000
        self.disabled_countries: set[str] = set()
        """A send to one of these, such as "GB", is refused with 21408."""
        self.statuses: dict[str, str] = {}
        """What a lookup says, by letter id. Without an entry it is sent, or undelivered."""

    def settings(self) -> dict[str, Any]:
        return {
            "base_url": self.url,
            "account_sid": self.account_sid,
            "auth_token": self.auth_token,
        }

    def read(self, call: Call) -> Letter | None:
        logins = [(self.account_sid, self.auth_token), self.api_key]
        allowed = [f"Basic {base64.b64encode(':'.join(one).encode()).decode()}" for one in logins]
        if call.headers.get("authorization") not in allowed:
            raise Refusal(self.fail(Rule(fault=Fault.BAD_KEY)))
        if (call.method, call.path) != ("POST", f"{self._messages}.json"):
            return None
        form = dict(parse_qsl(call.body.decode()))
        sender = form.get("From") or form.get("MessagingServiceSid", "")
        text = form.get("Body", "")
        if sid := form.get("ContentSid"):
            if sid in self.templates.missing:
                raise Refusal(_error(400, 21655, "The ContentSid is Invalid"))
            _, text = self.templates.fill(sid, json.loads(form.get("ContentVariables", "{}")))
        for value, code in [(form.get("To"), 21604), (sender, 21603), (text, 21602)]:
            if not value:
                raise Refusal(_error(400, code, "A required parameter is missing."))
        to = form["To"].removeprefix(WHATSAPP)
        if self.disabled_countries and country_of(to) in self.disabled_countries:
            raise Refusal(_error(400, 21408, f"The region of the 'To' number {to} is not enabled."))
        labels = dict(parse_qsl(urlsplit(form.get("StatusCallback", "")).query))
        return Letter(
            id=_new_sid(),
            to=to,
            from_=sender,
            text=text,
            reference=labels.get("reference"),
            attempt=attempt_number(labels.get("attempt")),
            request=form,
        )

    def accept(self, letter: Letter) -> Reply:
        queued = {"status": "queued", "date_sent": None, "error_code": None}
        return Reply.json(201, self._row(letter) | queued)

    def fail(self, rule: Rule) -> Reply:
        status, code, message = _ERRORS[rule.fault]
        headers = {"retry-after": rule.retry_after} if rule.retry_after else {}
        return _error(status, code, message.format(to=rule.to), headers)

    def answer(self, call: Call) -> Reply:
        if call.path == f"{self._messages}.json":
            return self._page(call)
        sid = call.path.removeprefix(f"{self._messages}/").removesuffix(".json")
        if letter := self.letter_by_id.get(sid):
            return Reply.json(200, self._row(letter))
        return _error(404, 20404, "The requested resource was not found")

    def receipt(self, letter: Letter, webhook_url: str) -> Webhook | None:
        if "StatusCallback" not in letter.request:
            return None
        if letter.bounces:
            return self.status_callback(letter, "undelivered", ErrorCode=str(_UNKNOWN_HANDSET))
        return self.status_callback(letter, "delivered")

    def status_callback(self, letter: Letter, status: str, **fields: str) -> Webhook:
        """Move a message to any status, and sign the callback for the URL that it was sent with."""
        self.statuses[letter.id] = status
        form = {
            "MessageSid": letter.id,
            "MessageStatus": status,
            "SmsStatus": status,
            "From": letter.from_,
            "To": letter.request["To"],
        }
        return self._signed(letter.request["StatusCallback"].partition("#")[0], form | fields)

    def reply(self, author: str, text: str, webhook_url: str, **fields: str) -> Webhook:
        """The signed webhook for a message that `author` wrote to us."""
        form = {
            "MessageSid": _new_sid(),
            "SmsStatus": "received",
            "From": author,
            "To": str(self.from_),
            "Body": text,
            "NumMedia": "0",
        }
        return self._signed(webhook_url, form | fields)

    @property
    def _messages(self) -> str:
        return f"/2010-04-01/Accounts/{self.account_sid}/Messages"

    def _signed(self, url: str, fields: dict[str, str]) -> Webhook:
        form = {"AccountSid": self.account_sid, "ApiVersion": "2010-04-01", **fields}
        headers = {
            "content-type": "application/x-www-form-urlencoded",
            "x-twilio-signature": signature(url, form.items(), self.auth_token.encode()),
        }
        return Webhook(urlsplit(url).query, headers, urlencode(form).encode())

    def _page(self, call: Call) -> Reply:
        to = call.query.get("To", "")
        listed = reversed(self.listed(to.removeprefix(WHATSAPP)))
        letters = [letter for letter in listed if letter.request["To"] == to]
        size = min(int(call.query.get("PageSize", 50)), self.max_page_size)
        page = int(call.query.get("Page", 0))
        end = (page + 1) * size
        following = f"{call.path}?{urlencode({**call.query, 'Page': page + 1})}"
        body = {
            "messages": [self._row(letter) for letter in letters[end - size : end]],
            "page": page,
            "page_size": size,
            "next_page_uri": following if end < len(letters) else None,
        }
        return Reply.json(200, body)

    def _row(self, letter: Letter) -> dict[str, Any]:
        return {
            "sid": letter.id,
            "account_sid": self.account_sid,
            "messaging_service_sid": letter.request.get("MessagingServiceSid"),
            "direction": "outbound-api",
            "from": letter.request.get("From"),
            "to": letter.request["To"],
            "body": letter.text,
            "num_media": "0",
            "status": self.statuses.get(letter.id, "undelivered" if letter.bounces else "sent"),
            "error_code": _UNKNOWN_HANDSET if letter.bounces else None,
            "date_created": formatdate(letter.at).replace("-0000", "+0000"),
            "date_sent": formatdate(letter.at).replace("-0000", "+0000"),
        }


def _new_sid() -> str:
    return f"SM{uuid.uuid4().hex}"


def _error(status: int, code: int, message: str, headers: dict[str, str] | None = None) -> Reply:
    return Reply.json(status, {"code": code, "message": message, "status": status}, headers)
