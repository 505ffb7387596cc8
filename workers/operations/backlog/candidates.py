"""The notifications that a decision could apply to.

A record can be a moment behind, and a start that no worker has read has none. So the open runs
in Temporal's index are searched as well.
"""

import asyncio
import time
from collections.abc import AsyncIterator

from temporalio.client import WorkflowExecution

from activities.database.record_reader import RecordReader
from activities.recipients.spelling import spellings
from onceward import Client, InvalidRequest, State, history, visibility
from onceward.concurrency import map_concurrently
from onceward.errors import MissingKey, Undecryptable
from onceward.rpc import unless_gone
from workers.operations import listing, run_index, search
from workers.operations.selection import ListedRun, Selection
from workers.operations.sources import Sources

_INDEX_LAG_SECONDS = 2
_AT_A_TIME = 200


class Candidates:
    def __init__(self, sources: Sources) -> None:
        self._sources, self._client = sources, sources.require_client()
        self.namespace = self._client.temporal.namespace
        self.unreadable = 0
        """Starts that no worker has read, and that might fit, but that these keys cannot open."""

    async def find(self, selection: Selection) -> AsyncIterator[ListedRun]:
        index_is_current_at, seen = time.monotonic() + _INDEX_LAG_SECONDS, set()
        if database := self._sources.database:
            async for found in listing.recorded(self._sources, database, selection):
                seen.add(found.run_id)
                yield found
        if State.PENDING in selection.state:  # a start from a moment ago is in neither yet
            await asyncio.sleep(index_is_current_at - time.monotonic())
        async for found in self._open_runs(selection, seen):
            yield found

    async def count(self, selection: Selection) -> int:
        if database := self._sources.database:
            tallies = await database.part(RecordReader).tally(selection.for_database())
            return sum(tally.count for tally in tallies.values())
        return sum([1 async for _ in run_index.find(self._client.temporal, selection)])

    async def _open_runs(self, selection: Selection, seen: set[str]) -> AsyncIterator[ListedRun]:
        clauses = [search.one_of(visibility.STATE.name, selection.state)]
        clauses += run_index.narrowing(selection)
        # One query, so that a run which a worker reads meanwhile cannot fall between two.
        query = search.query({}, search.RUNNING, run_index.or_unindexed(clauses))
        pages = self._client.temporal.list_workflows(query, page_size=_AT_A_TIME)
        while True:
            await pages.fetch_next_page()
            new = [run for run in pages.current_page or () if run.run_id not in seen]
            for found in await map_concurrently(new, lambda run: self._if_it_fits(run, selection)):
                if found:
                    yield found
            if not pages.next_page_token:
                return

    async def _if_it_fits(self, run: WorkflowExecution, selection: Selection) -> ListedRun | None:
        found = await run_index.listed(run)
        in_request = ("priority", "purpose", "batch", "customer", "to_digest")
        if found.priority is None and any(getattr(selection, name) for name in in_request):
            if not selection.model_copy(update={name: [] for name in in_request}).admits(found):
                return None
            try:
                found = await unless_gone(_with_its_request(self._client, found)) or found
            except InvalidRequest:  # a worker will refuse it
                return None
            except MissingKey, Undecryptable:
                self.unreadable += 1
        return found if selection.admits(found) else None


async def _with_its_request(client: Client, found: ListedRun) -> ListedRun:
    handle = client.temporal.get_workflow_handle(found.workflow_id, run_id=found.run_id)
    request = await history.request_as_started(handle, client.codec)
    address = spellings(request.to).get(request.channel, request.to)
    tags = [visibility.tag("to", one) for one in client.codec.keyed_hashes(address.encode())]
    fields = {name: getattr(request, name) for name in ("priority", "purpose", "batch", "customer")}
    return found.model_copy(update=fields | {"tags": tags})
