"""Finds the store for a `uri`, if the request may use it. No I/O."""

import re
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path

from activities.attachments.contract import FileStore
from activities.attachments.folder import Folder
from activities.attachments.location import Location
from activities.database.engine import read_url, sqlite_file
from activities.settings.attachments import S3Settings
from activities.settings.model import Settings

UPLOAD_SCHEME = "upload://"
_UPLOAD = re.compile(rf"{UPLOAD_SCHEME}(?P<source>[a-z0-9_-]+)/[0-9a-f]{{32}}-(?P<size>\d{{1,9}})")


@dataclass(frozen=True)
class Place:
    prefix: Location
    key: str
    upload_size: int | None = None
    """Set for an upload: a file that the gateway has stored, encrypted."""


def place_of(uri: str, source: str, settings: Settings) -> Place:
    """Raises a `ValueError` that does not quote it."""
    uploads = upload_prefix(settings)
    if upload := _UPLOAD.fullmatch(uri):
        if upload["source"] != source:
            raise ValueError("belongs to another source")
        if uploads is None:
            raise ValueError("is an upload, and the workers' settings have no attachments.store")
        return Place(uploads, uri.removeprefix(UPLOAD_SCHEME), int(upload["size"]))
    location = Location.read(uri)
    if uploads and location.key_under(uploads):
        raise ValueError("lies in attachments.store, which only Onceward may read")
    allowed = [prefix.for_source(source) for prefix in settings.attachments.allow]
    for prefix in sorted(allowed, key=lambda one: len(one.parts)):
        if key := location.key_under(prefix):
            return Place(prefix, key)
    raise ValueError(f"is not under a prefix that attachments.allow lists for the source {source}")


def upload_prefix(settings: Settings) -> Location | None:
    """Every process shares a SQLite file's folder. With PostgreSQL they may share none."""
    if settings.attachments.store:
        return settings.attachments.store
    file = sqlite_file(read_url(settings.database.url.get_secret_value()))
    return Location.of(file.with_name(f"{file.name}-uploads")) if file else None


def store_at(prefix: Location, settings: Settings) -> FileStore:
    return _bucket(prefix, settings.attachments.s3) if prefix.bucket else _folder(prefix)


@lru_cache(maxsize=1000)
def _folder(prefix: Location) -> FileStore:
    return Folder(Path("/", *prefix.parts))


@lru_cache(maxsize=1000)
def _bucket(prefix: Location, settings: S3Settings) -> FileStore:
    from activities.attachments.bucket import Bucket  # only a process that uses S3 loads obstore

    return Bucket(prefix, settings)
