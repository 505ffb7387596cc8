"""Files in S3, or in a store that speaks its protocol."""

import re
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, contextmanager, suppress
from datetime import timedelta
from functools import cached_property
from typing import TYPE_CHECKING, Any

from obstore import exceptions
from obstore.store import S3Store
from pydantic import SecretStr

from activities.attachments.contract import FileState, FileStore, NoFile, StoreDown
from activities.attachments.location import Location
from activities.settings.attachments import S3Settings

if TYPE_CHECKING:
    from obstore import ObjectMeta
    from obstore.store import ClientConfig

_LONGEST_KEY = 1024


class Bucket(FileStore):
    def __init__(self, prefix: Location, settings: S3Settings) -> None:
        self._prefix, self._settings = prefix, settings

    async def _describe(self, key: str, hash_small: bool) -> FileState:
        async with self._reading(key):
            return _state(await self._client.head_async(self._whole(key)))

    async def read(self, key: str, most: int) -> tuple[FileState, bytes]:
        async with self._reading(key):
            answer = await self._client.get_async(self._whole(key))
            state = _state(answer.meta)
            return state, bytes(await answer.bytes_async()) if state.size <= most else b""

    async def write(self, key: str, data: bytes) -> None:
        try:
            with self._errors():  # in one piece, as the parts of a broken upload would stay
                await self._client.put_async(self._whole(key), data, use_multipart=False)
        except NoFile:
            raise StoreDown(f"s3://{self._prefix.bucket}: there is no such bucket") from None

    async def remove(self, key: str) -> None:
        with suppress(NoFile), self._errors():
            await self._client.delete_async(self._whole(key))

    def _whole(self, key: str) -> str:
        whole = "/".join([*self._prefix.parts, key])
        if len(whole.encode()) > _LONGEST_KEY:
            raise NoFile("is longer than S3 allows")
        return whole

    @cached_property
    def _client(self) -> S3Store:
        given: Any = {
            name: value.get_secret_value() if isinstance(value, SecretStr) else value
            for name, value in self._settings
            if value
        }
        options: ClientConfig = {"timeout": "60s"}
        if (self._settings.endpoint or "").lower().startswith("http:"):
            options["allow_http"] = True
        return S3Store(
            self._prefix.bucket,
            config=given,
            client_options=options,
            # A longer outage is the workflow's to wait out.
            retry_config={"max_retries": 1, "retry_timeout": timedelta(seconds=5)},
        )

    @asynccontextmanager
    async def _reading(self, key: str) -> AsyncIterator[None]:
        """A missing bucket, or a proxy with no store behind it, answers 404 for every file too."""
        whole = self._whole(key)
        try:
            with self._errors():
                yield
        except NoFile:
            try:
                await self._client.list_with_delimiter_async(whole)
            except (exceptions.BaseError, OSError) as error:
                if _status(error) != "403":  # the store is there, but we may not list it
                    raise self._down(error) from None
            raise

    @contextmanager
    def _errors(self) -> Iterator[None]:
        """The library's own texts quote the file's name."""
        try:
            yield
        except FileNotFoundError, exceptions.NotFoundError:
            raise NoFile("does not exist") from None
        except exceptions.PermissionDeniedError, exceptions.UnauthenticatedError:
            raise StoreDown(f"s3://{self._prefix.bucket}: access is denied") from None
        except (exceptions.BaseError, OSError) as error:
            raise self._down(error) from None

    def _down(self, error: Exception) -> StoreDown:
        status = _status(error)
        cause = f"HTTP {status}" if status else "check its endpoint, region and credentials"
        return StoreDown(f"s3://{self._prefix.bucket}: the request failed ({cause})")


def _status(error: Exception) -> str | None:
    found = re.search(r"status code: (\d{3})", str(error))
    return found[1] if found else None


def _state(meta: ObjectMeta) -> FileState:
    return FileState(meta["size"], meta["e_tag"] or meta["last_modified"].isoformat())
