"""The stand-in for Firebase Cloud Messaging and for Google's token service."""

import json
import secrets
from functools import cache
from typing import Any
from urllib.parse import parse_qsl

import jwt
from cryptography.hazmat.primitives.asymmetric import rsa
from cryptography.hazmat.primitives.serialization import Encoding, NoEncryption, PrivateFormat

from activities.providers.fcm import GOOGLE_TOKEN_URL, GRANT_TYPE, OAUTH_SCOPE
from activities.providers.shared import push
from activities.providers.shared.mail import ATTEMPT_FIELD, REFERENCE_FIELD, attempt_number
from workers.sandbox.faults import Fault, Rule
from workers.sandbox.imitation import Call, Imitation, Letter, Refusal, Reply

_PROJECT = "example-bank"
_EMAIL = "sender@example-bank.iam.example"
_ERRORS = {
    Fault.REFUSE: (404, "NOT_FOUND", "UNREGISTERED"),
    Fault.BAD_KEY: (401, "UNAUTHENTICATED", None),
    Fault.BAD_SENDER: (401, "UNAUTHENTICATED", "THIRD_PARTY_AUTH_ERROR"),
    Fault.LOOKUP_FORBIDDEN: (403, "PERMISSION_DENIED", None),
    Fault.RATE_LIMIT: (429, "RESOURCE_EXHAUSTED", "QUOTA_EXCEEDED"),
    Fault.LOOKUP_LIMITED: (429, "RESOURCE_EXHAUSTED", "QUOTA_EXCEEDED"),
    Fault.ERROR: (500, "INTERNAL", "INTERNAL"),
    Fault.UNAVAILABLE: (503, "UNAVAILABLE", "UNAVAILABLE"),
}


class FcmImitation(Imitation):
    kind = "fcm"

    def __init__(self, name: str) -> None:
        super().__init__(name)
        self.access_tokens: list[str] = []
        self.token_lifetime = 3599

    def settings(self) -> dict[str, Any]:
        pem = _key().private_bytes(Encoding.PEM, PrivateFormat.PKCS8, NoEncryption())
        account = {
            "type": "service_account",
            "project_id": _PROJECT,
            "client_email": _EMAIL,
            "private_key_id": "sandbox",
            "private_key": pem.decode(),
        }
        return {
            "base_url": self.url,
            "token_url": f"{self.url}/token",
            "service_account": json.dumps(account),
        }

    def recipient(self, number: int) -> str:
        return f"device{number}:APA91bSandbox"

    def read(self, call: Call) -> Letter | None:
        if call.path == "/token":
            raise Refusal(self.grant(call))  # at once, since it is neither a send nor a lookup
        if call.headers.get("authorization", "").removeprefix("Bearer ") not in self.access_tokens:
            raise Refusal(self.fail(Rule(fault=Fault.BAD_KEY)))
        if (call.method, call.path) != ("POST", f"/v1/projects/{_PROJECT}/messages:send"):
            raise Refusal(error(403, "PERMISSION_DENIED"))
        try:
            body = json.loads(call.body)
            return None if body.get("validateOnly") else _letter(body["message"])
        except ValueError, LookupError, TypeError, AttributeError:
            raise Refusal(error(400, "INVALID_ARGUMENT")) from None

    def grant(self, call: Call) -> Reply:
        form = dict(parse_qsl(call.body.decode(errors="replace")))
        try:
            claims = jwt.decode(
                form.get("assertion", ""),
                jwt.Key.load(_key().public_key(), "RS256"),
                audience=GOOGLE_TOKEN_URL,
                issuer=_EMAIL,
                options={"require": ["iat", "exp"]},
            )
        except jwt.InvalidTokenError:
            claims = {}
        if (form.get("grant_type"), claims.get("scope")) != (GRANT_TYPE, OAUTH_SCOPE):
            return Reply.json(400, {"error": "invalid_grant", "error_description": "Invalid JWT"})
        self.access_tokens.append(token := secrets.token_urlsafe())
        return Reply.json(200, {"access_token": token, "expires_in": self.token_lifetime})

    def accept(self, letter: Letter) -> Reply:
        return Reply.json(200, {"name": f"projects/{_PROJECT}/messages/{letter.id}"})

    def fail(self, rule: Rule) -> Reply:
        return error(*_ERRORS[rule.fault], retry_after=rule.retry_after)

    def answer(self, call: Call) -> Reply:
        """Only a dry run gets here."""
        return Reply.json(200, {"name": f"projects/{_PROJECT}/messages/fake_message_id"})


def error(
    status: int,
    name: str,
    fcm_code: str | None = None,
    message: str = "The request failed.",
    *details: dict[str, Any],
    retry_after: str | None = None,
) -> Reply:
    if fcm_code:
        kind = "type.googleapis.com/google.firebase.fcm.v1.FcmError"
        details = (*details, {"@type": kind, "errorCode": fcm_code})
    body = {"error": {"code": status, "message": message, "status": name, "details": details}}
    return Reply.json(status, body, {"retry-after": retry_after} if retry_after else None)


def _letter(message: dict[str, Any]) -> Letter:
    data, wording = message.get("data", {}), message.get("notification", {})
    # Joining also refuses a value that is not a string, as FCM does.
    payload = "".join([*data, *data.values(), *wording, *wording.values()])
    if len(payload.encode()) > push.MAX_PAYLOAD_BYTES:
        raise Refusal(error(400, "INVALID_ARGUMENT", "INVALID_ARGUMENT", "Message is too big"))
    return Letter(
        to=message["token"],
        subject=wording.get("title", ""),
        text=wording.get("body", ""),
        reference=data.get(REFERENCE_FIELD),
        attempt=attempt_number(data.get(ATTEMPT_FIELD)),
        request=message,
    )


@cache
def _key() -> rsa.RSAPrivateKey:
    return rsa.generate_private_key(public_exponent=65537, key_size=2048)
