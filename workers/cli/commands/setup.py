"""`onceward setup`."""

import logging
from pathlib import Path
from typing import Annotated

import typer

from activities.settings.file import find_settings, load_settings, require_settings
from onceward.client import connect_temporal
from workers.cli.options import Config, Json
from workers.cli.output import note, print_json, print_table
from workers.cli.running import async_command, new_app
from workers.operations.installation import install
from workers.operations.live_check.result import LiveCheck
from workers.operations.live_check.run import run_live_check
from workers.operations.live_check.target import choose_target
from workers.operations.preflight import Finding, run_preflight
from workers.operations.search_attributes import register_attributes
from workers.runtime.logs import start_logging
from workers.runtime.process import open_context

app = new_app()


@app.command()
@async_command
async def setup(
    check: Annotated[bool, typer.Option("--check", help="Report what would go wrong")] = False,
    send_to: Annotated[
        str | None,
        typer.Option(
            metavar="ADDRESS",
            help="With --check: send one real message, and follow its acceptance, event and"
            " lookup. It needs a running worker, and for the event a gateway",
        ),
    ] = None,
    sender: Annotated[str | None, typer.Option(help="With --send-to, if several fit")] = None,
    provider: Annotated[str | None, typer.Option(help="With --send-to, if several fit")] = None,
    wait: Annotated[
        int, typer.Option(min=1, max=3600, metavar="SECONDS", help="How long --send-to waits")
    ] = 60,
    move: Annotated[
        bool, typer.Option("--move", help="Tie these stores together, whatever they belonged to")
    ] = False,
    retire_keys: Annotated[
        bool,
        typer.Option("--retire-keys", help="Let only these settings' keys open the database"),
    ] = False,
    drop_unreadable: Annotated[
        bool,
        typer.Option("--drop-unreadable", help="Delete old suppressions whose key is lost"),
    ] = False,
    restored: Annotated[
        bool, typer.Option("--restored", help="Bring over the keys and records since a backup")
    ] = False,
    config: Config = None,
    json: Json = False,
) -> None:
    """Prepare the namespace, Redis and the database, and tie them together. Safe to repeat."""
    changes_more = move or retire_keys or drop_unreadable or restored
    if check and changes_more:
        raise typer.BadParameter("changes nothing, so it goes alone", param_hint="--check")
    if send_to is not None and not check:
        raise typer.BadParameter("goes with --check", param_hint="--send-to")
    if send_to is None and (sender or provider):
        raise typer.BadParameter("--sender and --provider go with --send-to")
    if check:
        findings, live = await run_preflight(config), None
        if not json:
            print_table(None, [(one.status, one.subject, one.detail) for one in findings])
        if send_to is not None and any(one.stops_every_send for one in findings):
            note("Nothing was sent. Fix what has failed, and run this again.")
        elif send_to is not None:
            live = await _send_one(require_settings(config), send_to, sender, provider, wait)
        _conclude(findings, live, json=json)
        return
    path = require_settings(config) if changes_more else find_settings(config)
    settings = path and load_settings(path, ["database", "encryption", "redis"])
    temporal = await connect_temporal()
    added = await register_attributes(temporal)
    done = [f"Registered {', '.join(added)}" if added else "The search attributes are in place"]
    installed = None
    if settings:
        installed = await install(
            settings,
            temporal,
            move=move,
            retire_keys=retire_keys,
            drop_unreadable=drop_unreadable,
            restored=restored,
        )
        done += installed.done
    else:
        done.append("No settings file was found. Workers start only after a set-up with one")
    if json:
        print_json({"registered": added, "installation": installed and installed.id, "done": done})
    else:
        print("\n".join(done))


async def _send_one(
    path: Path, address: str, sender: str | None, provider: str | None, wait: int
) -> LiveCheck:
    start_logging(logging.ERROR)
    async with open_context(load_settings(path)) as context:
        target = choose_target(context.config, address, sender, provider)
        note(
            f"\nChecking sender {target.sender} and provider {target.provider} with one message,"
            f" for up to {wait} s"
        )
        return await run_live_check(context, target, wait)


def _conclude(findings: list[Finding], live: LiveCheck | None, *, json: bool) -> None:
    steps = live.steps if live else {}
    statuses = [one.status for one in findings] + [one.status for one in steps.values()]
    if json:
        print_json({"ok": "failed" not in statuses, "checks": findings, "message": live})
    elif live:
        print_table(None, [(one.status, name, one.detail) for name, one in steps.items()])
        if live.workflow_id:
            print(f"Its record: onceward show {live.workflow_id}")
    if "failed" in statuses:
        raise typer.Exit(1)
