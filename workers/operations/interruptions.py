"""A run that Temporal terminates cannot write its own last record, so this marks it."""

from collections.abc import Sequence
from datetime import UTC, datetime, timedelta
from functools import partial

from temporalio.client import Client, WorkflowExecution

from activities.context import first_run_id
from activities.database.bookmarks import Bookmarks
from activities.database.connection import Database
from activities.database.record_changes import revision_at
from activities.database.record_reader import RecordReader
from activities.database.record_writer import RecordWriter, Snapshot
from activities.events.runs import latest_run, reference_of, was_reset
from onceward import Record, visibility
from onceward.concurrency import map_concurrently
from onceward.rpc import unless_gone
from workers.operations import run_index, search

_JOB = "interruptions"
_INDEX_LAG = timedelta(minutes=2)
_PAGE = 500
_OVERDUE_AFTER = timedelta(hours=1)
_OVERDUE_CHECKED = 200
_EVENTS_IF_UNREAD = 3
"""The start, the first task's scheduling, and the end."""


async def mark_interrupted(temporal: Client, database: Database) -> None:
    """Those that have ended since the last call. With none, it costs one visibility call."""
    bookmarks, began_at = database.part(Bookmarks), datetime.now(UTC)
    since = [f"CloseTime > '{place}'"] if (place := await bookmarks.place(_JOB)) else []
    pages = temporal.list_workflows(
        search.query({}, run_index.IS_CUT_SHORT, *since), page_size=_PAGE
    )
    while True:
        await pages.fetch_next_page()
        runs = {run.run_id.replace("-", ""): run for run in pages.current_page or ()}
        for reference, stored in (await database.part(RecordReader).by_reference(runs)).items():
            if stored.record.interrupted:
                del runs[reference]
        await _mark(database, await map_concurrently(runs.values(), partial(_ended, temporal)))
        if not pages.next_page_token:
            break
    await bookmarks.move(_JOB, (began_at - _INDEX_LAG).isoformat())


async def mark_overdue(temporal: Client, database: Database) -> None:
    """For a run that the index never showed as ended: it lagged, or the run was deleted."""

    async def check(record: Record) -> Snapshot | None:
        first = temporal.get_workflow_handle(
            record.workflow_id, run_id=first_run_id(record.reference)
        )
        run = await latest_run(temporal, record.workflow_id, record.reference)
        if run := run or await unless_gone(first.describe()):
            return await _ended(temporal, run) if run_index.interruption(run) else None
        record.interrupted = "terminated"
        return Snapshot(record=record, revision=0)

    overdue = await database.part(RecordReader).overdue(
        datetime.now(UTC) - _OVERDUE_AFTER, _OVERDUE_CHECKED
    )
    await _mark(database, await map_concurrently(overdue, check))


async def _ended(temporal: Client, listed: WorkflowExecution) -> Snapshot | None:
    handle = temporal.get_workflow_handle(listed.id, run_id=listed.run_id)
    run = await unless_gone(handle.describe())
    if run is None or run.close_time is None or was_reset(run):
        return None
    record = run_index.outline(run, reference_of(run))
    # The index shows nothing of a first task until it ends, and that task can make a call.
    record.maybe_sent |= record.priority is None and run.history_length > _EVENTS_IF_UNREAD
    return Snapshot(
        record=record,
        # Above every write of this run, and below those of a later reset.
        revision=revision_at(run.close_time),
        provider=run.typed_search_attributes.get(visibility.PROVIDER),
    )


async def _mark(database: Database, found: Sequence[Snapshot | None]) -> None:
    if snapshots := [one for one in found if one]:
        await database.part(RecordWriter).interrupt(snapshots)
