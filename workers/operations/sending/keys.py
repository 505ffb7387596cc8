"""A row's key from a pattern over its columns, such as `2027-01/{customer}`."""

import re
from collections.abc import Mapping
from typing import Any

from onceward import InvalidRequest, OncewardError
from workers.operations.sending.drafts import present, without_empty


class KeyPattern:
    def __init__(self, pattern: str) -> None:
        pieces = re.split(r"\{([^{}]+)\}", pattern)
        self._texts, self.names = pieces[::2], [name.strip() for name in pieces[1::2]]
        if not self.names or re.search("[{}]", "".join(self._texts)):
            raise OncewardError(
                "--key: with --file it is a pattern over columns, such as '2027-01/{customer}'"
            )

    def fill(self, row: Mapping[str, Any]) -> str:
        key = self._texts[0]
        for name, text in zip(self.names, self._texts[1:], strict=True):
            value = row.get(name)
            if type(value) not in (str, int) or not (value := str(value).strip()):
                raise InvalidRequest("key", f"needs {name}, as text or a whole number")
            key += value + text
        return key

    def applied_to(self, request: dict[str, Any]) -> dict[str, Any]:
        """For JSON, whose columns are the request's own fields and then its variables."""
        if request.get("key") not in (None, "") and "key" not in self.names:
            raise InvalidRequest("key", "is in the row and in --key. Use {key} in it, or only one")
        match request:
            case {"content": {"variables": dict(variables)}}:
                fields, _ = without_empty(request)
                return request | {"key": self.fill(variables | present(**fields))}
        return request | {"key": self.fill(request)}
