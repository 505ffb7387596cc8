"""A call's body, into which large files are written a piece at a time.

A library writes the JSON, form or MIME around a short stand-in for each file. Given the files
themselves, it would make several copies of each and hold up the event loop meanwhile.
"""

import asyncio
import binascii
import secrets
from collections.abc import AsyncIterator, Iterator
from enum import Enum, auto
from functools import cached_property
from typing import Any, Self

from onceward.content import Attachment

_LINE = 76
_PIECE = 1024 * _LINE  # a whole number of lines, and so of base64 groups
_LARGEST_UNSTREAMED = 2 * 1024 * 1024


class Encoding(Enum):
    RAW = auto()
    BASE64 = auto()
    BASE64_LINES = auto()
    """As MIME has it: each line ends in CRLF."""


def pieces(file: Attachment, encoding: Encoding) -> Iterator[bytes]:
    text = _base64_of(file)
    for start in range(0, len(text), _PIECE):
        piece = text[start : start + _PIECE].encode("ascii")
        if encoding is Encoding.RAW:
            yield binascii.a2b_base64(piece)
        elif encoding is Encoding.BASE64:
            yield piece
        else:
            lines = [piece[at : at + _LINE] for at in range(0, len(piece), _LINE)]
            yield b"\r\n".join(lines) + b"\r\n"


def decoded_size(base64: str) -> int:
    return len(base64) * 3 // 4 - base64[-2:].count("=")


def size_of(file: Attachment, encoding: Encoding) -> int:
    length = len(text := _base64_of(file))
    if encoding is Encoding.RAW:
        return decoded_size(text)
    return length if encoding is Encoding.BASE64 else length + 2 * -(-length // _LINE)


def _base64_of(file: Attachment) -> str:
    if file.content is None:
        raise ValueError("the file at this attachment's uri has not been read")
    return file.content


def _in_base64(stream: Iterator[bytes]) -> Iterator[bytes]:
    left_over = b""
    for piece in stream:
        data = left_over + piece
        whole = len(data) // 3 * 3
        yield binascii.b2a_base64(data[:whole], newline=False)
        left_over = data[whole:]
    yield binascii.b2a_base64(left_over, newline=False)


class Body:
    """Get a `stand_in` for each file, write the body with those, and pass it to `around`.

    Another body can take a file's place. It is always written in base64.
    """

    def __init__(self, encoding: Encoding) -> None:
        self._encoding = encoding
        self._files: list[Attachment | Body] = []
        self._parts: list[bytes | Attachment | Body] = []

    @cached_property
    def _mark(self) -> str:
        return secrets.token_hex(16)  # random, so that no message's text can hold it

    def stand_in(self, file: Attachment | Self) -> str:
        self._files.append(file)
        return f"{self._mark}{len(self._files) - 1:02}"

    def around(self, written: bytes) -> Self:
        first, *others = written.split(self._mark.encode()) if self._files else [written]
        self._parts = [first]
        for other in others:
            self._parts += [self._files[int(other[:2])], other[2:]]
        return self

    def __len__(self) -> int:
        return sum(map(self._size_of, self._parts))

    def _size_of(self, part: bytes | Attachment | Body) -> int:
        if isinstance(part, bytes):
            return len(part)
        return (len(part) + 2) // 3 * 4 if isinstance(part, Body) else size_of(part, self._encoding)

    def _pieces(self) -> Iterator[bytes]:
        for part in self._parts:
            if isinstance(part, bytes):
                yield from (part[at : at + _PIECE] for at in range(0, len(part), _PIECE))
            elif isinstance(part, Body):
                yield from _in_base64(part._pieces())
            else:
                yield from pieces(part, self._encoding)

    async def __aiter__(self) -> AsyncIterator[bytes]:
        for number, piece in enumerate(self._pieces()):
            if number:
                await asyncio.sleep(0)
            yield piece

    def for_request(self, headers: dict[str, str]) -> dict[str, Any]:
        """The arguments of an `httpx.Request`. With a stated length, a stream is not chunked."""
        if (size := len(self)) <= _LARGEST_UNSTREAMED:
            return {"content": b"".join(self._pieces()), "headers": headers}
        return {"content": self, "headers": headers | {"content-length": str(size)}}
