"""Hands the message to the running workers, and learns how their one call ended."""

import asyncio
import secrets
from contextlib import suppress
from datetime import UTC, datetime, timedelta

from activities.settings.check_message import OTHER_SETTINGS, addressing
from activities.settings.model import Settings
from activities.settings.staging import redirection_in
from onceward import Channel, Client, InvalidRequest, NoAnswer, Record, Request, Unavailable
from onceward.record import UNDER_WAY, Outcome, State
from onceward.request import Priority
from workers.operations.live_check.result import Step
from workers.operations.live_check.target import Target
from workflows.lifecycle.facts import HoldCode

PRIORITY = Priority.CRITICAL
"""It does not wait for quiet hours, or behind a backlog."""
START_A_WORKER = "Start `onceward worker` or `onceward dev` with these settings"
# Some providers are told the deadline, and drop what they cannot deliver by then.
_TIME_TO_DELIVER = timedelta(minutes=5)
_POLL_SECONDS = 0.3
SETTINGS_DIFFER = Step.failed(
    "nothing was sent: the workers have other settings for this sender, its provider or [staging]."
    " Look in their log for a refused edit, and restart them after a change to the environment"
)
_TITLE = "Onceward check"


def new_request(target: Target, settings: Settings, wait: float) -> Request:
    key = secrets.token_hex(4)
    text = f"{_TITLE} {key}. This test message needs no reply."
    content = {
        Channel.EMAIL: {"subject": f"{_TITLE} {key}", "text": text},
        Channel.PUSH: {"title": _TITLE, "text": text},
        Channel.WEBHOOK: {"type": "onceward.check", "data": {"text": text}},
    }.get(target.channel, {"text": text})
    fields = {
        "key": key,
        "channel": target.channel,
        "to": target.to,
        "content": content,
        "priority": PRIORITY,
        "expires_at": datetime.now(UTC) + timedelta(seconds=wait) + _TIME_TO_DELIVER,
    }
    return Request.read(fields | addressing(target.sender, target.provider, settings))


async def send_once(client: Client, request: Request, until: float) -> tuple[Step, Record | None]:
    """`until` is by the event loop's clock. There is a record only if the provider accepted."""
    record, workflow_id = None, request.workflow_id
    try:
        try:
            await client.submit(request)
            with suppress(TimeoutError):
                async with asyncio.timeout_at(until):
                    while not (record and _is_decided(record)):
                        await asyncio.sleep(_POLL_SECONDS)
                        with suppress(NoAnswer, Unavailable):
                            record = await client.status(workflow_id)
        finally:  # on Ctrl-C too
            if not (record and _is_accepted(record)):
                record = await _abandon(client, workflow_id, record)
    except InvalidRequest as error:
        if error.problem == OTHER_SETTINGS:
            return SETTINGS_DIFFER, None
        return Step.failed(f"the worker refused it, so nothing was sent: {error}"), None
    if record is None:
        return Step.failed(f"no worker answered in time. {START_A_WORKER}"), None
    return _judge(record), record if _is_accepted(record) else None


def _is_decided(record: Record) -> bool:
    return bool(record.attempts) or record.state not in UNDER_WAY or record.code == HoldCode.PAUSED


def _is_accepted(record: Record) -> bool:
    return any(attempt.outcome is Outcome.ACCEPTED for attempt in record.attempts)


async def _abandon(client: Client, workflow_id: str, seen: Record | None) -> Record | None:
    """So that it neither goes out later nor waits for an operator. Returns the record to judge."""
    with suppress(NoAnswer, Unavailable):
        await client.abandon(workflow_id, by="setup --check", reason="the check ended", timeout=10)
        if (last := await client.status(workflow_id, timeout=5)).attempts:
            return last  # a call may have been in flight
    return seen


def _judge(record: Record) -> Step:
    if not record.attempts and record.state is State.PENDING:
        return Step.failed("no call ended in time. A call that has begun may still deliver it")
    if not record.attempts:
        return Step.failed(f"no call was made, as it was {record.state}: {record.reason}")
    attempt = record.attempts[0]
    redirected = redirection_in(attempt.left_out)
    note = f" ({redirected.reason})" if redirected else ""
    if attempt.outcome is Outcome.ACCEPTED:
        its_id = f" as {attempt.provider_id}" if attempt.provider_id else ""
        return Step("worked", f"the provider took it{its_id}{note}")
    said = ": ".join(filter(None, [attempt.outcome.value, attempt.code, attempt.detail]))
    fate = "It may have arrived" if attempt.maybe_sent else "It was not sent"
    return Step.failed(f"{said.rstrip('.')}{note}. {fate}, and is not tried again")
