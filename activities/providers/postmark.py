"""Postmark's REST API."""

import base64
import json
import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any

import httpx
from pydantic import SecretStr, field_validator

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
from activities.providers.http import ACCEPT_JSON, Api, HttpAdapter, Response, by_status, diagnosis
from activities.providers.shared import mail, media_types
from activities.providers.shared.body import Body, Encoding
from activities.providers.shared.signatures import signed_by_any
from activities.recipients.addresses import mailbox
from activities.setting_types import BaseUrl, Duration, Plain, Secret, Secrets
from onceward.content import Channel, EmailContent
from onceward.errors import InvalidRequest
from onceward.record import EventKind, Outcome

# Values of ErrorCode, which only look like HTTP statuses.
_MAINTENANCE = 100
_INVALID_REQUEST = 300
_MESSAGE_FAULTS = {
    406,  # inactive recipient
    411,  # forbidden type of attachment
    1101,  # no such template
}
_ACCOUNT_FAULTS = {
    10: Scope.PROVIDER,  # bad token
    400: Scope.SENDER,  # no sender signature
    401: Scope.SENDER,  # signature not confirmed
    405: Scope.PROVIDER,  # out of credits
    409: Scope.PROVIDER,  # our JSON headers did not arrive
    412: Scope.SENDER,  # account pending: it may write only to the From domain
    413: Scope.PROVIDER,  # account not approved
    422: Scope.PROVIDER,  # invalid server or account
    1235: Scope.PROVIDER,  # no such stream
    1236: Scope.PROVIDER,  # the stream cannot send
    1480: Scope.PROVIDER,  # our IP address may not send
}
# An invalid request names the field at fault in quotes.
_BAD_RECIPIENT = re.compile("'(To|Cc|Bcc|Reply-?To)'")

# By a webhook's RecordType, a bounce's Type, or the Type of an event in a message's details.
_KINDS = {
    "Delivery": EventKind.DELIVERED,
    "Delivered": EventKind.DELIVERED,
    "Transient": EventKind.DEFERRED,
    "DnsError": EventKind.DEFERRED,
    "HardBounce": EventKind.UNDELIVERED,
    "SoftBounce": EventKind.UNDELIVERED,
    "BadEmailAddress": EventKind.UNDELIVERED,
    "Blocked": EventKind.UNDELIVERED,
    "DMARCPolicy": EventKind.UNDELIVERED,
    "ManuallyDeactivated": EventKind.UNDELIVERED,
    "SpamComplaint": EventKind.COMPLAINED,
    "SpamNotification": EventKind.COMPLAINED,
    "Unsubscribe": EventKind.UNSUBSCRIBED,
    "ManualSuppression": EventKind.UNSUBSCRIBED,
}
_SUPPRESSIONS = {
    "HardBounce": Suppression.BOUNCE,
    "BadEmailAddress": Suppression.BOUNCE,
    "SpamComplaint": Suppression.COMPLAINT,
    "Unsubscribe": Suppression.UNSUBSCRIBE,
    "ManualSuppression": Suppression.UNSUBSCRIBE,
}
_TIME_FIELDS = ("DeliveredAt", "BouncedAt", "ChangedAt", "ReceivedAt")


class PostmarkSettings(SettingsWithTemplates):
    server_token: Secret
    webhook_credentials: Secrets = []
    message_stream: Plain = "outbound"
    base_url: BaseUrl = "https://api.postmarkapp.com"
    poll_after: Duration | None = 3600  # a lost delivery webhook is repeated for only minutes

    @field_validator("templates", mode="before")
    @classmethod
    def _ids_may_be_numbers(cls, templates: Any) -> Any:
        if not isinstance(templates, dict):
            return templates
        return {name: str(one) if type(one) is int else one for name, one in templates.items()}

    @field_validator("server_token")
    @classmethod
    def _really_sends(cls, token: SecretStr) -> SecretStr:
        if token.get_secret_value().upper() == "POSTMARK_API_TEST":
            raise ValueError("is Postmark's test token, which accepts mail and sends none")
        return token

    @field_validator("webhook_credentials")
    @classmethod
    def _have_passwords(cls, credentials: list[SecretStr]) -> list[SecretStr]:
        if not all(pair.get_secret_value().partition(":")[2] for pair in credentials):
            raise ValueError("must be user:password, as in the webhook's Basic auth settings")
        return credentials


