"""Gives a key to the first run that asks, and tells a later run whether it is a repeat."""

import asyncio
from collections.abc import Awaitable, Sequence
from contextlib import suppress

from temporalio.service import RPCError

from activities import metrics
from activities.admission.fallback_request import fallback_of
from activities.admission.fingerprint import Fingerprint
from activities.admission.first_task import is_due_at_once
from activities.admission.planning import deadline_of
from activities.context import Context, first_run_id, this_workflow_id
from activities.database.connection import (
    DATABASE_DOWN,
    TIMEOUT_SECONDS,
    URGENT_TIMEOUT_SECONDS,
    DatabaseUnavailable,
)
from activities.database.record_reader import RecordReader
from activities.database.resends import Resends
from activities.database.used_keys import UsedKey, UsedKeys
from activities.settings.model import Settings
from activities.store.connection import UNAVAILABLE
from activities.store.used_keys import CapCheck, FirstUse
from onceward import visibility
from onceward.errors import KeyConflict
from onceward.record import MAYBE_SENT, Decision, Original, Signal, State
from onceward.request import Priority, Request
from workflows.lifecycle import facts, steps, timing
from workflows.lifecycle.plan import Plan


def series(request: Request, to_hashes: Sequence[str]) -> list[str]:
    """Names the notifications that replace one another, under each hash of the address."""
    label = request.supersedes
    return [f"{to}:{request.source}:{request.channel}:{label}" for to in to_hashes if label]


