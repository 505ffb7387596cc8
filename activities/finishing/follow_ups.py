"""Notifications that follow from another: its fallback, and confirmations to its caller."""

import structlog
from temporalio import activity
from temporalio.common import RawValue

from activities import metrics
from activities.admission.fallback_request import fallback_of
from activities.admission.prepare import check_whole
from activities.admission.reading import NotRead, read_request
from activities.context import Context
from activities.database.connection import DATABASE_DOWN, DatabaseUnavailable
from activities.finishing.confirmations import confirm
from onceward import InvalidRequest, KeyConflict, NoAnswer, Unavailable
from workflows.lifecycle import facts, steps

log = structlog.get_logger()


class FollowUps:
    def __init__(self, context: Context) -> None:
        self._context = context

    @activity.defn
    async def start_fallback(
        self, task: steps.StartFallback, argument: RawValue
    ) -> facts.ChoreResult:
        config = self._context.config
        try:
            request = await read_request(self._context, argument, config.codec, rendered=False)
        except NotRead as error:
            return error.blocked
        fallback = fallback_of(request, task.deadline)
        try:
            check_whole(fallback, config)
            await self._context.submit(fallback)
        except InvalidRequest as error:  # it is tried again, as the settings may be put right
            _report_no_fallback(reason := f"the settings have changed: {error}")
            return facts.Blocked(code=facts.HoldCode.SETTINGS, reason=reason)
        except (NoAnswer, Unavailable) as error:
            return facts.Blocked(code=facts.HoldCode.TEMPORAL, reason=str(error))
        except KeyConflict:
            _report_no_fallback(problem := f"{fallback.workflow_id} is in use for other content")
            return facts.NoFallback(problem=problem)
        return facts.Done(workflow_id=fallback.workflow_id)

    @activity.defn
    async def confirm(self, task: steps.Confirm, _: RawValue) -> facts.ChoreResult:
        try:
            await confirm(self._context, task.record)
        except DatabaseUnavailable:
            return DATABASE_DOWN
        return facts.Done()


def _report_no_fallback(cause: str) -> None:
    metrics.FAILED_FALLBACKS.inc()
    log.error("a fallback was not started", cause=cause)
