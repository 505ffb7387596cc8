"""Turns the cells of a CSV row into a request."""

import re
from collections.abc import Callable
from typing import Any

from pydantic import TypeAdapter

from onceward import InvalidRequest
from workers.operations.sending.drafts import Draft, json_object
from workers.operations.sending.headings import REQUEST_FIELDS, Columns
from workers.operations.sending.keys import KeyPattern

_NO_VALUE = re.compile(
    r"#(N/A|(REF|VALUE|DIV/0|NUM|NULL|SPILL)!|NAME\?|#{3,})"  # spreadsheets
    r"|NULL|\\N|NaN|nan|NaT|<NA>|-?[Ii]nf|N/A|n/a"  # databases, data frames and people
)
_NOT_SET = frozenset(["", "0", "0.0", "false", "f", "no", "n"])
_FRACTIONAL_ID = re.compile(r"\d+\.0")
_ROUNDED = re.compile(r"\d([.,]\d+)?E\+\d\d", re.IGNORECASE)


def _whole_number(cell: str) -> int:
    return int(cell.removesuffix(".0"))  # not "1.000", which may be a thousand


_READERS: dict[str, tuple[Callable[[str], Any], str]] = {
    "channel": (str.lower, ""),
    "priority": (str.lower, ""),
    "cc": (re.compile(r"\s*;\s*").split, ""),
    "bcc": (re.compile(r"\s*;\s*").split, ""),
    "require_approval": (TypeAdapter(bool).validate_python, "true or false"),
    "track_for": (_whole_number, "a whole number of seconds"),
    "badge": (_whole_number, "a whole number"),
    "data": (json_object, "a JSON object"),
    "headers": (json_object, "a JSON object"),
    "fallback": (json_object, "a JSON object"),
}


def csv_draft(columns: Columns, key: KeyPattern | None, cells: list[str]) -> Draft:
    if any(cells[index] for index in columns.nameless):
        raise InvalidRequest("row", "has a cell under no heading. Name it, or --ignore ''")
    for heading, index in columns.opt_outs.items():
        if cells[index].lower() not in _NOT_SET and not _NO_VALUE.fullmatch(cells[index]):
            problem = f"is marked as an opt-out. If that does not apply, add --ignore {heading!r}"
            raise InvalidRequest("row", problem)
    content: Draft = {}
    draft: Draft = {"content": content}
    for name, index in columns.fields.items():
        if cell := cells[index]:
            (draft if name in REQUEST_FIELDS else content)[name] = _read(name, cell)
    in_key = {name: _checked(name, cells[index]) for name, index in columns.in_key.items()}
    for name, cell in in_key.items():
        # An id that an export has changed would be a new key, and so a second message.
        if _FRACTIONAL_ID.fullmatch(cell):
            raise InvalidRequest(name, "is in the key, and an export has added .0 to it")
    if key:
        draft["key"] = key.fill(in_key)
    if "template" in content or columns.has_default_template:
        variables = columns.variables.items()
        content["variables"] = {name: _checked(name, cells[index]) for name, index in variables}
    return draft


def _checked(name: str, cell: str) -> str:
    if _NO_VALUE.fullmatch(cell):
        raise InvalidRequest(name, f"holds {cell}, which an export writes for a missing value")
    if name != "to" and _ROUNDED.fullmatch(cell):  # the address checks explain theirs
        raise InvalidRequest(name, "was rounded by a spreadsheet. Export the column as text")
    return cell


def _read(name: str, cell: str) -> Any:
    _checked(name, cell)
    if name not in _READERS:
        return cell
    reader, expected = _READERS[name]
    try:
        return reader(cell)
    except ValueError, InvalidRequest:
        raise InvalidRequest(name, f"must be {expected}") from None
