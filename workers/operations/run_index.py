"""Reads Temporal's index of runs, which also has the notifications that have no record yet."""

from collections.abc import AsyncIterator
from typing import Any

from temporalio.client import Client, WorkflowExecution, WorkflowExecutionStatus

from activities.database.record_changes import TERMINATED
from activities.database.record_scope import REFUSED
from activities.events.runs import was_reset
from onceward import Channel, State, visibility
from onceward.record import COULD_SEND, MAYBE_SENT, Record
from onceward.rpc import unless_gone
from workers.operations import search
from workers.operations.selection import (
    NEEDS_AN_OPERATOR,
    REPEAT_NOTE,
    ListedRun,
    Selection,
    parts_of,
    terminated_note,
)
from workflows.search_index import OPERATOR_MEMO

UNREAD = f"{search.RUNNING} AND {visibility.PRIORITY.name} IS NULL"
"""Its first workflow task has not ended, so it has no attributes to be found by."""
CUT_SHORT = (WorkflowExecutionStatus.TERMINATED, WorkflowExecutionStatus.TIMED_OUT)
IS_CUT_SHORT = "ExecutionStatus IN ('Terminated', 'TimedOut')"


async def listed(run: WorkflowExecution) -> ListedRun:
    """From a row of a list, or from a description, which never lags."""
    known: dict[str, Any] = parts_of(run.id) | _attributes(run)
    state = known.setdefault("state", State.PENDING)
    if state in MAYBE_SENT:
        known["maybe_sent"] = True
    if run.status is WorkflowExecutionStatus.FAILED:
        known |= {"state": REFUSED, "note": "a bad request, or a key in use"}
    elif run.status in CUT_SHORT and state in COULD_SEND:
        known |= {"state": TERMINATED, "note": terminated_note(state)}
    elif state in NEEDS_AN_OPERATOR:  # in other states the memo is out of date
        known |= await run.memo_value(OPERATOR_MEMO, {})
    elif state == State.DUPLICATE:
        known["note"] = REPEAT_NOTE
    elif "priority" not in known:
        known["note"] = "not yet read, or in its first call"
    return ListedRun(
        workflow_id=run.id,
        run_id=run.run_id,
        started_at=run.start_time,
        closed_at=run.close_time,
        tags=list(run.typed_search_attributes.get(visibility.TAGS) or ()),
        **known,
    )


def outline(run: WorkflowExecution, reference: str) -> Record:
    """As much of a run's record as the index has."""
    known = {"state": State.PENDING} | _attributes(run)
    if known.get("channel") is None and (channel := parts_of(run.id).get("channel")) in set(
        Channel
    ):
        known["channel"] = channel
    return Record(
        workflow_id=run.id,
        reference=reference,
        started_at=run.start_time,
        code=known["state"],
        reason="as Temporal's index last showed it",
        maybe_sent=known["state"] in MAYBE_SENT,
        interrupted=interruption(run),
        **known,
    )


def interruption(run: WorkflowExecution) -> str | None:
    return run.status.name.lower() if run.status in CUT_SHORT and run.status else None


def narrowing(selection: Selection) -> list[str]:
    """Clauses that match every admitted run that fits the selection, and perhaps more."""
    wanted = [
        (key.name, getattr(selection, name))
        for name, key in search.FILTERS.items()
        if name != "state"
    ]
    tags = [[visibility.tag("key", key) for key in selection.key], *selection.tags()]
    return [
        clause
        for name, values in [*wanted, *((visibility.TAGS.name, some) for some in tags)]
        for clause in search.narrowed_to(name, values)
    ]


async def find(temporal: Client, selection: Selection) -> AsyncIterator[ListedRun]:
    """For use without the database. Open runs come first."""
    clauses = narrowing(selection)
    if selection.state and TERMINATED not in selection.state:
        clauses.append(search.one_of(visibility.STATE.name, selection.state))
    async for run in temporal.list_workflows(search.query({}, or_unindexed(clauses))):
        if selection.admits(found := await listed(run)) and not await is_replaced(temporal, run):
            yield found


def or_unindexed(clauses: list[str]) -> str:
    """Also matches the runs that are refused or unread."""
    indexed = " AND ".join([f"{visibility.PRIORITY.name} IS NOT NULL", *clauses])
    return f"({visibility.PRIORITY.name} IS NULL OR ({indexed}))"


async def is_replaced(temporal: Client, run: WorkflowExecution) -> bool:
    """A reset terminates an open run, and goes on in a new one."""
    if run.status not in CUT_SHORT:
        return False
    handle = temporal.get_workflow_handle(run.id, run_id=run.run_id)
    described = await unless_gone(handle.describe())
    return described is None or was_reset(described)


async def count_unread(temporal: Client) -> int:
    return (await temporal.count_workflows(search.query({}, UNREAD))).count


def _attributes(run: WorkflowExecution) -> dict[str, Any]:
    attributes = run.typed_search_attributes
    return {name: got for name, key in search.FILTERS.items() if (got := attributes.get(key))}
