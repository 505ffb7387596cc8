"""Mailgun's v3 API."""

import hashlib
import hmac
import json
import re
from collections.abc import AsyncIterator, Mapping, Sequence
from dataclasses import replace
from datetime import UTC, datetime
from email.utils import parseaddr
from functools import cached_property
from typing import Annotated, Any

import httpx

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
    Api,
    HttpAdapter,
    Response,
    basic_auth,
    by_status,
    diagnosis,
    wait_seconds,
)
from activities.providers.shared import mail, media_types
from activities.providers.shared.body import Body, Encoding
from activities.providers.shared.paging import Page, paged_rows
from activities.providers.shared.signatures import is_recent, signed_by_any
from activities.recipients.addresses import mailbox
from activities.setting_types import BaseUrl, Duration, Secret, Secrets
from onceward.content import Channel, EmailContent
from onceward.errors import InvalidRequest
from onceward.fields import Matching
from onceward.record import EventKind, Outcome

_PAGE = 300
_MAX_PAGES = 10
_MAX_TAGS = 3
_MAX_OPTION_BYTES = 15_800  # 16 KB, less our own options and variables
_RETRY_SECONDS = 9 * 3600  # Mailgun retries a webhook for 8 hours, perhaps under one signature
# Mailgun's errors have no codes, and faults of the account can come as a 400.
_MESSAGE_FAULT = re.compile("'?(to|cc|bcc)'? parameter is not a valid address|Send options")
_TEMPLATE_FAULT = re.compile("template .*not found", re.IGNORECASE)
_SENDER_FAULT = re.compile("^'?from'? parameter|for test purposes only")
_ACCOUNT_FAULT = re.compile("not allowed to send|domain is unverified")
_KINDS = {
    "accepted": EventKind.ACCEPTED,
    "delivered": EventKind.DELIVERED,
    "failed": EventKind.DEFERRED,  # unless it is permanent
    "complained": EventKind.COMPLAINED,
    "unsubscribed": EventKind.UNSUBSCRIBED,
    "opened": EventKind.OTHER,
    "clicked": EventKind.OTHER,
    # "rejected" is left out: it records a refused call, and a report would prove a send.
}
# By the event, or by the reason for a permanent failure.
_SUPPRESSIONS = {
    "bounce": Suppression.BOUNCE,
    "suppress-bounce": Suppression.BOUNCE,
    "complained": Suppression.COMPLAINT,
    "suppress-complaint": Suppression.COMPLAINT,
    "unsubscribed": Suppression.UNSUBSCRIBE,
    "suppress-unsubscribe": Suppression.UNSUBSCRIBE,
}


class MailgunSettings(SettingsWithTemplates):
    api_key: Secret
    domain: Annotated[
        str,
        Matching(
            r"[A-Za-z0-9-]+(\.[A-Za-z0-9-]+)+",
            "must be a domain such as mg.bank.example",
            strip=True,
        ),
    ]
    webhook_key: Secrets = []
    base_url: BaseUrl = "https://api.mailgun.net"
    poll_after: Duration | None = 3600  # Mailgun never repeats a lost `delivered` webhook