class KeyUse:
    def __init__(self, context: Context) -> None:
        self._context = context
        self._writes: set[asyncio.Task[bool]] = set()

    async def take(
        self,
        task: steps.Admit,
        request: Request,
        admitted: facts.Admitted,
        fingerprint: Fingerprint,
    ) -> facts.AdmitResult:
        plan, config = admitted.plan, self._context.config
        to_hashes = config.address_hashes(request.channel, request.to)
        try:
            remembered, may_take = await self._remembered(request, plan), True
            if plan.resend and await self._take_over(task, plan, remembered, fingerprint):
                remembered = None
            elif plan.resend and not _is_own(remembered, task):  # it is an ordinary request
                plan.resend, plan.deadline = None, deadline_of(request, config, task.started_at)
            if plan.resend and await self._has_fallen_back(request):
                plan.has_fallback, plan.fallback_after = False, None
        except DatabaseUnavailable:  # a login code cannot wait, and Redis knows the recent keys
            remembered, may_take = None, request.priority is Priority.CRITICAL and not plan.resend
        try:
            taken = await self._context.store.used_keys.take(
                this_workflow_id(),
                first_run_id(task.reference),
                plan.fingerprint,
                started_at=plan.resend.first_started_at if plan.resend else task.started_at,
                keep_until=timing.keep_until(plan.deadline, plan.track_for),
                series=series(request, to_hashes),
                cap=_recipient_cap(plan, to_hashes, config.settings),
                remembered=remembered,
                may_take=may_take,
                after_lost_task=bool(admitted.lost_task_at),
                resend_of=plan.resend.of if plan.resend else None,
            )
        except UNAVAILABLE:
            # Held, a repeat could expire, and then seem to say that the message was never sent.
            if not remembered or _is_own(remembered, task):
                raise
            return await self._repeat(remembered, admitted, fingerprint)
        # A task took the key and left no trace: one of an earlier run with this reference, or one
        # that Temporal kept only in memory, as it does for an update during a start delay.
        left_no_trace = not task.is_retry and is_due_at_once(request, task)
        # Only the database knows of a call that both a reset and a Redis loss have hidden.
        was_called = remembered and remembered.state in MAYBE_SENT
        if taken.again and (left_no_trace or was_called):
            admitted.lost_task_at = admitted.lost_task_at or task.started_at
        if not (may_take or (taken.first and not plan.resend)):
            return admitted.held(DATABASE_DOWN)
        if taken.first:
            return await self._repeat(taken.first, admitted, fingerprint)
        if remembered and remembered.state in (State.CANCELLED, State.UNRESOLVED):
            admitted.abandoned = await self._abandonment(task)
        if older := taken.older:
            with suppress(RPCError):  # its claim would be refused anyway
                newer = facts.Superseded(by=this_workflow_id())
                await self._context.signal(older, "supersede", newer)
        if taken.capped or request.require_approval:
            admitted.park = "require_approval" if request.require_approval else "recipient_cap"
        return admitted

    async def _take_over(
        self, task: steps.Admit, plan: Plan, remembered: FirstUse | None, fingerprint: Fingerprint
    ) -> bool:
        """Whether the key has just passed to this resend."""
        assert plan.resend
        if _is_own(remembered, task):
            return False
        if remembered and fingerprint.conflicts_with(remembered.fingerprint):
            return False
        return await self._context.database.part(Resends).pass_key(plan.resend.of, _key(task, plan))

    async def _has_fallen_back(self, request: Request) -> bool:
        """Its fallback's key is then used, so a resend that gave way to it would send nothing."""
        if not request.fallback:
            return False
        keys = self._context.database.part(UsedKeys)
        return bool(await keys.find(fallback_of(request).workflow_id, TIMEOUT_SECONDS))

    async def _abandonment(self, task: steps.Admit) -> Decision | None:
        """A reset drops Temporal's Cancel from the history, but not from the record."""
        with suppress(DatabaseUnavailable):
            stored = await self._context.database.part(RecordReader).for_reference(task.reference)
            for decision in stored.record.decisions if stored else ():
                if decision.applied and decision.signal is Signal.ABANDON:
                    return decision.model_copy(update={"attempt": None})
        return None

    async def _remembered(self, request: Request, plan: Plan) -> FirstUse | None:
        """The key's first use, if the database has one. It also completes the plan."""
        is_urgent = request.priority is Priority.CRITICAL
        timeout = URGENT_TIMEOUT_SECONDS if is_urgent else TIMEOUT_SECONDS
        data_key = await self._context.data_key(timeout)
        plan.address_hash = data_key.address_hash(request.channel, request.to)
        used = await self._context.database.part(UsedKeys).find(this_workflow_id(), timeout)
        if used is None:
            return None
        run_id = first_run_id(used.reference)
        return FirstUse(run_id=run_id, fingerprint=used.fingerprint, state=used.state)

    async def _repeat(
        self, first: FirstUse, admitted: facts.Admitted, fingerprint: Fingerprint
    ) -> facts.AdmitResult:
        if fingerprint.conflicts_with(first.fingerprint):
            problem = KeyConflict.problem
            return facts.Invalid(
                error="KeyConflict", field="key", problem=problem, original_run_id=first.run_id
            )
        metrics.REFUSED_REQUESTS.labels("duplicate").inc()
        state = first.state or await self._last_shown_state(first.run_id)
        original = Original(run_id=first.run_id, state=State(state) if state else None)
        return facts.Admitted(plan=admitted.plan, original=original)

    async def _last_shown_state(self, run_id: str) -> str | None:
        """For a run that never reached `close`, such as a terminated one."""
        handle = self._context.temporal.get_workflow_handle(this_workflow_id(), run_id=run_id)
        with suppress(RPCError):
            return (await handle.describe()).typed_search_attributes.get(visibility.STATE)
        return None

    async def keep(self, task: steps.Admit, admitted: facts.Admitted) -> bool:
        """Write the key to the database, and say whether the first call may go ahead.

        It comes before the first call, as a run that is terminated during it writes no record.
        """
        keys = self._context.database.part(UsedKeys)
        written = asyncio.create_task(_succeeds(keys.keep_one(_key(task, admitted.plan))))
        self._writes.add(written)
        written.add_done_callback(self._writes.discard)
        if admitted.plan.priority is Priority.CRITICAL:  # a login code waits for no write
            return True
        admitted.key_saved = await written
        return admitted.key_saved

    async def was_taken_by(self, task: steps.Admit, refusal: facts.Invalid) -> bool:
        """Whether the lost task took the key. A message that it may have sent is never refused."""
        with suppress(DatabaseUnavailable):
            keys = self._context.database.part(UsedKeys)
            used = await keys.find(this_workflow_id(), TIMEOUT_SECONDS)
            if used and used.reference == task.reference:
                return True
        return refusal.original_run_id == first_run_id(task.reference)

    async def is_used(self, request: Request, plan: Plan) -> bool:
        recent = await self._context.store.used_keys.first_run_id(this_workflow_id())
        return bool(recent or await self._remembered(request, plan))


async def _succeeds(write: Awaitable[None]) -> bool:
    with suppress(DatabaseUnavailable):
        await write
        return True
    return False


def _is_own(use: FirstUse | None, task: steps.Admit) -> bool:
    return use is not None and use.run_id == first_run_id(task.reference)


def _key(task: steps.Admit, plan: Plan) -> UsedKey:
    return UsedKey(
        workflow_id=this_workflow_id(),
        reference=task.reference,
        fingerprint=plan.fingerprint,
        used_at=task.started_at,
    )


def _recipient_cap(plan: Plan, to_hashes: list[str], settings: Settings) -> CapCheck | None:
    cap = settings.recipient_cap
    if not cap or plan.channel not in cap.channels:
        return None
    # Counted per priority, so that a runaway bulk job cannot park a login code.
    subjects = [f"{to}:{plan.channel}:{plan.priority}" for to in to_hashes]
    return CapCheck(subjects=subjects, count=cap.count, per_ms=int(cap.per * 1000))
