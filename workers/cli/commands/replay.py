"""`onceward replay`."""

from dataclasses import dataclass

from onceward.record import Signal
from workers.cli.decisions import BulkDecisionOptions, decide_many
from workers.cli.running import DataclassCommand, new_app

app = new_app()


@app.command()
@dataclass(frozen=True, kw_only=True)
class Replay(BulkDecisionOptions, DataclassCommand):
    """Send the parked notifications. A dry run without --apply.

    --state review takes those that may already have arrived. --state rejected, expired or
    cancelled resends those that were never sent. Critical ones are never replayed.
    """

    async def run(self) -> None:
        await decide_many(Signal.APPROVE, self)
