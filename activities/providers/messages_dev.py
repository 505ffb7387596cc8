"""messages.dev: iMessage and SMS. A send is answered with an outbox item, not with a message."""

import hmac
import json
import time
from collections.abc import AsyncIterator, Mapping, Sequence
from contextlib import suppress
from datetime import UTC, datetime
from functools import cached_property, partial
from typing import Any

import httpx

from activities.providers.contract import (
    Answer,
    Capabilities,
    Diagnosis,
    Inbound,
    Lookalike,
    LookupFailed,
    Message,
    Pace,
    ProviderSettings,
    Report,
    Scope,
    Sought,
    Webhook,
)
from activities.providers.http import (
    ACCEPT_JSON,
    MAX_WAIT_SECONDS,
    Api,
    HttpAdapter,
    Response,
    bearer_auth,
    by_status,
    diagnosis,
)
from activities.providers.shared.mail import present
from activities.providers.shared.paging import Page, paged_rows
from activities.providers.shared.signatures import is_recent, signed_by_any
from activities.recipients.addresses import mailbox, phone_number
from activities.setting_types import BaseUrl, Duration, Rate, Secret, Secrets
from onceward.content import Channel, SmsContent
from onceward.record import EventKind, Outcome

OUTBOX_PREFIX = "obx_"
_PAGE = 100
_MAX_PAGES = 5
_DAY_SECONDS = 86_400
_MESSAGE_PARAMETERS = ("to", "text")
_LINE_FAULTS = {
    "advanced_features_required",
    "line_not_accessible",
    "line_not_found",
    "sandbox_contact_mismatch",
    "sandbox_not_activated",
    "sandbox_requires_owner",
}
_KINDS = {"sent": EventKind.DELIVERED, "failed": EventKind.UNDELIVERED}


class MessagesDevSettings(ProviderSettings):
    api_key: Secret
    webhook_key: Secrets = []
    base_url: BaseUrl = "https://api.messages.dev"
    rate: Rate | None = 1000 / 3600
    lookup_rate: Rate = 600 / 3600
    poll_after: Duration | None = 5


