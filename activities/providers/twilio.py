"""Twilio Programmable Messaging: SMS and WhatsApp, as free text or a content template."""

import base64
import hashlib
import hmac
import json
import re
import time
from collections.abc import AsyncIterator, Iterable, Mapping, Sequence
from contextlib import suppress
from datetime import UTC, datetime
from email.utils import parsedate_to_datetime
from functools import cached_property, partial
from typing import Annotated, Any, Self
from urllib.parse import parse_qsl, urlencode, urlsplit

import httpx
from pydantic import field_validator, model_validator

from activities.providers.contract import (
    Answer,
    Capabilities,
    Diagnosis,
    Inbound,
    Lookalike,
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
    MAX_WAIT_SECONDS,
    Api,
    HttpAdapter,
    Response,
    basic_auth,
    by_status,
    diagnosis,
)
from activities.providers.shared.mail import attempt_number
from activities.providers.shared.paging import Page, paged_rows
from activities.providers.shared.signatures import signed_by_any
from activities.recipients.addresses import country_of, phone_number
from activities.setting_types import BaseUrl, Duration, Plain, Secret, Secrets
from onceward.content import Channel, SmsContent
from onceward.errors import InvalidRequest
from onceward.fields import Matching
from onceward.record import EventKind, Outcome

WHATSAPP = "whatsapp:"
_CHANNEL_PREFIX = re.compile("^(whatsapp|rcs):", re.IGNORECASE)
_SERVICE_SID = re.compile("MG[0-9a-fA-F]{32}")
_CONTENT_SID = re.compile("HX[0-9a-fA-F]{32}")
_SHORT_CODE_OR_NAME = re.compile(r"[0-9]{3,8}|(?=.*[A-Za-z])[A-Za-z0-9 +_&-]{1,11}")
_TRIAL_PREFIX = "Sent from your Twilio trial account - "
# Left alone, Twilio repeats a callback once, and only if it cannot connect.
_CALLBACK_RETRIES = "rc=3&rp=ct,rt,5xx"
_MAX_VALIDITY_SECONDS = 36_000
_PAGE = 1000
_MAX_PAGES = 5

_OPTED_OUT = "21610"
_NOT_FOUND = "20404"
_DAILY_CAP = "63038"
_REFUSALS = {
    code: reading
    for reading, codes in {
        (Outcome.REJECTED, Scope.PROVIDER): (
            "21211 21265 21266 21268 21602 21604 21610 21612 21614 21617 21635 21655 21656 63003"
            " 63024 90007 92006"
        ),
        (Outcome.ACCOUNT_FAULT, Scope.PROVIDER): "10002 20003 20005 20404 21609 30002 572006",
        (Outcome.ACCOUNT_FAULT, Scope.SENDER): ("21212 21603 21660 21661 21701 21704 63007"),
        # A sender or an account may be barred from one country, or from unverified numbers.
        (Outcome.ACCOUNT_FAULT, Scope.ROUTE): "21408 21606 21608 21659 21703 30032 30034",
        (Outcome.RATE_LIMITED, Scope.PROVIDER): "20429 63017 63038",
        (Outcome.RATE_LIMITED, Scope.SENDER): "21611 30001 30022 63018",
    }.items()
    for code in codes.split()
}
# "sent" only means that a carrier took it, so it is accepted like every status not named here.
_KINDS = {
    "delivered": EventKind.DELIVERED,
    "read": EventKind.DELIVERED,
    "failed": EventKind.UNDELIVERED,
    "undelivered": EventKind.UNDELIVERED,
    "canceled": EventKind.UNDELIVERED,
}


