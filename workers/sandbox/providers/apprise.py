"""Discord's webhooks, Teams' workflows and Telegram's bots, with ten destinations among them."""

import json
import re
from typing import Any, ClassVar

from workers.sandbox.faults import Fault, Rule
from workers.sandbox.imitation import Call, Imitation, Letter, Refusal, Reply

TOKEN = "sandbox-destination-token"
_DESTINATIONS = 10
_URLS = {
    "discord": f"discord://{{number}}/{TOKEN}",
    "teams": f"workflows://teams.invalid/{{number}}/{TOKEN}",
    "telegram": f"tgram://123456789:{TOKEN}/{{number}}",
}
_STATUSES = {
    Fault.REFUSE: 400,
    Fault.BAD_KEY: 401,
    Fault.BAD_SENDER: 403,
    Fault.LOOKUP_FORBIDDEN: 403,
    Fault.RATE_LIMIT: 429,
    Fault.LOOKUP_LIMITED: 429,
    Fault.ERROR: 500,
    Fault.UNAVAILABLE: 503,
}


class AppriseImitation(Imitation):
    """A letter's text is what a reader would see, with the service's escapes undone."""

    kind = "apprise"
    services: ClassVar[tuple[str, ...]] = tuple(_URLS)
    """The destinations take turns among these."""

    def settings(self) -> dict[str, Any]:
        destinations = {
            self.recipient(number): _URLS[self._service(number)].format(number=1000 + number)
            for number in range(_DESTINATIONS)
        }
        return {"destinations": destinations, "base_url": self.url}

    def recipient(self, number: int) -> str:
        return f"{self._service(number)}-{number % _DESTINATIONS}"

    def read(self, call: Call) -> Letter | None:
        try:
            found = _read(call) if call.method == "POST" else None
        except ValueError, LookupError, TypeError:
            raise Refusal(self.fail(Rule(fault=Fault.REFUSE))) from None
        if found is None:
            return None
        number, token, text = found
        if token != TOKEN:
            raise Refusal(self.fail(Rule(fault=Fault.BAD_KEY)))
        return Letter(to=self.recipient(number), text=text, request=call)

    def accept(self, letter: Letter) -> Reply:
        if letter.to.startswith("teams"):
            return Reply(202)
        if letter.to.startswith("telegram"):
            return Reply.json(200, {"ok": True, "result": {"message_id": 1}})
        waited = letter.request.query.get("wait") == "true"
        return Reply.json(200, {"id": letter.id}) if waited else Reply(204)

    def fail(self, rule: Rule) -> Reply:
        headers = {"retry-after": rule.retry_after} if rule.retry_after else {}
        return Reply.json(_STATUSES[rule.fault], {"message": rule.fault}, headers)

    def _service(self, number: int) -> str:
        return self.services[number % _DESTINATIONS % len(self.services)]


def _read(call: Call) -> tuple[int, str, str] | None:
    """The destination's number, the token and the text."""
    body = json.loads(call.body)
    if found := re.fullmatch(r"/api/webhooks/(\d+)/([^/]+)", call.path):
        return int(found[1]), found[2], re.sub(r"\\([^\w\s]|_)", r"\1", body["content"])
    if found := re.fullmatch(r"/workflows/(\d+)/triggers/manual/paths/invoke", call.path):
        (block,) = body["attachments"][0]["content"]["body"]
        return int(found[1]), call.query["sig"], "".join(run["text"] for run in block["inlines"])
    if found := re.fullmatch(r"/bot\d+:([^/]+)/sendMessage", call.path):
        return int(body["chat_id"]), found[1], body["text"]
    return None
