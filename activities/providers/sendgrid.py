"""SendGrid's v3 Web API."""

import base64
import json
import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from datetime import UTC, datetime, timedelta
from email.utils import quote
from functools import cached_property
from typing import Any, Literal

import httpx
from cryptography.exceptions import InvalidSignature
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from pydantic import SecretStr, field_validator, model_validator

from activities.providers.contract import (
    Answer,
    Capabilities,
    Diagnosis,
    LookupFailed,
    Message,
    Pace,
    Report,
    Scope,
    SettingsWithTemplates,
    Sought,
    Suppression,
    Webhook,
)
from activities.providers.http import (
    ACCEPT_JSON,
    Api,
    HttpAdapter,
    Response,
    bearer_auth,
    by_status,
    diagnosis,
    wait_seconds,
)
from activities.providers.shared import mail, media_types
from activities.providers.shared.body import Body, Encoding
from activities.providers.shared.mail_log import RowOwners, may_be_subject
from activities.recipients.addresses import mailbox
from activities.setting_types import BaseUrl, Plain, Rate, Secret, Secrets
from onceward.content import Attachment, Channel, EmailContent
from onceward.errors import InvalidRequest
from onceward.record import EventKind, Outcome

_PAGE = 1000
_NOBODY = "nobody@example.com"
# An error has no code. It names the field at fault, or has only its text.
_MESSAGE_FIELD = re.compile(
    r"(personalizations\.\d+\.(to|cc|bcc)|reply_to|subject|content|attachments|headers"
    r"|template_id|categories|personalizations\.\d+\.dynamic_template_data)\b"
)
_MESSAGE_FAULT = re.compile(
    "not contain a valid address|with a valid email address|should be unique", re.IGNORECASE
)
_SENDER_FIELD = re.compile(r"from\b")
_SENDER_FAULT = re.compile("The from ")
_KINDS = {
    "processed": EventKind.ACCEPTED,
    "deferred": EventKind.DEFERRED,
    "delivered": EventKind.DELIVERED,
    "dropped": EventKind.UNDELIVERED,
    "bounce": EventKind.UNDELIVERED,
    "bounced": EventKind.UNDELIVERED,
    "blocked": EventKind.UNDELIVERED,
    "spamreport": EventKind.COMPLAINED,
    "unsubscribe": EventKind.UNSUBSCRIBED,
    # Email Activity's "not_delivered" is left out: it does not say that SendGrid has given up.
}
_SUPPRESSIONS = {"spamreport": Suppression.COMPLAINT, "unsubscribe": Suppression.UNSUBSCRIBE}


class SendGridSettings(SettingsWithTemplates):
    api_key: Secret
    webhook_key: Secrets = []
    base_url: BaseUrl = "https://api.sendgrid.com"
    lookup: Literal["logs", "activity"] = "logs"
    subuser: Plain | None = None
    """Has no effect. A key sends only as its own account, so that is the log to search."""
    rate: Rate | None = 10_000

    @model_validator(mode="before")
    @classmethod
    def _activity_is_slow(cls, data: dict[str, Any]) -> dict[str, Any]:
        return {"lookup_rate": "6/m", **data} if data.get("lookup") == "activity" else data

    @field_validator("templates")
    @classmethod
    def _are_dynamic(cls, templates: dict[str, str]) -> dict[str, str]:
        for name, template_id in templates.items():
            if not template_id.startswith("d-"):  # a legacy template would ignore the variables
                raise ValueError(f"{name} must be a dynamic template's id, which starts with d-")
        return templates

    @field_validator("webhook_key")
    @classmethod
    def _are_public_keys(cls, keys: list[SecretStr]) -> list[SecretStr]:
        for key in keys:
            _public_key(key)
        return keys


