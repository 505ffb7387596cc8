"""`onceward erase`."""

import sys
from functools import partial
from typing import Annotated

import typer

from activities.installation.ties import require_same_installation
from activities.settings.file import load_settings, require_settings
from onceward import Client, OncewardError
from onceward.client import connect_temporal
from workers.cli.options import Config, Json
from workers.cli.output import confirm, print_json, print_table
from workers.cli.running import async_command, new_app
from workers.operations.erasure.erasure import Erasure, ErasureReport
from workers.operations.erasure.runs import Person
from workers.operations.suppressions import open_suppression_list
from workers.relay.erasure import ErasedRows, erase_rows

app = new_app()

_RUNS_SHOWN = 50


@app.command()
@async_command
async def erase(
    customer: Annotated[str | None, typer.Option(help="The requests' `customer`")] = None,
    to: Annotated[str | None, typer.Option(help="An address, in any spelling")] = None,
    apply: Annotated[bool, typer.Option("--apply", help="Erase, after the preview")] = False,
    yes: Annotated[bool, typer.Option("--yes", help="Do not ask first")] = False,
    outboxes: Annotated[
        list[str] | None,
        typer.Option(
            "--outbox",
            metavar="URL",
            envvar="ONCEWARD_OUTBOX_URL",
            help="An application's database, to erase from its outbox too. Can be repeated",
        ),
    ] = None,
    config: Config = None,
    json: Json = False,
) -> None:
    """Stop and delete one person's notifications. A dry run without --apply."""
    if (customer is None) == (to is None):
        raise typer.BadParameter("give either --customer or --to")
    if apply and json and not yes:
        raise typer.BadParameter("--json cannot show the preview and ask; add --yes")
    async with open_suppression_list(config) as listed:
        client = Client(await connect_temporal())
        client.codec = listed.codec
        await require_same_installation(listed.database, temporal=client.temporal)
        person = await Person.of(client, listed.database, customer, to)
        settings = partial(load_settings, require_settings(config), ["attachments", "database"])
        keys = load_settings(require_settings(config), ["encryption"]).encryption.revealed()
        rows = [partial(erase_rows, url, keys, person.is_named_in) for url in outboxes or []]
        erasure = Erasure(client, listed.store, listed.database, person, settings)
        if not (apply and yes):
            report = await erasure.preview()
            _add_outboxes(report, [await one(apply=False) for one in rows])
        if apply and not yes:
            _print_findings(report)
            confirm("\nErase these for good?")
        if apply:
            print("Erasing. Temporal can take a minute to delete.", file=sys.stderr)
            erased = [await one(apply=True) for one in rows]  # first, or a relay could start them
            report = await erasure.apply()
            _add_outboxes(report, erased)
    if json:
        print_json(report)
    else:
        _print_findings(report)
        _print_limits(report)
    if report.unfinished:
        raise OncewardError(f"{'; '.join(report.unfinished)}. Then run this again")


def _add_outboxes(report: ErasureReport, outboxes: list[ErasedRows]) -> None:
    if found := sum(one.found for one in outboxes):
        report.database["rows of an outbox"] = found
    if unread := sum(one.unread for one in outboxes):
        report.out_of_reach.append(f"{unread:,} unreadable outbox rows: see `onceward relay list`")
    if not outboxes:
        report.out_of_reach.append("rows in an application's outbox: use --outbox")


def _print_findings(report: ErasureReport) -> None:
    verb, runs = "Would erase" if report.dry_run else "Erased", report.runs
    print(f"{verb} from Temporal: {len(runs):,} (open: {sum(run['open'] for run in runs):,})")
    if runs:
        print_table(None, [(f"  {run['workflow_id']}", run["state"]) for run in runs[:_RUNS_SHOWN]])
    if runs[_RUNS_SHOWN:]:
        print(f"  and {len(runs) - _RUNS_SHOWN:,} more, which --json lists")
    for store, counts in {"the database": report.database, "Redis": report.redis}.items():
        kinds = ", ".join(f"{kind} ({count:,})" for kind, count in counts.items())
        print(f"{verb} from {store}: {kinds or 'nothing'}")
    if report.uploads:
        print(f"{verb} from the store of attachments: {report.uploads:,}")
    if report.calls_in_flight:
        print(f"Already with a provider, so they may arrive: {report.calls_in_flight:,}")


def _print_limits(report: ErasureReport) -> None:
    print("\nKept: each key, to stop repeats; each opt-out, as a hash")
    print("Out of reach:", *report.out_of_reach, sep="\n  - ")
    if report.dry_run:
        print("\nThis was a dry run. Add --apply to erase.")
