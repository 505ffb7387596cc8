"""Requests before they are validated: from options, from JSON, and one laid over the other."""

import json
from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from onceward import Attachment, InvalidRequest, OncewardError
from onceward.content import CONTENT_MODELS
from onceward.request import MAX_REQUEST_BYTES

Draft = dict[str, Any]

_FOREIGN_FIELDS = {
    channel.value: {name for other in CONTENT_MODELS.values() for name in other.model_fields}
    - set(model.model_fields)
    for channel, model in CONTENT_MODELS.items()
}


def present(**fields: Any) -> Draft:
    return {name: value for name, value in fields.items() if value not in (None, [], {})}


def _without_repeats(pairs: list[tuple[str, Any]]) -> Draft:
    if len(fields := dict(pairs)) < len(pairs):
        [(repeated, _)] = Counter(name for name, _ in pairs).most_common(1)
        raise InvalidRequest(repeated[:60], "is given twice")
    return fields


def _no_constant(name: str) -> None:
    raise ValueError(f"{name} is not a JSON value")


_decoder = json.JSONDecoder(object_pairs_hook=_without_repeats, parse_constant=_no_constant)


def json_object(text: str, field: str = "request") -> Draft:
    try:
        value = _decoder.decode(text)
    except json.JSONDecodeError as error:
        problem = f"is not valid JSON: {error.msg.removesuffix(' at')} at character {error.pos + 1}"
        raise InvalidRequest(field, problem) from None
    except (ValueError, RecursionError) as error:
        raise InvalidRequest(field, f"is not valid JSON: {error}") from None
    if not isinstance(value, dict):
        raise InvalidRequest(field, "must be a JSON object")
    return value


def named_values(option: str, pairs: Sequence[str]) -> Draft:
    parts = [pair.partition("=") for pair in pairs]
    if not all(name.strip() and value.strip() for name, _, value in parts):
        # An empty value is most often a shell variable that was never set.
        raise OncewardError(f"{option} takes NAME=VALUE, and neither may be empty")
    return _without_repeats([(name.strip(), value) for name, _, value in parts])


def attachment(path: Path) -> Draft:
    data = _bytes_of(path, "content.attachments")
    try:
        return Attachment.of(path.name, data).model_dump(exclude_defaults=True)
    except ValueError:
        raise InvalidRequest("content.attachments", f"{path} is empty or badly named") from None


def body(field: str, text: str | None, path: Path | None) -> str | None:
    """A text that is given in place or as a file."""
    if path is None:
        if text and text.endswith((".html", ".htm", ".txt")) and not set(text) & set(" <:"):
            raise OncewardError(f"--{field} takes the text itself. For a file, use --{field}-file")
        return text
    if text is not None:
        raise OncewardError(f"give --{field} or --{field}-file, not both")
    return decoded(_bytes_of(path, f"content.{field}"), f"content.{field}")


def decoded(data: bytes, field: str) -> str:
    try:
        return data.decode("utf-8-sig")
    except UnicodeDecodeError:
        raise InvalidRequest(field, "is not UTF-8") from None


def _bytes_of(path: Path, field: str) -> bytes:
    with path.open("rb") as file:
        data = file.read(MAX_REQUEST_BYTES + 1)
    if len(data) > MAX_REQUEST_BYTES:
        raise InvalidRequest(field, f"{path} is over the limit of {MAX_REQUEST_BYTES:,} bytes")
    return data


def joined(draft: Draft, options: Draft) -> Draft:
    """For one request, where an option that the JSON overruled would be a silent surprise."""
    if field := next(_disagreements(draft, options), None):
        raise InvalidRequest(field, "has one value in the JSON and another in an option")
    return _over(draft, options)


def without_empty(row: Draft) -> tuple[Draft, list[str]]:
    """A row less its empty fields and variables, and the names of those variables."""
    row, empty = _filled(row), []
    if isinstance(content := row.get("content"), dict):
        content = row["content"] = _filled(content)
        if isinstance(variables := content.get("variables"), dict):
            content["variables"] = _filled(variables)
            empty = [name for name in variables if name not in content["variables"]]
    return row, empty


def _filled(fields: Draft) -> Draft:
    return {name: one for name, one in fields.items() if not isinstance(one, str) or one.strip()}


def with_defaults(row: Draft, defaults: Draft) -> Draft:
    """The row wins. In a file of several channels, `--subject` is only for those that have one."""
    channel, content = row.get("channel"), defaults.get("content")
    if content and isinstance(channel, str) and channel != defaults.get("channel"):
        foreign = _FOREIGN_FIELDS.get(channel, ())
        fitting = {name: value for name, value in content.items() if name not in foreign}
        defaults = defaults | {"content": fitting}
    return _over(row, defaults)


def _over(given: Draft, defaults: Draft) -> Draft:
    merged = defaults | given
    for name in defaults.keys() & given.keys():
        if given[name] is None:
            merged[name] = defaults[name]
        elif isinstance(given[name], dict) and isinstance(defaults[name], dict):
            merged[name] = _over(given[name], defaults[name])
    return merged


def _disagreements(one: Draft, other: Draft) -> Iterator[str]:
    for name in sorted(one.keys() & other.keys()):
        if isinstance(one[name], dict) and isinstance(other[name], dict):
            yield from (f"{name}.{inner}" for inner in _disagreements(one[name], other[name]))
        elif one[name] not in (None, other[name]):
            yield name
