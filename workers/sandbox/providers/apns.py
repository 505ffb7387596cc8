"""The stand-in for the Apple Push Notification service."""

import json
from typing import Any

import jwt
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.hazmat.primitives.serialization import Encoding, NoEncryption, PrivateFormat

from activities.providers.shared import push
from activities.providers.shared.mail import REFERENCE_FIELD
from workers.sandbox.faults import Fault, Rule
from workers.sandbox.imitation import Call, Imitation, Letter, Refusal, Reply

_KEY_ID = "SANDBOXKEY"
_TEAM_ID = "SANDBOX123"
_TOPIC = "example.bank.app"
_ERRORS = {
    Fault.REFUSE: (410, "Unregistered"),
    Fault.BAD_KEY: (403, "InvalidProviderToken"),
    Fault.BAD_SENDER: (400, "TopicDisallowed"),
    Fault.LOOKUP_FORBIDDEN: (403, "Forbidden"),
    Fault.RATE_LIMIT: (429, "TooManyRequests"),
    Fault.LOOKUP_LIMITED: (429, "TooManyRequests"),
    Fault.ERROR: (500, "InternalServerError"),
    Fault.UNAVAILABLE: (503, "ServiceUnavailable"),
}


class ApnsImitation(Imitation):
    kind = "apns"
    protocol = "http2"

    def __init__(self, name: str) -> None:
        super().__init__(name)
        self._key = ec.derive_private_key(0xA9A5B0C5, ec.SECP256R1())
        self.provider_tokens: set[str] = set()

    def settings(self) -> dict[str, Any]:
        pem = self._key.private_bytes(Encoding.PEM, PrivateFormat.PKCS8, NoEncryption())
        return {
            "base_url": self.url,
            "key": pem.decode(),
            "key_id": _KEY_ID,
            "team_id": _TEAM_ID,
            "topic": _TOPIC,
        }

    def recipient(self, number: int) -> str:
        return f"{number:064x}"

    def read(self, call: Call) -> Letter | None:
        self._authenticate(call.headers.get("authorization", "").removeprefix("bearer "))
        folder, _, device = call.path.rpartition("/")
        for is_wrong, status, reason in [
            (call.method != "POST", 405, "MethodNotAllowed"),
            (folder != "/3/device", 404, "BadPath"),
            (call.headers.get("apns-topic") != _TOPIC, 400, "TopicDisallowed"),
            (len(call.headers.get("apns-collapse-id", "")) > 64, 400, "BadCollapseId"),
            (len(call.body) > push.MAX_PAYLOAD_BYTES, 413, "PayloadTooLarge"),
        ]:
            if is_wrong:
                raise Refusal(Reply.json(status, {"reason": reason}))
        try:
            payload = json.loads(call.body)
            alert = payload["aps"].get("alert", {})
            return Letter(
                to=device,
                subject=alert.get("title", ""),
                text=alert.get("body", ""),
                reference=payload.get(REFERENCE_FIELD),
                request=call,
            )
        except ValueError, LookupError, TypeError, AttributeError:
            raise Refusal(Reply.json(400, {"reason": "PayloadEmpty"})) from None

    def accept(self, letter: Letter) -> Reply:
        return Reply(200, headers={"apns-id": letter.request.headers.get("apns-id", letter.id)})

    def fail(self, rule: Rule) -> Reply:
        status, reason = _ERRORS[rule.fault]
        # Apple documents no wait header, so there is one only if the rule asks for it.
        headers = {"retry-after": rule.retry_after} if rule.retry_after else {}
        since = {"timestamp": int(rule.since * 1000)} if status == 410 else {}
        return Reply.json(status, {"reason": reason, **since}, headers)

    def _authenticate(self, token: str) -> None:
        if token in self.provider_tokens:
            return
        try:
            decoded = jwt.decode_complete(
                token,
                jwt.Key.load(self._key.public_key(), "ES256"),
                issuer=_TEAM_ID,
                options={"require": ["iat"]},
            )
        except jwt.InvalidTokenError:
            decoded = {"header": {}}
        if decoded["header"].get("kid") != _KEY_ID:
            raise Refusal(self.fail(Rule(fault=Fault.BAD_KEY)))
        self.provider_tokens.add(token)
