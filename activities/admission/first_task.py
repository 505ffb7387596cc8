"""Whether a run's first workflow task may make the first call, and whether a lost one may have."""

from datetime import UTC, datetime

from temporalio.service import RPCError

from activities.admission.prepare import Prepared
from activities.attachments.files import has_files
from activities.context import Context, this_run_id, this_workflow_id
from activities.settings.loaded import LoadedSettings
from onceward.request import Request
from workflows.lifecycle import timing
from workflows.lifecycle.plan import Plan
from workflows.lifecycle.steps import Admit

_FIRST_TASK_EVENT = 3


def is_due_at_once(request: Request, task: Admit) -> bool:
    """Only then can a first workflow task call. No setting has a say, so every task agrees."""
    is_due = (request.send_at or task.started_at) <= task.started_at
    return is_due and not request.require_approval and not has_files(request.content)


def suits_a_workflow_task(
    plan: Plan, prepared: Prepared, config: LoadedSettings, *, is_template: bool
) -> bool:
    adapters = [config.adapters[name] for name in prepared.from_by_provider]
    # A lost task loses its rendering, and a log that is searched by text needs that very text.
    needs_rendering = is_template and any(one.capabilities.lookup == "text" for one in adapters)
    return plan.call_timeout <= timing.LONGEST_FIRST_CALL_SECONDS and not needs_rendering


async def lost_task_at(context: Context, task: Admit) -> datetime | None:
    """When it began. None if the history is long for a harmless reason, such as an early signal."""
    if task.in_first_task or task.is_retry:
        return task.lost_task_at
    run = context.temporal.get_workflow_handle(this_workflow_id(), run_id=this_run_id())
    try:
        async for event in run.fetch_history_events(page_size=_FIRST_TASK_EVENT):
            if event.event_id == _FIRST_TASK_EVENT:
                began = event.HasField("workflow_task_started_event_attributes")
                return event.event_time.ToDatetime(UTC) if began else None
    except RPCError:
        pass
    return task.started_at
