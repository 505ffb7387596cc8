"""The send path: claim the call, make it once, and record how it ended."""

import asyncio
import time
import traceback
from contextlib import AsyncExitStack, suppress
from datetime import UTC, datetime, timedelta

import structlog
from temporalio import activity
from temporalio.common import RawValue

from activities import metrics
from activities.attachments.loader import FILE_ERRORS, FileLoader, no_call_after
from activities.context import Context, this_run_id, this_workflow_id
from activities.database.connection import DATABASE_DOWN, DatabaseUnavailable
from activities.database.data_key import DataKeyLocked
from activities.providers.contract import Answer
from activities.sending.claimer import FIRST_CLAIM_SECONDS, Claimer, Granted
from activities.sending.doubt_policy import with_doubt_policy
from activities.sending.hidden_calls import before_the_reset, recorded_call, was_stopped
from activities.sending.loading import Checked, Sendable, load
from activities.sending.options import ProviderOption
from activities.sending.quiet_hours import quiet_until
from activities.sending.recording import record
from activities.settings.loaded import BadSettings
from activities.store.calls import Claim, Fenced
from activities.store.client import milliseconds
from activities.store.connection import REDIS_DOWN, UNAVAILABLE
from onceward.record import Outcome
from workflows.lifecycle import facts, steps
from workflows.lifecycle.timing import CLOCK_SKEW, DISPATCH_MARGIN_SECONDS, FILE_SECONDS

# Temporal could give up on the dispatch before a later call had ended.
_LATEST_START_SECONDS = DISPATCH_MARGIN_SECONDS - 2
_TIME_TO_ARRIVE = timedelta(seconds=0.25)
"""A call that began any nearer to the deadline could reach the provider after it."""
_ANY_CLOCK_SKEW = timedelta(minutes=5)
log = structlog.get_logger()


class Dispatcher:
    def __init__(self, context: Context) -> None:
        self._context = context
        self._claimer = Claimer(context)
        self._files = FileLoader(context)

    @activity.defn(name=steps.CheckHold.activity)
    async def check_hold(self, spec: steps.CheckHold, request: RawValue) -> facts.CheckResult:
        try:
            sendable = await load(self._context, spec, request)
            if not isinstance(sendable, Sendable):
                return sendable
            result = _not_now(sendable) or await self._claimer.peek(sendable)
            if sendable.has_files and isinstance(result, facts.Clear):
                await self._files.check(sendable)
        except Exception as error:
            return _held_by(error)
        return result

    @activity.defn
    async def dispatch(self, spec: steps.Dispatch, request: RawValue) -> facts.CallResult:
        result = await self._send(spec, request, _LATEST_START_SECONDS)
        assert result
        return result

    async def first_call(self, spec: steps.FirstCall, checked: Checked) -> facts.CallResult | None:
        """None if it would have to wait, or its workflow task is too old."""
        return await self._send(spec, checked, _LATEST_START_SECONDS - FIRST_CLAIM_SECONDS)

    async def _send(
        self, spec: steps.Dispatch, request: RawValue | Checked, start_within: float
    ) -> facts.CallResult | None:
        start_by, store = time.monotonic() + start_within, self._context.store
        async with AsyncExitStack() as slot:
            try:
                sendable = await load(self._context, spec, request)
                if not isinstance(sendable, Sendable):
                    return sendable
                if later := _not_now(sendable) or _needs_more_time(sendable):
                    return later
                if sendable.has_files:
                    # No file is read for a message that is held anyway.
                    if not isinstance(held := await self._claimer.peek(sendable), facts.Clear):
                        return held
                    loaded = await slot.enter_async_context(self._files.loaded(sendable))
                    if isinstance(loaded, facts.FilesHashed):
                        return loaded
                    sendable = loaded
                    start_by = min(time.monotonic() + start_within, start_by + FILE_SECONDS)
                stored = await before_the_reset(self._context, spec.reference)
                if was_stopped(stored):
                    return facts.Withdrawn()
                hidden = recorded_call(stored, spec.attempt)
                granted = await slot.enter_async_context(self._claimer.claim(sendable))
            except Exception as error:  # no call has been made, so there is nothing to doubt
                return _held_by(error)
            if isinstance(granted, Claim):
                return _earlier_call(granted, sendable)
            if not isinstance(granted, Granted):
                return granted
            if hidden:
                return with_doubt_policy(hidden, sendable)
            if unused := _too_late_to_call(spec, start_by):
                with suppress(*UNAVAILABLE):
                    await store.calls.give_back(this_run_id(), spec)
                return unused
            answer = await _call(granted.option)
        return await record(self._context, sendable, granted, answer)

    @activity.defn
    async def withdraw(self, spec: steps.Withdraw, _: RawValue) -> facts.ChoreResult:
        with suppress(*UNAVAILABLE):
            await self._fence(spec, Claim(void=True))
        return facts.Done()

    @activity.defn
    async def recover(self, spec: steps.Recover, request: RawValue) -> facts.CallResult:
        at = milliseconds(spec.scheduled_at)
        claim = Claim(open_for=this_run_id(), dispatch=spec.dispatch, fenced=True, at=at)
        try:
            fenced = await self._fence(spec, claim)
            was_free, claim = fenced.claim == claim, fenced.claim
            server = self._context.store.server
            since = spec.scheduled_at - (CLOCK_SKEW if spec.was_first_call else _ANY_CLOCK_SKEW)
            would_be_kept = datetime.now(UTC) < spec.keep_until
            if was_free and would_be_kept and await server.lost_nothing(fenced, since):
                log.warning("a lost dispatch had not begun its call", attempt=spec.attempt)
                return facts.NotCalled()
        except UNAVAILABLE:
            if spec.may_wait:
                return REDIS_DOWN
        log.warning("recovered a lost dispatch", attempt=spec.attempt, answered=bool(claim.called))
        sendable = await load(self._context, spec, request)
        if isinstance(sendable, Sendable):
            return _earlier_call(claim, sendable)
        return claim.as_call(spec.attempt, spec.permit) or facts.Withdrawn()

    async def _fence(self, spec: steps.CallSpec, claim: Claim) -> Fenced:
        return await self._context.store.calls.fence(this_workflow_id(), this_run_id(), spec, claim)


