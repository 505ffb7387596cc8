"""The `admit` activity: check the request, settle its plan, and take its key."""

from collections.abc import Sequence
from contextlib import suppress
from datetime import datetime, timedelta

import structlog
from temporalio import activity
from temporalio.common import RawValue
from temporalio.service import RPCError

from activities import metrics
from activities.admission.encryption import check_encrypted
from activities.admission.fingerprint import Fingerprint
from activities.admission.hand_over import Checked, HandOver
from activities.admission.lost_task import lost_task_at
from activities.admission.prepare import Prepared, check_horizon, check_whole
from activities.admission.reading import NotRead, read_payload
from activities.admission.refusal import record_refusal
from activities.attachments.checks import check_files
from activities.attachments.contract import StoreDown
from activities.attachments.files import has_files, held_for
from activities.context import Context, first_run_id, this_run_id, this_workflow_id
from activities.database.connection import (
    DATABASE_DOWN,
    TIMEOUT_SECONDS,
    URGENT_TIMEOUT_SECONDS,
    DatabaseUnavailable,
)
from activities.database.used_keys import UsedKey, UsedKeys
from activities.privacy.masking import mask_address
from activities.privacy.sealing import as_text
from activities.settings.loaded import LoadedSettings
from activities.settings.model import Settings
from activities.store.connection import REDIS_DOWN, UNAVAILABLE
from activities.store.used_keys import CapCheck, FirstUse
from activities.unsubscribe.key import key_for_link
from activities.unsubscribe.links import topic_of
from onceward import visibility
from onceward.codec import Codec
from onceward.content import TemplateContent
from onceward.errors import InvalidRequest, KeyConflict, MissingKey, Undecryptable
from onceward.history import open_request
from onceward.record import Original, State
from onceward.request import Priority, Request, same_channel_fallback_id
from workflows.lifecycle import facts, steps, timing
from workflows.lifecycle.plan import LIFECYCLE_VERSION, Plan
from workflows.request_copy import SMALL_BYTES

log = structlog.get_logger()
_LONGEST_FIRST_CALL_SECONDS = 30
"""The record is written after the first call, and must be under a minute behind."""


def series(request: Request, to_hashes: Sequence[str]) -> list[str]:
    """Names the notifications that replace one another, under each hash of the address."""
    label = request.supersedes
    return [f"{to}:{request.source}:{request.channel}:{label}" for to in to_hashes if label]


