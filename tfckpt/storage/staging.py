"""Files under construction, and the lock files that guard them.

A staged file has a temporary name until a commit installs it. Each save holds a lock file while it
works, so that a later save can tell the files of a live save from those of a killed one. The
operating system drops the lock when the process dies, however it dies. On Windows, nobody can
delete a file that is open, so there the attempt to delete a lock file shows whether it is held.
"""

from __future__ import annotations

import contextlib
import os
import sys
import time
import zlib
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from tfckpt.errors import from_os_error, os_errors
from tfckpt.storage import descriptors, permissions
from tfckpt.storage.descriptors import Descriptor
from tfckpt.storage.folder import Folder, fold_case
from tfckpt.util.crc import Bytes

TEMPORARY = ".tfckpt-"
_LOCK = "lock"  # the end of the name of the file that a running save holds
_RESERVE = 64 << 20  # bytes to allocate ahead of writing
_ABANDONED_AFTER = 24 * 3600  # seconds; for file systems that have no locks
_PAUSE = 0.01  # seconds between attempts on Windows, which can't wait for a lock


class Output:
    """One staged file, written front to back."""

    def __init__(self, path: str, label: str) -> None:
        self.path, self.size, self._reserved, self._label = path, 0, _RESERVE // 4, label
        with os_errors(label, "write it"):
            self._file = open(path, "xb", buffering=1 << 18)  # noqa: SIM115

    def write(self, data: Bytes) -> None:
        self.size += len(data)
        if self.size > self._reserved:
            # Writing into reserved blocks is a quarter faster on ext4.
            size = self.size + _RESERVE - self._reserved
            descriptors.reserve(self._file.fileno(), self._reserved, size)
            self._reserved = self.size + _RESERVE
        try:  # `os_errors` would cost more than a tiny tensor's write
            self._file.write(data)
        except OSError as error:
            raise from_os_error(error, self._label, "write it") from error

    def patch(self, offset: int, data: bytes) -> None:
        with os_errors(self._label, "write it"):
            self._file.seek(offset)
            self._file.write(data)
            self._file.seek(self.size)

    def close(self) -> None:
        if not self._file.closed:
            with os_errors(self._label, "write it"), self._file:
                self._file.truncate(self.size)  # gives back what was reserved

    def sync(self) -> None:
        with os_errors(self._label, "write it"):
            descriptors.flush(self.path)


class Staging:
    """The staged files of one save. Leaving the block deletes those that were not installed.

    The temporary names derive from `owner`, which is the checkpoint's name or its series. The next
    save of that owner can then delete what a killed save left. Staged files get the permissions
    of the files in `replaces`, which by default is `name` alone.
    """

    def __init__(
        self, folder: Folder, name: str, owner: str, replaces: Sequence[str] | None = None
    ) -> None:
        self.label, self._folder = folder.label(name), folder
        self._replaces = [name] if replaces is None else replaces
        # On some disks `Best` and `best` are one file. Elsewhere, sharing a tag does no harm.
        self._tag = f"{TEMPORARY}{zlib.crc32(ascii(fold_case(owner)).encode()):08x}-"
        self._prefix = f"{self._tag}{os.urandom(4).hex()}-"
        self._outputs: list[Output] = []

    def create(self) -> Output:
        self._outputs.append(Output(self._path(f"{self._prefix}{len(self._outputs)}"), self.label))
        if self._old:
            permissions.inherit(self._outputs[-1].path, self._old)
        return self._outputs[-1]

    @contextlib.contextmanager
    def committing(self) -> Iterator[None]:
        """Wait for any other commit of this owner, as two at once could mix their files."""
        with contextlib.ExitStack() as stack:
            with contextlib.suppress(PermissionError), os_errors(self.label, "write it"):
                stack.enter_context(holding_lock(self._path(self._tag + "commit")))
            yield

    def __enter__(self) -> Staging:
        with contextlib.ExitStack() as stack:
            self._directory = stack.enter_context(self._folder.workspace())
            self._clear_dead_saves()
            with os_errors(self.label, "write it"):
                stack.enter_context(holding_lock(self._path(self._prefix + _LOCK)))
                old = filter(os.path.isfile, map(self._path, self._replaces))
                self._old = [permissions.read(path) for path in old]
            stack.callback(self._discard)
            self._stack = stack.pop_all()
        return self

    def __exit__(self, *exception: Any) -> None:
        self._stack.__exit__(*exception)

    def _path(self, name: str) -> str:
        return os.path.join(self._directory, name)

    def _clear_dead_saves(self) -> None:
        # List before testing the locks. A save that has not taken its lock yet looks dead, but it
        # has no staged file in this list.
        names = self._names(self._tag)
        for prefix in {name[: len(self._prefix)] for name in names} - {self._tag + "commit"}:
            if remove_if_abandoned(self._path(prefix + _LOCK)):
                self._delete(n for n in names if n.startswith(prefix) and n != prefix + _LOCK)

    def _discard(self) -> None:
        for output in self._outputs:
            with contextlib.suppress(OSError):
                output.close()
        self._delete(name for name in self._names(self._prefix) if name != self._prefix + _LOCK)

    def _names(self, start: str) -> list[str]:
        with contextlib.suppress(OSError):
            return [name for name in os.listdir(self._directory) if name.startswith(start)]
        return []

    def _delete(self, names: Iterable[str]) -> None:
        for name in names:
            with contextlib.suppress(OSError):
                os.remove(self._path(name))


