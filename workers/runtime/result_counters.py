"""Counts results where they all pass: notifications that close, and tries that are stuck."""

from typing import Any

from temporalio import workflow
from temporalio.worker import (
    ActivityInboundInterceptor,
    ExecuteActivityInput,
    ExecuteWorkflowInput,
    Interceptor,
    WorkflowInboundInterceptor,
)

from activities import metrics
from onceward.record import Record, State
from workflows.lifecycle.facts import Admitted, Blocked


class _Closes(WorkflowInboundInterceptor):
    async def execute_workflow(self, input: ExecuteWorkflowInput) -> Any:  # noqa: A002
        result = await super().execute_workflow(input)
        is_new = isinstance(result, Record) and not workflow.unsafe.is_replaying()
        if is_new and result.state is not State.DUPLICATE:
            metrics.CLOSED.labels(result.state).inc()
        return result


class _StuckTries(ActivityInboundInterceptor):
    async def execute_activity(self, input: ExecuteActivityInput) -> Any:  # noqa: A002
        result = await super().execute_activity(input)
        blocked = result.blocked if isinstance(result, Admitted) else result
        if isinstance(blocked, Blocked) and blocked.code in metrics.STUCK_CODES:
            metrics.STUCK_TRIES.labels(blocked.code).inc()
        return result


class ResultCounters(Interceptor):
    def workflow_interceptor_class(self, _: object) -> type[WorkflowInboundInterceptor]:
        return _Closes

    def intercept_activity(self, next: ActivityInboundInterceptor) -> ActivityInboundInterceptor:  # noqa: A002
        return _StuckTries(next)
