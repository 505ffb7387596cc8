"""Reads a message's files just before its call, so that adapters get the bytes."""

import asyncio
import binascii
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import replace

from activities.attachments import sealing
from activities.attachments.contract import StoreDown
from activities.attachments.files import (
    BadFile,
    StoredFile,
    attachments_of,
    describe_all,
    held_for,
    stored_files,
)
from activities.attachments.room import NoRoom, Room
from activities.context import Context
from activities.sending.loading import Sendable
from activities.sending.options import ProviderOption
from onceward.attachment import MAX_ATTACHMENT_BYTES
from onceward.errors import InvalidRequest
from workflows.lifecycle import facts
from workflows.lifecycle.plan import FileMark
from workflows.lifecycle.timing import FILE_SECONDS

_SMALL_BYTES = 1024 * 1024
_WAIT_SECONDS = 20
_PIECE_BYTES = 3 * 128 * 1024
FILE_ERRORS = (InvalidRequest, StoreDown, NoRoom)


class FileLoader:
    def __init__(self, context: Context) -> None:
        self._context = context
        # Apart, so that a small file never waits behind large ones.
        self._small, self._large = Room(16 * _SMALL_BYTES), Room(2 * MAX_ATTACHMENT_BYTES)

    async def check(self, sendable: Sendable) -> list[StoredFile]:
        """Raises one of `FILE_ERRORS` if the files could not be loaded now. It loads none."""
        request, marks = sendable.request, sendable.spec.files
        files = stored_files(request.content, request.source, sendable.config.settings)
        self._room_for(marks).require_place_in_line(request.priority.rank)
        found = await describe_all(files, hash_small=False)
        if len(files) > len(marks):  # it was missing when admission ran again after a reset
            raise files[0].changed()
        for file, before, now in zip(files, marks, found, strict=True):
            file.require_unchanged(before, now)
        return files

    @asynccontextmanager
    async def loaded(self, sendable: Sendable) -> AsyncIterator[Sendable | facts.FilesHashed]:
        """Yields it with the bytes in each option's message.

        A large file in a folder has no digest until its first reading. The digests are then yielded
        instead, as a worker that is lost during a call could not say which bytes it had sent.
        Raises one of `FILE_ERRORS`, within `FILE_SECONDS`.
        """
        give_up_at = asyncio.get_running_loop().time() + FILE_SECONDS
        files, marks = await self.check(sendable), sendable.spec.files
        size, rank = sum(mark.size for mark in marks), sendable.request.priority.rank
        async with self._room_for(marks).taken(size, rank, _WAIT_SECONDS):
            try:
                async with asyncio.timeout_at(give_up_at):
                    read = [await self._read(*pair) for pair in zip(files, marks, strict=True)]
            except TimeoutError:
                raise StoreDown("it is too slow") from None
            found = [mark for mark, _ in read]
            if [mark.digest for mark in found] != [mark.digest for mark in marks]:
                yield facts.FilesHashed(files=found)
                return
            contents = {file.uri: await _as_base64(read.pop(0)[1]) for file in files}
            yield replace(sendable, options=[_filled(one, contents) for one in sendable.options])

    async def _read(self, file: StoredFile, before: FileMark) -> tuple[FileMark, bytes]:
        with file.naming_errors():
            most = before.size + sealing.MOST_BYTES_ADDED
            state, data = await file.store.read(file.place.key, most)
        file.require_unchanged(before, now := file.mark(state))
        if file.place.upload_size:
            data_key = await self._context.data_key()
            data = await asyncio.to_thread(sealing.unseal, data_key, file.place.key, data)
        if len(data) != before.size:
            raise file.changed()
        return now, data

    def _room_for(self, marks: list[FileMark]) -> Room:
        return self._small if sum(mark.size for mark in marks) <= _SMALL_BYTES else self._large


def no_call_after(error: Exception) -> facts.Blocked | facts.FileFailed:
    """For one of `FILE_ERRORS`."""
    if isinstance(error, BadFile):
        return facts.FileFailed(code=error.code, problem=str(error))
    if isinstance(error, StoreDown):
        return held_for(error)
    if isinstance(error, NoRoom):
        return facts.Blocked(code=facts.HoldCode.BUSY, reason="the worker is busy with other files")
    return facts.Blocked(code=facts.HoldCode.SETTINGS, reason=f"the settings have changed: {error}")


async def _as_base64(data: bytes) -> str:
    """In pieces, as one call would stop the event loop until it was done, even from a thread."""
    view, pieces = memoryview(data), []
    for start in range(0, len(data), _PIECE_BYTES):
        piece = binascii.b2a_base64(view[start : start + _PIECE_BYTES], newline=False)
        pieces.append(piece.decode("ascii"))
        await asyncio.sleep(0)
    return "".join(pieces)


def _filled(option: ProviderOption, contents: dict[str, str]) -> ProviderOption:
    message = option.message
    attachments = [
        one.model_copy(update={"content": contents[one.uri], "uri": None}) if one.uri else one
        for one in attachments_of(message.content)
    ]
    content = message.content.model_copy(update={"attachments": attachments})
    return replace(option, message=replace(message, content=content))
