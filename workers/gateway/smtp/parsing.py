"""Parses a mail within limits, as the standard library has none of its own."""

from dataclasses import dataclass
from email.feedparser import BytesFeedParser
from email.message import EmailMessage
from email.policy import default
from functools import partial
from typing import Any

from onceward.errors import InvalidRequest
from workers.gateway.intake.errors import TooLarge
from workers.gateway.smtp.headers import ParsedHeaders

MAX_LINES = 1_000_000
MAX_PARTS = 100
MAX_HEADER_BYTES = 128 * 1024
"""Of all the parts together."""
_CHUNK_BYTES = 64 * 1024


@dataclass
class _Counts:
    parts: int = 0
    header_bytes: int = 0


class _CountedPart(EmailMessage):
    def __init__(self, counts: _Counts, policy: Any = None) -> None:
        super().__init__(policy)
        self._counts = counts

    def attach(self, payload: Any) -> None:
        self._counts.parts += 1
        if self._counts.parts > MAX_PARTS:
            raise TooLarge("mail", f"has more than {MAX_PARTS} parts")
        super().attach(payload)

    def set_raw(self, name: str, value: Any) -> None:
        self._counts.header_bytes += len(name) + len(value)
        if self._counts.header_bytes > MAX_HEADER_BYTES:
            raise TooLarge("mail", f"has more than {MAX_HEADER_BYTES:,} bytes of headers")
        super().set_raw(name, value)


def parse(data: bytearray) -> EmailMessage:
    """It empties `data` as it goes, so that a large mail is not in memory twice."""
    if len(data) > MAX_LINES and max(data.count(b"\n"), data.count(b"\r")) > MAX_LINES:
        raise TooLarge("mail", f"has more than {MAX_LINES:,} lines")
    policy = default.clone(header_factory=ParsedHeaders())
    parser = BytesFeedParser(partial(_CountedPart, _Counts()), policy=policy)
    try:
        while data:
            parser.feed(data[:_CHUNK_BYTES])
            del data[:_CHUNK_BYTES]
        return parser.close()
    except ValueError, LookupError, AttributeError, TypeError, RecursionError:
        raise InvalidRequest("mail", "has a header that cannot be read") from None
