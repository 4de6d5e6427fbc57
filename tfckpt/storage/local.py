"""Files and folders on this machine."""

from __future__ import annotations

import contextlib
import errno
import gc
import os
import shutil
import stat
import threading
import weakref
from typing import Any

from tfckpt.errors import CheckpointError, os_errors
from tfckpt.storage import descriptors
from tfckpt.storage.descriptors import Descriptor
from tfckpt.storage.folder import Folder, Stat
from tfckpt.storage.source import Source

# The files that hold a descriptor now, oldest first.
_open_files: weakref.WeakKeyDictionary[LocalFile, None] = weakref.WeakKeyDictionary()
_lock = threading.RLock()


def _identity(status: os.stat_result) -> tuple[int, int, int]:
    return status.st_size, status.st_mtime_ns, status.st_ino


class LocalFile(Source):
    """One version of a file. Its descriptor comes and goes, and never reopens another version."""

    def __init__(self, path: str, label: str) -> None:
        self._path, self.label = path, label
        self._identity: tuple[int, int, int] | None = None
        self._descriptor: Descriptor | None = None
        self._size = os.fstat(self._open().number).st_size

    @property
    def size(self) -> int:
        return self._size

    def read_into(self, offset: int, out: memoryview) -> None:
        descriptor = self._descriptor or self._open()
        with os_errors(self.label, "read it"):
            count = descriptor.read_into(offset, out)
        if count < len(out):
            raise self.truncated(offset + len(out), os.fstat(descriptor.number).st_size)

    def view(self, offset: int, size: int) -> memoryview:
        descriptor = self._descriptor or self._open()
        # Touching a mapped page past the end of the file would kill the process.
        if offset + size > (actual := os.fstat(descriptor.number).st_size):
            raise self.truncated(offset + size, actual)
        return descriptor.view(offset, size) or self.read(offset, size)

    def check_unchanged(self) -> None:
        with contextlib.suppress(OSError):
            if _identity(os.stat(self._path)) == self._identity:
                return
        raise self.replaced()

    def close(self) -> None:
        with _lock:
            self._descriptor = None
            _open_files.pop(self, None)

    def _open(self) -> Descriptor:
        if self._identity:
            self.check_unchanged()
        with os_errors(self.label, "open it"):
            descriptor = Descriptor(os.open(self._path, os.O_RDONLY | getattr(os, "O_BINARY", 0)))
            identity = _identity(os.fstat(descriptor.number))
        if self._identity not in (None, identity):
            raise self.replaced()
        self._identity = identity
        with _lock:
            while len(_open_files) >= max(min(descriptors.limit() // 8, 256), 1):
                next(iter(_open_files), self).close()
            self._descriptor, _open_files[self] = descriptor, None
        return descriptor

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_descriptor": None}


class LocalFolder(Folder):
    def __init__(self, typed: str, absolute: str = "") -> None:
        self._typed = typed
        self._absolute = absolute or (
            typed if os.path.isabs(typed) else os.path.join(os.getcwd(), typed)
        )
        self._files: weakref.WeakSet[LocalFile] = weakref.WeakSet()

    def path(self, name: str) -> str:
        return os.path.join(self._absolute, name)

    def label(self, name: str = "") -> str:
        return os.path.join(self._typed, name) if name else self._typed or os.curdir

    def identity(self) -> str:
        return os.path.join(os.path.realpath(self._absolute), "")

    def stat(self, name: str) -> Stat | None:
        with os_errors(self.label(name), "look at it"):
            try:
                status = os.stat(self.path(name))
            except PermissionError:
                raise
            except (OSError, ValueError):  # absent, or no possible name
                return None
        if not stat.S_ISDIR(status.st_mode) and not stat.S_ISREG(status.st_mode):
            return None  # opening a pipe would hang
        return Stat(stat.S_ISDIR(status.st_mode), status.st_size, status.st_mtime)

    def listing(self) -> dict[str, bool] | None:
        try:
            with os.scandir(self._absolute) as entries:
                return {entry.name: _is_folder(entry) for entry in entries}
        except PermissionError:
            return None
        except (OSError, ValueError):
            return {}

    def child(self, name: str) -> LocalFolder:
        return LocalFolder(os.path.join(self._typed, name), self.path(name))

    def file(self, name: str) -> Source:
        file = LocalFile(self.path(name), self.label(name))
        self._files.add(file)
        return file

    def close(self) -> None:
        for file in list(self._files):
            file.close()

    def workspace(self) -> contextlib.AbstractContextManager[str]:
        with os_errors(self.label(), "make the folder"):
            os.makedirs(self._absolute, exist_ok=True)
        return contextlib.nullcontext(self._absolute)

    def install(self, staged: str, name: str, keep: bool = False) -> None:
        with os_errors(self.label(name), "put it in place"):
            _despite_readers(os.replace, _duplicate(staged) if keep else staged, self.path(name))

    def remove(self, name: str) -> None:
        with os_errors(self.label(name), "delete it"), contextlib.suppress(FileNotFoundError):
            _despite_readers(os.remove, self.path(name))

    def sync(self) -> None:
        try:
            with os_errors(self.label(), "flush the folder"):
                folder = Descriptor(os.open(self._absolute, os.O_RDONLY))
                os.fsync(folder.number)
        except CheckpointError as error:
            # Windows can't open a folder, and some network file systems can't flush one.
            if getattr(error, "errno", 0) not in (errno.EACCES, errno.EINVAL, errno.ENOTSUP):
                raise

    def __reduce__(self) -> tuple[Any, ...]:
        return LocalFolder, (self._typed, self._absolute)


def _is_folder(entry: os.DirEntry[str]) -> bool:
    with contextlib.suppress(OSError):  # a loop of links
        return entry.is_dir()
    return False


def _duplicate(path: str) -> str:
    twin = path + "+"
    try:
        os.link(path, twin)
    except (OSError, AttributeError):  # FAT and many network file systems
        shutil.copyfile(path, twin)
        with open(twin, "r+b") as file:
            os.fsync(file.fileno())
    return twin


def _despite_readers(change: Any, *paths: str) -> None:
    """Windows won't replace or delete an open file, so let go of ours and try again."""
    try:
        change(*paths)
    except PermissionError:
        with _lock:
            for file in list(_open_files):
                file.close()
        gc.collect()
        change(*paths)
