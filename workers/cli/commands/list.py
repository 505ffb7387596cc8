"""`onceward list`."""

from collections.abc import AsyncIterator
from dataclasses import dataclass
from typing import Annotated

import typer

from workers.cli.filters import Filters
from workers.cli.options import Config, Json
from workers.cli.output import note, print_table
from workers.cli.running import DataclassCommand, new_app
from workers.operations import listing, run_index
from workers.operations.filters import connect_and_select
from workers.operations.selection import ListedRun, Selection
from workers.operations.sources import Sources

app = new_app()

_ROWS = 50


@app.command()
@dataclass(frozen=True, kw_only=True)
class ListNotifications(Filters, DataclassCommand):
    """Find notifications, the newest first.

    A repeat of a key sent nothing, and is listed only by --state duplicate.
    """

    limit: Annotated[
        int | None, typer.Option(min=0, help="At most this many; 0 for all [50, or all in JSON]")
    ] = None
    config: Config = None
    json: Json = False

    async def run(self) -> None:
        async with connect_and_select(self.given_filters(), self.config) as (sources, selection):
            await self._print(sources, selection)
            if sources.client and selection.depends_on_request():
                counting = run_index.count_unread(sources.client.temporal)
                if unread := await sources.from_temporal(counting):
                    note(
                        f"note: {unread:,} are not yet read or being sent, so filters can miss them"
                    )
        for text in sources.notes():
            note(f"note: {text}")
        if sources.database_error:
            raise typer.Exit(1)

    async def _print(self, sources: Sources, selection: Selection) -> None:
        # A script must not be handed part of the answer unless it asked for that.
        most = _ROWS if self.limit is None and not self.json else self.limit
        found = listing.find(sources, selection)
        rows = _up_to(most, found) if most else found
        if not await (_print_array(rows) if self.json else _print_rows(rows)):
            note("Nothing matches.")
            if self.to and not {"@", "+"} & set(self.to):
                note("note: --to was taken as a device token, a conversation id or an endpoint")
        if await anext(found, None):
            note(f"note: there are more than these {most}; --limit 0 lists all")


async def _up_to(most: int, rows: AsyncIterator[ListedRun]) -> AsyncIterator[ListedRun]:
    for _ in range(most):
        if not (row := await anext(rows, None)):
            return
        yield row


async def _print_array(rows: AsyncIterator[ListedRun]) -> int:
    """Row by row, as there may be hundreds of thousands."""
    count = 0
    async for row in rows:
        print(",\n" if count else "[\n", row.model_dump_json(), end="")
        count += 1
    print("\n]" if count else "[]")
    return count


async def _print_rows(rows: AsyncIterator[ListedRun]) -> int:
    cells = [
        (r.workflow_id, r.state, r.started_at, r.priority, r.provider, r.purpose, _remark(r))
        async for r in rows
    ]
    if cells:
        print_table(("id", "state", "started", "priority", "provider", "purpose", "note"), cells)
    return len(cells)


def _remark(row: ListedRun) -> str | None:
    if not row.attempt:
        return row.note or (None if row.code == row.state else row.code)
    return f"{row.code}, attempt {row.attempt}{', may have arrived' if row.maybe_sent else ''}"