class SendGrid(HttpAdapter[SendGridSettings, EmailContent]):
    title = "SendGrid"
    Settings = SendGridSettings
    account_ignores = frozenset({"webhook_key", "lookup", "subuser", "templates"})
    capabilities = Capabilities(
        channel=Channel.EMAIL,
        options=mail.EVERY_OPTION,
        max_attachment_bytes=30_000_000,
        reference=True,
        lookup="reference",
        log_kept_for=30 * 24 * 3600,
        events=True,
    )

    def __init__(self, settings: SendGridSettings, webhook_url: str | None = None) -> None:
        super().__init__(settings, webhook_url)
        self._owners = RowOwners()
        if settings.lookup == "activity":
            self.capabilities = replace(self.capabilities, lookup_batch=25)

    def check(self, message: Message[EmailContent]) -> None:
        mail.require_subject_from_template(message.content, self.title)
        for file in message.content.attachments:
            if not file.filename.isascii():
                raise InvalidRequest("content.attachments", "SendGrid garbles non-ASCII file names")
            _media_type(file)

    async def build(self, message: Message[EmailContent]) -> httpx.Request:
        content, body = message.content, Body(Encoding.BASE64)
        template = content.provider_template
        bodies = {"text/plain": content.text, "text/html": content.html}
        personalization = mail.present(
            to=[_recipient(message.to)],
            cc=[_recipient(address) for address in content.cc],
            bcc=[_recipient(address) for address in content.bcc],
            custom_args=mail.labels(message),
            dynamic_template_data=template and template.variables,
        )
        fields = mail.present(
            personalizations=[personalization],
            template_id=template and self.settings.templates[template.name],
            categories=content.provider_tags,
            subject=content.subject,
            content=[{"type": kind, "value": text} for kind, text in bodies.items() if text],
            reply_to=content.reply_to and _person(content.reply_to),
            headers=mail.extra_headers(content),
            attachments=[
                mail.present(
                    content=body.stand_in(attachment),
                    filename=attachment.filename,
                    type=_media_type(attachment),
                    disposition="inline" if attachment.content_id else "attachment",
                    content_id=attachment.content_id,
                )
                for attachment in content.attachments
            ],
        )
        fields["from"] = _person(message.from_)
        return self._api.request("POST", "/v3/mail/send", **mail.as_json(fields, body))

    def judge(self, response: Response, message: Message[EmailContent]) -> Answer:
        if response.status == 202:
            return Answer(Outcome.ACCEPTED, provider_id=response.headers.get("x-message-id"))
        errors = [error for error in response.data.get("errors") or () if isinstance(error, dict)]
        detail = "; ".join(str(error.get("message")) for error in errors)
        usual = by_status(response, detail=detail)
        if usual.outcome is Outcome.REJECTED and any(map(_blames_the_message, errors)):
            return replace(usual, recognised=True)
        bad_from = usual.outcome is Outcome.REJECTED and any(map(_blames_the_sender, errors))
        # A 403 may be one unverified From address, so it holds only that sender.
        if bad_from or response.status == 403:
            return replace(usual, outcome=Outcome.ACCOUNT_FAULT, scope=Scope.SENDER)
        return usual

    def stated_wait(self, headers: httpx.Headers) -> float | None:
        # The reset time comes on other answers too, and matters only once the limit is spent.
        spent = headers.get("x-ratelimit-remaining", "0") == "0"
        reset = wait_seconds(headers.get("x-ratelimit-reset"), epoch=True) if spent else None
        return max(reset or 0, super().stated_wait(headers) or 0) or None

    async def search(self, sought: Sequence[Sought], pace: Pace) -> list[Report]:
        if self.settings.lookup == "activity":
            # By recipient, since the filter on custom args is undocumented and could match nothing.
            recipients = {to for one in sought for to in mail.spellings(one.message.to)}
            rows = await self._list_activity(recipients, min(one.since for one in sought), pace)
            return await self._ours_among(rows, sought, pace)
        return [report for one in sought for report in await self._search_logs(one, pace)]

    async def _search_logs(self, sought: Sought, pace: Pace) -> list[Report]:
        rows = []
        # The filter is case-sensitive, and it is not documented which case the log keeps.
        for spelling in mail.spellings(sought.message.to):
            request = self._logs_request(spelling, sought.since)
            rows += _whole_page(await self.look_up(request, pace))
        return await self._ours_among(rows, [sought], pace)

    async def _ours_among(
        self, rows: list[Any], sought: Sequence[Sought], pace: Pace
    ) -> list[Report]:
        """Neither list shows our reference, so each row that may be ours costs a request."""
        missing = {one.message.reference: one.message for one in sought}
        reports, doubtful = [], set[str]()
        for row in sorted(rows, key=_logged_at, reverse=True):
            row_id = row.get("sg_message_id") or row["msg_id"]
            candidates = {reference for reference, one in missing.items() if _may_be(row, one)}
            if not (candidates and self._owners.may_be_among(row_id, candidates)):
                continue
            labels = await self._labels_of(row_id, pace)
            self._owners.remember(row_id, reference := labels.get(mail.REFERENCE_FIELD))
            if not labels:
                doubtful |= candidates
            elif reference and missing.pop(reference, None):
                reports.append(_sighting(row_id, row, labels))
        if doubtful & missing.keys():
            raise LookupFailed("a message with this recipient and subject has no custom args")
        return reports

    async def _labels_of(self, row_id: str, pace: Pace) -> dict[str, Any]:
        if self.settings.lookup == "activity":
            details = await self.look_up(self._api.request("GET", f"/v3/messages/{row_id}"), pace)
            return dict(json.loads(details.get("unique_args") or "{}"))
        details = await self.look_up(self._api.request("GET", f"/v3/logs/{row_id}"), pace)
        return details.get("custom_args") or {}

    def _logs_request(self, to: str, since: datetime) -> httpx.Request:
        start = since.astimezone(UTC).strftime("%Y-%m-%dT%H:%M:%SZ")
        query = f'to_email="{to}" AND sg_message_id_created_at >= TIMESTAMP "{start}"'
        return self._api.request("POST", "/v3/logs", json={"query": query, "limit": _PAGE})

    async def _list_activity(self, to: set[str], since: datetime, pace: Pace | None) -> list[Any]:
        start, end = (
            moment.astimezone(UTC).strftime('TIMESTAMP "%Y-%m-%dT%H:%M:%SZ"')
            for moment in (since, datetime.now(UTC) + timedelta(hours=1))
        )
        anyone = " OR ".join(f'to_email="{address}"' for address in sorted(to))
        query = f"({anyone}) AND last_event_time BETWEEN {start} AND {end}"
        request = self._api.request("GET", "/v3/messages", params={"query": query, "limit": _PAGE})
        return _whole_page(await self.look_up(request, pace))

    async def verify(self, webhook: Webhook) -> bool:
        # No replay window: SendGrid retries for a day, and may not sign a retry afresh.
        timestamp = webhook.headers.get("x-twilio-email-event-webhook-timestamp", "")
        signature = webhook.headers.get("x-twilio-email-event-webhook-signature", "")
        for key in self.settings.webhook_key:
            try:
                _public_key(key).verify(
                    base64.b64decode(signature),
                    timestamp.encode() + webhook.body,
                    ec.ECDSA(hashes.SHA256()),
                )
            except InvalidSignature, ValueError:
                continue
            return True
        return False

    def split(self, webhook: Webhook) -> list[Any]:
        events = json.loads(webhook.body)
        return events if isinstance(events, list) else [events]

    def read_event(self, event: Any, webhook: Webhook) -> Report | None:
        name = event["event"]
        if name == "account_status_change":
            return None
        hard_bounce = name == "bounce" and event.get("type", "bounce") == "bounce"
        timestamp = event.get("timestamp")
        return Report(
            id=event.get("sg_event_id") or mail.made_up_event_id(event),
            kind=_KINDS.get(name, EventKind.OTHER),
            name=name,
            reference=event.get(mail.REFERENCE_FIELD),
            attempt=mail.attempt_number(event.get(mail.ATTEMPT_FIELD)),
            provider_ids=_send_ids(event.get("sg_message_id") or ""),
            recipient=event.get("email"),
            occurred_at=datetime.fromtimestamp(int(timestamp), UTC) if timestamp else None,
            detail=event.get("reason") or event.get("response") or "",
            suppress=Suppression.BOUNCE if hard_bounce else _SUPPRESSIONS.get(name),
        )

    async def ping_request(self) -> httpx.Request:
        # Never Email Activity, whose six calls a minute are needed for lookups.
        return self._logs_request(_NOBODY, datetime.now(UTC))

    async def diagnose(self) -> list[Diagnosis]:
        if self.settings.lookup == "activity":
            listing = self._list_activity({_NOBODY}, datetime.now(UTC), None)
            lookup = await diagnosis("lookup", listing)
        else:
            lookup = await diagnosis("lookup", self.look_up(await self.ping_request()))
        # A 403 means that SendGrid knows the key and that it lacks this one permission.
        key_works = lookup.problem in (None, "HTTP 403")
        return [Diagnosis("credentials", None if key_works else lookup.problem), lookup]

    @cached_property
    def _api(self) -> Api:
        return Api(self.settings.base_url, bearer_auth(self.settings.api_key) | ACCEPT_JSON)


