"""Resend's REST API."""

import base64
import json
import re
from collections.abc import AsyncIterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from datetime import datetime
from email.utils import parseaddr
from functools import cached_property
from typing import Any

import httpx
from pydantic import SecretStr, field_validator
from standardwebhooks import Webhook as Verifier
from standardwebhooks import WebhookVerificationError

from activities.providers.contract import (
    Answer,
    Capabilities,
    Diagnosis,
    LookupFailed,
    Message,
    Pace,
    ProviderSettings,
    Report,
    Scope,
    Sought,
    Suppression,
    Webhook,
)
from activities.providers.http import (
    MAX_WAIT_SECONDS,
    Api,
    HttpAdapter,
    Response,
    bearer_auth,
    by_status,
    wait_seconds,
)
from activities.providers.shared import mail, media_types
from activities.providers.shared.body import Body, Encoding
from activities.providers.shared.mail_log import RowOwners, may_be_subject
from activities.providers.shared.paging import Page, paged_rows
from activities.recipients.addresses import mailbox
from activities.setting_types import BaseUrl, Rate, Secret, Secrets
from onceward.content import Attachment, Channel, EmailContent
from onceward.errors import InvalidRequest
from onceward.record import EventKind, Outcome

_PAGE = 100
_MAX_PAGES = 50
_COPIES_TAG = "onceward_has_copies"
_KINDS = {
    "queued": EventKind.ACCEPTED,
    "scheduled": EventKind.ACCEPTED,
    "sent": EventKind.ACCEPTED,
    "delivery_delayed": EventKind.DEFERRED,
    "delivered": EventKind.DELIVERED,
    "bounced": EventKind.UNDELIVERED,
    "failed": EventKind.UNDELIVERED,
    "suppressed": EventKind.UNDELIVERED,
    "canceled": EventKind.UNDELIVERED,
    "complained": EventKind.COMPLAINED,
}
# A lookup shows only an email's last event, and these come after its delivery.
_AFTER_DELIVERY = ("opened", "clicked", "complained")
_MESSAGE_FAULTS = ("invalid_attachment", "security_error")
_BAD_FIELD = re.compile("Invalid `(to|cc|bcc|reply_to|subject)` field")


class ResendSettings(ProviderSettings):
    api_key: Secret
    webhook_key: Secrets = []
    base_url: BaseUrl = "https://api.resend.com"
    rate: Rate | None = 2
    lookup_rate: Rate = 1

    @field_validator("webhook_key")
    @classmethod
    def _are_signing_secrets(cls, secrets: list[SecretStr]) -> list[SecretStr]:
        for secret in secrets:
            _signing_key(secret)
        return secrets


