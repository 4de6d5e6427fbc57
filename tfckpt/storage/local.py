"""Files and folders on this machine."""

from __future__ import annotations

import contextlib
import errno
import gc
import os
import shutil
import stat
import sys
import threading
import time
import weakref
from collections.abc import Callable, Iterator
from contextvars import ContextVar
from typing import Any, NamedTuple

import numpy as np

from tfckpt.errors import (
    DeniedError,
    InvalidError,
    NotFoundError,
    ShrunkError,
    from_os_error,
    os_errors,
)
from tfckpt.storage import closing, descriptors, permissions
from tfckpt.storage.descriptors import Descriptor, MapOwner
from tfckpt.storage.folder import Folder, Stat, fold_case
from tfckpt.storage.source import Source
from tfckpt.storage.staging import TEMPORARY
from tfckpt.util import signals
from tfckpt.util.crc import crc32c

# The files that hold a descriptor now, oldest first.
_open_files: weakref.WeakKeyDictionary[LocalFile, None] = weakref.WeakKeyDictionary()
_lock = threading.RLock()
if hasattr(os, "register_at_fork"):  # a forked child must not inherit the lock in a held state
    os.register_at_fork(
        before=_lock.acquire, after_in_parent=_lock.release, after_in_child=_lock.release
    )

# The errors that mean a file is absent. Taking any other for that could make a save destroy it.
_ABSENT = (errno.ENOENT, errno.ENOTDIR, errno.ENAMETOOLONG, errno.ELOOP, errno.EINVAL, errno.EILSEQ)
# Without O_NONBLOCK, opening a pipe would wait for a writer.
_READ_FLAGS = os.O_RDONLY | getattr(os, "O_BINARY", 0) | getattr(os, "O_NONBLOCK", 0)
_END = 4096  # bytes at each end of a file that are compared when only its change time differs
_PAUSES = (0, 0.05, 0.25)  # seconds between attempts to replace or delete a file


_listings: ContextVar[dict[str, dict[str, bool]] | None] = ContextVar("listings", default=None)


@contextlib.contextmanager
def listing_each_folder_once() -> Iterator[None]:
    """Cache listings, in a block that opens many checkpoints of one folder and writes nothing."""
    token = _listings.set({})
    try:
        yield
    finally:
        _listings.reset(token)


class _Version(NamedTuple):
    """What distinguishes a file from another that later takes its name."""

    size: int
    modified: int  # in nanoseconds
    inode: int | None  # None after unpickling, until the file is opened again

    def matches(self, status: os.stat_result) -> bool:
        is_unchanged = (status.st_size, status.st_mtime_ns) == (self.size, self.modified)
        return is_unchanged and self.inode in (None, status.st_ino)


