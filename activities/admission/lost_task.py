"""Finds out whether a run's first workflow task was lost, as it may have made the first call."""

from datetime import UTC, datetime

from temporalio.api.enums.v1 import EventType
from temporalio.service import RPCError

from activities.context import Context, this_run_id, this_workflow_id
from workflows.lifecycle.steps import Admit

_EVENTS = 4
_ENDS_OF_A_LOST_TASK = (
    EventType.EVENT_TYPE_WORKFLOW_TASK_TIMED_OUT,
    EventType.EVENT_TYPE_WORKFLOW_TASK_FAILED,  # a reset leaves this too
)


async def lost_task_at(context: Context, task: Admit) -> datetime | None:
    """When it began. None if the history is long for a harmless reason, such as an early signal."""
    if task.in_first_task:
        return None
    run = context.temporal.get_workflow_handle(this_workflow_id(), run_id=this_run_id())
    events = []
    try:
        async for event in run.fetch_history_events(page_size=_EVENTS):
            events.append(event)
            if len(events) == _EVENTS:
                break
    except RPCError:
        return task.started_at
    # Signals that come during a task are written after its end, so that end is event 4.
    match events[2:]:
        case [start, end] if (
            start.event_type == EventType.EVENT_TYPE_WORKFLOW_TASK_STARTED
            and end.event_type in _ENDS_OF_A_LOST_TASK
        ):
            return start.event_time.ToDatetime(UTC)
    return None