class Postmark(HttpAdapter[PostmarkSettings, EmailContent]):
    title = "Postmark"
    Settings = PostmarkSettings
    verifies_with = "webhook_credentials"
    account_ignores = frozenset({"webhook_credentials", "templates"})
    capabilities = Capabilities(
        channel=Channel.EMAIL,
        options=mail.EVERY_OPTION,
        max_attachment_bytes=7_500_000,  # 10 MB in base64
        reference=True,
        lookup="reference",
        log_kept_for=7 * 24 * 3600,
        events=True,
    )

    def check(self, message: Message[EmailContent]) -> None:
        mail.require_ascii_addresses(message, self.title)
        mail.require_subject_from_template(message.content, self.title)
        if len(message.content.provider_tags) > 1:
            raise InvalidRequest("content.provider_tags", "Postmark takes only one")

    async def build(self, message: Message[EmailContent]) -> httpx.Request:
        content, body = message.content, Body(Encoding.BASE64)
        fields = mail.present(
            From=message.from_,
            To=message.to,
            Cc=", ".join(mail.normalised(content.cc)),
            Bcc=", ".join(mail.normalised(content.bcc)),
            ReplyTo=", ".join(mail.normalised([content.reply_to])),
            Subject=content.subject,
            TextBody=content.text,
            HtmlBody=content.html,
            Headers=mail.name_value_pairs(mail.extra_headers(content)),
            Attachments=[
                mail.present(
                    Name=attachment.filename,
                    Content=body.stand_in(attachment),
                    ContentType=await media_types.with_charset(attachment),
                    ContentID=attachment.content_id and f"cid:{attachment.content_id}",
                )
                for attachment in content.attachments
            ],
            Tag=next(iter(content.provider_tags), None),
            Metadata=mail.labels(message),
            MessageStream=self.settings.message_stream,
        )
        path = "/email"
        if template := content.provider_template:
            path, known_as = "/email/withTemplate", self.settings.templates[template.name]
            by_number = known_as.isdecimal()  # an alias starts with a letter
            fields |= {"TemplateId": int(known_as)} if by_number else {"TemplateAlias": known_as}
            fields["TemplateModel"] = template.variables
        return self._api.request("POST", path, **mail.as_json(fields, body))

    def judge(self, response: Response, message: Message[EmailContent]) -> Answer:
        code, detail = response.data.get("ErrorCode"), str(response.data.get("Message") or "")
        # While Postmark is delayed, a success has no ErrorCode at all.
        if response.ok and not code and (message_id := response.data.get("MessageID")):
            return _accepted(str(message_id), detail, message)
        usual = by_status(response, code, detail)
        if usual.outcome not in (Outcome.REJECTED, Outcome.ACCOUNT_FAULT):
            return usual
        if code == _MAINTENANCE:  # no more of a promise than a 503
            return replace(usual, outcome=Outcome.RETRYABLE, maybe_sent=True)
        if code == _INVALID_REQUEST and "'From'" in detail:
            return replace(usual, outcome=Outcome.ACCOUNT_FAULT, scope=Scope.SENDER)
        if code in _MESSAGE_FAULTS or (code == _INVALID_REQUEST and _BAD_RECIPIENT.search(detail)):
            return replace(usual, recognised=True)
        if code in _ACCOUNT_FAULTS:
            return replace(usual, outcome=Outcome.ACCOUNT_FAULT, scope=_ACCOUNT_FAULTS[code])
        return usual

    async def search(self, sought: Sequence[Sought], pace: Pace) -> list[Report]:
        return [
            report for one in sought for report in await self._find(one.message.reference, pace)
        ]

    def _search_request(self, reference: str) -> httpx.Request:
        query = {
            "count": 50,
            "offset": 0,
            "messagestream": self.settings.message_stream,
            f"metadata_{mail.REFERENCE_FIELD}": reference,
        }
        return self._api.request("GET", "/messages/outbound", params=query)

    async def _find(self, reference: str, pace: Pace) -> list[Report]:
        page = await self.look_up(self._search_request(reference), pace)
        rows = page.get("Messages") or []
        # It is not documented that the filter matches exactly.
        found = [report for report in map(_sighting, rows) if report.reference == reference]
        if not found and page.get("TotalCount") != len(rows):
            raise LookupFailed("the list of messages was incomplete")
        if not found and not all(row.get("Metadata") for row in rows):
            raise LookupFailed("a message was listed without its metadata")
        return found

    async def poll(self, provider_id: str, pace: Pace) -> Report | None:
        request = self._api.request("GET", f"/messages/outbound/{provider_id}/details")
        details = await self.look_up(request, pace)
        to = {person["Email"].lower() for person in details.get("To") or ()}
        for event in reversed(details.get("MessageEvents") or ()):
            if event["Recipient"].lower() not in to:
                continue
            if event["Type"] == "Delivered":
                return _report("Delivered", {**details, **event, "Details": None})
            # "Bounced" covers automatic replies too; only the bounce itself says which it is.
            if event["Type"] == "Bounced":
                path = f"/bounces/{event['Details']['BounceID']}"
                bounce = await self.look_up(self._api.request("GET", path), pace)
                report = _report(bounce["Type"], {"Metadata": details.get("Metadata"), **bounce})
                if report.kind is EventKind.UNDELIVERED:
                    return report
        return None

    async def verify(self, webhook: Webhook) -> bool:
        # Postmark signs nothing. It repeats the Basic credentials that it was given.
        return signed_by_any(
            self.settings.webhook_credentials,
            webhook.headers.get("authorization"),
            lambda pair: f"Basic {base64.b64encode(pair).decode()}",
        )

    def split(self, webhook: Webhook) -> list[Any]:
        return [json.loads(webhook.body)]

    def read_event(self, event: Any, webhook: Webhook) -> Report | None:
        match event.get("RecordType"):
            case None | "Inbound":
                return None
            case "Bounce":
                return _report(event["Type"], event)
            case "SubscriptionChange":
                if not event.get("SuppressSending"):
                    return None
                return _report(event.get("SuppressionReason") or "ManualSuppression", event)
            case record_type:
                return _report(record_type, event)

    async def ping_request(self) -> httpx.Request:
        return self._search_request("0" * 32)

    async def diagnose(self) -> list[Diagnosis]:
        # One token both sends and searches.
        lookup = await diagnosis("lookup", self.look_up(await self.ping_request()))
        return [Diagnosis("credentials", lookup.problem), lookup]

    @cached_property
    def _api(self) -> Api:
        token = self.settings.server_token.get_secret_value()
        return Api(self.settings.base_url, {"x-postmark-server-token": token} | ACCEPT_JSON)