class LocalFile(Source):
    """One version of a file. It may be closed and reopened, but never as another version."""

    can_map = True

    def __init__(self, path: str, label: str) -> None:
        self._path, self.label = path, label
        self._version: _Version | None = None
        self._descriptor: Descriptor | None = None
        self._ends: int | None = None  # the CRC of its first and last bytes
        self._changed_at: int | None = None
        self._open()

    @property
    def size(self) -> int:
        return self._size

    def read_into(self, offset: int, out: memoryview) -> None:
        descriptor = self._descriptor or self._open()
        with os_errors(self.label, "read it"):
            count = descriptor.read_into(offset, out)
        # Check after reading, so that a write during the read is noticed.
        self._ensure_unmodified(descriptor, offset + len(out))
        if count < len(out):
            raise self.truncated(offset + len(out), self._size)

    def view(self, offset: int, size: int, owner: MapOwner | None) -> memoryview:
        if owner is None:
            return self.read(offset, size)
        descriptor = self._descriptor or self._open()
        # Touching a mapped page past the end of the file would kill the process.
        self._ensure_unmodified(descriptor, offset + size)
        self.require(offset + size)
        return descriptor.view(offset, size, owner) or self.read(offset, size)

    def is_version(self, status: os.stat_result) -> bool:
        """Whether `status` describes the version of the file that was opened."""
        return self._version is not None and self._version.matches(status)

    def ensure_current(self) -> None:
        self._ensure_unmodified(self._descriptor or self._open(), self._size)

    def _ensure_unmodified(self, descriptor: Descriptor, stop: int) -> None:
        """Raise if the open file was written to, as by `cp`. A rename over it does no harm."""
        try:
            status = os.fstat(descriptor.number)
        except OSError as error:
            raise from_os_error(error, self.label, "read it") from error
        if not self.is_version(status):
            changed = self.replaced()
            raise ShrunkError(changed.args[0], self.label) if stop > status.st_size else changed
        if status.st_ctime_ns != self._changed_at:
            self._compare_ends(descriptor, status)

    def _compare_ends(self, descriptor: Descriptor, status: os.stat_result) -> None:
        """Raise if the file's first or last bytes differ from those seen when it was opened.

        `cp -p` can overwrite a file and keep its size and modification time. The change time then
        differs, but it also does after a harmless `mv` or `chmod`.
        """
        head, tail = np.zeros((2, _END), np.uint8)
        with os_errors(self.label, "read it"):
            descriptor.read_into(0, head.data)
            descriptor.read_into(max(status.st_size - _END, 0), tail.data)
        crc = crc32c(tail.data, crc32c(head.data, 0))
        if self._ends not in (None, crc):
            raise ShrunkError(self.replaced().args[0], self.label)
        self._ends, self._changed_at = crc, status.st_ctime_ns

    def ensure_not_replaced(self) -> None:
        if self._version and self._version.inode is None:
            self._open()  # with no inode to go by, the bytes at both ends must be compared
        self._ensure_same_at_path()

    def _ensure_same_at_path(self) -> None:
        with contextlib.suppress(OSError):
            if self.is_version(os.stat(self._path)):
                return
        raise self.replaced()

    def close(self) -> None:
        with _lock:
            self._descriptor = None
            _open_files.pop(self, None)

    def _open(self) -> Descriptor:
        if self._version:
            self._ensure_same_at_path()
        with os_errors(self.label, "open it"):
            descriptor = Descriptor(os.open(self._path, _READ_FLAGS))
            status = os.fstat(descriptor.number)
        if not stat.S_ISREG(status.st_mode):
            raise NotFoundError("this is a pipe, a device or a folder, not a file.", self.label)
        if self._version and not self.is_version(status):
            raise self.replaced()
        self._compare_ends(descriptor, status)
        self._version = _Version(status.st_size, status.st_mtime_ns, status.st_ino)
        self._size = status.st_size
        with _lock:
            while len(_open_files) >= max(min(descriptors.limit() // 8, 256), 1):
                next(iter(_open_files), self).close()
            self._descriptor, _open_files[self] = descriptor, None
        return descriptor

    def __getstate__(self) -> dict[str, Any]:
        # Another machine's mount may number its inodes differently. The first opening there goes by
        # the size, the modification time and the bytes at both ends.
        version = self._version and self._version._replace(inode=None)
        return vars(self) | {"_descriptor": None, "_version": version}


class LocalFolder(Folder):
    def __init__(self, typed: str, absolute: str = "", parent: LocalFolder | None = None) -> None:
        self._typed = typed
        self._absolute = absolute or (
            typed if os.path.isabs(typed) else os.path.join(os.getcwd(), typed)
        )
        # Shared by all folders that were reached from one path, so that they close together.
        self._files: weakref.WeakSet[LocalFile] = (
            parent._files if parent else weakref.WeakSet()  # noqa: SLF001
        )
        if parent is None:
            closing.after_call(self.close)
        self._made: list[str] = []  # the folders that `workspace` made, innermost first

    def path(self, name: str) -> str:
        return os.path.join(self._absolute, name)

    def label(self, name: str = "") -> str:
        return os.path.join(self._typed, name) if name else self._typed or os.curdir

    def identity(self) -> str:
        return os.path.join(os.path.realpath(self._absolute), "")

    def is_same(self, other: Folder) -> bool:
        ours, theirs = self.identity(), other.identity()
        if ours != theirs and fold_case(ours) == fold_case(theirs):
            with contextlib.suppress(OSError):  # on macOS, `realpath` keeps the case as typed
                return os.path.samefile(ours, theirs)
        return ours == theirs

    def stat(self, name: str) -> Stat | None:
        with os_errors(self.label(name), "look at it"):
            try:
                status = os.stat(self.path(name))
            except (OSError, ValueError) as error:
                if getattr(error, "errno", errno.EINVAL) in _ABSENT:
                    return None
                raise
        if not stat.S_ISDIR(status.st_mode) and not stat.S_ISREG(status.st_mode):
            return None  # opening a pipe would hang
        return Stat(stat.S_ISDIR(status.st_mode), status.st_size, status.st_mtime)

    def listing(self) -> dict[str, bool] | None:
        cache = _listings.get()
        if cache is not None and self._absolute in cache:
            return cache[self._absolute]
        try:
            with os.scandir(self._absolute) as entries:
                listing = {entry.name: _is_folder(entry) for entry in entries}
        except PermissionError as error:  # its files may still open by name
            self.denial = from_os_error(error, self.label(), "list it")
            return None
        except ValueError:  # no folder can have this name
            return {}
        except OSError as error:
            if error.errno in _ABSENT:
                return {}
            raise from_os_error(error, self.label(), "list it") from error
        if cache is not None:
            cache[self._absolute] = listing
        return listing

    def local_path(self, name: str) -> str:
        return self.path(name)

    def elsewhere(self, path: str) -> Folder:
        return self.child(path)

    def child(self, name: str) -> LocalFolder:
        return LocalFolder(os.path.join(self._typed, name), self.path(name), self)

    def parent(self) -> LocalFolder:
        typed, absolute = (os.path.join(path, os.pardir) for path in (self._typed, self._absolute))
        typed = os.path.normpath(typed)
        return LocalFolder("" if typed == os.curdir else typed, os.path.normpath(absolute), self)

    def file(self, name: str) -> Source:
        file = LocalFile(self.path(name), self.label(name))
        with _lock:
            self._files.add(file)
        return file

    def close(self) -> None:
        with _lock:
            for file in list(self._files):
                file.close()

    def release_descriptors(self) -> None:
        self.close()

    @contextlib.contextmanager
    def workspace(self) -> Iterator[str]:
        path, self._made = self._absolute.rstrip(os.sep) or os.sep, []
        while not os.path.lexists(path) and path not in self._made:
            self._made.append(path)
            path = os.path.dirname(path)
        try:
            with os_errors(self.label(), "make the folder"):
                os.makedirs(self._absolute, exist_ok=True)
            yield self._absolute
        except BaseException:
            for path in self._made:
                with contextlib.suppress(OSError):  # a folder that is not empty stays
                    os.rmdir(path)
            raise

    def installing(self) -> contextlib.AbstractContextManager[None]:
        return signals.postponed()

    @contextlib.contextmanager
    def creating(self) -> Iterator[Folder]:
        if self.stat(""):
            yield self
            return
        hidden = self.parent().child(f"{TEMPORARY}{os.urandom(4).hex()}")
        try:
            yield hidden
            with os_errors(self.label(), "put it in place"):
                os.rename(hidden.identity(), self.identity())
        finally:
            shutil.rmtree(hidden.identity(), ignore_errors=True)

    def remove_if_empty(self) -> None:
        with contextlib.suppress(OSError):
            os.rmdir(self.identity())

    def flush(self, staged: str) -> None:
        with os_errors(self.label(), "write into it"):
            descriptors.flush(staged)

    def may_have_installed(self, staged: str, name: str) -> bool:
        return not os.path.exists(staged) and self.has_file(name)

    def install(self, staged: str, name: str, keep: bool = False) -> None:
        path = self.path(name)
        if os.path.exists(path) and not os.path.isfile(path):
            problem = "this is a folder, a device or a pipe. Save under another name."
            raise InvalidError(problem, self.label(name))
        with os_errors(self.label(name), "put it in place"):
            source = _duplicate(staged) if keep else staged
            self._retry_while_open(name, "replace", lambda: os.replace(source, path))

    def remove(self, name: str) -> None:
        with os_errors(self.label(name), "delete it"), contextlib.suppress(FileNotFoundError):
            self._retry_while_open(name, "delete", lambda: os.remove(self.path(name)))

    def sync(self) -> None:
        with os_errors(self.label(), "flush the folder"):
            for path in self._absolute, *map(os.path.dirname, self._made):
                with contextlib.suppress(PermissionError):  # Windows can't open a folder
                    descriptors.flush(path)

    def _retry_while_open(self, name: str, verb: str, change: Callable[[], None]) -> None:
        """Call `change`, and retry if it is denied: Windows can't replace or delete an open file.

        Between tries, close our own descriptors of it, and give a virus scanner time to close its
        own.
        """
        for pause in _PAUSES:
            with contextlib.suppress(PermissionError):
                return change()
            _close_descriptors_of(self.path(name))
            time.sleep(pause)
        try:
            return change()
        except PermissionError as error:
            denied = DeniedError(
                f"cannot {verb} it: {error.strerror}. Check its permissions. On Windows, no "
                "program may have it open and no array may map it: delete such arrays, or open "
                "the checkpoint with mmap=False.",
                self.label(name),
            )
            denied.errno = error.errno
            raise denied from error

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
        with contextlib.suppress(OSError):
            permissions.inherit(twin, [permissions.read(path)])
        descriptors.flush(twin)
    return twin


def _close_descriptors_of(path: str) -> None:
    """Close this process's descriptors of one file, so that Windows will replace it."""
    with contextlib.suppress(OSError), _lock:
        status = os.stat(path)
        for file in list(_open_files):
            if file.is_version(status):
                file.close()
    if sys.platform == "win32":  # elsewhere an open file is no obstacle
        gc.collect()  # an array that only a reference cycle keeps may still map the file
