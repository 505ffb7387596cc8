"""Reads a record from workers that are newer than this client.

Unknown fields are left out. An unknown state, or any other unknown choice, keeps its text: it
equals that string, and no member of its enum. The models themselves accept only what they list,
as a worker must not act on a value that it does not understand.
"""

import re
from enum import StrEnum
from functools import reduce
from typing import Any

from pydantic import ValidationError

from onceward.errors import OncewardError
from onceward.fields import problems
from onceward.record import Record


def read_record(data: Any) -> Record:
    try:
        return Record.model_validate(data)
    except ValidationError as error:
        choices = [
            one
            for one in error.errors()
            if one["type"] in ("enum", "literal_error") and isinstance(one["input"], str)
        ]
        if len(choices) < error.error_count():
            field, problem = problems(error)[0]
            raise OncewardError(f"this client cannot read the record: {field}: {problem}") from None
    # A listed value stands in for each while the rest is checked, and is then replaced.
    for choice in choices:
        *path, last = choice["loc"]
        reduce(_part, path, data)[last] = re.findall(r"'(\w+)'", choice["ctx"]["expected"])[0]
    record = Record.model_validate(data)
    for choice in choices:
        *path, last = choice["loc"]
        holder = _items(reduce(_part, path, record))
        holder[last] = _like(holder[last], choice["input"])
    return record


def _part(whole: Any, name: str | int) -> Any:
    return _items(whole)[name]


def _items(whole: Any) -> Any:
    return whole if isinstance(whole, list | dict) else vars(whole)


def _like(stand_in: str, text: str) -> str:
    """Of the stand-in's type, so that `.value` and serialising work as for a listed member."""
    if not isinstance(stand_in, StrEnum):
        return text
    member = str.__new__(type(stand_in), text)
    member._name_, member._value_ = text.upper(), text
    return member