def _blames_the_sender(error: Mapping[str, Any]) -> bool:
    if field := error.get("field"):
        return bool(_SENDER_FIELD.match(str(field)))
    return bool(_SENDER_FAULT.match(str(error.get("message"))))


def _blames_the_message(error: Mapping[str, Any]) -> bool:
    field, said = str(error.get("field")), str(error.get("message"))
    named = _MESSAGE_FIELD.match(field) or _MESSAGE_FAULT.search(said)
    return bool(named) and not _blames_the_sender(error)


def _person(address: str) -> dict[str, Any]:
    box = mailbox(address)
    return mail.present(email=box.email, name=box.name)


def _recipient(address: str) -> dict[str, Any]:
    """SendGrid forbids a bare comma or semicolon in this name. It quotes a From's by itself."""
    person = _person(address)
    if re.search("[,;]", name := person.get("name", "")):
        person["name"] = f'"{quote(name)}"'
    return person


def _media_type(file: Attachment) -> str:
    """SendGrid refuses every parameter but an invitation's `method`."""
    bare, parameters = media_types.split(media_types.guessed(file))
    method = parameters.pop("method", "").strip('"') if bare == "text/calendar" else ""
    if parameters.get("charset", "").strip('"').lower() in ("utf-8", "us-ascii"):
        del parameters["charset"]
    # The file and its name already say what these two do.
    if needed := sorted(parameters.keys() - {"name", "component"}):
        advice = "Send the file in UTF-8" if needed[0] == "charset" else "Leave it out"
        raise InvalidRequest(
            "content.attachments", f"SendGrid cannot carry a content_type's {needed[0]}. {advice}"
        )
    return f"{bare}; method={method}" if method else bare