class Mailgun(HttpAdapter[MailgunSettings, EmailContent]):
    title = "Mailgun"
    Settings = MailgunSettings
    capabilities = Capabilities(
        channel=Channel.EMAIL,
        options=mail.EVERY_OPTION,
        max_attachment_bytes=25_000_000,
        reference=True,
        ttl=True,
        lookup="reference",
        events=True,
    )

    def check(self, message: Message[EmailContent]) -> None:
        content = message.content
        if any(file.content_id not in (None, file.filename) for file in content.attachments):
            raise InvalidRequest(
                "content.attachments", "Mailgun needs an inline file's content_id as its filename"
            )
        if len(content.provider_tags) > _MAX_TAGS:
            raise InvalidRequest("content.provider_tags", f"Mailgun takes {_MAX_TAGS} at most")
        size = sum(len(f"{name}{value}".encode()) for name, value in _options(content))
        if size > _MAX_OPTION_BYTES:
            field = "provider_template.variables" if content.provider_template else "headers"
            raise InvalidRequest(
                f"content.{field}", "Mailgun takes at most 16 KB of headers, tags and variables"
            )

    async def build(self, message: Message[EmailContent]) -> httpx.Request:
        content = message.content
        template = content.provider_template
        fields = [
            ("from", message.from_),
            ("to", message.to),
            *(("cc", address) for address in mail.normalised(content.cc)),
            *(("bcc", address) for address in mail.normalised(content.bcc)),
            ("subject", content.subject),
            ("text", content.text),
            ("html", content.html),
            ("template", template and self.settings.templates[template.name]),
            ("o:deliver-within", _delivery_window(message.seconds_left)),
            *_options(content),
            *((f"v:{name}", value) for name, value in mail.labels(message).items()),
        ]
        # Fields go as nameless files, since httpx writes multipart only when there are files.
        parts: list[Any] = [(name, (None, value)) for name, value in fields if value]
        body = Body(Encoding.RAW)
        for file in content.attachments:
            disposition = "inline" if file.content_id else "attachment"
            media_type = await media_types.with_charset(file)
            parts.append((disposition, (file.filename, body.stand_in(file), media_type)))
        form = self._api.request("POST", "/messages", files=parts)
        headers = {"content-type": form.headers["content-type"]}
        return self._api.request(
            "POST", "/messages", **body.around(form.read()).for_request(headers)
        )

    def judge(self, response: Response, message: Message[EmailContent]) -> Answer:
        if response.ok and (message_id := response.data.get("id")):
            return Answer(Outcome.ACCEPTED, provider_id=str(message_id).strip("<>"))
        if response.ok and response.body.strip() == b"Mailgun Magnificent API":
            return Answer(Outcome.ACCOUNT_FAULT, "wrong_url", "base_url must have no path")
        usual = by_status(response, detail=response.data.get("message"))
        if stated := re.search(r"try again after (\d+) seconds", usual.detail):
            return replace(usual, wait=wait_seconds(stated[1]))
        if usual.outcome not in (Outcome.REJECTED, Outcome.ACCOUNT_FAULT):
            return usual
        if _MESSAGE_FAULT.match(usual.detail):
            return replace(usual, recognised=True)
        if message.content.provider_template and _TEMPLATE_FAULT.search(usual.detail):
            return replace(usual, outcome=Outcome.REJECTED, recognised=True)
        if _SENDER_FAULT.search(usual.detail):
            return replace(usual, outcome=Outcome.ACCOUNT_FAULT, scope=Scope.SENDER)
        if _ACCOUNT_FAULT.search(usual.detail):
            return replace(usual, outcome=Outcome.ACCOUNT_FAULT)
        return usual

    def stated_wait(self, headers: httpx.Headers) -> float | None:
        reset = headers.get("x-ratelimit-reset", "")
        if not reset or headers.get("x-ratelimit-remaining", "0") != "0":
            return super().stated_wait(headers)
        # A Unix time whose unit is in doubt: 13 digits can only be milliseconds.
        return wait_seconds(reset[:-3] if re.fullmatch(r"\d{13}", reset) else reset, epoch=True)

    async def search(self, sought: Sequence[Sought], pace: Pace) -> list[Report]:
        return [report for one in sought for report in await self._find(one, pace)]

    async def _find(self, sought: Sought, pace: Pace) -> list[Report]:
        # Events cannot be filtered by our variables.
        message, unlabelled = sought.message, False
        for to in mail.spellings(message.to):
            query = {
                # A filter is a search expression, in which quotes make a literal.
                "recipient": to if re.fullmatch(r"[\w.+@-]+", to) else f'"{to}"',
                "begin": int(sought.since.timestamp()),
                "ascending": "yes",
            }
            async for events in self._pages(query, pace):
                found = []
                for event in events:
                    if (report := _report(event)) is None:
                        continue
                    if report.reference == message.reference:
                        found.append(report)
                    elif not report.reference:
                        unlabelled |= _may_have_subject(message.content, _header(event, "subject"))
                if found:
                    return _without_superseded(found)
        if unlabelled:
            raise LookupFailed("a message with this recipient and subject has no variables")
        return []

    async def poll(self, provider_id: str, pace: Pace) -> Report | None:
        async for events in self._pages({"message-id": provider_id, "ascending": "no"}, pace):
            for event in events:
                report = _report(event)
                to = parseaddr(_header(event, "to"))[1].lower()
                if (
                    report
                    and provider_id in report.provider_ids
                    and report.kind in (EventKind.DELIVERED, EventKind.UNDELIVERED)
                    and to in ("", (report.recipient or "").lower())  # not about a copy
                ):
                    return report
        return None

    def _pages(self, query: dict[str, Any], pace: Pace) -> AsyncIterator[list[Any]]:
        async def read_page(cursor: str | None) -> Page:
            if cursor:
                request = self._api.request("GET", f"/events/{cursor}")
            else:
                request = self._api.request("GET", "/events", params={**query, "limit": _PAGE})
            answer = await self.look_up(request, pace)
            link = (answer.get("paging") or {}).get("next") or ""
            return Page(
                rows=answer.get("items"),
                is_last=answer.get("items") == [],  # a short page need not be the last
                # Only the cursor is taken from the link, so our key goes to no other host.
                next_cursor=link.partition("/events/")[2],
            )

        return paged_rows(read_page, _MAX_PAGES)

    async def verify(self, webhook: Webhook) -> bool:
        try:
            block = json.loads(webhook.body)["signature"]
            timestamp, token = block["timestamp"], str(block["token"])
            signed = f"{timestamp}{token}".encode()
        except ValueError, LookupError, TypeError, RecursionError:
            return False
        genuine = any(
            signed_by_any(
                self.settings.webhook_key,
                block.get(field),
                lambda key: hmac.digest(key, signed, "sha256").hex(),
            )
            for field in ("signature", "parent-signature")
        )
        recent = is_recent(timestamp, seconds=_RETRY_SECONDS)
        return genuine and recent

    def single_use(self, webhook: Webhook) -> tuple[str, str]:
        """Mailgun does not sign the event, so a captured signature would fit any other."""
        posted = json.loads(webhook.body)
        token = "{timestamp}{token}".format_map(posted["signature"])
        event = json.dumps(posted.get("event-data"), sort_keys=True).encode()
        return token, hashlib.sha256(event).hexdigest()

    def split(self, webhook: Webhook) -> list[Any]:
        return [json.loads(webhook.body)["event-data"]]

    def read_event(self, event: Any, webhook: Webhook) -> Report | None:
        return _report(event)

    async def ping_request(self) -> httpx.Request:
        return self._api.request("GET", "/events", params={"ascending": "no", "limit": 1})

    async def diagnose(self) -> list[Diagnosis]:
        lookup = await diagnosis("lookup", self.look_up(await self.ping_request()))
        key_is_known = lookup.problem == "HTTP 403"
        return [Diagnosis("credentials", None if key_is_known else lookup.problem), lookup]

    @cached_property
    def _api(self) -> Api:
        url = f"{self.settings.base_url}/v3/{self.settings.domain}"
        return Api(url, basic_auth("api", self.settings.api_key))


