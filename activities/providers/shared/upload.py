"""A request body that takes a while to write. A server cannot act on it before its last byte."""

import time
from collections.abc import AsyncIterator
from typing import cast

import httpx

from activities.providers.shared.deadline_connection import TooLate


def is_streamed(request: httpx.Request) -> bool:
    """A small form is a stream to httpx too, but one that can be read without waiting."""
    is_async = not isinstance(request.stream, httpx.SyncByteStream)
    return is_async and "content-length" in request.headers


class Upload(httpx.AsyncByteStream):
    """Takes the place of the request's stream, and stops it at the deadline, a Unix time."""

    def __init__(self, request: httpx.Request, deadline: float) -> None:
        self._stream = cast(httpx.AsyncByteStream, request.stream)
        self._bytes_left = int(request.headers["content-length"])
        self._deadline = deadline
        self._too_late = False
        request.stream = self

    async def __aiter__(self) -> AsyncIterator[bytes]:
        async for piece in self._stream:
            if self._bytes_left and time.time() >= self._deadline:
                self._too_late = True
                raise TimeoutError
            self._bytes_left -= len(piece)
            yield piece

    def raise_if_unfinished(self) -> None:
        """After a failed call: raises the error that says that nothing was sent, if that is so."""
        if self._too_late:
            raise TooLate("the deadline passed during the upload")
        if self._bytes_left:
            raise httpx.ConnectError("the upload was cut off, or took too long")
