"""Parses each header of a mail once. The standard library would do it again at every reading."""

from email.headerregistry import BaseHeader, HeaderRegistry
from functools import cache, lru_cache
from typing import Any

_FORMAT_HEADERS = frozenset(["content-type", "content-transfer-encoding", "mime-version"])
_LONGEST_SHARED = 50
_STANDARD = HeaderRegistry()
_shared = lru_cache(maxsize=256)(_STANDARD)


class ParsedHeaders(HeaderRegistry):
    """For one mail. Only short headers that name a format are remembered for other mails."""

    def __init__(self) -> None:
        super().__init__()
        self._parsed: dict[tuple[str, str], BaseHeader] = {}

    def __getitem__(self, name: str) -> type[BaseHeader]:
        return _header_class(self.registry.get(name.lower(), self.default_class))

    def __call__(self, name: str, value: Any) -> BaseHeader:
        if name.lower() in _FORMAT_HEADERS and len(value) <= _LONGEST_SHARED:
            return _shared(name, value)
        if (name, value) not in self._parsed:
            self._parsed[name, value] = super().__call__(name, value)
        return self._parsed[name, value]


@cache
def _header_class(kind: Any) -> type[BaseHeader]:
    """`HeaderRegistry` makes a new class for every header that it parses."""
    return type(f"_{kind.__name__}", (kind, BaseHeader), {})
