"""The `Notification` workflow. It runs the lifecycle's steps and feeds it what happens."""

import asyncio
from collections import deque
from collections.abc import Callable, Sequence
from datetime import datetime, timedelta
from typing import Any, cast

from temporalio import workflow
from temporalio.common import RawValue, RetryPolicy
from temporalio.exceptions import ActivityError, ApplicationError, FailureError

from onceward.record import UNDER_WAY, Decision, Record, Signal, State
from onceward.visibility import WORKFLOW_TYPE
from workflows.lifecycle import facts, steps
from workflows.lifecycle.decisions import read_decision
from workflows.lifecycle.machine import Lifecycle
from workflows.lifecycle.timing import DISPATCH_MARGIN_SECONDS, LONGEST_FIRST_CALL_SECONDS
from workflows.request_copy import RequestCopy
from workflows.resend_memo import resend_in_memo
from workflows.search_index import SearchIndex
from workflows.ui.metadata import serve_details
from workflows.ui.page import page, refusal_page
from workflows.ui.rows import Rows

_ONE_ATTEMPT = RetryPolicy(maximum_attempts=1)
_LOCAL_RETRIES = RetryPolicy(maximum_attempts=2)
_LOCAL_TIMEOUT = timedelta(seconds=20)
_FIRST_TIMEOUT = _LOCAL_TIMEOUT + timedelta(
    seconds=LONGEST_FIRST_CALL_SECONDS + DISPATCH_MARGIN_SECONDS
)
_PAYLOAD_HINT = 'Optional payload: {"by": "your name", "reason": "why"}'
_INTERNAL = "Sent by Onceward itself. "


def log_illegal_move(problem: str) -> None:
    """Failing the task would stop the notification, and the move is probably right."""
    workflow.logger.error("A change of state is not in the table: %s", problem)


def in_first_task() -> bool:
    """Whether this is the one time that the run's first workflow task is executed.

    Temporal stores that task's start, event 3, before a worker gets it. So a call made now is on
    record, and any later task sees a longer history or is replaying. The answer differs on replay:
    pass it to an activity, and never branch on it.
    """
    return workflow.info().get_current_history_length() == 3 and not workflow.unsafe.is_replaying()


