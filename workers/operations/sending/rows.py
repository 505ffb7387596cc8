"""Reads CSV and JSON Lines, a row at a time."""

import codecs
import csv
import io
import os
import re
import stat
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from itertools import chain, islice
from pathlib import Path
from typing import BinaryIO

from onceward import InvalidRequest, OncewardError
from onceward.request import MAX_REQUEST_BYTES
from workers.operations.sending.drafts import Draft, json_object

_LONGEST_LINE = 8 * MAX_REQUEST_BYTES
_DELIMITERS = ",;\t|"
_UNDECODED = re.compile("[\x00\udc80-\udcff]")
_WORKBOOKS = (".xlsx", ".xls", ".ods", ".numbers")
_REPORT_FOOTER = re.compile(r"Copyright .* salesforce\.com|Confidential Information - Do Not", re.I)
_LONGEST_FOOTER = 10
_LONGEST_TITLE = 20


class BadFile(OncewardError):
    """Nothing from here on can be read with confidence."""


@dataclass(frozen=True)
class CsvHeading:
    line: int
    names: list[str]


class RowReader:
    """CSV if there is a `heading`, or else JSON Lines."""

    def __init__(self, binary: BinaryIO, suffix: str, encoding: str) -> None:
        self._binary, self._encoding = binary, encoding
        status = os.fstat(binary.fileno())
        self.size = status.st_size if stat.S_ISREG(status.st_mode) else None
        self._line = 0
        self._lines = self._read_lines()
        first = next((line for line in self._lines if line.strip(f'{_DELIMITERS}" \n')), None)
        if first is None:
            raise BadFile("the file is empty")
        self.heading: CsvHeading | None = None
        if first.lstrip().startswith("[") or first.strip() == "{":
            raise BadFile("JSON Lines has one whole object on each line; `jq -c` writes that")
        if suffix in (".jsonl", ".ndjson") or first.lstrip().startswith("{"):
            self._lines = chain([first], self._lines)
        else:
            self._read_heading(first)

    @property
    def position(self) -> int:
        return self._binary.tell() if self.size else 0

    def objects(self) -> Iterator[tuple[int, Draft | InvalidRequest]]:
        for text in self._lines:
            if not text.isspace():
                try:
                    yield self._line, self._undecoded(text) or json_object(text, "row")
                except InvalidRequest as error:
                    yield self._line, error

    def records(self) -> Iterator[tuple[int, list[str] | InvalidRequest]]:
        """With the line on which each begins. A Salesforce report's footer is left out."""
        assert self.heading
        width = len(self.heading.names)
        lone_cells: list[tuple[int, list[str]]] = []
        for line, cells in self._cells():
            is_lone = isinstance(cells, list) and len(cells) == 1 < width
            if not is_lone or len(lone_cells) == _LONGEST_FOOTER:
                yield from ((at, self._checked(lone, width)) for at, lone in lone_cells)
                lone_cells.clear()
            if isinstance(cells, InvalidRequest):
                yield line, cells
            elif is_lone:
                lone_cells.append((line, cells))
            else:
                yield line, self._checked(cells, width)
        if not any(_REPORT_FOOTER.match(cell) for _, (cell,) in lone_cells):
            yield from ((at, self._checked(lone, width)) for at, lone in lone_cells)

    def later_headings(self) -> Iterator[CsvHeading]:
        """The next few lines, each read as if it held the headings. This uses them up."""
        for text in islice(self._lines, _LONGEST_TITLE):
            with suppress(csv.Error):
                names = next(csv.reader([text], delimiter=_delimiter_of(text)), [])
                yield CsvHeading(self._line, [name.strip() for name in names])

    def _cells(self) -> Iterator[tuple[int, list[str] | InvalidRequest]]:
        reader = self._reader(self._lines)
        while True:
            line = self._line + 1
            try:
                cells = [cell.strip() for cell in next(reader)]
            except StopIteration:
                return
            except csv.Error as error:
                problem = f"has a stray or unclosed quotation mark ({error})"
                if self._line > line:  # where the next row begins is anyone's guess
                    raise BadFile(f"line {line} {problem}") from None
                yield line, InvalidRequest("row", problem)
                continue
            if any(cells):
                yield line, cells

    def _checked(self, cells: list[str], width: int) -> list[str] | InvalidRequest:
        if len(cells) != width:
            hint = f". Quote a cell that holds {self._delimiter!r}" * (len(cells) > width)
            problem = f"has {len(cells)} cells, and the heading has {width}{hint}"
            return InvalidRequest("row", problem)
        return self._undecoded("".join(cells)) or cells

    def _read_heading(self, first: str) -> None:
        if error := self._undecoded(first):
            raise BadFile(f"the file {error.problem}")
        if stated := re.fullmatch(r'"?sep=(.)"?\s*', first):  # Excel's convention
            self._delimiter, first = stated[1], next(self._lines, "")
        else:
            self._delimiter = _delimiter_of(first)
        line = self._line
        try:
            names = next(self._reader(chain([first], self._lines)))
        except (csv.Error, ValueError) as error:  # the second is for a delimiter that cannot be one
            raise BadFile(f"line {line} is not a row of headings: {error}") from None
        self.heading = CsvHeading(line, [name.strip() for name in names])

    def _reader(self, lines: Iterator[str]) -> Iterator[list[str]]:
        csv.field_size_limit(_LONGEST_LINE)
        return csv.reader(lines, delimiter=self._delimiter, skipinitialspace=True, strict=True)

    def _read_lines(self) -> Iterator[str]:
        # Bad bytes are let through as marks, so that the error can name their line.
        text = io.TextIOWrapper(self._binary, self._encoding, errors="surrogateescape")
        try:
            while line := text.readline(_LONGEST_LINE):
                self._line += 1
                if len(line) == _LONGEST_LINE:
                    raise BadFile(f"line {self._line} is over {_LONGEST_LINE:,} characters long")
                yield line
        except UnicodeError:
            raise BadFile(f"the file is not {self._encoding}") from None

    def _undecoded(self, text: str) -> InvalidRequest | None:
        if not (found := _UNDECODED.search(text)):
            return None
        name = self._encoding.removesuffix("-sig").upper()
        cause = "holds a NUL character" if found[0] == "\x00" else f"is not {name} text"
        fix = "Save it as UTF-8, or name its --encoding, such as cp1252 or utf-16"
        return InvalidRequest("row", f"{cause}. {fix}")


def _delimiter_of(headings: str) -> str:
    """Headings are plain words, so the delimiter is the mark between them."""
    return max(_DELIMITERS, key=re.sub('"[^"]*"', "", headings).count)


@contextmanager
def open_rows(path: Path, encoding: str) -> Iterator[RowReader]:
    if path.suffix.lower() in _WORKBOOKS:
        raise BadFile(f"{path} is a workbook. Save it as CSV UTF-8")
    try:
        "".encode(encoding)
    except LookupError, ValueError:
        raise BadFile(f"--encoding: {encoding} is not a known encoding") from None
    encoding = "utf-8-sig" if codecs.lookup(encoding).name == "utf-8" else encoding
    with sys.stdin.buffer if str(path) == "-" else path.open("rb") as binary:
        yield RowReader(binary, path.suffix.lower(), encoding)
