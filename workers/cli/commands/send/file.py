"""`onceward send --file`."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from rich.console import Console
from rich.progress import BarColumn, Progress, TaskProgressColumn, TimeRemainingColumn

from workers.cli.commands.send.preview import named, print_preview
from workers.cli.output import plain, print_json, print_table
from workers.operations.connect import connect_client
from workers.operations.sending.checks import RequestChecker
from workers.operations.sending.files import FileRun, RequestFile, rehearse_rows, submit_rows
from workers.operations.sending.report import NAMED_CHARACTERS, FileReport
from workers.operations.sending.rows import RowReader, open_rows

_ROWS_BETWEEN_UPDATES = 100


async def send_file(
    given: RequestFile, config: Path | None, *, dry_run: bool, concurrency: int, json: bool
) -> int:
    """Returns the exit status."""
    checker = RequestChecker(config)
    report = FileReport(dry_run=dry_run, not_checked=checker.not_checked, on_problem=_print_problem)
    with open_rows(given.path, given.encoding) as rows:
        run = FileRun(rows, given, checker, report)
        client = None if dry_run else await connect_client(config)
        try:
            with _progress(rows) as advance:
                if client:
                    await submit_rows(run.good_rows(advance), client, concurrency, report)
                else:
                    await rehearse_rows(run.good_rows(advance), report)
            report.finished = True
        finally:
            _print_report(report, json=json)
    return int(report.bad_rows > 0)


def _print_problem(line: int, field: str, problem: str) -> None:
    print(plain(f"line {line}: {field}: {problem}".replace("\n", " ")), file=sys.stderr)


def _print_report(report: FileReport, *, json: bool) -> None:
    if json:
        print_json(report.as_json())
        return
    for sample in report.samples:
        print_preview(sample)
        print()
    print_table(None, _summary_rows(report))
    if not report.finished:
        print("\nIt stopped early. Running it again is safe: no key is sent twice.")
    if report.dry_run:
        print("\nThis was a dry run: nothing was sent, and earlier runs were not consulted.")
    if report.not_checked:
        print(f"Note: {report.not_checked}")


def _summary_rows(report: FileReport) -> list[tuple[str, str]]:
    rows = [("rows", f"{sum(report.counts.values()):,}")]
    rows += [(verdict.value, f"{count:,}") for verdict, count in report.counts.items()]
    rows[2:2] = [(f"  {channel}", f"{count:,}") for channel, count in report.channels.items()]
    if report.ignored_columns:
        rows.append(("columns left out", ", ".join(report.ignored_columns)))
    if report.past_deadline:
        rows.append(("past expires_at", f"{report.past_deadline:,}, which would expire unsent"))
    for encoding, count in report.messages.items():
        rows.append((f"SMS in {encoding}", f"{count:,}; segments: {report.segments[encoding]:,}"))
    for character, count in report.outside_gsm.most_common(NAMED_CHARACTERS):
        where = f"in {count:,}, first on line {report.first_lines[character]}"
        rows.append(("  outside GSM-7", f"{named(character)}: {where}"))
    return rows


@contextmanager
def _progress(rows: RowReader) -> Iterator[Callable[[], None]]:
    """Measured in bytes, so that the file is read only once."""
    console = Console(stderr=True, markup=False, highlight=False, emoji=False)
    with Progress(
        BarColumn(),
        TaskProgressColumn(),
        "{task.fields[rows]:,} rows",
        TimeRemainingColumn(),
        console=console,
        transient=True,
        refresh_per_second=4,
        disable=not console.is_terminal,
    ) as progress:
        task, count = progress.add_task("", total=rows.size, rows=0), 0

        def advance() -> None:
            nonlocal count
            if (count := count + 1) % _ROWS_BETWEEN_UPDATES == 0:
                progress.update(task, completed=rows.position, rows=count)

        yield advance