def _accepted(message_id: str, said: str, message: Message[EmailContent]) -> Answer:
    """Postmark leaves out inactive addresses, and says so only in the text of its success."""
    accepted = Answer(Outcome.ACCEPTED, provider_id=message_id)
    if "inactive addresses" not in said:
        return accepted
    recipient = mailbox(message.to).email
    if recipient.lower() not in re.split(r"[.,:]?\s+|\.$", said.lower()):
        return replace(accepted, code="copy_inactive", detail=said)
    report = Report(
        id=f"{message_id}:inactive",
        kind=EventKind.UNDELIVERED,
        name="recipient_inactive",
        reference=message.reference,
        attempt=message.attempt,
        provider_ids=[message_id],
        recipient=recipient,
        detail="Postmark sent only the copies, since the recipient is inactive",
    )
    return replace(accepted, code=report.name, detail=said, report=report)


def _sighting(row: Mapping[str, Any]) -> Report:
    labels, message_id = row.get("Metadata") or {}, row.get("MessageID")
    return Report(
        id=f"{message_id}:{row.get('Status')}",
        kind=EventKind.ACCEPTED,
        name=str(row.get("Status")),
        reference=labels.get(mail.REFERENCE_FIELD),
        attempt=mail.attempt_number(labels.get(mail.ATTEMPT_FIELD)),
        provider_ids=[message_id] if message_id else [],
    )


def _report(name: str, event: Mapping[str, Any]) -> Report:
    recipient = event.get("Recipient") or event.get("Email")
    message_id = event.get("MessageID")
    when = next((event[field] for field in _TIME_FIELDS if event.get(field)), None)
    otherwise = EventKind.UNDELIVERED if event.get("Inactive") else EventKind.OTHER
    return replace(
        _sighting(event),
        id=str(event.get("ID") or mail.made_up_event_id(name, message_id, recipient, when)),
        kind=_KINDS.get(name, otherwise),
        name=name,
        recipient=recipient,
        occurred_at=mail.moment(when),
        detail=event.get("Details") or "",
        suppress=_SUPPRESSIONS.get(name),
    )
