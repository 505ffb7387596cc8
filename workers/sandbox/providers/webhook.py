"""Ten webhook receivers. The first five deduplicate by `webhook-id`; the rest do not.

The settings say so for the first five and the last, and leave the others at the default.
"""

import base64
import hashlib
import json
from typing import Any

import standardwebhooks

from workers.sandbox.faults import Fault, Rule
from workers.sandbox.imitation import Call, Imitation, Letter, Refusal, Reply

_ENDPOINTS = 10
_STATUSES = {
    Fault.REFUSE: 422,
    Fault.BAD_KEY: 401,
    Fault.BAD_SENDER: 403,
    Fault.LOOKUP_FORBIDDEN: 403,
    Fault.RATE_LIMIT: 429,
    Fault.LOOKUP_LIMITED: 429,
    Fault.ERROR: 500,
    Fault.UNAVAILABLE: 503,
}


class StandardWebhookImitation(Imitation):
    kind = "webhook"

    def __init__(self, name: str) -> None:
        super().__init__(name)
        endpoints = [self.recipient(number) for number in range(_ENDPOINTS)]
        self.secrets = {endpoint: secret_for(endpoint) for endpoint in endpoints}
        self.deduplicating = set(endpoints[:5])

    def settings(self) -> dict[str, Any]:
        endpoints: dict[str, dict[str, Any]] = {
            endpoint: {"url": f"{self.url}/{endpoint}", "secret": secret}
            | ({"deduplicates_for": "24h"} if endpoint in self.deduplicating else {})
            for endpoint, secret in self.secrets.items()
        }
        endpoints[self.recipient(_ENDPOINTS - 1)]["deduplicates_for"] = 0
        return {"endpoints": endpoints}

    def recipient(self, number: int) -> str:
        return f"endpoint-{number % _ENDPOINTS}"

    def read(self, call: Call) -> Letter | None:
        endpoint = call.path.removeprefix("/")
        if call.method != "POST" or endpoint not in self.secrets:
            return None
        receiver = standardwebhooks.Webhook(self.secrets[endpoint])
        try:
            data = receiver.verify(call.body, dict(call.headers))["data"]
            text = str(data["text"]) if "text" in data else json.dumps(data)
        except standardwebhooks.WebhookVerificationError:
            raise Refusal(self.fail(Rule(fault=Fault.BAD_KEY))) from None
        except ValueError, LookupError, TypeError:
            raise Refusal(Reply(400)) from None
        webhook_id = call.headers["webhook-id"]
        return Letter(
            to=endpoint,
            text=text,
            reference=webhook_id.removeprefix("msg_"),
            idempotency_key=f"{endpoint} {webhook_id}" if endpoint in self.deduplicating else None,
            request=call,
        )

    def accept(self, letter: Letter) -> Reply:
        return Reply.json(200, {"received": True})

    def fail(self, rule: Rule) -> Reply:
        headers = {"retry-after": rule.retry_after} if rule.retry_after else {}
        return Reply.json(_STATUSES[rule.fault], {"error": rule.fault}, headers)


def secret_for(name: str) -> str:
    return "whsec_" + base64.b64encode(hashlib.sha256(name.encode()).digest()).decode()
