"""What a plain Temporal client, or an operator in the UI, can do to a run."""

import uuid

from temporalio.api.common.v1 import WorkflowExecution
from temporalio.api.enums.v1 import EventType
from temporalio.api.workflowservice.v1 import ResetWorkflowExecutionRequest

from tests.support.world import id_of


async def start_plainly(world, request, **options):
    return await world.client.temporal.start_workflow(
        "Notification",
        request,
        id=id_of(request),
        task_queue=f"onceward-{request.get('priority', 'normal')}",
        **options,
    )


async def reset(world, request, task=0, run_id=None):
    """To the first workflow task, as the UI offers, or to a later one."""
    run = world.client.temporal.get_workflow_handle(id_of(request), run_id=run_id)
    events = (await run.fetch_history()).events
    completed = EventType.EVENT_TYPE_WORKFLOW_TASK_COMPLETED
    temporal = world.client.temporal
    answer = await temporal.workflow_service.reset_workflow_execution(
        ResetWorkflowExecutionRequest(
            namespace=temporal.namespace,
            workflow_execution=WorkflowExecution(workflow_id=id_of(request), run_id=run_id),
            workflow_task_finish_event_id=[e.event_id for e in events if e.event_type == completed][
                task
            ],
            request_id=str(uuid.uuid4()),
        )
    )
    return temporal.get_workflow_handle(id_of(request), run_id=answer.run_id)
