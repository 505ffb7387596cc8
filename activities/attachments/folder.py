"""Files in a folder. obstore is not used here, as it follows symbolic links anywhere."""

import errno
import hashlib
import os
import stat
import uuid
import weakref
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import BinaryIO

from activities.attachments.contract import FileState, FileStore, NoFile, StoreDown
from activities.database.threads import Threads

_QUICK_TO_HASH = 512 * 1024
_PARTIAL = ".partial"
_NO_SUCH_FILE = (errno.ENOENT, errno.ENOTDIR, errno.ENAMETOOLONG, errno.ELOOP, errno.ENXIO)
# Where there is O_PATH, a folder need not be listable to be passed through.
_PASS_THROUGH = getattr(os, "O_PATH", os.O_RDONLY) | os.O_DIRECTORY


class Folder(FileStore):
    def __init__(self, root: Path) -> None:
        self._root = root
        self._threads = Threads(8)  # its own, so that a mount which hangs stops nothing else
        weakref.finalize(self, self._threads.close)  # with one for each source, some get dropped

    async def _describe(self, key: str, hash_small: bool) -> FileState:
        state, _ = await self.read(key, _QUICK_TO_HASH if hash_small else 0)
        return state

    async def read(self, key: str, most: int) -> tuple[FileState, bytes]:
        def read() -> tuple[FileState, bytes]:
            with self._open(key) as file:
                data = file.read(most) if os.fstat(file.fileno()).st_size <= most else None
                after = os.fstat(file.fileno())  # so that a write during the read shows
            digest = None if data is None else hashlib.sha256(data).hexdigest()
            return FileState(after.st_size, str(after.st_mtime_ns), digest), data or b""

        return await self._run(read)

    async def write(self, key: str, data: bytes) -> None:
        def write() -> None:
            path = self._root / key
            partial = self._root / _PARTIAL / f"{path.name}.{uuid.uuid4().hex}"
            for folder in (self._root, partial.parent, path.parent):
                folder.mkdir(exist_ok=True)
            try:
                partial.write_bytes(data)
                _flush(partial)
                partial.replace(path)
            finally:
                partial.unlink(missing_ok=True)
            _flush(path.parent, self._root)

        await self._run(write)

    async def remove(self, key: str) -> None:
        def remove() -> None:
            path = self._root.resolve(strict=True) / key
            for one in (path, *(self._root / _PARTIAL).glob(f"{path.name}.*")):
                one.unlink(missing_ok=True)

        await self._run(remove)

    async def _run[T](self, work: Callable[[], T]) -> T:
        try:
            return await self._threads.run(work)
        except OSError as error:
            raise StoreDown(f"{self._root}: {error.strerror}") from None

    @contextmanager
    def _open(self, key: str) -> Iterator[BinaryIO]:
        root = Path(os.path.realpath(self._root))
        with ExitStack() as opened:
            # If the folder itself is missing, it is probably not mounted: an outage.
            opened.callback(os.close, handle := os.open(root, _PASS_THROUGH))
            target = Path(os.path.realpath(root / key))
            if root not in target.parents:
                raise NoFile("leads out of its allowed folder by a symbolic link")
            *folders, name = target.relative_to(root).parts
            try:
                # One name at a time and following no link, or one could be put in after the check.
                for folder in folders:
                    handle = os.open(folder, _PASS_THROUGH | os.O_NOFOLLOW, dir_fd=handle)
                    opened.callback(os.close, handle)
                handle = os.open(name, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK, dir_fd=handle)
                opened.callback(os.close, handle)
            except OSError as error:
                if error.errno in _NO_SUCH_FILE:
                    raise NoFile("does not exist") from None
                raise
            if not stat.S_ISREG(os.fstat(handle).st_mode):
                raise NoFile("is not a file")
            yield opened.enter_context(os.fdopen(handle, "rb", closefd=False))


def _flush(*paths: Path) -> None:
    for path in paths:
        handle = os.open(path, os.O_RDONLY)
        try:
            os.fsync(handle)
        finally:
            os.close(handle)