class MessagesDev(HttpAdapter[MessagesDevSettings, SmsContent]):
    title = "messages.dev"
    Settings = MessagesDevSettings
    capabilities = Capabilities(
        channel=Channel.SMS,
        options=frozenset({"text"}),
        lookup="text",
        lookups_share_rate=True,
        events=True,
        replies=True,
    )

    def normalise_from(self, from_: str) -> str:
        return mailbox(from_).email if "@" in from_ else phone_number(from_)

    async def build(self, message: Message[SmsContent]) -> httpx.Request:
        body = {"from": message.from_, "to": message.to, "text": message.content.text}
        return self._api.request("POST", "/v1/messages", json=body)

    def judge(self, response: Response, message: Message[SmsContent]) -> Answer:
        # No one status is documented as success, so only the id shows that it was queued.
        if response.ok and isinstance(outbox_id := response.data.get("id"), str):
            return Answer(Outcome.ACCEPTED, provider_id=outbox_id)
        error = response.data.get("error")
        if not isinstance(error, dict):
            return by_status(response)
        code, detail = str(error.get("code") or ""), str(error.get("message") or "")
        if not 400 <= response.status < 500:
            return by_status(response, code, detail)
        if code == "contact_has_not_messaged":  # not suppressed: it ends as soon as they write
            return Answer(Outcome.REJECTED, code, detail)
        if code == "sandbox_quota_exceeded":
            reset = min(_DAY_SECONDS - time.time() % _DAY_SECONDS, MAX_WAIT_SECONDS)
            return Answer(Outcome.RATE_LIMITED, code, detail, backoff=reset, scope=Scope.SENDER)
        if code in _LINE_FAULTS or (response.status == 400 and error.get("param") == "from"):
            return Answer(Outcome.ACCOUNT_FAULT, code, detail, scope=Scope.SENDER)
        if response.status == 400 and error.get("param") in _MESSAGE_PARAMETERS:
            return Answer(Outcome.REJECTED, code, detail)
        return by_status(response, code, detail)

    def log_part(self, from_: str) -> str:
        return from_

    async def search(self, sought: Sequence[Sought], pace: Pace) -> list[Lookalike]:
        return [
            _lookalike(row, one.message)
            for one in sought
            async for row in self._sent(one.message.from_, one.message.to, one.since, pace)
        ]

    async def identify(self, hint: str, pace: Pace) -> str:
        line, chat, message_id = json.loads(hint)
        async for row in self._sent(line, chat, datetime.fromtimestamp(0, UTC), pace):
            if row["id"] == message_id:
                return _ids(row)[0]
        raise LookupFailed("the message is not listed yet")

    async def _sent(
        self, line: str, to: str, since: datetime, pace: Pace
    ) -> AsyncIterator[Mapping[str, Any]]:
        start = since.timestamp() * 1000

        async def read_page(cursor: str | None) -> Page:
            query = present(to=to, limit=_PAGE, cursor=cursor)
            request = self._api.request("GET", "/v1/messages", params={"from": line, **query})
            answer = await self.look_up(request, pace)
            return Page(
                rows=answer.get("data"),
                is_last=answer.get("has_more") is False,
                next_cursor=answer.get("next_cursor"),
            )

        async for rows in paged_rows(read_page, _MAX_PAGES):
            if not all(row.get("sent_at") and "is_from_me" in row for row in rows):
                raise LookupFailed("a listed message has no direction or no time")
            for row in rows:
                if row["is_from_me"] and row["sent_at"] >= start:
                    yield row
            if _descends_past(start, rows):
                return

    async def poll(self, provider_id: str, pace: Pace) -> Report | None:
        if not provider_id.startswith(OUTBOX_PREFIX):
            return None
        request = self._api.request("GET", "/v1/outbox", params={"id": provider_id})
        item = await self.look_up(request, pace)
        if not (status := item.get("status")):
            raise LookupFailed("the outbox item has no status")
        return Report(
            id=f"{provider_id}:{status}",
            kind=_KINDS.get(status, EventKind.ACCEPTED),
            name=status,
            provider_ids=[provider_id],
            occurred_at=_moment(item["completed_at"]) if item.get("completed_at") else None,
            detail=item.get("error") or "",
        )

    async def verify(self, webhook: Webhook) -> bool:
        # The docs sign the header's time, and the official SDK the body's.
        timestamps = {webhook.headers.get("x-webhook-timestamp", "")}
        with suppress(ValueError, LookupError, TypeError, RecursionError):
            timestamps.add(str(json.loads(webhook.body)["timestamp"]))
        claimed = webhook.headers.get("x-webhook-signature")
        return any(
            signed_by_any(self.settings.webhook_key, claimed, partial(signature, at, webhook.body))
            for at in timestamps
            if is_recent(at, per_second=1000)
        )

    def split(self, webhook: Webhook) -> list[Any]:
        return [json.loads(webhook.body)]

    def read_event(self, event: Any, webhook: Webhook) -> Report | Inbound | None:
        name, data = event["event"], event["data"]
        if name == "message.received" and not data.get("is_from_me"):
            # No parent: `reply_to_guid` is not an id that a send is answered with.
            return Inbound(
                id=data["id"],
                text=data.get("text") or "",
                author=data["sender"],
                occurred_at=_moment(data["sent_at"]),
            )
        if name != "message.sent":
            return None
        linked = bool(data.get("outbox_id"))
        return Report(
            id=f"{data['id']}:{name}",
            kind=EventKind.DELIVERED,
            name=name,
            provider_ids=_ids(data) if linked else (),
            occurred_at=_moment(data["sent_at"]),
            hint=None if linked else json.dumps([data["line_handle"], data["chat_id"], data["id"]]),
        )

    async def ping_request(self) -> httpx.Request:
        return self._api.request("GET", "/v1/lines")

    async def diagnose(self) -> list[Diagnosis]:
        try:
            lines = await self.look_up(await self.ping_request())
        except LookupFailed as failure:
            # A 403 means that the key is known, and may not list lines.
            return [Diagnosis("credentials", None if str(failure) == "HTTP 403" else str(failure))]
        if not lines.get("data"):
            return [Diagnosis("credentials", "the key has no line to send from")]
        line = lines["data"][0]["handle"]
        chat = self._api.request(
            "GET", "/v1/messages", params={"from": line, "to": line, "limit": 1}
        )
        lookup = await diagnosis("lookup", self.look_up(chat, missing_ok=True))
        return [Diagnosis("credentials"), lookup]

    @cached_property
    def _api(self) -> Api:
        return Api(self.settings.base_url, bearer_auth(self.settings.api_key) | ACCEPT_JSON)


def signature(timestamp: str, body: bytes, secret: bytes) -> str:
    return hmac.digest(secret, f"{timestamp}.".encode() + body, "sha256").hex()


def _moment(milliseconds: float) -> datetime:
    return datetime.fromtimestamp(milliseconds / 1000, UTC)


def _ids(row: Mapping[str, Any]) -> list[str]:
    return [row[field] for field in ("outbox_id", "id") if row.get(field)]


def _descends_past(start: float, rows: Sequence[Mapping[str, Any]]) -> bool:
    """The order is not documented, so a page has to show that it is newest first."""
    times = [row["sent_at"] for row in rows]
    return len(set(times)) > 1 and times == sorted(times, reverse=True) and times[-1] < start


def _lookalike(row: Mapping[str, Any], message: Message[SmsContent]) -> Lookalike:
    if not (row.get("text") or row.get("attachments")):
        raise LookupFailed("a message to this recipient is listed without its text")
    logged, ours = row.get("text") or "", message.content.text
    return Lookalike(
        provider_ids=_ids(row),
        to=message.to,
        text=ours if ours.split() == logged.split() else logged,  # trimming is not absence
        created_at=_moment(row["sent_at"]),
        kind=EventKind.ACCEPTED,
        name="listed",
    )
