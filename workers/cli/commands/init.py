"""`onceward init`."""

import getpass
import sys
from pathlib import Path
from typing import Annotated

import typer

from workers.cli.output import interruptible
from workers.cli.running import async_command, new_app
from workers.local.first_files import SmtpServer, check_free, first_files, write_files

app = new_app()

_NEXT_FOR_DEV = """\
Stop any `onceward dev` that is running. Then, in {folder}:
  onceward dev
  onceward setup --check{send_to}"""
_NEXT_FOR_COMPOSE = """\
Keep a copy of .env: it holds the encryption key. Then, in {folder}:
  docker compose up --build --detach
  docker compose exec worker onceward setup --check{send_to}"""


@app.command()
@async_command
async def init(
    folder: Annotated[Path, typer.Argument(help="Where to write [this folder]")] = Path(),
    smtp: Annotated[
        str | None, typer.Option(metavar="HOST[:PORT]", help="Send email through this server")
    ] = None,
    from_: Annotated[
        str | None, typer.Option("--from", metavar="ADDRESS", help="The From of that email")
    ] = None,
    username: Annotated[
        str | None,
        typer.Option(help="Its login. The password is asked for, or read from standard input"),
    ] = None,
    compose: Annotated[
        Path | None,
        typer.Option(
            exists=True,
            dir_okay=False,
            help="Write for production with this docker-compose.yml, and not for `dev`",
        ),
    ] = None,
) -> None:
    """Write a settings file, with new keys in files of their own. It never replaces a file."""
    if (smtp is None) != (from_ is None) or (username is not None and smtp is None):
        raise typer.BadParameter("give --smtp and --from together; --username needs both")
    check_free(folder, for_compose=compose is not None)
    server = None
    if smtp is not None and from_ is not None:
        server = SmtpServer(smtp, from_, username, _password() if username else None)
    files = await first_files(folder, server, compose)
    write_files(folder, files, for_compose=compose is not None)
    print("".join(f"Wrote {folder / name}\n" for name in files))
    if not server:
        print("Add a provider and a sender to onceward.toml.")
    place = "this folder" if folder == Path() else folder
    send_to = " --send-to YOUR_ADDRESS" if server else ""
    print((_NEXT_FOR_COMPOSE if compose else _NEXT_FOR_DEV).format(folder=place, send_to=send_to))


def _password() -> str:
    """Never an option, which the shell's history and the process list would show."""
    if not sys.stdin.isatty():
        return sys.stdin.readline()
    with interruptible():
        return getpass.getpass("SMTP password: ")
