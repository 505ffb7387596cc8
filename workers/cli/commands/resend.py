"""`onceward resend`."""

from contextlib import suppress
from dataclasses import dataclass

import typer

from onceward import NoAnswer
from workers.cli.decisions import DecisionOptions, client_for
from workers.cli.options import WorkflowId, operator_name
from workers.cli.output import note, plain, print_json
from workers.cli.running import DataclassCommand, new_app
from workers.operations.backlog import applying
from workers.operations.resending import Resender

app = new_app()
_OUTCOME_SECONDS = 5


@app.command()
@dataclass(frozen=True, kw_only=True)
class Resend(DecisionOptions, DataclassCommand):
    """Try again with one that was rejected, expired or cancelled, under its own key.

    Opt-outs are checked again. Exits with 1 if that does not apply, as when it has been sent.
    """

    workflow_id: WorkflowId

    async def run(self) -> None:
        client, record = await client_for(self.workflow_id, self), None
        resender = Resender(
            client, by=operator_name(self.by), reason=self.reason, timeout=applying.ANSWER_SECONDS
        )
        unsent = await resender.latest(self.workflow_id)
        cause = unsent if isinstance(unsent, str) else await resender.resend(unsent)
        if not (cause or isinstance(unsent, str)):
            with suppress(NoAnswer):
                record = await client.outcome(self.workflow_id, timeout=_OUTCOME_SECONDS)
            if fallback := await resender.fallback_of(unsent):
                note(f"note: its fallback, {fallback.workflow_id}, was started too")
        if self.json:
            found = {"state": record.state, "reason": record.reason} if record else {}
            print_json(
                {"workflow_id": self.workflow_id, "applied": not cause, "cause": cause} | found
            )
        elif cause:
            print(plain(f"resend did not apply to {self.workflow_id}: {cause}"))
        else:
            now = f", which is now {record.state}: {record.reason}" if record else ""
            print(plain(f"resend applied to {self.workflow_id}{now}"))
        if cause:
            raise typer.Exit(1)
