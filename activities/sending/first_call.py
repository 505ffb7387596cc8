"""Goes on from admission to the first call and the record, all in one local activity.

Each further activity would add a tenth to a worker's cost. The steps come from a lifecycle of this
module's own, and the workflow's lifecycle reaches the same state from the result.
"""

import asyncio
import random
import time
from collections import defaultdict
from contextlib import suppress
from datetime import timedelta

from temporalio import activity
from temporalio.common import RawValue

from activities.context import Context, this_workflow_id
from activities.database.record_changes import revision_at
from activities.finishing.saving import RecordSaver
from activities.sending.dispatch import Dispatcher
from activities.sending.loading import Checked
from onceward.record import Record
from workflows.lifecycle import facts, steps
from workflows.lifecycle.machine import Lifecycle

FIRST_CALLS_AT_ONCE = 128
"""For each task queue. Each holds a workflow task's slot, of which a worker has more."""


class FirstCaller:
    def __init__(self, context: Context, dispatcher: Dispatcher) -> None:
        self._dispatcher, self._saver = dispatcher, RecordSaver(context)
        self._under_way: defaultdict[str, set[asyncio.Task[object]]] = defaultdict(set)

    async def call(
        self,
        task: steps.Admit,
        argument: RawValue,
        admitted: facts.Admitted,
        checked: Checked,
        began: float,
    ) -> facts.FirstCallMade | None:
        """None if the call is left to a regular dispatch. `began` is the activity's own start."""
        under_way = self._under_way[activity.info().task_queue]
        if len(under_way) >= FIRST_CALLS_AT_ONCE:
            return None
        record = Record(
            workflow_id=this_workflow_id(), reference=task.reference, started_at=task.started_at
        )
        life = Lifecycle(record, random.random, lambda _: None)
        step = life.first_call(task, admitted)
        under_way.add(call := asyncio.create_task(self._dispatcher.first_call(step, checked)))
        call.add_done_callback(under_way.discard)
        # The SDK cancels this activity if its task is lost. The answer must still reach Redis.
        if (result := await asyncio.shield(call)) is None:
            return None
        now = task.scheduled_at + timedelta(seconds=time.monotonic() - began)
        made = facts.FirstCallMade(result=result, ended_at=now)
        with suppress(Exception):  # the workflow then writes the record itself
            life.finished(step, result, now)
            if save := life.save_due(now):
                # This worker may have lost the task, so any other write must outrank this one.
                save.revision = revision_at(task.scheduled_at)
                saved = await self._saver.save_record(save, argument)
                made.record_saved = isinstance(saved, facts.Done)
        return made
