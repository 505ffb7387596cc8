"""Counts the notifications that close. Most do so without any activity that could count them."""

from typing import Any

from temporalio import workflow
from temporalio.worker import ExecuteWorkflowInput, Interceptor, WorkflowInboundInterceptor

from activities import metrics
from onceward.record import Record, State


class _Count(WorkflowInboundInterceptor):
    async def execute_workflow(self, input: ExecuteWorkflowInput) -> Any:  # noqa: A002
        result = await super().execute_workflow(input)
        is_new = isinstance(result, Record) and not workflow.unsafe.is_replaying()
        if is_new and result.state is not State.DUPLICATE:
            metrics.CLOSED.labels(result.state).inc()
        return result


class CloseCounter(Interceptor):
    def workflow_interceptor_class(self, _: object) -> type[WorkflowInboundInterceptor]:
        return _Count