class Resend(HttpAdapter[ResendSettings, EmailContent]):
    title = "Resend"
    Settings = ResendSettings
    capabilities = Capabilities(
        channel=Channel.EMAIL,
        options=mail.EVERY_OPTION - {"provider_template"},
        max_attachment_bytes=30_000_000,  # 40 MB in base64
        reference=True,
        dedupe_window=23 * 3600,  # Resend keeps a key for 24 hours
        lookup="reference",
        lookup_batch=100,
        lookups_share_rate=True,
        events=True,
    )

    def __init__(self, settings: ResendSettings, webhook_url: str | None = None) -> None:
        super().__init__(settings, webhook_url)
        self._owners = RowOwners()

    def check(self, message: Message[EmailContent]) -> None:
        mail.require_ascii_addresses(message, self.title)
        mail.require_tags_as_labels(message.content, self.title)
        for attachment in message.content.attachments:
            implied = media_types.by_name(attachment.filename)
            stated, _ = media_types.split(attachment.content_type or "")
            if stated and implied and stated != implied.lower():
                raise InvalidRequest(
                    "content.attachments",
                    "Resend loses a mail whose file name and content_type disagree",
                )

    async def build(self, message: Message[EmailContent]) -> httpx.Request:
        # Resend deduplicates only identical requests. So the body holds no attempt number and no
        # guessed media type (guesses differ between machines), and its keys are sorted.
        content, body = message.content, Body(Encoding.BASE64)
        tags = {mail.REFERENCE_FIELD: message.reference} | mail.tags_as_labels(content)
        if content.cc or content.bcc:
            tags[_COPIES_TAG] = "true"
        fields = mail.present(
            to=[message.to],
            cc=mail.normalised(content.cc),
            bcc=mail.normalised(content.bcc),
            reply_to=mail.normalised([content.reply_to]),
            subject=content.subject,
            text=content.text,
            html=content.html,
            headers=mail.extra_headers(content),
            attachments=[
                mail.present(
                    filename=attachment.filename,
                    content=body.stand_in(attachment),
                    content_type=await _media_type(attachment),
                    content_id=attachment.content_id,
                )
                for attachment in content.attachments
            ],
            tags=[{"name": name, "value": value} for name, value in tags.items()],
        )
        body.around(json.dumps({"from": message.from_, **fields}, sort_keys=True).encode())
        headers = {"content-type": "application/json", "idempotency-key": message.reference}
        return self._api.request("POST", "/emails", **body.for_request(headers))

    def judge(self, response: Response, message: Message[EmailContent]) -> Answer:
        if response.ok and (email_id := response.data.get("id")):
            return Answer(Outcome.ACCEPTED, provider_id=str(email_id))
        usual = by_status(response, response.data.get("name"), response.data.get("message"))
        if response.status == 409:  # a request with this key is running, or went with other bytes
            return replace(usual, outcome=Outcome.UNKNOWN)
        if not 400 <= response.status < 500:
            return usual
        if usual.code == "daily_quota_exceeded":
            return replace(usual, backoff=MAX_WAIT_SECONDS)
        if usual.code == "monthly_quota_exceeded" or "API key is invalid" in usual.detail:
            return replace(usual, outcome=Outcome.ACCOUNT_FAULT)
        unverified = (response.status, usual.code) == (403, "validation_error")
        if unverified or usual.code == "invalid_from_address" or "`from`" in usual.detail:
            return replace(usual, outcome=Outcome.ACCOUNT_FAULT, scope=Scope.SENDER)
        if usual.code in _MESSAGE_FAULTS or _BAD_FIELD.match(usual.detail):
            return replace(usual, outcome=Outcome.REJECTED, recognised=True)
        return usual

    def stated_wait(self, headers: httpx.Headers) -> float | None:
        if (wait := super().stated_wait(headers)) is not None:
            return wait
        spent = headers.get("ratelimit-remaining") == "0"
        return wait_seconds(headers.get("ratelimit-reset")) if spent else None

    async def search(self, sought: Sequence[Sought], pace: Pace) -> list[Report]:
        missing = {one.message.reference: one.message for one in sought}
        reports, doubtful = [], set[str]()
        async for row in self._emails_since(min(one.since for one in sought), pace):
            recipients = {_unquoted(parseaddr(to)[1]) for to in _listed(row.get("to"))}
            candidates = {
                reference
                for reference, message in missing.items()
                if _unquoted(mailbox(message.to).email) in recipients
                and may_be_subject(row.get("subject"), message.content.subject)
            }
            if not (candidates and self._owners.may_be_among(row["id"], candidates)):
                continue
            report = await self.poll(row["id"], pace)  # the list leaves tags out
            self._owners.remember(row["id"], report.reference)
            if report.reference is None:
                doubtful |= candidates
            elif missing.pop(report.reference, None):
                reports.append(report)
            if not missing:
                break
        if doubtful & missing.keys():
            raise LookupFailed("a message with this recipient and subject has no tags")
        return reports

    async def _emails_since(self, since: datetime, pace: Pace) -> AsyncIterator[Any]:
        """The list has no filters, and starts with the newest."""

        async def read_page(after: str | None) -> Page:
            query = mail.present(limit=_PAGE, after=after)
            answer = await self.look_up(self._api.request("GET", "/emails", params=query), pace)
            rows = answer.get("data")
            return Page(
                rows=rows,
                is_last=answer.get("has_more") is False,
                next_cursor=rows[-1].get("id") if rows and isinstance(rows, list) else None,
            )

        async for rows in paged_rows(read_page, _MAX_PAGES):
            for row in rows:
                if (created_at := mail.moment(row.get("created_at"))) and created_at < since:
                    return
                yield row

    async def poll(self, provider_id: str, pace: Pace) -> Report:
        email = await self.look_up(self._api.request("GET", f"/emails/{provider_id}"), pace)
        name = email.get("last_event") or "queued"
        kind = EventKind.DELIVERED if name in _AFTER_DELIVERY else _KINDS.get(name, EventKind.OTHER)
        tags = _tags(email)
        report = Report(
            id=f"{provider_id}:{name}",
            kind=kind,
            name=name,
            reference=tags.get(mail.REFERENCE_FIELD),
            provider_ids=[provider_id],
            recipient=_first_recipient(email),
            suppress=Suppression.COMPLAINT if name == "complained" else None,
        )
        return _about_nobody(report) if _COPIES_TAG in tags else report

    async def verify(self, webhook: Webhook) -> bool:
        # Resend signs as Standard Webhooks describes, under other header names.
        headers = {
            f"webhook-{name}": webhook.headers.get(f"svix-{name}", "")
            for name in ("id", "timestamp", "signature")
        }
        for secret in self.settings.webhook_key:
            with suppress(WebhookVerificationError, ValueError):
                Verifier(_signing_key(secret)).verify(webhook.body, headers, json_parse=False)
                return True
        return False

    def split(self, webhook: Webhook) -> list[Any]:
        return [json.loads(webhook.body)]

    def read_event(self, event: Any, webhook: Webhook) -> Report | None:
        family, _, name = event["type"].partition(".")
        if family != "email" or name == "received":
            return None
        data = event["data"]
        kind = _KINDS.get(name, EventKind.OTHER)
        suppress = Suppression.COMPLAINT if name == "complained" else None
        cause = data.get("bounce") or data.get("failed") or data.get("suppressed") or {}
        diagnostic = "; ".join(_listed(cause.get("diagnosticCode")))
        if name == "bounced":
            kind, suppress = mail.read_bounce(cause.get("type"), cause.get("subType"), diagnostic)
        tags, recipients = _tags(data), _listed(data.get("to"))
        report = Report(
            id=webhook.headers["svix-id"],
            kind=kind,
            name=name,
            reference=tags.get(mail.REFERENCE_FIELD),
            provider_ids=[data["email_id"]],
            recipient=_first_recipient(data),
            occurred_at=mail.moment(event.get("created_at")),
            detail=diagnostic or cause.get("message") or cause.get("reason") or "",
            suppress=suppress,
        )
        return _about_nobody(report) if _COPIES_TAG in tags or len(recipients) > 1 else report

    async def ping_request(self) -> httpx.Request:
        return self._api.request("GET", "/emails", params={"limit": 1})

    async def diagnose(self) -> list[Diagnosis]:
        try:
            response = await self.fetch(await self.ping_request())
        except LookupFailed as failure:
            return [Diagnosis("credentials", str(failure))]
        if (response.status, response.data.get("name")) == (401, "restricted_api_key"):
            return [Diagnosis("credentials"), Diagnosis("lookup", "the key may only send")]
        problem = None if "data" in response.data else f"HTTP {response.status}"
        return [Diagnosis("credentials", problem), Diagnosis("lookup", problem)]

    @cached_property
    def _api(self) -> Api:
        return Api(self.settings.base_url, bearer_auth(self.settings.api_key))


