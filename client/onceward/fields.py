"""Building blocks of the request models."""

import re
from typing import Annotated, Any

from pydantic import (
    AfterValidator,
    BaseModel,
    ConfigDict,
    JsonValue,
    StringConstraints,
    ValidationError,
    model_validator,
)

_CONTROL = re.compile("[\x00-\x08\x0a-\x1f\x7f\x85\u2028\u2029]")
MAX_NESTING = 20


class Strict(BaseModel):
    """Refuses unknown fields, reads `null` as absent, and never echoes input in an error."""

    model_config = ConfigDict(extra="forbid", frozen=True, hide_input_in_errors=True)

    @model_validator(mode="before")
    @classmethod
    def _drop_nulls(cls, data: Any) -> Any:
        if isinstance(data, dict):
            return {name: value for name, value in data.items() if value is not None}
        return data


def _one_line(text: str) -> str:
    if _CONTROL.search(text):
        raise ValueError("must be one line, without control characters")
    return text


def _not_blank(text: str) -> str:
    if text.isspace():
        raise ValueError("must not be blank")
    return text


def _shallow(value: Any, depth: int = 0) -> Any:
    if isinstance(value, dict | list):
        if depth >= MAX_NESTING:
            raise ValueError(f"is nested more than {MAX_NESTING} levels deep")
        for item in value.values() if isinstance(value, dict) else value:
            _shallow(item, depth + 1)
    return value


def line(max_length: int) -> StringConstraints:
    """Limits of a value that is trimmed, as people paste it with stray spaces."""
    return StringConstraints(strip_whitespace=True, min_length=1, max_length=max_length)


OneLine = AfterValidator(_one_line)
Shallow = AfterValidator(_shallow)

Json = Annotated[dict[str, JsonValue], Shallow]
Label = Annotated[str, line(200), OneLine]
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