def _held_by(error: Exception) -> facts.Blocked | facts.FileFailed:
    if isinstance(error, FILE_ERRORS):
        return no_call_after(error)
    if isinstance(error, UNAVAILABLE):
        return REDIS_DOWN
    if isinstance(error, DatabaseUnavailable):
        return DATABASE_DOWN
    if isinstance(error, BadSettings | DataKeyLocked):
        log.error("the settings stop a send", cause=str(error))
        return facts.Blocked(code=facts.HoldCode.SETTINGS, reason=str(error))
    # The error's text could quote the message.
    cause, where = type(error).__name__, "".join(traceback.format_tb(error.__traceback__))
    log.error("failed before the call", cause=cause, traceback=where)
    reason = f"a worker failed before the call ({cause})"
    return facts.Blocked(code=facts.HoldCode.WORKER_ERROR, reason=reason)


def _needs_more_time(sendable: Sendable) -> facts.NeedsMoreTime | None:
    """Temporal must not give up on a call that may still succeed."""
    needed = max(option.adapter.settings.timeout for option in sendable.options)
    needed += FILE_SECONDS if sendable.has_files else 0
    given = activity.info().start_to_close_timeout
    is_short = given and given.total_seconds() + 0.01 < needed + DISPATCH_MARGIN_SECONDS
    return facts.NeedsMoreTime(call_timeout=needed) if is_short else None


def _too_late_to_call(
    spec: steps.Dispatch, start_by: float
) -> facts.TooLate | facts.Blocked | None:
    if (now := datetime.now(UTC)) >= spec.call_by - _TIME_TO_ARRIVE:
        return facts.TooLate(at=max(now, spec.call_by))
    if time.monotonic() > start_by:
        return facts.Blocked(code=facts.HoldCode.BUSY, reason="the worker or a store was too slow")
    return None


def _earlier_call(claim: Claim, sendable: Sendable) -> facts.Called | facts.Withdrawn:
    providers = [option.provider for option in sendable.options]
    called = claim.as_call(sendable.spec.attempt, sendable.spec.permit, providers)
    if called is None:
        return facts.Withdrawn()
    called = with_doubt_policy(called, sendable)
    if called.doubt and claim.provider and claim.account:  # the settings may have changed since
        called.doubt.accounts[claim.provider] = claim.account
    return called


async def _call(option: ProviderOption) -> Answer:
    try:
        with metrics.CALL_SECONDS.labels(option.provider).time():
            async with asyncio.timeout(option.adapter.settings.timeout + 1):
                return await option.adapter.send(option.message)
    except Exception as error:  # its text could quote the message
        return Answer(Outcome.UNKNOWN, "adapter_error", type(error).__name__)


def _not_now(sendable: Sendable) -> facts.TooLate | facts.Deferred | None:
    if (now := datetime.now(UTC)) >= sendable.spec.call_by:
        return facts.TooLate(at=now)
    until = quiet_until(sendable.config.settings.quiet_hours, sendable.request, now)
    return facts.Deferred(until=until) if until else None
