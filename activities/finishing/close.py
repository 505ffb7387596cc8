"""Ends a run with no accepted call: keeps its key, and looks for calls that a reset has hidden."""

from temporalio import activity
from temporalio.common import RawValue

from activities.context import Context, first_run_id, this_run_id, this_workflow_id
from activities.sending.hidden_calls import before_the_reset, recorded_call
from activities.store.connection import REDIS_DOWN, UNAVAILABLE
from workflows.lifecycle import facts, steps
from workflows.lifecycle.timing import KEPT_PAST_CLOSE


class Closer:
    def __init__(self, context: Context) -> None:
        self._context = context

    @activity.defn
    async def close(self, task: steps.Close, _: RawValue) -> facts.CloseResult:
        try:
            claims = await self._context.store.used_keys.close(
                this_workflow_id(), first_run_id(task.reference), task, KEPT_PAST_CLOSE
            )
        except UNAVAILABLE:
            return REDIS_DOWN
        # This run knows how each of its own dispatches ended, so its open claims were never used.
        calls = (
            claim.as_call(number)
            for number, claim in enumerate(claims, task.calls_seen + 1)
            if claim.open_for != this_run_id()
        )
        if unseen := [called for called in calls if called]:
            return facts.Closed(unseen=unseen)
        stored = await before_the_reset(self._context, task.reference)
        hidden = recorded_call(stored, task.calls_seen + 1)
        return facts.Closed(unseen=[hidden] if hidden else [])