async def _media_type(file: Attachment) -> str | None:
    """None leaves it to Resend, which goes by the file's name."""
    known = media_types.certain(file)
    return known and await media_types.with_charset(file, known)


def _unquoted(email: str) -> str:
    return re.sub(r'["\\]', "", email).lower()


def _signing_key(secret: SecretStr) -> bytes:
    try:
        key = base64.b64decode(secret.get_secret_value().removeprefix("whsec_"), validate=True)
    except ValueError:
        key = b""
    if not key:
        raise ValueError("is not a signing secret: whsec_ followed by base64")
    return key


def _listed(value: Any) -> list[str]:
    """Resend gives some fields as a list, and at other times as one string."""
    return [one for one in (value if isinstance(value, list) else [value]) if one]


def _first_recipient(email: Mapping[str, Any]) -> str | None:
    return next((parseaddr(to)[1] for to in _listed(email.get("to"))), None)


def _tags(email: Mapping[str, Any]) -> dict[str, str]:
    """An object in an event, and a list in a lookup."""
    tags = email.get("tags") or {}
    return tags if isinstance(tags, dict) else {tag["name"]: tag["value"] for tag in tags}


def _about_nobody(report: Report) -> Report:
    """Resend may not say which of several addresses is meant, so a copy's fate must not count."""
    if report.kind is EventKind.ACCEPTED or report.name in ("failed", "canceled"):
        return replace(report, recipient=None)  # these concern the whole email
    # A complaint that names nobody goes to an operator.
    complaint = report.suppress if report.suppress is Suppression.COMPLAINT else None
    return replace(report, kind=EventKind.OTHER, recipient=None, suppress=complaint)
