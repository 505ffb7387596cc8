"""Outgoing webhooks, signed as Standard Webhooks 1.0.0 describes."""

import base64
import json
from dataclasses import replace
from datetime import UTC, datetime
from typing import Annotated

import httpx
import standardwebhooks
from pydantic import Field, SecretStr, field_validator

from activities.providers.contract import (
    Answer,
    Capabilities,
    Message,
    ProviderSettings,
    Scope,
)
from activities.providers.http import HttpAdapter, NotSent, Response, by_status
from activities.setting_types import Duration, Secrets, Section, Url
from onceward.content import Channel, WebhookContent
from onceward.fields import Matching
from onceward.record import Outcome

# These speak of the URL or the secret, so the next message would fare no better.
_ENDPOINT_FAULTS = {401, 403, 404, 405, 407, 410}
# These speak of the payload. A 400 does not: many receivers answer a bad signature with it.
_MESSAGE_FAULTS = {413, 422}
_LONGEST_WINDOW_SECONDS = 30 * 24 * 3600

EndpointName = Annotated[
    str, Matching(r"[A-Za-z0-9_-]{1,64}", "must be up to 64 letters, digits, - and _")
]


class Endpoint(Section):
    url: Url
    secret: Secrets = Field(min_length=1)
    deduplicates_for: Duration | None = _LONGEST_WINDOW_SECONDS
    """How long the receiver remembers a `webhook-id`, as the standard asks it to. 0 is never."""

    @field_validator("secret")
    @classmethod
    def _are_symmetric_keys(cls, secrets: list[SecretStr]) -> list[SecretStr]:
        for secret in secrets:
            encoded = secret.get_secret_value().removeprefix("whsec_").rstrip("=")
            try:
                key = base64.b64decode(encoded + "=" * (-len(encoded) % 4), validate=True)
            except ValueError:
                key = b""
            if not 24 <= len(key) <= 64:
                raise ValueError("must be whsec_ followed by 24 to 64 bytes in base64")
        return secrets


class StandardWebhookSettings(ProviderSettings):
    endpoints: dict[EndpointName, Endpoint] = Field(min_length=1)
    timeout: Duration = Field(15, gt=0, le=600)


class StandardWebhook(HttpAdapter[StandardWebhookSettings, WebhookContent]):
    title = "Standard Webhooks"
    Settings = StandardWebhookSettings
    capabilities = Capabilities(
        channel=Channel.WEBHOOK,
        options=frozenset(WebhookContent.model_fields),
        routes_fail_alone=True,
        retries_until_deadline=True,
    )

    def normalise(self, to: str) -> str:
        # Never a URL: a request must not be able to aim a worker at an address of its choice.
        if to not in self.settings.endpoints:
            raise ValueError("is not the name of an endpoint in the provider's settings")
        return to

    def route(self, message: Message[WebhookContent]) -> str:
        return message.to

    def dedupe_window(self, message: Message[WebhookContent]) -> float | None:
        endpoint = self.settings.endpoints.get(message.to)
        return (endpoint.deduplicates_for or None) if endpoint else None

    async def build(self, message: Message[WebhookContent]) -> httpx.Request:
        endpoint = self.settings.endpoints.get(message.to)
        if endpoint is None:
            why = "the endpoint is no longer in the settings"
            raise NotSent(Answer(Outcome.ACCOUNT_FAULT, "no_endpoint", why, scope=Scope.ROUTE))
        body = _body(message)
        headers = signed_headers(endpoint.secret, _webhook_id(message), datetime.now(UTC), body)
        headers["content-type"] = "application/json"
        return httpx.Request("POST", endpoint.url, headers=headers, content=body)

    def judge(self, response: Response, message: Message[WebhookContent]) -> Answer:
        if response.ok:
            return Answer(Outcome.ACCEPTED, provider_id=_webhook_id(message))
        # The body has no defined meaning and may echo the payload, so it is not kept.
        answer = by_status(response, scope=Scope.ROUTE)
        if answer.outcome is Outcome.ACCOUNT_FAULT and response.status not in _ENDPOINT_FAULTS:
            known = response.status in _MESSAGE_FAULTS
            return replace(answer, outcome=Outcome.REJECTED, recognised=known)
        return answer


def signed_headers(
    secrets: list[SecretStr], webhook_id: str, at: datetime, body: str
) -> dict[str, str]:
    signers = [standardwebhooks.Webhook(secret.get_secret_value()) for secret in secrets]
    return {
        "webhook-id": webhook_id,
        "webhook-timestamp": str(int(at.timestamp())),
        "webhook-signature": " ".join(signer.sign(webhook_id, at, body) for signer in signers),
    }


def _webhook_id(message: Message[WebhookContent]) -> str:
    return f"msg_{message.reference}"


def _body(message: Message[WebhookContent]) -> str:
    """The same bytes on every attempt and every worker."""
    event = {
        "type": message.content.type,
        "timestamp": message.created_at.astimezone(UTC).strftime("%Y-%m-%dT%H:%M:%S.%fZ"),
        "data": message.content.data,
    }
    return json.dumps(event, separators=(",", ":"), sort_keys=True, allow_nan=False)
