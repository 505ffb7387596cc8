"""Building blocks of the request models."""

import json
import math
import re
from collections.abc import Mapping
from dataclasses import dataclass
from datetime import date, time
from decimal import Decimal
from enum import Enum
from typing import Annotated, Any
from uuid import UUID

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    JsonValue,
    StringConstraints,
    ValidationError,
    model_validator,
)
from pydantic_core import core_schema

_CONTROL = re.compile("[\x00-\x08\x0a-\x1f\x7f\x85\u2028\u2029]")
_SURROGATE = re.compile("[\ud800-\udfff]")
MAX_LABEL = 200
MAX_NESTING = 20
_MOST_ESCAPED_BYTES = 1500
_MOST_DIGITS = 100


class Strict(BaseModel):
    """Refuses unknown fields, reads `null` as absent, and never echoes input in an error."""

    model_config = ConfigDict(extra="forbid", frozen=True, hide_input_in_errors=True)

    @model_validator(mode="before")
    @classmethod
    def _drop_nulls(cls, data: Any) -> Any:
        if isinstance(data, dict):
            return {name: value for name, value in data.items() if value is not None}
        return data


@dataclass(frozen=True)
class Matching:
    """Like pydantic's `pattern`, but its error is a sentence. Put it right after the type."""

    pattern: str
    problem: str
    strip: bool = False

    def __get_pydantic_core_schema__(self, *_: Any) -> core_schema.CoreSchema:
        text = core_schema.str_schema(pattern=f"^{self.pattern}$", strip_whitespace=self.strip)
        return core_schema.custom_error_schema(
            text, "bad_format", custom_error_message=self.problem
        )


def _one_line(text: str) -> str:
    if _CONTROL.search(text):
        raise ValueError("must be one line, without control characters")
    return text


def _fits_the_index(text: str) -> str:
    # Temporal allows a search attribute 2 kB of JSON, in which an emoji takes 12 bytes.
    if not text.isascii() and len(json.dumps(text)) > _MOST_ESCAPED_BYTES:
        raise ValueError("is too long, as an emoji counts as two characters")
    return text


def _not_blank(text: str) -> str:
    if text.isspace():
        raise ValueError("must not be blank")
    return text


def _as_json(value: Any, depth: int = 0) -> Any:
    """What JSON lacks becomes text that says exactly the same. A float would round money."""
    if isinstance(value, Enum):
        value = value.value
    if isinstance(value, Mapping | list | tuple):
        if depth >= MAX_NESTING:
            raise ValueError(f"is nested more than {MAX_NESTING} levels deep")
        if isinstance(value, Mapping):
            return {name: _as_json(item, depth + 1) for name, item in value.items()}
        return [_as_json(item, depth + 1) for item in value]
    if isinstance(value, Decimal):
        if not value.is_finite() or abs(value.adjusted()) > _MOST_DIGITS:
            raise ValueError("holds a Decimal that is not an ordinary number")
        return f"{value:f}"
    if isinstance(value, float) and not math.isfinite(value):
        raise ValueError("holds a number that JSON cannot carry")
    if isinstance(value, str) and _SURROGATE.search(value):
        raise ValueError("holds text that is not valid Unicode")
    if isinstance(value, date | time):
        return value.isoformat()
    return str(value) if isinstance(value, UUID) else value


def _id_as_text(value: Any) -> Any:
    is_id = isinstance(value, int | UUID) and not isinstance(value, bool)
    return str(value) if is_id else value


def line(max_length: int) -> StringConstraints:
    """Limits of a value that is trimmed, as people paste it with stray spaces."""
    return StringConstraints(strip_whitespace=True, min_length=1, max_length=max_length)


OneLine = AfterValidator(_one_line)

Json = Annotated[dict[str, JsonValue], BeforeValidator(_as_json)]
Label = Annotated[str, line(MAX_LABEL), OneLine, AfterValidator(_fits_the_index)]
Id = Annotated[Label, BeforeValidator(_id_as_text, json_schema_input_type=Label | int)]
Address = Annotated[str, line(4096), OneLine]
Text = Annotated[str, StringConstraints(min_length=1), AfterValidator(_not_blank)]


def problems(error: ValidationError) -> list[tuple[str, str]]:
    """Each problem as a dotted field name and a sentence that does not quote the value."""
    plain = {"missing": "is required", "extra_forbidden": "is not a known field"}
    return [
        (
            ".".join(str(part)[:60] for part in item["loc"]),
            plain.get(item["type"], item["msg"].removeprefix("Value error, ")),
        )
        for item in error.errors(include_url=False, include_input=False)
    ]
