"""Slack's stand-in."""

import hmac
import html
import json
import re
import time
import uuid
from typing import Any

from activities.providers.contract import Webhook
from activities.providers.shared.mail import ATTEMPT_FIELD, REFERENCE_FIELD
from workers.sandbox.faults import Fault, Rule
from workers.sandbox.imitation import Call, Imitation, Letter, Refusal, Reply

APP_ID = "A0SANDBOX1"
BOT_ID = "B0SANDBOX1"
_ERRORS = {
    Fault.REFUSE: (200, "channel_not_found"),
    Fault.BAD_KEY: (200, "invalid_auth"),
    Fault.BAD_SENDER: (200, "restricted_action"),
    Fault.LOOKUP_FORBIDDEN: (200, "missing_scope"),
    Fault.RATE_LIMIT: (429, "rate_limited"),
    Fault.LOOKUP_LIMITED: (429, "ratelimited"),
    Fault.ERROR: (500, "internal_error"),
    Fault.UNAVAILABLE: (503, "service_unavailable"),
}


class SlackImitation(Imitation):
    kind = "slack"

    def __init__(self, name: str) -> None:
        super().__init__(name)
        self.token = "xoxb-sandbox"
        self.signing_secret = "sandbox-signing-secret"
        self.page_size = 200
        self._last_microsecond = 0

    def settings(self) -> dict[str, Any]:
        return {"base_url": self.url, "token": self.token, "signing_secret": self.signing_secret}

    def recipient(self, number: int) -> str:
        return f"C{number:010}"

    def read(self, call: Call) -> Letter | None:
        if call.headers.get("authorization") != f"Bearer {self.token}":
            raise Refusal(self.fail(Rule(fault=Fault.BAD_KEY)))
        if (call.method, call.path) != ("POST", "/chat.postMessage"):
            return None
        try:
            body = json.loads(call.body)
            labels = body.get("metadata", {}).get("event_payload", {})
            return Letter(
                id=self._next_ts(),
                to=body["channel"],
                text=html.unescape(body["text"]),
                reference=labels.get(REFERENCE_FIELD),
                attempt=labels.get(ATTEMPT_FIELD),
                request=body,
            )
        except ValueError, LookupError, TypeError, AttributeError:
            raise Refusal(_error("invalid_arguments")) from None

    def accept(self, letter: Letter) -> Reply:
        return _ok(channel=letter.to, ts=letter.id, message=self.post(letter))

    def fail(self, rule: Rule) -> Reply:
        status, code = _ERRORS[rule.fault]
        wait = rule.retry_after or ("1" if status == 429 else None)
        return _error(code, status, {"retry-after": wait} if wait else None)

    def answer(self, call: Call) -> Reply:
        if call.path == "/auth.test":
            return _ok(bot_id=BOT_ID)
        posts = [self.post(letter) for letter in self.listed(call.query.get("channel", ""))]
        if call.path == "/conversations.history":
            oldest = float(call.query.get("oldest", 0))
            posts = [p for p in posts[::-1] if "thread_ts" not in p and float(p["ts"]) > oldest]
            return self._page(
                call, posts, pin_count=0, channel_actions_ts=None, channel_actions_count=0
            )
        if call.path == "/conversations.replies":
            posts = [p for p in posts if call.query.get("ts") in (p["ts"], p.get("thread_ts"))]
            return self._page(call, posts) if posts else _error("thread_not_found")
        return _error("unknown_method")

    def receipt(self, letter: Letter, webhook_url: str) -> Webhook | None:
        if letter.bounces or "metadata" not in letter.request:
            return None  # Slack reports no failure after it has answered
        return self.event(
            type="message_metadata_posted",
            app_id=APP_ID,
            bot_id=BOT_ID,
            channel_id=letter.to,
            message_ts=letter.id,
            metadata=letter.request["metadata"],
        )

    def reply(self, letter: Letter, text: str, **fields: Any) -> Webhook:
        """A person answers in the letter's thread."""
        said = {
            "type": "message",
            "channel": letter.to,
            "user": "U0SANDBOX1",
            "text": html.escape(text, quote=False),
            "ts": self._next_ts(),
            "thread_ts": letter.request.get("thread_ts", letter.id),
        }
        return self.event(**said | fields)

    def event(self, **event: Any) -> Webhook:
        return self.signed(
            type="event_callback",
            api_app_id=APP_ID,
            event_id=f"Ev{uuid.uuid4().hex}",
            event_time=int(time.time()),
            event=event,
        )

    def signed(self, **envelope: Any) -> Webhook:
        body, timestamp = json.dumps(envelope), str(int(time.time()))
        digest = hmac.new(self.signing_secret.encode(), f"v0:{timestamp}:{body}".encode(), "sha256")
        headers = {
            "content-type": "application/json",
            "x-slack-request-timestamp": timestamp,
            "x-slack-signature": f"v0={digest.hexdigest()}",
        }
        return Webhook("", headers, body.encode())

    def post(self, letter: Letter) -> dict[str, Any]:
        """The letter as Slack shows it."""
        shown = ("text", "blocks", "thread_ts", "metadata")
        fields = {name: letter.request[name] for name in shown if name in letter.request}
        fields["text"] = re.sub(r"https?://\S+", r"<\g<0>>", fields["text"])
        return {"type": "message", "ts": letter.id, "bot_id": BOT_ID, **fields}

    def _page(self, call: Call, posts: list[dict[str, Any]], **fields: Any) -> Reply:
        start = int(call.query.get("cursor", 0))
        end = start + min(int(call.query.get("limit", 100)), self.page_size)
        if call.query.get("include_all_metadata") != "true":
            for post in posts:
                post.pop("metadata", None)
        if end < len(posts):
            fields["response_metadata"] = {"next_cursor": str(end)}
        return _ok(messages=posts[start:end], has_more=end < len(posts), **fields)

    def _next_ts(self) -> str:
        self._last_microsecond = max(self._last_microsecond + 1, time.time_ns() // 1000)
        return "{}.{:06}".format(*divmod(self._last_microsecond, 10**6))


def _ok(**fields: Any) -> Reply:
    return Reply.json(200, {"ok": True, **fields})


def _error(code: str, status: int = 200, headers: dict[str, str] | None = None) -> Reply:
    return Reply.json(status, {"ok": False, "error": code}, headers)
