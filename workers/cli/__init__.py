"""The `onceward` command. Only the command that runs is imported."""

import io
import sys
from importlib import import_module
from typing import Any

import typer
from typer.core import TyperGroup
from typer.main import get_command

from workers.cli.saved_help import saved_help

# Each has a module of its name in `commands/`. The summaries are for `onceward --help`.
COMMANDS = {
    "demo": "Play a short story on a throwaway stack.",
    "dev": "Run Temporal, Redis, the sandbox and workers on loopback.",
    "init": "Write a first settings file and its secrets.",
    "worker": "Run a worker.",
    "gateway": "Run the HTTP server that takes providers' webhooks.",
    "relay": "Start the notifications in an application's outbox.",
    "sandbox": "Run only the sandbox, a stand-in for providers.",
    "send": "Send one notification, or submit a file of them.",
    "show": "Tell one notification's story.",
    "schema": "Print the JSON Schema of a request, or of the record.",
    "list": "Find notifications.",
    "report": "Show volume, delivery rate and time to send.",
    "export": "Write records as JSON Lines or CSV.",
    "approve": "Send one notification, or send it again.",
    "mark-sent": "Record that it did arrive, and send nothing.",
    "abandon": "Never send it, or never again.",
    "resend": "Try again with one that was rejected, expired or cancelled.",
    "replay": "Send the parked notifications.",
    "status": "Show counts per state, breakers, pauses and queues.",
    "unmatched": "List providers' events that fit no notification.",
    "pause": "Hold the sends of a provider, source or batch.",
    "resume": "End a pause.",
    "setup": "Prepare Temporal, Redis and the database, or check them.",
    "erase": "Stop and delete one person's notifications.",
    "suppressions": "Inspect and edit the addresses that get no more.",
    "check-upgrade": "Replay your own histories against this version.",
}


class _LazyGroup(TyperGroup):
    """Lists a placeholder for each command, and imports the real command once it is chosen."""

    def resolve_command(self, ctx: Any, args: list[str]) -> tuple[str | None, Any, list[str]]:
        name, _, rest = super().resolve_command(ctx, args)
        assert name
        module = import_module(f"workers.cli.commands.{name.replace('-', '_')}")
        return name, get_command(module.app), rest


app = typer.Typer(
    cls=_LazyGroup,
    help="Notifications as durable workflows: nothing lost, nothing repeated blindly.",
    no_args_is_help=True,
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,  # its tracebacks can show local variables
)
for _name, _summary in COMMANDS.items():
    app.command(_name, help=_summary)(lambda: None)


def main() -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8")  # JSON and CSV must not depend on the locale
    if text := saved_help(sys.argv[1:]):
        typer.echo(text)
    else:
        app(prog_name="onceward")