class TwilioSettings(SettingsWithTemplates):
    account_sid: Annotated[
        str, Matching(r"AC\w+", "must be an account's SID, which starts with AC", strip=True)
    ]
    auth_token: Secrets = []
    api_key_sid: Plain | None = None
    api_key_secret: Secret | None = None
    base_url: BaseUrl = "https://api.twilio.com"
    poll_after: Duration | None = 12 * 3600

    @field_validator("templates")
    @classmethod
    def _are_content_sids(cls, templates: dict[str, str]) -> dict[str, str]:
        for name, sid in templates.items():
            if not _CONTENT_SID.fullmatch(sid):
                raise ValueError(f"{name} must be a Content SID: HX and 32 hexadecimal digits")
        return templates

    @model_validator(mode="after")
    def _can_log_in(self) -> Self:
        if bool(self.api_key_sid) != bool(self.api_key_secret):
            raise ValueError("needs both api_key_sid and api_key_secret, or neither")
        if not (self.auth_token or self.api_key_sid):
            raise ValueError("needs auth_token, or api_key_sid and api_key_secret")
        return self


class Twilio(HttpAdapter[TwilioSettings, SmsContent]):
    title = "Twilio"
    Settings = TwilioSettings
    verifies_with = "auth_token"
    # Every request names the account in its path, whichever login it uses.
    account_ignores = frozenset({"auth_token", "api_key_sid", "api_key_secret", "templates"})
    acknowledges_with = 204  # any body would be read as a reply to send
    capabilities = Capabilities(
        channel=Channel.SMS,
        options=frozenset(SmsContent.model_fields),
        reference=True,
        ttl=True,
        lookup="text",
        log_kept_for=7 * 24 * 3600,
        events=True,
        replies=True,
    )

    def normalise(self, to: str) -> str:
        if to.startswith(WHATSAPP):
            raise ValueError("must be the number alone: a sender with a whatsapp: from adds that")
        return phone_number(to)

    def normalise_from(self, from_: str) -> str:
        if from_.startswith(WHATSAPP):
            return WHATSAPP + phone_number(from_.removeprefix(WHATSAPP))
        if _SERVICE_SID.fullmatch(from_) or _SHORT_CODE_OR_NAME.fullmatch(from_):
            return from_
        if from_.startswith("+"):
            return phone_number(from_)
        raise ValueError(
            "must be a number with + and its country code, a short code, a name of up to 11"
            " characters, a Messaging Service SID (MG...) or whatsapp: and a number"
        )

    def check(self, message: Message[SmsContent]) -> None:
        template = message.content.provider_template
        for name, value in template.variables.items() if template else ():
            if type(value) not in (str, int, float) or value == "":
                raise InvalidRequest(
                    f"content.provider_template.variables.{name[:60]}",
                    "Twilio takes only a number, or text that is not empty",
                )

    def route(self, message: Message[SmsContent]) -> str:
        return country_of(message.to)

    async def build(self, message: Message[SmsContent]) -> httpx.Request:
        sender_field = "MessagingServiceSid" if _SERVICE_SID.fullmatch(message.from_) else "From"
        form = {
            "To": _destination(message),
            sender_field: message.from_,
            **self._wording(message.content),
            "ValidityPeriod": min(message.seconds_left, _MAX_VALIDITY_SECONDS),
            "SmartEncoded": "false",  # it swaps characters, and a lookup matches on the text
        }
        if self.webhook_url:
            # A callback has no time of its own, and may arrive after the recipient's START.
            labels = {"reference": message.reference, "attempt": message.attempt}
            query = urlencode(labels | {"at": f"{time.time():.3f}"})
            form["StatusCallback"] = f"{self.webhook_url}?{query}#{_CALLBACK_RETRIES}"
        return self._api.request("POST", f"{self._messages}.json", data=form)

    def _wording(self, content: SmsContent) -> dict[str, str]:
        if not (template := content.provider_template):
            return {"Body": content.text}
        fields = {"ContentSid": self.settings.templates[template.name]}
        if variables := {name: str(value) for name, value in template.variables.items()}:
            fields["ContentVariables"] = json.dumps(variables, ensure_ascii=False)
        return fields

    def judge(self, response: Response, message: Message[SmsContent]) -> Answer:
        if response.status == 201:
            return Answer(Outcome.ACCEPTED, provider_id=response.data.get("sid"))
        code, detail = str(response.data.get("code") or ""), str(response.data.get("message") or "")
        # Whatever code a 5xx carries, the message may exist.
        if code not in _REFUSALS or not 400 <= response.status < 500:
            return by_status(response, code, detail)
        outcome, scope = _REFUSALS[code]
        if code == _NOT_FOUND and message.content.provider_template:
            scope = Scope.SENDER  # it does not say whether the account or the template is missing
        return Answer(
            outcome,
            code,
            detail,
            backoff=MAX_WAIT_SECONDS if code == _DAILY_CAP else None,
            scope=scope,
            suppress=Suppression.STOP if code == _OPTED_OUT else None,
        )

    def log_part(self, from_: str) -> str:
        return WHATSAPP if from_.startswith(WHATSAPP) else ""

    async def search(self, sought: Sequence[Sought], pace: Pace) -> list[Lookalike]:
        return [
            _lookalike(row, one.message)
            for one in sought
            async for row in self._log(_destination(one.message), pace)
            if row["direction"] != "inbound"
            and parsedate_to_datetime(row["date_created"]) >= one.since.replace(microsecond=0)
        ]

    async def _log(self, to: str, pace: Pace) -> AsyncIterator[Mapping[str, Any]]:
        # Twilio filters and sorts only by the time of sending, which a queued message lacks.
        # So there is no date filter, and no page can be skipped.
        first = f"{self._messages}.json?{urlencode({'To': to, 'PageSize': _PAGE})}"

        async def read_page(path: str | None) -> Page:
            answer = await self.look_up(self._api.request("GET", path or first), pace)
            link = answer.get("next_page_uri") or ""
            return Page(
                rows=answer.get("messages"),
                is_last=not link,
                # Anything but a path could take the credentials to another host.
                next_cursor=link if link.startswith("/") else None,
            )

        async for rows in paged_rows(read_page, _MAX_PAGES):
            for row in rows:
                if not (row.get("direction") and row.get("date_created")):
                    raise LookupFailed("a listed message has no direction or no date")
                yield row

    async def poll(self, provider_id: str, pace: Pace) -> Report:
        request = self._api.request("GET", f"{self._messages}/{provider_id}.json")
        row = await self.look_up(request, pace)
        if not row.get("status"):
            raise LookupFailed("the message has no status")
        labels = {}
        with suppress(KeyError, ValueError):
            labels["at"] = str(parsedate_to_datetime(row["date_created"]).timestamp())
        return _report(provider_id, row["status"], row.get("to"), row.get("error_code"), labels)

    async def verify(self, webhook: Webhook) -> bool:
        # No replay window, since Twilio signs no time.
        if not self.webhook_url:
            return False
        body_hash = dict(parse_qsl(webhook.query)).get("bodySHA256")
        if body_hash and body_hash != hashlib.sha256(webhook.body).hexdigest():
            return False
        fields = [] if body_hash else _form(webhook)
        query = f"?{webhook.query}" if webhook.query else ""
        claimed = webhook.headers.get("x-twilio-signature")
        return any(
            signed_by_any(
                self.settings.auth_token, claimed, partial(signature, url + query, fields)
            )
            for url in _with_and_without_port(self.webhook_url)
        )

    def split(self, webhook: Webhook) -> list[dict[str, str]]:
        return [dict(_form(webhook))]

    def read_event(self, event: Any, webhook: Webhook) -> Report | Inbound | None:
        if not (sid := event.get("MessageSid")):
            return None
        status = event.get("MessageStatus") or event.get("SmsStatus") or "received"
        if status not in ("receiving", "received"):
            labels = dict(parse_qsl(webhook.query))
            return _report(sid, status, event.get("To"), event.get("ErrorCode"), labels)
        return Inbound(
            id=sid,
            text=event.get("Body", ""),
            author=_CHANNEL_PREFIX.sub("", event["From"]),
            parent_id=event.get("OriginalRepliedMessageSid") or None,
            opt_out={"STOP": True, "START": False}.get(event.get("OptOutType")),
        )

    async def ping_request(self) -> httpx.Request:
        return self._api.request("GET", f"{self._messages}.json", params={"PageSize": 1})

    async def diagnose(self) -> list[Diagnosis]:
        lookup = await diagnosis("lookup", self.look_up(await self.ping_request()))
        key_works = lookup.problem in (None, "HTTP 403")
        return [Diagnosis("credentials", None if key_works else lookup.problem), lookup]

    @property
    def _messages(self) -> str:
        return f"/2010-04-01/Accounts/{self.settings.account_sid}/Messages"

    @cached_property
    def _api(self) -> Api:
        user = self.settings.api_key_sid or self.settings.account_sid
        secret = self.settings.api_key_secret or self.settings.auth_token[0]
        return Api(self.settings.base_url, basic_auth(user, secret) | ACCEPT_JSON)


