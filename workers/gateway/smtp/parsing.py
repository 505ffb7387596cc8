"""Parses a mail within limits, as the standard library has none of its own."""

from email.feedparser import BytesFeedParser
from email.message import EmailMessage
from email.policy import default
from typing import Any

from onceward.errors import InvalidRequest
from workers.gateway.intake.errors import TooLarge

MAX_LINES = 1_000_000
MAX_PARTS = 100
MAX_HEADER_BYTES = 128 * 1024
"""Of all the parts together."""
_CHUNK_BYTES = 64 * 1024


def parse(data: bytearray) -> EmailMessage:
    """It empties `data` as it goes, so that a large mail is not in memory twice."""
    if max(data.count(b"\n"), data.count(b"\r")) > MAX_LINES:
        raise TooLarge("mail", f"has more than {MAX_LINES:,} lines")
    parts = header_bytes = 0

    class CountedPart(EmailMessage):
        def attach(self, payload: Any) -> None:
            nonlocal parts
            if (parts := parts + 1) > MAX_PARTS:
                raise TooLarge("mail", f"has more than {MAX_PARTS} parts")
            super().attach(payload)

        def set_raw(self, name: str, value: Any) -> None:
            nonlocal header_bytes
            if (header_bytes := header_bytes + len(name) + len(value)) > MAX_HEADER_BYTES:
                raise TooLarge("mail", f"has more than {MAX_HEADER_BYTES:,} bytes of headers")
            super().set_raw(name, value)

    parser = BytesFeedParser(CountedPart, policy=default)
    try:
        while data:
            parser.feed(data[:_CHUNK_BYTES])
            del data[:_CHUNK_BYTES]
        return parser.close()
    except ValueError, LookupError, AttributeError, TypeError, RecursionError:
        raise InvalidRequest("mail", "has a header that cannot be read") from None
