"""Firebase Cloud Messaging, HTTP v1."""

import asyncio
import json
import re
import time
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

import httpx
import jwt
from cryptography.hazmat.primitives.asymmetric import rsa
from pydantic import SecretStr, field_validator

from activities.providers.contract import (
    Answer,
    Diagnosis,
    Message,
    ProviderSettings,
    Scope,
    Suppression,
)
from activities.providers.http import HttpAdapter, NotSent, Response, by_status, diagnosis
from activities.providers.shared import push
from activities.providers.shared.mail import ATTEMPT_FIELD, REFERENCE_FIELD
from activities.setting_types import BaseUrl, Plain, Rate, Secret, Url
from onceward.content import PushContent
from onceward.errors import InvalidRequest
from onceward.record import Outcome
from onceward.request import Priority
from workflows.lifecycle.plan import OnUnknown

GOOGLE_TOKEN_URL = "https://oauth2.googleapis.com/token"
OAUTH_SCOPE = "https://www.googleapis.com/auth/firebase.messaging"
GRANT_TYPE = "urn:ietf:params:oauth:grant-type:jwt-bearer"

_LONGEST_TTL = 28 * 86400
_RESERVED_KEY = re.compile(r"from|message_type|collapse_key|aps|gcm(\..*)?|google.*|onceward_.*")
_ADVISED_BACKOFF = {429: 60, 500: 10, 503: 10}
_TOO_BIG = re.compile("too (big|large)", re.IGNORECASE)
_CONTENT_FIELDS = ("message.data", "message.notification")


class FcmSettings(ProviderSettings):
    service_account: Secret
    """The text of the account's JSON key file."""
    project_id: Plain | None = None
    base_url: BaseUrl = "https://fcm.googleapis.com"
    token_url: Url = GOOGLE_TOKEN_URL
    on_unknown: OnUnknown | None = "resend"
    rate: Rate | None = 10_000

    @field_validator("service_account")
    @classmethod
    def _is_a_key_file(cls, text: SecretStr) -> SecretStr:
        _service_account(text)
        return text


@dataclass(frozen=True)
class _ServiceAccount:
    project_id: str
    email: str
    key_id: str
    key: jwt.Key