def signature(url: str, fields: Iterable[tuple[str, str]], auth_token: bytes) -> str:
    signed = url + "".join(name + value for name, value in sorted(set(fields)))
    digest = hmac.digest(auth_token, signed.encode(errors="replace"), "sha1")
    return base64.b64encode(digest).decode()


def _with_and_without_port(url: str) -> list[str]:
    """Twilio signs either one, whichever it was given."""
    parts = urlsplit(url)
    host = parts.netloc.removesuffix(f":{parts.port}")
    port = parts.port or (443 if parts.scheme == "https" else 80)
    return [parts._replace(netloc=netloc).geturl() for netloc in (host, f"{host}:{port}")]


def _form(webhook: Webhook) -> list[tuple[str, str]]:
    return parse_qsl(webhook.body.decode(errors="replace"), keep_blank_values=True)


def _destination(message: Message[SmsContent]) -> str:
    return WHATSAPP + message.to if message.from_.startswith(WHATSAPP) else message.to


def _lookalike(row: Mapping[str, Any], message: Message[SmsContent]) -> Lookalike:
    return Lookalike(
        provider_ids=[row["sid"]],
        to=message.to,
        text=_text_to_compare(row, message.content),
        created_at=parsedate_to_datetime(row["date_created"]),
        kind=_KINDS.get(row["status"], EventKind.ACCEPTED),
        name=row["status"],
    )


