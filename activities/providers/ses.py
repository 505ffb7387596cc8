"""Amazon SES's v2 API, with events through SNS.

botocore only finds credentials and signs. Its client would repeat a send by itself.
"""

import asyncio
import hashlib
import json
import re
from collections.abc import Iterable, Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from datetime import UTC, datetime
from email.utils import formataddr, parseaddr
from functools import cache
from typing import Annotated, Any

import httpx
from botocore.auth import SigV4Auth
from botocore.awsrequest import AWSRequest
from botocore.credentials import ReadOnlyCredentials
from botocore.exceptions import BotoCoreError, ClientError, NoCredentialsError
from botocore.session import Session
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
    Suppression,
    Webhook,
)
from activities.providers.http import HttpAdapter, NotSent, Response, by_status
from activities.providers.shared import mail, media_types, mime, sns
from activities.providers.shared.body import Body, Encoding
from activities.recipients.addresses import mailbox
from activities.setting_types import AwsCredentials, BaseUrl, Duration, Plain, Rate, Secrets
from onceward.content import Channel, EmailContent, ProviderTemplate
from onceward.errors import InvalidRequest
from onceward.fields import Matching
from onceward.record import EventKind, Outcome

_DAILY_QUOTA_BACKOFF_SECONDS = 600
_LONGEST_TEMPLATE_DATA = 262_144
_LONGEST_HEADER = 996
_THROTTLED = {"TooManyRequestsException", "ThrottlingException", "Throttling"}
# Only their text tells whether these two are about the message or the account.
_REFUSALS = {"BadRequestException", "MessageRejected"}
_MESSAGE_FAULT = re.compile(
    "Illegal address|Invalid email address|Invalid domain name|Missing (final|domain|local name)"
    "|(Local address|Domain) (contains|starts with|ends with)|Message length is more than"
)
_TEMPLATE_FAULT = re.compile(r"(the |email |invalid )*template", re.IGNORECASE)
_ACCOUNT_FAULT = re.compile("Sending (is )?(paused|suspended)", re.IGNORECASE)
# An IAM policy can allow one From address and deny another.
_SENDER_FAULTS = {"MailFromDomainNotVerifiedException", "AccessDeniedException"}
# Each event's kind, the member that holds its details, and the recipients' place in that.
_EVENTS = {
    "Send": (EventKind.ACCEPTED, "send", ""),
    "Delivery": (EventKind.DELIVERED, "delivery", "recipients"),
    "DeliveryDelay": (EventKind.DEFERRED, "deliveryDelay", "delayedRecipients"),
    "Bounce": (EventKind.UNDELIVERED, "bounce", "bouncedRecipients"),
    "Complaint": (EventKind.COMPLAINED, "complaint", "complainedRecipients"),
    "Reject": (EventKind.UNDELIVERED, "reject", ""),
    "Rendering Failure": (EventKind.UNDELIVERED, "failure", ""),
}
_CAUSES = ("bounceSubType", "reason", "errorMessage")


class SesSettings(SettingsWithTemplates, AwsCredentials):
    region: Annotated[str, Matching(sns.REGION, "must be a region such as eu-west-1", strip=True)]
    configuration_set: Plain | None = None
    topic_arn: (
        Annotated[str, Matching(sns.TOPIC_ARN, "must be an SNS topic's ARN", strip=True)] | None
    ) = None
    signing_certificate: Secrets = []
    base_url: BaseUrl | None = None
    lookup_rate: Rate = 1
    poll_after: Duration | None = 3600  # by default SNS gives up on a webhook after a minute

    @field_validator("signing_certificate")
    @classmethod
    def _are_certificates(cls, certificates: list[SecretStr]) -> list[SecretStr]:
        for certificate in certificates:
            sns.public_key(certificate.get_secret_value().encode())
        return certificates


class _Signer(SigV4Auth):
    """Takes the body's digest, since botocore would need the whole body in one piece."""

    def __init__(self, credentials: ReadOnlyCredentials, region: str, digest: str) -> None:
        super().__init__(credentials, "ses", region)
        self._digest = digest

    def payload(self, request: AWSRequest) -> str:
        return self._digest