class Fcm(HttpAdapter[FcmSettings, PushContent]):
    title = "Firebase Cloud Messaging"
    Settings = FcmSettings
    capabilities = push.CAPABILITIES

    def __init__(self, settings: FcmSettings, webhook_url: str | None = None) -> None:
        super().__init__(settings, webhook_url)
        self._account = _service_account(settings.service_account)
        self._token = ""
        self._renew_at = 0.0
        self._renewing = asyncio.Lock()

    def normalise(self, to: str) -> str:
        if not re.fullmatch(r"[A-Za-z0-9_:.-]+", to):
            raise ValueError("is not a registration token or a Firebase installation id")
        return to

    def check(self, message: Message[PushContent]) -> None:
        content = message.content
        if any(_RESERVED_KEY.fullmatch(key) for key in content.data):
            raise InvalidRequest("content.data", "has a key that FCM or Onceward reserves")
        if not push.wording(content) and (content.sound or content.badge is not None):
            raise InvalidRequest("content", "FCM needs a title or text with a badge or sound")
        # Measured in the form in which it reaches an Apple device, which is the largest.
        image = {"fcm_options": {"image": content.image_url}} if content.image_url else {}
        push.check_size({"aps": push.apple_aps(content), **_data(message), **image})

    async def build(self, message: Message[PushContent]) -> httpx.Request:
        content, ttl = message.content, min(message.seconds_left, _LONGEST_TTL)
        android: dict[str, Any] = {"ttl": f"{ttl}s"}
        if message.priority is Priority.CRITICAL:
            android["priority"] = "HIGH"
        body: dict[str, Any] = {
            "token": message.to,
            "data": _data(message),
            "android": android,
            "apns": {
                "headers": push.apple_headers(message),
                "payload": {"aps": push.apple_aps(content)},
            },
            "webpush": {"headers": {"TTL": str(ttl), "Topic": message.reference}},
        }
        if wording := push.wording(content):
            # Not for data alone: FCM keeps only four keys for an offline device.
            android["collapseKey"] = message.reference
            # A collapse key replaces only what still waits at FCM; a tag, what is on show.
            shown = {
                "tag": message.reference,
                "sound": content.sound,
                "notificationCount": content.badge,
            }
            android["notification"] = {k: v for k, v in shown.items() if v is not None}
            body["webpush"]["notification"] = {"tag": message.reference}
            body["notification"] = wording
        if content.image_url:
            body["notification"]["image"] = content.image_url
            body["apns"]["fcmOptions"] = {"image": content.image_url}
        if content.link_url and content.link_url.startswith("https://"):  # FCM refuses any other
            body["webpush"]["fcmOptions"] = {"link": content.link_url}
        return await self._send_request(message=body)

    def judge(self, response: Response, message: Message[PushContent]) -> Answer:
        if response.status == 200:
            return Answer(Outcome.ACCEPTED, provider_id=response.data.get("name"))
        error = response.data.get("error")
        error = error if isinstance(error, dict) else {}
        fcm_code = next((d.get("errorCode") for d in _details(error, "FcmError")), None)
        answer = by_status(response, fcm_code or error.get("status"), error.get("message"))
        match response.status, fcm_code:
            case 404, "UNREGISTERED":
                dead = Suppression.DEAD
                return replace(answer, outcome=Outcome.REJECTED, recognised=True, suppress=dead)
            case 403, "SENDER_ID_MISMATCH":  # every token gets this if the project is the wrong one
                return replace(answer, outcome=Outcome.REJECTED, recognised=False)
            case 400, _ if _blames_the_token(error):
                return replace(answer, recognised=True, suppress=Suppression.DEAD)
            case 400, _:
                return replace(answer, recognised=_blames_the_content(error))
            case 401, "THIRD_PARTY_AUTH_ERROR" | "APNS_AUTH_ERROR":
                return replace(answer, scope=Scope.SENDER)
            case 401, _:
                self._renew_at = 0
            case 429, _ if "device" in str(_details(error, "QuotaFailure")).lower():
                answer = replace(answer, outcome=Outcome.RETRYABLE, scope=Scope.RECIPIENT)
        if (wait := self.stated_wait(response.headers)) is not None:
            return replace(answer, wait=wait)
        return replace(answer, backoff=_ADVISED_BACKOFF.get(response.status))

    async def ping_request(self) -> httpx.Request:
        return await self._send_request(validateOnly=True, message={"topic": "onceward-check"})

    async def diagnose(self) -> list[Diagnosis]:
        try:
            request = await self.ping_request()
        except NotSent as refusal:
            return [Diagnosis("credentials", f"no access token ({refusal.answer.code})")]
        return [await diagnosis("credentials", self.look_up(request))]

    async def _send_request(self, **body: Any) -> httpx.Request:
        project = self.settings.project_id or self._account.project_id
        url = f"{self.settings.base_url}/v1/projects/{project}/messages:send"
        async with self._renewing:
            if time.time() >= self._renew_at:
                await self._renew_token()
        headers = {"authorization": f"Bearer {self._token}"}
        return httpx.Request("POST", url, headers=headers, json=body)

    async def _renew_token(self) -> None:
        account, now = self._account, int(time.time())
        claims = {
            "iss": account.email,
            "aud": GOOGLE_TOKEN_URL,
            "scope": OAUTH_SCOPE,
            "iat": now,
            "exp": now + 3600,
        }
        assertion = jwt.encode(claims, account.key, headers={"kid": account.key_id})
        form = {"grant_type": GRANT_TYPE, "assertion": assertion}
        try:
            response = await self.exchange(
                httpx.Request("POST", self.settings.token_url, data=form)
            )
        except (TimeoutError, httpx.HTTPError) as error:
            raise NotSent(Answer(Outcome.RETRYABLE, "no_token", type(error).__name__)) from None
        granted = response.data
        if not (response.ok and granted.get("access_token")):
            raise NotSent(replace(_no_token(response), wait=self.stated_wait(response.headers)))
        self._token = granted["access_token"]
        self._renew_at = now + 0.9 * float(granted.get("expires_in", 0))


def _service_account(text: SecretStr) -> _ServiceAccount:
    with suppress(ValueError, LookupError, TypeError, AttributeError):
        file = json.loads(text.get_secret_value())
        if isinstance(key := push.private_key(file["private_key"]), rsa.RSAPrivateKey):
            names = file["project_id"], file["client_email"], file["private_key_id"]
            return _ServiceAccount(*names, jwt.Key.load(key, "RS256"))
    raise ValueError("is not the text of a service account's JSON key file")


def _no_token(response: Response) -> Answer:
    """Whatever went wrong, the message was not sent and is not to blame."""
    answer = by_status(response, response.data.get("error"), response.data.get("error_description"))
    instead = {Outcome.REJECTED: Outcome.ACCOUNT_FAULT, Outcome.UNKNOWN: Outcome.RETRYABLE}
    return replace(answer, outcome=instead.get(answer.outcome, answer.outcome), maybe_sent=False)


def _data(message: Message[PushContent]) -> dict[str, str]:
    labels = {REFERENCE_FIELD: message.reference, ATTEMPT_FIELD: str(message.attempt)}
    # FCM has a field for a link only in browsers.
    return push.data_with(message.content, "link_url") | labels


def _details(error: dict[str, Any], kind: str) -> list[dict[str, Any]]:
    return [d for d in error.get("details") or () if str(d.get("@type")).endswith(f".{kind}")]


def _bad_fields(error: dict[str, Any]) -> list[str]:
    return [
        str(violation.get("field"))
        for detail in _details(error, "BadRequest")
        for violation in detail.get("fieldViolations") or ()
    ]


def _blames_the_token(error: dict[str, Any]) -> bool:
    """A bad token and a bad payload share INVALID_ARGUMENT, so only these words tell."""
    said = str(error.get("message"))
    return "not a valid FCM registration token" in said or "message.token" in _bad_fields(error)


def _blames_the_content(error: dict[str, Any]) -> bool:
    too_big = _TOO_BIG.search(str(error.get("message")))
    return bool(too_big) or any(field.startswith(_CONTENT_FIELDS) for field in _bad_fields(error))
