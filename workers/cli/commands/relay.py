"""`onceward relay` and its commands."""

from dataclasses import astuple
from pathlib import Path
from typing import Annotated

import typer

from activities.database.outbox import OutboxTable
from activities.settings.file import load_settings, require_settings
from onceward import OncewardError
from workers.cli.options import Config, Json
from workers.cli.output import print_json, print_table
from workers.cli.running import async_command, new_app
from workers.relay.relay import run_relay
from workers.runtime.process import run_until_stopped

app = new_app()

_LARGEST_ID = 2**63 - 1
Url = Annotated[
    str | None,
    typer.Option(
        "--outbox",
        metavar="URL",
        envvar="ONCEWARD_OUTBOX_URL",
        help="The application's database: postgresql://... or sqlite:///file",
    ),
]
Ids = Annotated[
    list[int] | None,
    typer.Argument(metavar="ROW...", min=0, max=_LARGEST_ID, help="As `list` shows them"),
]


@app.callback(invoke_without_command=True)
@async_command
async def relay(
    invocation: typer.Context,
    outbox: Url = None,
    name: Annotated[
        str | None, typer.Option(help="The outbox's name in metrics [the database's name]")
    ] = None,
    config: Config = None,
) -> None:
    """Start the notifications in an application's outbox. Several relays can run at once."""
    if command := invocation.invoked_subcommand:
        # So that these options can also come before the command.
        given = {"outbox": outbox, "config": config}
        invocation.default_map = {command: {key: one for key, one in given.items() if one}}
        return
    url, path = _required(outbox), require_settings(config)
    await run_until_stopped("relay", path, lambda context: run_relay(context, url, name), lazy=True)


@app.command("list")
@async_command
async def list_(
    outbox: Url = None,
    limit: Annotated[int, typer.Option(min=1, max=100_000, help="How many, oldest first")] = 100,
    config: Config = None,
    json: Json = False,
) -> None:
    """Show the rows that are set aside or wait for a key."""
    async with OutboxTable(_required(outbox)) as table:
        rows = await table.stuck(_key_ids(config), limit)
    if json:
        print_json(rows)
    elif rows:
        print_table(["Row", "Written", "Priority", "Notification", "Cause"], map(astuple, rows))
    else:
        print("No row is set aside or waits for a key.")


@app.command()
@async_command
async def retry(
    ids: Ids = None,
    everything: Annotated[bool, typer.Option("--all", help="Every row that is set aside")] = False,
    outbox: Url = None,
) -> None:
    """Put rows that were set aside back in line."""
    if bool(ids) == everything:
        raise typer.BadParameter("name rows, or say --all")
    async with OutboxTable(_required(outbox)) as table:
        _report(await table.retry(ids or None), ids or [], "Put back in line")


@app.command()
@async_command
async def discard(ids: Ids = None, outbox: Url = None, config: Config = None) -> None:
    """Delete rows that `list` shows. They are never sent."""
    if not ids:
        raise typer.BadParameter("name the rows")
    async with OutboxTable(_required(outbox)) as table:
        _report(await table.discard(ids, _key_ids(config)), ids, "Discarded")


def _required(url: str | None) -> str:
    if not url:
        raise typer.BadParameter("name the database with --outbox or ONCEWARD_OUTBOX_URL")
    return url


def _key_ids(config: Path | None) -> list[str]:
    return list(load_settings(require_settings(config), ["encryption"]).encryption.keys)


def _report(count: int, ids: list[int], done: str) -> None:
    print(f"{done}: {count}")
    if (others := len(set(ids)) - count) > 0:
        raise OncewardError(f"{others} of these rows are gone, or not set aside")
