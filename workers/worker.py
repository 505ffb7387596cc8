"""A worker: the Temporal workers for its queues, and the background chores."""

import asyncio
import traceback
from collections.abc import AsyncIterator, Callable, Collection
from contextlib import asynccontextmanager, suppress
from datetime import timedelta
from typing import Any

import structlog
from temporalio.exceptions import ApplicationError
from temporalio.worker import (
    ActivityInboundInterceptor,
    ExecuteActivityInput,
    Interceptor,
    UnsandboxedWorkflowRunner,
    Worker,
)

from activities.admission.admit import Admission
from activities.background import supervised
from activities.context import Context
from activities.database.connection import DatabaseUnavailable
from activities.events.forwarder import Forwarder
from activities.finishing.close import Closer
from activities.finishing.follow_ups import FollowUps
from activities.finishing.saving import RecordSaver
from activities.holds.rebuild import Rebuilder
from activities.holds.release import Releaser
from activities.lookups.reconcile import Reconciler
from activities.providers.contract import LONGEST_TIMEOUT
from activities.sending.dispatch import Dispatcher
from activities.sending.first_call import FIRST_CALLS_AT_ONCE, FirstCaller
from activities.store.connection import UNAVAILABLE
from onceward.request import Priority
from workers.control_starter import ControlStarter
from workers.operations.search_attributes import require_attributes
from workers.runtime.memory import LeanRunner
from workers.runtime.result_counters import ResultCounters
from workers.runtime.upkeep import upkeep_jobs
from workflows.control import CONTROL_QUEUE, CONTROL_WORKFLOWS
from workflows.lifecycle.timing import DISPATCH_MARGIN_SECONDS
from workflows.notification import Notification

log = structlog.get_logger()

_SPARE_SLOTS = 72


class _HideErrorTexts(ActivityInboundInterceptor):
    """An unexpected error's text may quote a request, and would stay in history for good."""

    async def execute_activity(self, input: ExecuteActivityInput) -> Any:  # noqa: A002
        try:
            return await super().execute_activity(input)
        except Exception as error:
            cause, where = type(error).__name__, traceback.format_tb(error.__traceback__)
        log.error("an activity failed", cause=cause, traceback="".join(where))
        raise ApplicationError("see the worker's log", type=cause)


class _Privacy(Interceptor):
    def intercept_activity(self, next: ActivityInboundInterceptor) -> ActivityInboundInterceptor:  # noqa: A002
        return _HideErrorTexts(next)


@asynccontextmanager
async def run_worker(
    context: Context, priorities: Collection[Priority] = tuple(Priority)
) -> AsyncIterator[asyncio.Future[Any]]:
    """Work until the block ends, then let calls in flight finish.

    Yields a future that fails if a worker crashes.
    """
    await require_attributes(context.temporal)
    starter = ControlStarter(context)
    with suppress(DatabaseUnavailable):
        await context.check_keys(context.config)
    with suppress(*UNAVAILABLE):
        await starter.rebuild_if_needed()
    await starter.learn_pauses()
    workers = _workers(context, priorities)
    async with supervised(starter.run, Forwarder(context).run, *upkeep_jobs(context)):
        running = asyncio.gather(*(worker.run() for worker in workers))
        await asyncio.sleep(0)
        try:
            yield running
        finally:
            await asyncio.gather(*(worker.shutdown() for worker in workers))
            await running


def _workers(context: Context, priorities: Collection[Priority]) -> list[Worker]:
    dispatcher = Dispatcher(context)
    follow_ups, reconciler, releaser = FollowUps(context), Reconciler(context), Releaser(context)
    steps: list[Callable[..., Any]] = [
        Admission(context, FirstCaller(context, dispatcher)).admit,
        dispatcher.check_hold,
        dispatcher.dispatch,
        dispatcher.withdraw,
        dispatcher.recover,
        reconciler.ask_lookup,
        follow_ups.start_fallback,
        follow_ups.confirm,
        Closer(context).close,
        RecordSaver(context).save_record,
    ]
    providers = context.config.settings.providers.values()
    shared: dict[str, Any] = {
        "interceptors": [_Privacy(), ResultCounters()],
        # Not today's timeouts, which a reload can raise. It stops as soon as its calls have ended.
        "graceful_shutdown_timeout": timedelta(seconds=LONGEST_TIMEOUT + DISPATCH_MARGIN_SECONDS),
        # More than all providers' slots and their waiters, so that only those limit the calls.
        "max_concurrent_activities": 1000 + 3 * sum(provider.concurrency for provider in providers),
    }
    # No sandbox, as it costs more than the workflow itself. The tests replay histories inside it.
    control = Worker(
        context.temporal,
        task_queue=CONTROL_QUEUE,
        workflows=CONTROL_WORKFLOWS,
        workflow_runner=UnsandboxedWorkflowRunner(),
        activities=[releaser.release, Rebuilder(context).rebuild, reconciler.reconcile],
        sticky_queue_schedule_to_start_timeout=_wait_for_dead_worker(Priority.NORMAL),
        max_concurrent_workflow_task_polls=2,
        max_concurrent_activity_task_polls=1,
        **shared,
    )
    return [control] + [
        Worker(
            context.temporal,
            task_queue=priority.task_queue,
            workflows=[Notification],
            workflow_runner=LeanRunner(),
            activities=steps,
            # Most tasks are first tasks, which only the pollers that are not sticky can get.
            max_concurrent_workflow_task_polls=10,
            nonsticky_to_sticky_poll_ratio=0.6,
            # However many first calls hang, other notifications' tasks find a slot.
            max_concurrent_workflow_tasks=FIRST_CALLS_AT_ONCE + _SPARE_SLOTS,
            max_concurrent_local_activities=2 * (FIRST_CALLS_AT_ONCE + _SPARE_SLOTS),
            sticky_queue_schedule_to_start_timeout=_wait_for_dead_worker(priority),
            **shared,
        )
        for priority in dict.fromkeys(priorities)
    ]


def _wait_for_dead_worker(priority: Priority) -> timedelta:
    """Before another takes its workflow. Too short a wait makes a busy worker replay histories."""
    return timedelta(seconds=1 if priority is Priority.CRITICAL else 5)