def _options(content: EmailContent) -> list[tuple[str, str]]:
    """The fields that count against one limit of size."""
    reply_to = {"Reply-To": str(mailbox(content.reply_to))} if content.reply_to else {}
    headers = mail.extra_headers(content) | reply_to
    options = [(f"h:{name}", value) for name, value in headers.items()]
    options += [("o:tag", tag) for tag in content.provider_tags]
    if template := content.provider_template:
        options.append(("t:variables", json.dumps(template.variables)))
    return options


def _may_have_subject(content: EmailContent, logged: str) -> bool:
    return logged == content.subject or content.provider_template is not None


def _delivery_window(seconds_left: int) -> str | None:
    """Mailgun takes 5 minutes to 24 hours."""
    if seconds_left > 24 * 3600:
        return None
    hours, minutes = divmod(max(seconds_left // 60, 5), 60)
    return (f"{hours}h" if hours else "") + (f"{minutes}m" if minutes else "")


def _without_superseded(reports: list[Report]) -> list[Report]:
    """Any later event proves acceptance too."""
    further = {report.attempt for report in reports if report.name != "accepted"}
    return [one for one in reports if one.name != "accepted" or one.attempt not in further]


def _header(event: Mapping[str, Any], name: str) -> str:
    return str(((event.get("message") or {}).get("headers") or {}).get(name) or "")


def _report(event: Mapping[str, Any]) -> Report | None:
    if (name := event["event"]) not in _KINDS:
        return None
    status = event.get("delivery-status") or {}
    kind, suppress = _KINDS[name], _SUPPRESSIONS.get(name)
    if name == "failed" and event.get("severity") == "permanent":
        kind = EventKind.UNDELIVERED
        soft = status.get("bounce-type") == "soft"
        suppress = None if soft else _SUPPRESSIONS.get(event.get("reason", ""))
    labels = event.get("user-variables") or {}
    message_id = _header(event, "message-id").strip("<>")
    recipient, at = event.get("recipient"), float(event["timestamp"])
    event_id = event.get("id") or mail.made_up_event_id(name, message_id, recipient, at)
    return Report(
        id=f"{event_id}:{int(at)}",  # an id is unique only within a day
        kind=kind,
        name=name,
        reference=labels.get(mail.REFERENCE_FIELD),
        attempt=mail.attempt_number(labels.get(mail.ATTEMPT_FIELD)),
        provider_ids=[message_id] if message_id else [],
        recipient=recipient,
        occurred_at=datetime.fromtimestamp(at, UTC),
        detail=status.get("message") or status.get("description") or event.get("reason") or "",
        suppress=suppress,
    )
