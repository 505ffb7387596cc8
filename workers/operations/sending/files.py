"""Submits a file of requests, or rehearses that, and accounts for every row."""

import asyncio
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

from activities.admission.prepare import normalised
from activities.recipients.zones import time_zone
from onceward import Client, InvalidRequest, KeyConflict, Request, Result, Verdict
from onceward.bulk import SeenKeys
from workers.operations.sending.cells import csv_draft
from workers.operations.sending.checks import CheckedRequest, RequestChecker
from workers.operations.sending.drafts import Draft, with_defaults, without_empty
from workers.operations.sending.headings import read_headings
from workers.operations.sending.keys import KeyPattern
from workers.operations.sending.report import FileReport
from workers.operations.sending.rows import BadFile, RowReader

_ROWS_BETWEEN_PAUSES = 100

GoodRows = Iterator[tuple[int, Request, CheckedRequest]]


@dataclass(frozen=True)
class RequestFile:
    path: Path
    defaults: Draft
    encoding: str = "utf-8"
    ignored: Sequence[str] = ()
    mapped: Mapping[str, str] = field(default_factory=dict)
    """For a field or variable, the heading of its column."""


class FileRun:
    """One pass through a file. A bad heading is refused here, before any row is read."""

    def __init__(
        self, rows: RowReader, given: RequestFile, checker: RequestChecker, report: FileReport
    ) -> None:
        self._found, self._to_draft = _reading(rows, given, checker, report)
        self._defaults, self._checker, self._report = given.defaults, checker, report

    def good_rows(self, on_row: Callable[[], None]) -> GoodRows:
        """The rows that pass the checks, each with its line. The others go into the report."""
        for line, row in self._found:
            on_row()
            if isinstance(row, InvalidRequest):
                self._report.add(line, Verdict.INVALID, row)
                continue
            try:
                request, checked = self._checked(self._to_draft(row))
            except InvalidRequest as error:
                self._report.add(line, Verdict.INVALID, error)
            else:
                yield line, request, checked

    def _checked(self, row: Draft) -> tuple[Request, CheckedRequest]:
        """CSV and JSON Lines meet here, so that both have one rule for an empty value."""
        row, empty_variables = without_empty(row)
        draft = with_defaults(row, self._defaults)
        empty = [name for name in empty_variables if name not in draft["content"]["variables"]]
        if empty and not self._checker.templates:  # only a template can do without one
            raise _is_empty(empty[0])
        if isinstance(zone := draft.get("timezone"), str):
            draft["timezone"] = normalised("timezone", time_zone, zone)
        request = Request.read(draft)
        try:
            return request, self._checker.check(request)
        except InvalidRequest as error:
            for name in empty:
                if error.problem.endswith(f": {name!r} is undefined"):
                    raise _is_empty(name) from None
            raise


def _is_empty(variable: str) -> InvalidRequest:
    return InvalidRequest(f"content.variables.{variable[:60]}", "is empty")


async def submit_rows(rows: GoodRows, client: Client, concurrency: int, report: FileReport) -> None:
    lines_in_flight: dict[int, int] = {}

    def requests() -> Iterator[Request]:
        for index, (line, request, _) in enumerate(rows):
            lines_in_flight[index] = line
            yield request

    def on_result(result: Result) -> None:
        report.add(lines_in_flight.pop(result.index), result.verdict, result.error)

    await client.send_many(requests(), concurrency=concurrency, on_result=on_result)


async def rehearse_rows(rows: GoodRows, report: FileReport) -> None:
    seen_keys = SeenKeys()
    for index, (line, request, checked) in enumerate(rows):
        try:
            repeated = seen_keys.enter(request)
        except KeyConflict as error:
            report.add(line, Verdict.CONFLICTING, error)
            continue
        report.add(line, Verdict.REPEATED if repeated else Verdict.NEW)
        if not repeated:
            report.describe(line, checked)
        if index % _ROWS_BETWEEN_PAUSES == 0:
            await asyncio.sleep(0)  # lets Ctrl-C in


def _reading(
    rows: RowReader, given: RequestFile, checker: RequestChecker, report: FileReport
) -> tuple[Iterator[tuple[int, Any]], Callable[[Any], Draft]]:
    key = KeyPattern(given.defaults["key"]) if "key" in given.defaults else None
    if not rows.heading:
        if given.ignored or given.mapped:
            raise BadFile("--column and --ignore are for the columns of a CSV file")
        return rows.objects(), key.applied_to if key else dict
    columns = read_headings(
        rows, given.defaults, key, given.mapped, given.ignored, checker.templates
    )
    report.ignored_columns = columns.ignored
    if checker.templates:
        checker.templates.from_csv = True
    return rows.records(), partial(csv_draft, columns, key)
