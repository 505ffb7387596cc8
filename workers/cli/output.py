"""Printing. Callers' and providers' text is never read as markup or as terminal codes."""

import re
import signal
import sys
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from datetime import UTC, datetime
from typing import Any

import typer
from pydantic_core import to_json
from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from onceward.record import CERTAINLY_UNSENT, UNDER_WAY, State

console = Console(markup=False, highlight=False, emoji=False)
if not console.is_terminal:  # a pipe's reader wants whole ids, not folded ones
    console.width = max(console.width, 200)
_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")


def print_json(value: Any) -> None:
    print(to_json(value, indent=2).decode())


def note(text: str) -> None:
    sys.stdout.flush()
    print(plain(text), file=sys.stderr)


def warn(text: str) -> None:
    print(f"warning: {text}", file=sys.stderr)


@contextmanager
def interruptible() -> Iterator[None]:
    """The event loop's own handler would hold back Ctrl-C until a question was answered."""
    handler = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, handler)


def confirm(question: str) -> None:
    with interruptible():
        typer.confirm(question, abort=True)


def plain(value: object) -> Text:
    if isinstance(value, Text):
        return value
    if isinstance(value, State):
        return Text(value, _colour(value))
    if isinstance(value, datetime):
        return Text(value.astimezone(UTC).strftime("%Y-%m-%d %H:%M:%SZ"))
    return Text(_CONTROL.sub("\ufffd", "" if value is None else str(value)))


def print_table(headings: Sequence[str] | None, rows: Iterable[Sequence[object]]) -> None:
    table = Table(
        box=box.SIMPLE_HEAD if headings else None,
        show_header=bool(headings),
        show_edge=False,
        pad_edge=False,
    )
    rows = list(rows)
    for heading in headings or [""] * len(rows[0] if rows else ()):
        table.add_column(heading, overflow="fold")
    for row in rows:
        table.add_row(*map(plain, row))
    with console.capture() as captured:
        console.print(table)
    print(re.sub(r" +$", "", captured.get(), flags=re.MULTILINE), end="")


def print_figures(headings: Sequence[str], rows: Iterable[Sequence[object]], labels: int) -> None:
    """The columns after the first `labels` are numbers. A folded number would be misread."""
    lines = [[plain(cell) for cell in row] for row in (headings, *rows)]
    widths = [max(cell.cell_len for cell in column) for column in zip(*lines, strict=True)]
    for line in lines:
        for number, (cell, width) in enumerate(zip(line, widths, strict=True)):
            cell.align("left" if number < labels else "right", width)
        print("  ".join(cell.plain for cell in line))


def _colour(state: State) -> str:
    if state in (State.ACCEPTED, State.DELIVERED):
        return "green"
    return "cyan" if state in UNDER_WAY else "dim" if state in CERTAINLY_UNSENT else "yellow"