def _public_key(key: SecretStr) -> ec.EllipticCurvePublicKey:
    try:
        loaded = serialization.load_der_public_key(base64.b64decode(key.get_secret_value()))
    except ValueError:
        loaded = None
    if not isinstance(loaded, ec.EllipticCurvePublicKey):
        raise ValueError("is not the verification key of SendGrid's signed Event Webhook")
    return loaded


def _whole_page(answer: Mapping[str, Any]) -> list[Any]:
    rows = answer.get("messages")
    if not isinstance(rows, list) or len(rows) >= _PAGE:
        raise LookupFailed("the list of messages was incomplete")
    return rows


def _logged_at(row: Mapping[str, Any]) -> float:
    at = mail.moment(row.get("sg_message_id_created_at") or row.get("last_event_time"))
    return at.timestamp() if at else 0


def _may_be(row: Mapping[str, Any], message: Message[EmailContent]) -> bool:
    same_person = str(row.get("to_email") or "").lower() in ("", mailbox(message.to).email.lower())
    return same_person and may_be_subject(row.get("subject"), message.content.subject)


def _send_ids(message_id: str) -> list[str]:
    """X-Message-Id is a prefix of the per-recipient id, and may itself hold dots."""
    parts = message_id.split(".")[:6] if message_id else []
    return [".".join(parts[: count + 1]) for count in range(len(parts))]


def _sighting(message_id: str, row: Mapping[str, Any], labels: Mapping[str, Any]) -> Report:
    return Report(
        id=f"{message_id}:{row['status']}",
        kind=_KINDS.get(row["status"], EventKind.ACCEPTED),
        name=row["status"],
        reference=labels[mail.REFERENCE_FIELD],
        attempt=mail.attempt_number(labels.get(mail.ATTEMPT_FIELD)),
        provider_ids=_send_ids(message_id),
        detail=row.get("reason") or "",
    )
