"""The `admit` activity: check the request, take its key, and go on to the first call."""

import time
from contextlib import suppress
from datetime import datetime

import structlog
from temporalio import activity
from temporalio.common import RawValue

from activities.admission.encryption import check_encrypted
from activities.admission.fingerprint import Fingerprint
from activities.admission.first_task import is_due_at_once, lost_task_at, suits_a_workflow_task
from activities.admission.key_use import KeyUse
from activities.admission.planning import add_rendering, plan_for
from activities.admission.prepare import Prepared, check_whole
from activities.admission.reading import NotRead, read_payload
from activities.admission.refusal import record_refusal
from activities.attachments.checks import check_files, upload_seconds
from activities.attachments.contract import StoreDown
from activities.attachments.files import held_for
from activities.context import Context, this_workflow_id
from activities.database.connection import (
    DATABASE_DOWN,
    DatabaseUnavailable,
)
from activities.sending.first_call import FirstCaller
from activities.sending.loading import Checked
from activities.settings.loaded import LoadedSettings
from activities.store.connection import REDIS_DOWN, UNAVAILABLE
from activities.unsubscribe.key import key_for_link
from activities.unsubscribe.links import topic_of
from onceward.content import TemplateContent
from onceward.errors import InvalidRequest, MissingKey, Undecryptable
from onceward.history import open_request
from onceward.request import Request, same_channel_fallback_id
from workflows.lifecycle import facts, steps
from workflows.lifecycle.plan import Plan
from workflows.lifecycle.timing import FILE_SECONDS

log = structlog.get_logger()


class Admission:
    def __init__(self, context: Context, first_caller: FirstCaller) -> None:
        self._context, self._first_caller = context, first_caller
        self._keys = KeyUse(context)

    @activity.defn
    async def admit(self, task: steps.Admit, argument: RawValue) -> facts.AdmitResult:
        task.in_first_task &= activity.info().attempt == 1
        lost_at = await lost_task_at(self._context, task)
        result = await self._admit(task, argument, lost_at)
        if isinstance(result, facts.Invalid):
            if lost_at and await self._keys.was_taken_by(task, result):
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
        config, began = self._context.config, time.monotonic()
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
            plan = plan_for(prepared, config, task, fingerprint.to_store)
            if isinstance(request.content, TemplateContent):
                plan.template = request.content.template
            due_at_once = is_due_at_once(request, task)
            admitted = facts.Admitted(plan=plan, lost_task_at=lost_at if due_at_once else None)
            if lacks_link:
                return admitted.held(DATABASE_DOWN)
            if blocked := await self._mark_files(prepared, plan, config):
                return admitted.held(blocked)
            if is_template:
                add_rendering(admitted, request, prepared.request, config.codec)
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
            result = await self._keys.take(task, prepared.request, admitted, fingerprint)
        except UNAVAILABLE:
            return admitted.held(REDIS_DOWN)
        if (
            result is admitted
            and task.in_first_task
            and not (admitted.park or admitted.lost_task_at or admitted.abandoned)
            and due_at_once
            and suits_a_workflow_task(plan, prepared, config, is_template=is_template)
            and await self._keys.keep(task, admitted)
        ):
            checked = Checked(prepared, config)
            admitted.first_call = await self._first_caller.call(
                task, argument, admitted, checked, began
            )
        return result

    async def _mark_files(
        self, prepared: Prepared, plan: Plan, config: LoadedSettings
    ) -> facts.Blocked | None:
        """Completes the plan. Raises `InvalidRequest` for attachments that cannot be sent."""
        try:
            able, plan.files = await check_files(prepared, config)
            plan.provider = next(iter(able.from_by_provider))
            if plan.files:  # with less time, the first dispatch would only ask for more
                plan.call_timeout += FILE_SECONDS + upload_seconds(able, plan.files)
        except StoreDown as error:
            return held_for(error)
        except InvalidRequest:
            # A caller may delete a file that was sent, and a repeat is still a duplicate.
            try:
                if await self._keys.is_used(prepared.request, plan):
                    return None
            except DatabaseUnavailable:
                return DATABASE_DOWN
            except UNAVAILABLE:
                return REDIS_DOWN
            raise
        return None

    async def _refuse(self, error: InvalidRequest) -> facts.Invalid:
        log.warning("refused a request", field=error.field, problem=error.problem)
        refusal = facts.Invalid(error="InvalidRequest", field=error.field, problem=error.problem)
        with suppress(*UNAVAILABLE):  # lets readers get past this run to an earlier, good one
            used_keys = self._context.store.used_keys
            refusal.original_run_id = await used_keys.first_run_id(this_workflow_id())
        return refusal


def _check_start(request: Request) -> None:
    as_fallback = same_channel_fallback_id(request.source, request.channel, request.key)
    if this_workflow_id() not in (request.workflow_id, as_fallback):
        raise InvalidRequest("workflow id", f"must be source:channel:key, so {request.workflow_id}")
    if activity.info().task_queue != (queue := request.priority.task_queue):
        raise InvalidRequest(
            "priority", f"is {request.priority}, so the task queue must be {queue}"
        )
