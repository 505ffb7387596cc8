"""Searches the provider's log for the message, as a worker does after a lost answer."""

import asyncio
from contextlib import suppress
from datetime import UTC, datetime

from activities.concurrency import in_background
from activities.context import Context
from activities.lookups.controls import Control
from activities.lookups.pacer import Pacer
from activities.lookups.provider_log import ProviderLog, Unanswered
from activities.lookups.text_match import find_own_match
from activities.providers.contract import Lookalike, LookupFailed, Report, Sought
from onceward import Record
from onceward.request import Priority
from workers.operations.live_check.result import Step
from workers.operations.live_check.target import Target

_LONGEST_PAUSE_SECONDS = 10
_FAILURES_IN_A_ROW = 3
_NO_ANSWER = "the search did not end in time. Give a longer --wait"
_NOT_SHOWN = "the log answers, but does not show the message yet. Give a longer --wait"


async def look_up(context: Context, target: Target, record: Record, until: float) -> Step:
    pacer, sent = Pacer(context.store, target.provider), record.attempts[0]
    log = ProviderLog(context, target.provider, pacer, Priority.CRITICAL.rank)
    message = Control(
        reference=record.reference, workflow_id=record.workflow_id, sender=target.sender, attempt=1
    )
    cause, failures, pause = _NO_ANSWER, 0, 0.5
    with suppress(TimeoutError):
        async with in_background(pacer.run()), asyncio.timeout_at(until):
            try:
                sought = await log.sought(message, log.likely_from(target.sender), sent.at)
            except ValueError:
                return Step.failed("the workers' [staging] differs from that in these settings")
            while (found := await _search(log, sought)) is not True:
                cause = found.detail if found else _NOT_SHOWN
                failures = failures + 1 if found and found.kind == "failed" else 0
                if failures == _FAILURES_IN_A_ROW:
                    return Step.failed(cause)
                await asyncio.sleep(pause)
                pause = min(2 * pause, _LONGEST_PAUSE_SECONDS)
            seconds = max((datetime.now(UTC) - sent.at).total_seconds(), 1)
            by = log.adapter.capabilities.lookup
            return Step("worked", f"found by its {by}, within {seconds:.0f} s of the send")
    return Step.failed(cause)


async def _search(log: ProviderLog, sought: Sought) -> bool | Unanswered:
    """A row with the provider's id is not enough: after a lost answer, that id is not known."""
    if isinstance(rows := await log.search([sought]), Unanswered):
        return rows
    message = sought.message
    if any(isinstance(row, Report) and row.reference == message.reference for row in rows):
        return True
    if not (lookalikes := [row for row in rows if isinstance(row, Lookalike)]):
        return False
    between = (message.created_at, datetime.now(UTC))
    try:
        own = await find_own_match(
            lookalikes, message, log.provider, between, log.config, log.store
        )
    except LookupFailed as failure:
        return Unanswered(str(failure))
    return own is not None