class Admission:
    def __init__(self, context: Context, hand_over: HandOver) -> None:
        self._context, self._hand_over = context, hand_over

    @activity.defn
    async def admit(self, task: steps.Admit, argument: RawValue) -> facts.AdmitResult:
        lost_at = await lost_task_at(self._context, task)
        result = await self._admit(task, argument, lost_at)
        if isinstance(result, facts.Invalid):
            if lost_at and await self._was_admitted(task, result):
                reason = f"the settings have changed: {result.field}: {result.problem}"
                result = facts.Blocked(code=facts.HoldCode.SETTINGS, reason=reason)
            else:
                return await record_refusal(self._context, task, argument, result)
        if isinstance(result, facts.Blocked):
            return result.model_copy(update={"lost_task_at": lost_at})
        return result

    async def _admit(
        self, task: steps.Admit, argument: RawValue, lost_at: datetime | None
    ) -> facts.AdmitResult:
        config = self._context.config
        try:
            if task.arguments != 1:
                raise InvalidRequest("request", f"must be one JSON argument, not {task.arguments}")
            payload = await read_payload(self._context, argument)
            request = open_request(payload, config.codec)
            _check_start(request)
            await check_encrypted(self._context, payload, request.source)
            is_template = isinstance(request.content, TemplateContent)
            data_key, lacks_link = None, False
            if is_template and topic_of(request, config.settings):
                try:
                    data_key = await key_for_link(self._context, request.priority)
                except DatabaseUnavailable:  # it is still checked, and its plan gives it a deadline
                    lacks_link = True
            prepared = check_whole(request, config, data_key)
            fingerprint = Fingerprint(request, prepared.request, prepared.sender, config.codec)
            plan = _plan(prepared, config, task.started_at, fingerprint.to_store)
            due_at_once = _is_due_at_once(request, task)
            admitted = facts.Admitted(plan=plan, lost_task_at=lost_at if due_at_once else None)
            if lacks_link:
                return _held(admitted, DATABASE_DOWN)
            if blocked := await self._mark_files(prepared, plan, config):
                return _held(admitted, blocked)
            if is_template:
                _add_rendering(admitted, request, prepared.request, config.codec)
        except NotRead as error:
            return error.blocked
        except MissingKey as error:
            log.warning("cannot read a request", cause=str(error))
            return facts.Blocked(code=facts.HoldCode.MISSING_KEY, reason=str(error))
        except Undecryptable as error:
            return await self._refuse(InvalidRequest("request", str(error)))
        except InvalidRequest as error:
            return await self._refuse(error)
        try:
            result = await self._take_key(task, prepared.request, admitted, fingerprint)
        except UNAVAILABLE:
            return _held(admitted, REDIS_DOWN)
        if (
            result is admitted
            and task.in_first_task
            and not (admitted.park or admitted.lost_task_at)
            and due_at_once
            and _suits_a_workflow_task(plan, prepared, config, is_template=is_template)
            and await self._key_is_kept(task, plan)
        ):
            admitted.call_now = True
            self._hand_over.leave(this_run_id(), Checked(prepared, config))
        return result

    async def _key_is_kept(self, task: steps.Admit, plan: Plan) -> bool:
        """Before the call, as a run that is terminated during it never writes its record."""
        if plan.priority is Priority.CRITICAL:  # a login code waits for no write
            return True
        key = UsedKey(
            workflow_id=this_workflow_id(),
            reference=task.reference,
            fingerprint=plan.fingerprint,
            used_at=task.started_at,
        )
        try:
            await self._context.database.part(UsedKeys).keep_one(key)
        except DatabaseUnavailable:
            return False
        return True

    async def _was_admitted(self, task: steps.Admit, refusal: facts.Invalid) -> bool:
        """Whether the lost task took the key. A message that it may have sent is never refused."""
        with suppress(DatabaseUnavailable):
            keys = self._context.database.part(UsedKeys)
            used = await keys.find(this_workflow_id(), TIMEOUT_SECONDS)
            if used and used.reference == task.reference:
                return True
        return refusal.original_run_id == first_run_id(task.reference)

    async def _mark_files(
        self, prepared: Prepared, plan: Plan, config: LoadedSettings
    ) -> facts.Blocked | None:
        """Completes the plan. Raises `InvalidRequest` for attachments that cannot be sent."""
        if has_files(prepared.request.content):
            plan.has_files, plan.call_timeout = True, plan.call_timeout + timing.FILE_SECONDS
        try:
            able, plan.files = await check_files(prepared, config)
            plan.provider = next(iter(able.from_by_provider))
        except StoreDown as error:
            return held_for(error)
        except InvalidRequest:
            # A caller may delete a file that was sent, and a repeat is still a duplicate.
            try:
                recent = await self._context.store.used_keys.first_run_id(this_workflow_id())
                if recent or await self._remembered(prepared.request, plan):
                    return None
            except DatabaseUnavailable:
                return DATABASE_DOWN
            except UNAVAILABLE:
                return REDIS_DOWN
            raise
        return None

    async def _take_key(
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
        except DatabaseUnavailable:  # a login code cannot wait, and Redis knows the recent keys
            remembered, may_take = None, request.priority is Priority.CRITICAL
        taken = await self._context.store.used_keys.take(
            this_workflow_id(),
            first_run_id(task.reference),
            plan.fingerprint,
            started_at=task.started_at,
            keep_until=timing.keep_until(plan.deadline, plan.track_for),
            series=series(request, to_hashes),
            cap=_recipient_cap(plan, to_hashes, config.settings),
            remembered=remembered,
            may_take=may_take,
            after_lost_task=bool(admitted.lost_task_at),
        )
        # A task took the key and left no trace: one of an earlier run with this reference, or one
        # that Temporal kept only in memory, as it does for an update during a start delay.
        if taken.again and not task.is_retry and _is_due_at_once(request, task):
            admitted.lost_task_at = admitted.lost_task_at or task.started_at
        if first := taken.first:
            if remembered and remembered.run_id == first.run_id:
                first.state = first.state or remembered.state
            return await self._repeat(first, admitted, fingerprint)
        if not may_take:
            return _held(admitted, DATABASE_DOWN)
        if older := taken.older:
            with suppress(RPCError):  # its claim would be refused anyway
                newer = facts.Superseded(by=this_workflow_id())
                await self._context.signal(older, "supersede", newer)
        if taken.capped or request.require_approval:
            admitted.park = "require_approval" if request.require_approval else "recipient_cap"
        return admitted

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

    async def _refuse(self, error: InvalidRequest) -> facts.Invalid:
        log.warning("refused a request", field=error.field, problem=error.problem)
        refusal = facts.Invalid(error="InvalidRequest", field=error.field, problem=error.problem)
        with suppress(*UNAVAILABLE):  # lets readers get past this run to an earlier, good one
            used_keys = self._context.store.used_keys
            refusal.original_run_id = await used_keys.first_run_id(this_workflow_id())
        return refusal


def _held(admitted: facts.Admitted, blocked: facts.Blocked) -> facts.Admitted:
    """Without the rendering, or the history would gain a copy of it with every try."""
    return facts.Admitted(plan=admitted.plan, blocked=blocked, lost_task_at=admitted.lost_task_at)


def _is_due_at_once(request: Request, task: steps.Admit) -> bool:
    """Only then can a first workflow task call. No setting has a say, so every task agrees."""
    is_due = (request.send_at or task.started_at) <= task.started_at
    return is_due and not request.require_approval and not has_files(request.content)


def _suits_a_workflow_task(
    plan: Plan, prepared: Prepared, config: LoadedSettings, *, is_template: bool
) -> bool:
    adapters = [config.adapters[name] for name in prepared.from_by_provider]
    # A lost task loses its rendering, and a log that is searched by text needs that very text.
    needs_rendering = is_template and any(one.capabilities.lookup == "text" for one in adapters)
    return plan.call_timeout <= _LONGEST_FIRST_CALL_SECONDS and not needs_rendering


def _add_rendering(
    admitted: facts.Admitted, request: Request, rendered: Request, codec: Codec
) -> None:
    """A large request's other parts, such as attachments, are in the history already."""
    whole = codec.seal(rendered.to_json())
    if whole.ByteSize() <= SMALL_BYTES:
        admitted.rendered = as_text(whole)
    else:
        given = set(request.content.model_extra or ())
        fields = rendered.content.model_dump_json(exclude=given, exclude_defaults=True)
        admitted.rendered_fields = as_text(codec.seal(fields.encode()))


def _recipient_cap(plan: Plan, to_hashes: list[str], settings: Settings) -> CapCheck | None:
    cap = settings.recipient_cap
    if not cap or plan.channel not in cap.channels:
        return None
    # Counted per priority, so that a runaway bulk job cannot park a login code.
    subjects = [f"{to}:{plan.channel}:{plan.priority}" for to in to_hashes]
    return CapCheck(subjects=subjects, count=cap.count, per_ms=int(cap.per * 1000))


def _check_start(request: Request) -> None:
    as_fallback = same_channel_fallback_id(request.source, request.channel, request.key)
    if this_workflow_id() not in (request.workflow_id, as_fallback):
        raise InvalidRequest("workflow id", f"must be source:channel:key, so {request.workflow_id}")
    if activity.info().task_queue != (queue := request.priority.task_queue):
        raise InvalidRequest(
            "priority", f"is {request.priority}, so the task queue must be {queue}"
        )


def _plan(
    prepared: Prepared, config: LoadedSettings, started_at: datetime, fingerprint: str
) -> Plan:
    request, settings = prepared.request, config.settings
    defaults = settings.priorities[request.priority]
    check_horizon(request, started_at)
    lifetime = timedelta(seconds=defaults.expires_after)
    source = settings.sources.get(request.source)
    return Plan(
        version=LIFECYCLE_VERSION,
        source=request.source,
        key=request.key,
        channel=request.channel,
        priority=request.priority,
        purpose=request.purpose,
        sender=prepared.sender,
        provider=next(iter(prepared.from_by_provider)),
        to=mask_address(request.channel, request.to),
        to_digest=config.address_hashes(request.channel, request.to)[0],
        fingerprint=fingerprint,
        send_at=request.send_at,
        deadline=request.expires_at or (request.send_at or started_at) + lifetime,
        track_for=defaults.track_for if request.track_for is None else request.track_for,
        call_timeout=max(settings.providers[name].timeout for name in prepared.from_by_provider),
        batch=request.batch,
        customer=request.customer,
        has_fallback=request.fallback is not None,
        fallback_after=request.fallback.after if request.fallback else None,
        confirm_states=source.states_to_confirm if source else [],
    )