@contextlib.contextmanager
def holding_lock(path: str) -> Iterator[None]:
    """Make and lock a file, waiting for any other holder, and delete it when the block ends."""
    held = None
    try:
        while not held or not _is_at(held, path):  # the last holder deleted it while we waited
            held = _create(path)
            with contextlib.suppress(OSError):
                _lock(held.number)
    except BaseException:
        held = None  # otherwise the traceback would keep the file locked
        remove_if_abandoned(path)
        raise
    try:
        yield
    finally:
        if sys.platform == "win32":  # close first; deleting then fails only if a waiter has it open
            _unlock(held.number)
            held = None
        try:
            with contextlib.suppress(OSError):
                os.unlink(path)
        finally:
            if held:
                _unlock(held.number)  # closing would not do, as a forked child shares the lock


def remove_if_abandoned(path: str) -> bool:
    """Delete a lock file that nobody holds, and return whether it is gone."""
    try:
        if sys.platform != "win32":
            import fcntl

            descriptor = Descriptor(os.open(path, os.O_RDWR))
            try:
                fcntl.flock(descriptor.number, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except OSError as error:
                is_recent = time.time() - os.path.getmtime(path) < _ABANDONED_AFTER
                if isinstance(error, BlockingIOError) or is_recent:
                    return False
        os.unlink(path)
    except OSError as error:
        return isinstance(error, FileNotFoundError)
    return True


def _is_at(descriptor: Descriptor, path: str) -> bool:
    with contextlib.suppress(FileNotFoundError):
        return os.path.samestat(os.fstat(descriptor.number), os.stat(path))
    return False


def _create(path: str) -> Descriptor:
    # Windows denies access to a file for the moment in which its last holder deletes it.
    if sys.platform == "win32":
        for _ in range(20):
            with contextlib.suppress(PermissionError):
                return Descriptor(os.open(path, os.O_RDWR | os.O_CREAT, 0o666))
            time.sleep(_PAUSE)
    return Descriptor(os.open(path, os.O_RDWR | os.O_CREAT, 0o666))


def _lock(number: int) -> None:
    if sys.platform == "win32":
        import msvcrt

        while True:
            with contextlib.suppress(PermissionError):  # another save holds the lock
                msvcrt.locking(number, msvcrt.LK_NBLCK, 1)
                return
            time.sleep(_PAUSE)
    else:
        import fcntl

        fcntl.flock(number, fcntl.LOCK_EX)


def _unlock(number: int) -> None:
    with contextlib.suppress(OSError):
        if sys.platform == "win32":
            import msvcrt

            msvcrt.locking(number, msvcrt.LK_UNLCK, 1)
        else:
            import fcntl

            fcntl.flock(number, fcntl.LOCK_UN)