class Ses(HttpAdapter[SesSettings, EmailContent]):
    title = "Amazon SES"
    Settings = SesSettings
    verifies_with = "topic_arn"
    capabilities = Capabilities(
        channel=Channel.EMAIL,
        options=mail.EVERY_OPTION,
        max_attachment_bytes=30_000_000,  # 40 MB in base64
        reference=True,
        events=True,
    )

    def __init__(self, settings: SesSettings, webhook_url: str | None = None) -> None:
        super().__init__(settings, webhook_url)
        self._url = settings.base_url or sns.endpoint("email", settings.region)
        pinned = [pem.get_secret_value().encode() for pem in settings.signing_certificate]
        arn = settings.topic_arn
        self._topic = sns.Topic(arn, self._fetch, pinned) if arn else None
        # The default chain blocks on files and the network, and a session is not thread-safe.
        self._chain_thread = ThreadPoolExecutor(1, "aws-credentials")
        self._session = cache(Session)

    def check(self, message: Message[EmailContent]) -> None:
        mail.require_ascii_addresses(message, self.title)
        mail.require_subject_from_template(message.content, self.title)
        mail.require_tags_as_labels(message.content, self.title)
        template = message.content.provider_template
        if template and len(_template_data(template)) > _LONGEST_TEMPLATE_DATA:
            raise InvalidRequest(
                "content.provider_template.variables",
                f"Amazon SES takes {_LONGEST_TEMPLATE_DATA:,} characters of JSON at most",
            )
        if problem := _beyond_the_fields(message.content):
            if template:
                raise problem
            mime.require_ascii_labels(message.content)

    async def build(self, message: Message[EmailContent]) -> httpx.Request:
        content, body = message.content, Body(Encoding.BASE64)
        fields = mail.present(
            FromEmailAddress=_encoded([message.from_])[0],
            Destination=mail.present(
                ToAddresses=_encoded([message.to]),
                CcAddresses=_encoded(content.cc),
                BccAddresses=_encoded(content.bcc),
            ),
            EmailTags=mail.name_value_pairs(mail.tags_as_labels(content) | mail.labels(message)),
            ConfigurationSetName=self.settings.configuration_set,
        )
        if _beyond_the_fields(content):
            raw = Body(Encoding.BASE64_LINES)
            raw.around(await mime.render(message, raw))
            fields["Content"] = {"Raw": {"Data": body.stand_in(raw)}}
        else:
            fields |= mail.present(
                ReplyToAddresses=_encoded([content.reply_to]),
                Content=await self._content_in_fields(content, body),
            )
        body.around(json.dumps(fields).encode())
        return await self._signed_request("POST", "/outbound-emails", body)

    async def _content_in_fields(self, content: EmailContent, body: Body) -> dict[str, Any]:
        parts = mail.present(
            Subject=_text(content.subject),
            Body=mail.present(Text=_text(content.text), Html=_text(content.html)),
            Headers=mail.name_value_pairs(mail.extra_headers(content)),
            Attachments=[
                mail.present(
                    RawContent=body.stand_in(file),
                    FileName=file.filename,
                    ContentType=await media_types.with_charset(file),
                    ContentDisposition="INLINE" if file.content_id else "ATTACHMENT",
                    ContentId=file.content_id,
                    ContentTransferEncoding="BASE64",
                )
                for file in content.attachments
            ],
        )
        if template := content.provider_template:
            name = self.settings.templates[template.name]
            parts["TemplateArn" if name.startswith("arn:") else "TemplateName"] = name
            parts["TemplateData"] = _template_data(template)
        return {"Template" if template else "Simple": parts}

    def judge(self, response: Response, message: Message[EmailContent]) -> Answer:
        message_id = response.data.get("MessageId")
        # The request id shows that a 200 with a broken body is Amazon's and not a proxy's.
        if response.status == 200 and (message_id or "x-amzn-requestid" in response.headers):
            return Answer(Outcome.ACCEPTED, provider_id=message_id)
        name = _error_name(response)
        detail = response.data.get("message") or response.data.get("Message")
        usual = by_status(response, name, detail)
        if usual.outcome in (Outcome.UNKNOWN, Outcome.RETRYABLE) or response.status == 413:
            return usual
        if response.status == 429 or name in _THROTTLED:
            backoff = _DAILY_QUOTA_BACKOFF_SECONDS if "Daily" in usual.detail else None
            return replace(usual, outcome=Outcome.RATE_LIMITED, backoff=backoff)
        if name in _SENDER_FAULTS or "not verified" in usual.detail:
            return replace(usual, outcome=Outcome.ACCOUNT_FAULT, scope=Scope.SENDER)
        # A missing configuration set has the same name.
        about_template = message.content.provider_template and _TEMPLATE_FAULT.match(usual.detail)
        if about_template and name in (*_REFUSALS, "NotFoundException"):
            return replace(usual, outcome=Outcome.REJECTED, recognised=True)
        # AWS answers 400 for much that is not the message's fault.
        if name not in _REFUSALS or _ACCOUNT_FAULT.search(usual.detail):
            return replace(usual, outcome=Outcome.ACCOUNT_FAULT)
        known = bool(_MESSAGE_FAULT.search(usual.detail))
        return replace(usual, outcome=Outcome.REJECTED, recognised=known)

    async def poll(self, provider_id: str, pace: Pace) -> Report | None:
        try:
            request = await self._signed_request("GET", f"/insights/{provider_id}/")
        except NotSent as refusal:
            raise LookupFailed(refusal.answer.detail) from None
        insights = (await self.look_up(request, pace, missing_ok=True)).get("Insights") or []
        if len(insights) != 1:  # of several, nothing says which is the recipient and which a copy
            return None
        reports = [
            _insight(provider_id, insights[0]["Destination"], event)
            for event in insights[0].get("Events") or ()
        ]
        # A bounce can follow a delivery that the receiving server later took back.
        for verdict in (EventKind.UNDELIVERED, EventKind.DELIVERED):
            if found := [report for report in reports if report.kind is verdict]:
                return found[0]
        return None

    async def verify(self, webhook: Webhook) -> bool:
        return self._topic is not None and await self._topic.signed(webhook.body)

    async def handshake(self, webhook: Webhook) -> str | None:
        envelope = json.loads(webhook.body)
        if envelope["Type"] == "Notification":
            return None
        if envelope["Type"] == "SubscriptionConfirmation" and self._topic:
            await self._topic.confirm(envelope["SubscribeURL"])
        return "ok"

    def split(self, webhook: Webhook) -> list[Any]:
        """One item for each recipient that the event names."""
        envelope = json.loads(webhook.body)
        try:
            event = json.loads(envelope["Message"])
        except ValueError:  # SES tries a new destination with a line of plain text
            return []
        if not isinstance(event, dict) or "mail" not in event:
            return []
        name = event.get("eventType") or event["notificationType"]
        _, member, recipients = _EVENTS.get(name, (None, name.lower(), ""))
        details = event.get(member) or {}
        return [
            {
                "id": f"{envelope['MessageId']}:{number}",
                "name": name,
                "mail": event["mail"],
                "details": details,
                "person": person if isinstance(person, dict) else {"emailAddress": person},
            }
            for number, person in enumerate(details.get(recipients) or [{}])
        ]

    def read_event(self, event: Any, webhook: Webhook) -> Report:
        name, sent, details, person = (event[key] for key in ("name", "mail", "details", "person"))
        kind, suppress = _EVENTS[name][0] if name in _EVENTS else EventKind.OTHER, None
        address, diagnostic = person.get("emailAddress"), person.get("diagnosticCode") or ""
        if name == "Bounce":
            kind, suppress = mail.read_bounce(
                details.get("bounceType"), details.get("bounceSubType"), diagnostic
            )
        elif details.get("complaintFeedbackType") == "not-spam":
            kind = EventKind.OTHER
        elif name == "Complaint":
            suppress = Suppression.COMPLAINT
        elif (details.get("newTopicPreferences") or {}).get("unsubscribeAll"):
            kind, suppress = EventKind.UNSUBSCRIBED, Suppression.UNSUBSCRIBE
            address = sent["destination"][0]  # SES manages lists only for mail to one person
        tags = {tag: values[0] for tag, values in (sent.get("tags") or {}).items() if values}
        return Report(
            id=event["id"],
            kind=kind,
            name=name,
            reference=tags.get(mail.REFERENCE_FIELD),
            attempt=mail.attempt_number(tags.get(mail.ATTEMPT_FIELD)),
            provider_ids=[sent["messageId"]],
            recipient=parseaddr(address)[1] if address else None,
            occurred_at=mail.moment(details.get("timestamp") or sent.get("timestamp")),
            detail=diagnostic or next(filter(None, map(details.get, _CAUSES)), ""),
            suppress=suppress,
        )

    async def ping_request(self) -> httpx.Request:
        return await self._signed_request("GET", "/account")

    async def diagnose(self) -> list[Diagnosis]:
        try:
            response = await self.fetch(await self.ping_request())
        except NotSent as refusal:
            return [Diagnosis("credentials", refusal.answer.detail)]
        except LookupFailed as failure:
            return [Diagnosis("credentials", str(failure))]
        return [Diagnosis("credentials", _account_problem(response))]

    async def close(self) -> None:
        self._chain_thread.shutdown(wait=False, cancel_futures=True)
        await super().close()

    async def _fetch(self, url: str) -> Response:
        return await self.fetch(httpx.Request("GET", url))

    async def _signed_request(
        self, method: str, path: str, body: Body | None = None
    ) -> httpx.Request:
        url, digest = f"{self._url}/v2/email{path}", hashlib.sha256()
        body = body or Body(Encoding.RAW)
        async for piece in body:
            digest.update(piece)
        request = AWSRequest(method, url, {"content-type": "application/json"})
        signer = _Signer(await self._credentials(), self.settings.region, digest.hexdigest())
        signer.add_auth(request)
        return httpx.Request(method, url, **body.for_request(dict(request.headers.items())))

    async def _credentials(self) -> ReadOnlyCredentials:
        settings = self.settings
        if settings.access_key_id and settings.secret_access_key:
            token = settings.session_token.get_secret_value() if settings.session_token else None
            secret = settings.secret_access_key.get_secret_value()
            return ReadOnlyCredentials(settings.access_key_id, secret, token)
        try:
            loop = asyncio.get_running_loop()
            return await loop.run_in_executor(self._chain_thread, self._from_default_chain)
        except (BotoCoreError, ClientError) as error:
            why = f"no AWS credentials ({type(error).__name__})"
            raise NotSent(Answer(Outcome.ACCOUNT_FAULT, "no_credentials", why)) from None

    def _from_default_chain(self) -> ReadOnlyCredentials:
        if not (credentials := self._session().get_credentials()):
            raise NoCredentialsError
        return credentials.get_frozen_credentials()  # renews a role's, shortly before they expire


