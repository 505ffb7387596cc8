"""A request's attachments that have a `uri`, and how to tell that one has changed."""

import asyncio
import hashlib
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import structlog

from activities.attachments.contract import FileState, FileStore, NoFile, StoreDown
from activities.attachments.stores import Place, place_of, store_at
from activities.settings.model import Settings
from onceward.attachment import Attachment
from onceward.errors import InvalidRequest
from workflows.lifecycle.facts import Blocked, HoldCode
from workflows.lifecycle.plan import FileMark

_ADDRESS = re.compile(r"[^/]*(?:@|%40)[^/]*|(?:\+|%2B)\d[\d -]{6,}", re.IGNORECASE)
log = structlog.get_logger()


class BadFile(InvalidRequest):
    def __init__(self, field: str, problem: str, code: str = "file_missing") -> None:
        super().__init__(field, problem)
        self.code = code


@dataclass(frozen=True)
class StoredFile:
    field: str
    uri: str
    place: Place
    store: FileStore

    async def describe(self, *, hash_small: bool) -> FileMark:
        with self.naming_errors():
            return self.mark(await self.store.describe(self.place.key, hash_small=hash_small))

    def mark(self, state: FileState) -> FileMark:
        if self.place.upload_size:  # its name is a hash of its bytes, so it cannot change
            return FileMark(size=self.place.upload_size, version="")
        digest = state.digest and self._salted(state.digest)
        return FileMark(size=state.size, version=self._salted(state.version), digest=digest)

    def require_unchanged(self, before: FileMark, now: FileMark) -> None:
        if before.digest:  # `now` has none until the file is read, and is compared again then
            is_same = now.digest in (None, before.digest)
        else:
            is_same = now.version == before.version
        if not is_same or now.size != before.size:
            raise self.changed()

    def changed(self) -> BadFile:
        return self.fault("has changed since the request was admitted", "file_changed")

    def fault(self, problem: str, code: str = "file_missing") -> BadFile:
        """Records are plain, so an address in the file's name is hidden."""
        return BadFile(self.field, f"{_ADDRESS.sub('***', self.uri)} {problem}", code)

    @contextmanager
    def naming_errors(self) -> Iterator[None]:
        try:
            yield
        except NoFile as error:
            raise self.fault(str(error)) from None

    def _salted(self, sign: str) -> str:
        """Marks are plain in the history, where a bare hash would let a guess be tested."""
        return hashlib.sha256(f"{self.uri}\n{sign}".encode()).hexdigest()[:32]


def attachments_of(content: Any) -> list[Attachment]:
    """Of content that has been checked. A template's are plain JSON until it is rendered."""
    return [Attachment.model_validate(one) for one in getattr(content, "attachments", None) or ()]


def has_files(content: Any) -> bool:
    """Of content that has been checked. It decodes no inline file, as every message is asked."""
    attachments = getattr(content, "attachments", None) or ()
    return any(one.get("uri") if isinstance(one, dict) else one.uri for one in attachments)


def stored_files(
    content: Any, source: str, settings: Settings, field: str = "content"
) -> list[StoredFile]:
    """Raises `InvalidRequest` for a `uri` that is not allowed. No I/O."""
    files = []
    for index, attachment in enumerate(attachments_of(content) if has_files(content) else ()):
        if uri := attachment.uri:
            name = f"{field}.attachments.{index}.uri"
            try:
                place = place_of(uri, source, settings)
            except ValueError as error:
                raise InvalidRequest(name, str(error)) from None
            files.append(StoredFile(name, uri, place, store_at(place.prefix, settings)))
    return files


async def describe_all(files: Sequence[StoredFile], *, hash_small: bool) -> list[FileMark]:
    """Raises the first file's `BadFile` or `StoreDown`."""
    marks, asking = [], [one.describe(hash_small=hash_small) for one in files]
    for found in await asyncio.gather(*asking, return_exceptions=True):
        if isinstance(found, BaseException):
            raise found
        marks.append(found)
    return marks


def held_for(error: StoreDown) -> Blocked:
    log.warning("cannot read an attachment", cause=str(error))
    return Blocked(code=HoldCode.FILE_STORE, reason=f"an attachment's store is down: {error}")
