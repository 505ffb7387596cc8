"""The state of one batch."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from temporalio.client import Client

from activities.database.record_changes import RESENT, TERMINATED
from activities.database.record_reader import RecordReader, Tally
from activities.database.record_scope import REFUSED
from activities.holds import pauses
from activities.holds.pauses import ActivePause
from onceward.record import COULD_SEND, State
from workers.operations import run_index
from workers.operations.counts import UNSEEN, NotificationCounts, StateCount, count, seconds_since
from workers.operations.pausing import pause_target
from workers.operations.selection import STATES, Selection
from workers.operations.sources import open_sources


@dataclass
class BatchStatus:
    name: str
    totals: NotificationCounts
    unseen_of_any_batch: int
    """Starts that no worker has read, so their batch is not known yet."""
    pauses: list[ActivePause]

    def as_json(self) -> dict[str, Any]:
        extra = {"unseen_of_any_batch": self.unseen_of_any_batch, "paused": bool(self.pauses)}
        return {"batch": self.name} | vars(self.totals) | extra


async def read_batch_status(name: str, config: Path | None = None) -> BatchStatus:
    batch = pause_target(None, None, name)
    selection = Selection(batch=[batch.name], state=list(STATES))
    async with open_sources(config) as sources:
        temporal = sources.require_client().temporal
        # First, so that a start which is read meanwhile is not missing from both numbers.
        unseen = await count(temporal, UNSEEN)
        if sources.database:
            tallies = await sources.database.part(RecordReader).tally(selection.for_database())
        else:
            tallies = await _tally_in_index(temporal, selection)
    paused = [one for one in await pauses.active_pauses(temporal) if one.lane == batch.lane]
    return BatchStatus(batch.name, _totals(tallies), unseen, paused)


async def _tally_in_index(temporal: Client, selection: Selection) -> dict[str, Tally]:
    tallies: dict[str, Tally] = {}
    async for run in run_index.find(temporal, selection):
        so_far = tallies.get(run.state, Tally(0, run.started_at))
        tallies[run.state] = Tally(so_far.count + 1, min(so_far.oldest, run.started_at))
    return tallies


def _totals(tallies: dict[str, Tally]) -> NotificationCounts:
    def counted(state: str) -> StateCount:
        if (tally := tallies.get(state)) is None:
            return StateCount()
        return StateCount(tally.count, seconds_since(tally.oldest) if state in COULD_SEND else None)

    states = {state: counted(state) for state in State}
    del states[State.DUPLICATE]
    apart = {
        name: counted(name).count for name in (State.DUPLICATE.value, REFUSED, TERMINATED, RESENT)
    }
    return NotificationCounts(
        states, StateCount(), sum(one.count for one in states.values()), apart
    )
