"""Runs that Temporal ended before a workflow task completed, so that no worker can be asked."""

from temporalio.api.taskqueue.v1 import TaskQueue
from temporalio.api.workflowservice.v1 import PollWorkflowTaskQueueRequest

from tests.support.operating import cli
from tests.support.world import id_of


async def test_the_record_is_bare_and_has_doubt_only_if_a_worker_had_the_task(world):
    await world.prepare()
    client = world.client
    taken, untouched = world.request(), world.request(priority="bulk")
    runs = [(await client.submit(one)).run_id for one in (taken, untouched)]
    poll = PollWorkflowTaskQueueRequest(
        namespace=client.temporal.namespace, task_queue=TaskQueue(name="onceward-normal")
    )
    await client.temporal.workflow_service.poll_workflow_task_queue(poll)

    for request, run_id, maybe_sent in zip((taken, untouched), runs, (True, False), strict=True):
        await world.handle(request).terminate()
        for record in (await client.status(id_of(request)), await client.outcome(id_of(request))):
            assert (record.interrupted, record.maybe_sent) == ("terminated", maybe_sent)
            assert (record.run_id, record.reference) == (run_id, run_id.replace("-", ""))
        decision = await client.abandon(id_of(request), by="ana")
        assert (decision.applied, decision.cause) == (False, "it has closed as terminated")
        assert "terminated" in (await cli(world, "show", id_of(request))).out