def _beyond_the_fields(content: EmailContent) -> InvalidRequest | None:
    """What the API's own fields cannot hold. Such a mail goes as MIME, unless it is a template."""
    takes, headers = "beside a template, Amazon SES takes", mail.extra_headers(content)
    if len(headers) > 15:
        problem = f"{takes} 15 at most, and unsubscribe_url counts as two"
        return InvalidRequest("content.headers", problem)
    for name, value in headers.items():
        if not (value.isascii() and value.isprintable()) or len(name + value) > _LONGEST_HEADER:
            problem = f"{takes} {_LONGEST_HEADER} printable ASCII characters, with the name"
            return InvalidRequest(f"content.headers.{name}", problem)
    for file in content.attachments:
        if media_types.lacks_charset(media_type := media_types.guessed(file)):
            media_type += media_types.UTF_8
        if max(len(file.content_id or ""), len(media_type)) > 78:
            problem = f"{takes} a content_id or content_type of 78 characters at most"
            return InvalidRequest("content.attachments", problem)
    return None


def _text(text: str | None) -> dict[str, str] | None:
    return {"Data": text, "Charset": "UTF-8"} if text else None


def _template_data(template: ProviderTemplate) -> str:
    return json.dumps(template.variables, ensure_ascii=False)


def _encoded(addresses: Iterable[str | None]) -> list[str]:
    """SES takes only 7-bit addresses, so a display name may need MIME encoding."""
    boxes = (mailbox(address) for address in addresses if address)
    return [formataddr((box.name, box.email)) for box in boxes]


