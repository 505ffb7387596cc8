"""The Apple Push Notification service, with token authentication."""

import re
import time
import uuid
from dataclasses import replace
from typing import Annotated, Any

import httpx
import jwt
from cryptography.hazmat.primitives.asymmetric import ec
from pydantic import SecretStr, field_validator

from activities.providers.contract import (
    Answer,
    Message,
    ProviderSettings,
    Scope,
    Suppression,
)
from activities.providers.http import HttpAdapter, Response, by_status
from activities.providers.shared import push
from activities.providers.shared.mail import REFERENCE_FIELD
from activities.setting_types import BaseUrl, Secret
from onceward.content import PushContent
from onceward.errors import InvalidRequest
from onceward.fields import Matching
from onceward.record import Outcome
from workflows.lifecycle.plan import OnUnknown

# Apple refuses a token that is an hour old, and a new one within 20 minutes of the last.
_RENEW_AFTER_SECONDS = 40 * 60
_EARLIEST_RENEWAL_SECONDS = 20 * 60
_BACKOFF_AFTER_5XX_SECONDS = 15 * 60

_REJECTED: dict[str, Any] = {"outcome": Outcome.REJECTED, "recognised": True}
# Where Apple's reason says more than its status.
_REASONS: dict[str, dict[str, Any]] = {
    "Unregistered": _REJECTED | {"suppress": Suppression.DEAD},
    "ExpiredToken": _REJECTED | {"suppress": Suppression.DEAD},
    # It suppresses nothing: in the wrong environment, every sound token gets this reason.
    "BadDeviceToken": _REJECTED,
    "MissingDeviceToken": _REJECTED,
    "PayloadEmpty": _REJECTED,
    "PayloadTooLarge": _REJECTED,
    "BadTopic": {"outcome": Outcome.ACCOUNT_FAULT},
    "MissingTopic": {"outcome": Outcome.ACCOUNT_FAULT},
    "TopicDisallowed": {"outcome": Outcome.ACCOUNT_FAULT},
    "ExpiredProviderToken": {"outcome": Outcome.RETRYABLE},
    "UnrelatedKeyIdInToken": {"outcome": Outcome.RETRYABLE},
    "TooManyRequests": {"outcome": Outcome.RETRYABLE, "scope": Scope.RECIPIENT},
    "IdleTimeout": {"outcome": Outcome.UNKNOWN},  # Apple does not say what became of the request
}

AppleId = Annotated[
    str, Matching(r"[A-Z0-9]{10}", "must be ten capital letters and digits", strip=True)
]


class ApnsSettings(ProviderSettings):
    key: Secret
    """The text of the .p8 file."""
    key_id: AppleId
    team_id: AppleId
    topic: Annotated[
        str, Matching(r"[A-Za-z0-9.-]+", "must be a bundle id such as com.bank.app", strip=True)
    ]
    base_url: BaseUrl = "https://api.push.apple.com"
    on_unknown: OnUnknown | None = "resend"

    @field_validator("key")
    @classmethod
    def _is_a_signing_key(cls, text: SecretStr) -> SecretStr:
        key = push.private_key(text.get_secret_value())
        if not (isinstance(key, ec.EllipticCurvePrivateKey) and key.curve.name == "secp256r1"):
            raise ValueError("is not the text of an APNs .p8 key file")
        return text


class Apns(HttpAdapter[ApnsSettings, PushContent]):
    title = "Apple Push Notification service"
    Settings = ApnsSettings
    capabilities = push.CAPABILITIES
    http2_only = True
    _token = ""
    _issued_at = 0

    def normalise(self, to: str) -> str:
        token = to.strip("<>").replace(" ", "").lower()  # iOS prints one as <0a1b2c3d 4e5f...>
        if not re.fullmatch("([0-9a-f]{2})+", token):
            raise ValueError("is not a device token in hexadecimal")
        return token

    def check(self, message: Message[PushContent]) -> None:
        if message.content.data.keys() & {"aps", REFERENCE_FIELD}:
            raise InvalidRequest("content.data", f"the keys aps and {REFERENCE_FIELD} are reserved")
        push.check_size(_payload(message))

    async def build(self, message: Message[PushContent]) -> httpx.Request:
        self._renew_token_older_than(_RENEW_AFTER_SECONDS)
        headers = push.apple_headers(message) | {
            "authorization": f"bearer {self._token}",
            "apns-topic": self.settings.topic,
            "apns-id": _apns_id(message),
        }
        url = f"{self.settings.base_url}/3/device/{message.to}"
        return httpx.Request("POST", url, headers=headers, content=push.encoded(_payload(message)))

    def judge(self, response: Response, message: Message[PushContent]) -> Answer:
        if response.status == 200:
            return Answer(Outcome.ACCEPTED, provider_id=_apns_id(message))
        reason = str(response.data.get("reason") or "")
        answer = by_status(response, reason)
        if response.status >= 500:
            stated = self.stated_wait(response.headers) is not None
            return replace(answer, backoff=None if stated else _BACKOFF_AFTER_5XX_SECONDS)
        if reason == "ExpiredProviderToken":
            self._renew_token_older_than(_EARLIEST_RENEWAL_SECONDS)
        return replace(answer, **_REASONS.get(reason, {}))

    def _renew_token_older_than(self, seconds: int) -> None:
        # Nothing is awaited here, so concurrent sends cannot each make a token.
        if abs((now := int(time.time())) - self._issued_at) >= seconds:
            claims = {"iss": self.settings.team_id, "iat": now}
            key = jwt.Key.load(self.settings.key.get_secret_value(), "ES256")
            self._token = jwt.encode(claims, key, headers={"kid": self.settings.key_id})
            self._issued_at = now


def _payload(message: Message[PushContent]) -> dict[str, Any]:
    content = message.content
    data = push.data_with(content, "image_url", "link_url")  # Apple has a field for neither
    return {"aps": push.apple_aps(content), **data, REFERENCE_FIELD: message.reference}


def _apns_id(message: Message[PushContent]) -> str:
    return str(uuid.uuid5(uuid.UUID(message.reference), str(message.attempt)))