def _text_to_compare(row: Mapping[str, Any], content: SmsContent) -> str:
    if content.provider_template:  # only Twilio knows our text, so any row may be ours
        return ""
    if not row.get("body") and row.get("num_media", "0") == "0":
        raise LookupFailed("the text of a message to this recipient is redacted")
    logged, ours = row.get("body") or "", content.text
    # A change that Twilio made to our text must not read as absence.
    same = ours.split() in (logged.split(), logged.removeprefix(_TRIAL_PREFIX).split())
    return ours if same else logged


def _report(
    sid: str, status: str, to: str | None, error: object, labels: Mapping[str, str]
) -> Report:
    opted_out, sent_at = str(error) == _OPTED_OUT, None
    with suppress(KeyError, ValueError, OverflowError):
        sent_at = datetime.fromtimestamp(float(labels["at"]), UTC) if opted_out else None
    return Report(
        id=f"{sid}:{status}",
        kind=_KINDS.get(status, EventKind.ACCEPTED),
        name=status,
        reference=labels.get("reference"),
        attempt=attempt_number(labels.get("attempt")),
        provider_ids=[sid],
        recipient=to and _CHANNEL_PREFIX.sub("", to),
        detail=f"error {error}" if error else "",
        suppress=Suppression.STOP if opted_out else None,
        suppress_as_of=sent_at,
    )
