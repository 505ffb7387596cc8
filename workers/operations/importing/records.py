"""Brings over the used keys in Redis, and the record of every run that Temporal still has."""

import asyncio
from base64 import b64decode, b64encode
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta

from pydantic import BaseModel
from temporalio.client import Client, WorkflowExecution, WorkflowHistory

from activities.context import first_run_id
from activities.database.bookmarks import Bookmarks
from activities.database.connection import Database
from activities.database.data_key import DataKeys
from activities.database.late_events import LateEvents
from activities.database.record_reader import RecordFilter, RecordReader
from activities.database.record_writer import RecordWriter, Snapshot
from activities.database.resends import Resends
from activities.database.used_keys import UsedKey, UsedKeys
from activities.store.connection import Store
from onceward import Codec, State, visibility
from onceward.concurrency import map_concurrently
from onceward.rpc import unless_gone
from workers.operations import run_index, search
from workers.operations.importing.histories import snapshots_of

_JOB = "import of records"
_PAGE = 200
_HISTORIES_AT_A_TIME = 25
_BETWEEN_PAGES_SECONDS = 0.05
_INDEX_LAG = timedelta(minutes=2)


@dataclass
class Imported:
    """What one call has read. Some of it may have been in the database already."""

    keys: int = 0
    records: int = 0


class _Progress(BaseModel):
    began_at: datetime
    closed_since: datetime | None = None
    """An earlier pass has covered the runs that closed before this."""
    keys_cursor: int | None = 0
    """None once all keys have been read."""
    page_token: str = ""
    finished_at: datetime | None = None


async def import_records(
    temporal: Client,
    store: Store,
    database: Database,
    codec: Codec,
    on_progress: Callable[[Imported], None] = lambda _: None,
) -> Imported:
    """Safe to repeat and to interrupt. The database must have its tables and its data key."""
    bookmarks, now = database.part(Bookmarks), datetime.now(UTC)
    place = await bookmarks.place(_JOB)
    progress = _Progress.model_validate_json(place) if place else _Progress(began_at=now)
    if progress.finished_at:
        if await database.part(RecordReader).has_any_since(progress.finished_at):
            return Imported()
        # No worker of today has started one since, so those of the release may still be at work.
        progress = _Progress(began_at=now, closed_since=progress.began_at - _INDEX_LAG)
    importer = _Importer(temporal, store, database, codec)
    while not progress.finished_at:
        await (importer.runs if progress.keys_cursor is None else importer.keys)(progress)
        await bookmarks.move(_JOB, progress.model_dump_json())
        on_progress(importer.imported)
    return importer.imported


async def start_over(database: Database) -> None:
    """Make the next import read everything, as it must after the database has been restored."""
    progress = _Progress(began_at=datetime.now(UTC))
    await database.part(Bookmarks).move(_JOB, progress.model_dump_json())


async def follow_imported(temporal: Client, store: Store, database: Database, codec: Codec) -> None:
    """A run of the release writes no record before its next activity, or its close.

    It can enter and leave `review` without one, and an operator must see that.
    """
    place = await database.part(Bookmarks).place(_JOB)
    if not place or not (imported_at := _Progress.model_validate_json(place).finished_at):
        return
    importer = _Importer(temporal, store, database, codec)
    in_doubt = RecordFilter(states=[State.UNKNOWN, State.REVIEW], before=imported_at)
    async for page in database.part(RecordReader).pages(in_doubt):
        run_ids = [first_run_id(one.record.reference) for one in page]
        query = search.query({}, search.RUNNING, search.one_of("RunId", run_ids))
        await importer.read([run async for run in temporal.list_workflows(query)])


class _Importer:
    """`keys` and `runs` each take one page, and move the progress on."""

    def __init__(self, temporal: Client, store: Store, database: Database, codec: Codec) -> None:
        self._temporal, self._store, self._database, self._codec = temporal, store, database, codec
        self.imported = Imported()

    async def keys(self, progress: _Progress) -> None:
        cursor, found = await self._store.used_keys.page(progress.keys_cursor or 0)
        keys = [
            UsedKey(
                workflow_id=workflow_id,
                reference=first.run_id.replace("-", ""),
                fingerprint=first.fingerprint,
                state=first.state,
                used_at=progress.began_at,  # Redis does not say, and this errs towards keeping it
            )
            for workflow_id, first in sorted(found.items())
        ]
        await self._database.part(UsedKeys).keep(keys)
        self.imported.keys += len(keys)
        progress.keys_cursor = cursor or None

    async def runs(self, progress: _Progress) -> None:
        clauses = []
        if since := progress.closed_since:
            clauses.append(f"({search.RUNNING} OR CloseTime > '{since.isoformat()}')")
        pages = self._temporal.list_workflows(
            search.query({}, *clauses),
            page_size=_PAGE,
            next_page_token=b64decode(progress.page_token) or None,
        )
        await pages.fetch_next_page()
        await self.read(pages.current_page or ())
        progress.page_token = b64encode(pages.next_page_token or b"").decode()
        if progress.page_token:
            await asyncio.sleep(_BETWEEN_PAGES_SECONDS)
        else:
            progress.finished_at = datetime.now(UTC)

    async def read(self, listed: Sequence[WorkflowExecution]) -> None:
        runs = await self._worth_reading(listed)
        for start in range(0, len(runs), _HISTORIES_AT_A_TIME):
            await self._save(runs[start : start + _HISTORIES_AT_A_TIME])

    async def _worth_reading(self, runs: Sequence[WorkflowExecution]) -> list[WorkflowExecution]:
        """Not an open run that no worker has read, or whose row is as the index shows it."""
        references = {run.run_id: run.run_id.replace("-", "") for run in runs}
        stored = await self._database.part(RecordReader).by_reference(references.values())

        def is_worth_it(run: WorkflowExecution) -> bool:
            attributes, row = run.typed_search_attributes, stored.get(references[run.run_id])
            if run.close_time:
                return True
            is_current = row and row.state == attributes.get(visibility.STATE)
            return bool(attributes.get(visibility.PRIORITY)) and not is_current

        return list(filter(is_worth_it, runs))

    async def _save(self, runs: Sequence[WorkflowExecution]) -> None:
        histories = await map_concurrently(runs, self._history)
        snapshots = await snapshots_of(
            [(run, history) for run, history in zip(runs, histories, strict=True) if history],
            self._codec,
            await self._database.part(DataKeys).open(self._codec),
        )
        await self._database.part(RecordWriter).save_all(snapshots)
        await map_concurrently(snapshots, self._save_late_events)
        await self._database.part(Resends).pass_again({run.id for run in runs})
        self.imported.records += len(snapshots)

    async def _history(self, run: WorkflowExecution) -> WorkflowHistory | None:
        if await run_index.is_replaced(self._temporal, run):
            return None
        handle = self._temporal.get_workflow_handle(run.id, run_id=run.run_id)
        return await unless_gone(handle.fetch_history())

    async def _save_late_events(self, snapshot: Snapshot) -> None:
        record = snapshot.record
        told = {(one.provider, one.id) for one in record.events}
        events = await self._store.events.events_of(record.reference)
        if late := [one for one in events if (one.provider, one.id) not in told]:
            await self._database.part(LateEvents).add(record.reference, late)