@workflow.defn(name=WORKFLOW_TYPE)
class Notification:
    @workflow.init
    def __init__(self, *args: RawValue) -> None:
        info = workflow.info()
        self._record = Record(
            workflow_id=info.workflow_id,
            reference=info.first_execution_run_id.replace("-", ""),
            started_at=info.workflow_start_time,
            resend=resend_in_memo(),
        )
        self._life = Lifecycle(self._record, lambda: workflow.random().random(), log_illegal_move)
        self._argument_count = len(args)
        self._request = RequestCopy(args[0] if args else None)
        self._signals: deque[facts.Incoming] = deque()
        self._index = SearchIndex()
        self._shown = State.PENDING
        self._failure: ApplicationError | None = None
        self._timer: tuple[datetime, asyncio.Task[None]] | None = None
        self._clock = info.workflow_start_time
        self._cancel_seen = False
        self._refusal: facts.Invalid | None = None
        self._rows = Rows(self._life.run)
        serve_details(self._details)

    @workflow.run
    async def run(self, *args: RawValue) -> Record:
        # Admit before any signal, so that a decision meets the state that its sender expects.
        step: steps.Step = self._life.admission(self._now())
        while not isinstance(step, steps.Finish):
            if isinstance(step, steps.Wait):
                self._show()
                await self._wait(step)
            else:
                await self._run_task(step)
            self._pass_on_signals()
            step = self._life.next_step(self._now())
        self._show()
        await self._until(workflow.all_handlers_finished)
        self._pass_on_signals()
        return self._record

    async def _run_task(self, task: steps.Task) -> None:
        if isinstance(task, steps.Admit):
            task.arguments, task.in_first_task = self._argument_count, in_first_task()
        run = self._dispatch(task) if isinstance(task, steps.Dispatch) else self._run_locally(task)
        result = await run
        if isinstance(result, facts.Invalid):
            await self._fail(result)
        if isinstance(result, facts.Admitted):
            self._request.follow(result)
            self._clock = result.first_call.ended_at if result.first_call else self._clock
        self._life.finished(task, result, self._now())

    async def _dispatch(self, dispatch: steps.Dispatch) -> facts.Result:
        """A regular activity with one attempt, so that the history has it before it runs."""
        self._show()
        self._drop_timer()
        call = workflow.start_activity(
            dispatch.activity,
            args=[dispatch, self._request.argument_for(dispatch)],
            result_type=cast("type[Any]", dispatch.result_type),
            start_to_close_timeout=self._life.time_for_a_dispatch,
            retry_policy=_ONE_ATTEMPT,
            summary=self._rows.for_task(dispatch),
        )
        while not call.done():
            await self._until(lambda: call.done() or bool(self._signals))
            self._pass_on_signals()
            if not call.done() and (withdraw := self._life.withdrawal()):
                self._life.finished(withdraw, await self._run_locally(withdraw), self._now())
        try:
            return cast("facts.Result", call.result())
        except ActivityError:
            return facts.DispatchLost()

    async def _run_locally(self, task: steps.Task) -> facts.Result:
        """Any other step is a local activity that is safe to repeat."""
        first = task if isinstance(task, steps.Admit) and not task.is_retry else None
        handle = workflow.start_local_activity(
            task.activity,
            args=[task, self._request.argument_for(task)],
            result_type=task.result_type,
            start_to_close_timeout=_FIRST_TIMEOUT if first else _LOCAL_TIMEOUT,
            retry_policy=_LOCAL_RETRIES,
            summary=self._rows.for_task(task),
        )
        await self._until(handle.done)
        try:
            return cast("facts.Result", handle.result())
        except FailureError:
            return facts.Blocked(
                code=facts.HoldCode.WORKER_ERROR,
                reason=f"{task.activity} failed on a worker",
                lost_task_at=first.scheduled_at if first else None,
            )

    async def _wait(self, wait: steps.Wait) -> None:
        # A signal does not restart a timer that still ends at the right time: that is two events.
        if not self._timer or self._timer[0] != wait.until:
            self._drop_timer()
            sleep = workflow.sleep(wait.until - self._now(), summary=self._rows.for_timer(wait))
            self._timer = wait.until, asyncio.create_task(sleep)
        timer = self._timer[1]
        await self._until(lambda: timer.done() or bool(self._signals))
        if timer.done():
            self._clock, self._timer = wait.until, None

    async def _until(self, ready: Callable[[], bool]) -> None:
        """The only wait. Temporal's Cancel arrives here, and becomes an `abandon`."""
        while not ready():
            try:
                await workflow.wait_condition(ready)
            except asyncio.CancelledError:
                if workflow.cancellation_reason() is None:
                    raise
                if not self._cancel_seen:
                    self._cancel_seen = True
                    cancel = Decision(signal=Signal.ABANDON, by="Temporal's Cancel", at=self._now())
                    self._signals.append(facts.Decided(decision=cancel))

    async def _fail(self, invalid: facts.Invalid) -> None:
        self._refusal = invalid
        if invalid.record:  # histories of version 1 have no such step
            self._index.clear_inherited()
        self._failure = ApplicationError(
            f"{invalid.field}: {invalid.problem}",
            invalid.model_dump(exclude={"record"}),
            type=invalid.error,
            non_retryable=True,
        )
        await self._until(workflow.all_handlers_finished)
        raise self._failure

    def _pass_on_signals(self) -> None:
        while self._signals:
            self._life.on_signal(self._signals.popleft(), self._now())

    def _show(self) -> None:
        self._shown = self._record.state
        self._index.update(self._life.run)

    def _details(self) -> str:
        if self._refusal:
            return refusal_page(self._refusal, self._record)
        return page(self._life.run, self._now())

    def _drop_timer(self) -> None:
        if self._timer:
            self._timer[1].cancel()
            self._timer = None

    def _now(self) -> datetime:
        return max(workflow.now(), self._clock)

    def _decide(self, signal: Signal, payloads: Sequence[RawValue]) -> None:
        decision = read_decision(signal, [raw.payload.data for raw in payloads], self._now())
        self._signals.append(facts.Decided(decision=decision))

    @workflow.query(description="What is known about this notification")
    def status(self, *_: RawValue) -> Record:
        if self._failure:
            raise self._failure
        return self._record

    @workflow.update(description="The status, once it is past scheduled, pending and held")
    async def outcome(self, *_: RawValue) -> Record:
        await workflow.wait_condition(lambda: self._shown not in UNDER_WAY or bool(self._failure))
        return self.status()

    @workflow.signal(description=f"Send it, or send it again. {_PAYLOAD_HINT}")
    def approve(self, *payloads: RawValue) -> None:
        self._decide(Signal.APPROVE, payloads)

    @workflow.signal(description=f"It did arrive: record that, and send nothing. {_PAYLOAD_HINT}")
    def mark_sent(self, *payloads: RawValue) -> None:
        self._decide(Signal.MARK_SENT, payloads)

    @workflow.signal(description=f"Never send it, or never again. {_PAYLOAD_HINT}")
    def abandon(self, *payloads: RawValue) -> None:
        self._decide(Signal.ABANDON, payloads)

    @workflow.signal(description=f"{_INTERNAL}A provider's event, a reply or a lookup's answer")
    def evidence(self, *payloads: RawValue) -> None:
        # A reply's text is a second payload, which stays sealed in the history.
        self._receive("evidence", facts.Evidence, payloads)

    @workflow.signal(description=f"{_INTERNAL}A newer notification replaces this one")
    def supersede(self, *payloads: RawValue) -> None:
        self._receive("supersede", facts.Superseded, payloads)

    @workflow.signal(description=f"{_INTERNAL}Whatever held this one may be over")
    def wake(self, *_: RawValue) -> None:
        self._signals.append(facts.Woken())

    @workflow.signal(dynamic=True)
    def any_other(self, name: str, _: Sequence[RawValue]) -> None:
        self._life.on_stray_signal(name, self._now())

    def _receive(
        self, name: str, kind: type[facts.Evidence | facts.Superseded], payloads: Sequence[RawValue]
    ) -> None:
        try:
            self._signals.append(kind.model_validate_json(payloads[0].payload.data))
        except ValueError, IndexError:
            self._life.on_stray_signal(name, self._now())
