"""Reads what follows DATA. aiosmtpd's own reading cannot wait for room, and goes line by line."""

import asyncio
from collections.abc import AsyncIterator

from onceward.errors import InvalidRequest
from workers.gateway.intake.errors import TooLarge, TryLater
from workers.gateway.intake.room import BODY_SECONDS, MAX_BODY_BYTES, Place

_LAST_LINE = b".\r\n"
_END = b"\r\n" + _LAST_LINE


async def read_data(reader: asyncio.StreamReader, place: Place) -> bytearray:
    """A refusal is raised only after the last line, since no client listens before that.

    Raises `TimeoutError` if that line does not come.
    """
    data, chunks = bytearray(b"\r\n"), _chunks(reader)
    async with asyncio.timeout(BODY_SECONDS) as reading:
        try:
            async for chunk in chunks:
                data += chunk
                if (size := len(data) - len(_END)) > MAX_BODY_BYTES:
                    raise TooLarge("mail", f"is over the limit of {MAX_BODY_BYTES:,} bytes")
                await place.grow_to(size, reading)
        except TooLarge, TryLater:
            data.clear()
            place.leave()
            reading.reschedule(asyncio.get_running_loop().time() + BODY_SECONDS)
            async for _ in chunks:
                pass
            raise
    # A client doubles a dot that starts a line. After a bare LF some do and some do not.
    if data.count(b"\n..") != data.count(b"\r\n.."):
        raise InvalidRequest("mail", "has a line that starts with a dot, so needs CRLF line ends")
    del data[-len(_LAST_LINE) :]
    data = data.replace(b"\r\n.", b"\r\n")
    del data[:2]
    return data


async def _chunks(reader: asyncio.StreamReader) -> AsyncIterator[bytes]:
    """Up to and with the last line, and no further: the next command may follow at once."""
    tail = b"\r\n"
    while tail != _END:
        try:
            chunk = await reader.readuntil(_LAST_LINE)
        except asyncio.LimitOverrunError as overrun:
            chunk = await reader.readexactly(overrun.consumed)
        tail = (tail + chunk[-len(_END) :])[-len(_END) :]
        yield chunk
