"""`onceward dev`."""

from pathlib import Path
from typing import Annotated

import typer

from activities.settings.file import FILE_NAME
from workers.cli.options import Config
from workers.cli.output import print_table
from workers.cli.running import async_command, new_app
from workers.local.dev import dev_stack
from workers.runtime.logs import start_logging
from workers.runtime.process import stop_signal

app = new_app()


@app.command()
@async_command
async def dev(
    config: Config = None,
    state: Annotated[Path, typer.Option(help="Where its data is kept")] = Path(".onceward"),
    port: Annotated[int, typer.Option(min=1, max=65535, help="Temporal's port")] = 7233,
    ui_port: Annotated[int, typer.Option(min=1, max=65535, help="The Temporal UI's port")] = 8233,
) -> None:
    """Run Temporal, Redis, sandbox providers, a gateway and workers on loopback."""
    start_logging()
    stop = stop_signal()
    config = config or next(Path().glob(FILE_NAME), None)
    if config == state / FILE_NAME:  # its own, from the last time
        config = None
    async with dev_stack(state, config, port, ui_port) as running:
        print_table(None, running.places.items())
        if running.curl:
            print(f"\nTo send a first message:\n{running.curl}")
        print("\nReady. Ctrl-C stops everything.", flush=True)
        await stop