def _error_name(response: Response) -> str:
    """The bare name, which may come as `namespace#Name:url`."""
    body = response.data
    name = response.headers.get("x-amzn-errortype") or body.get("code") or body.get("__type")
    return re.sub("^[^:]*#|:.*", "", str(name or ""))


def _account_problem(response: Response) -> str | None:
    name = _error_name(response)
    if name == "AccessDeniedException":  # AWS knows the key, and sending needs no GetAccount
        return None
    if not (response.ok and response.data):
        return name or f"HTTP {response.status}"
    if response.data.get("SendingEnabled") is False:
        return "sending is switched off in this region"
    if response.data.get("ProductionAccessEnabled") is False:
        return "the account is in the SES sandbox, and can write only to verified addresses"
    return None


def _insight(provider_id: str, recipient: str, event: Mapping[str, Any]) -> Report:
    name = event["Type"].title().replace("_", " ")
    kind, suppress = _EVENTS[name][0] if name in _EVENTS else EventKind.OTHER, None
    bounce = (event.get("Details") or {}).get("Bounce") or {}
    diagnostic = bounce.get("DiagnosticCode") or ""
    if name == "Bounce":
        bounce_type = bounce.get("BounceType", "").title()
        kind, suppress = mail.read_bounce(bounce_type, bounce.get("BounceSubType"), diagnostic)
    timestamp = event.get("Timestamp")
    return Report(
        id=f"{provider_id}:{name}",
        kind=kind,
        name=name,
        provider_ids=[provider_id],
        recipient=parseaddr(recipient)[1],
        occurred_at=datetime.fromtimestamp(timestamp, UTC) if timestamp else None,
        detail=diagnostic,
        suppress=suppress,
    )
