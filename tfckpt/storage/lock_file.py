"""A file that shows whether the process that made it is still at work.

The operating system drops the lock when the process dies, however it dies. On Windows, nobody can
delete a file that is open, so there the attempt to delete it shows whether it is held.
"""

import contextlib
import os
import sys
import time
from collections.abc import Iterator

from tfckpt.storage.descriptors import Descriptor

_ABANDONED_AFTER = 24 * 3600  # seconds; for file systems that have no locks
_PAUSE = 0.01  # seconds between attempts on Windows, which can't wait for a lock


@contextlib.contextmanager
def holding(path: str) -> Iterator[None]:
    """Make and lock the file, waiting for any other holder. It is deleted afterwards."""
    held = None
    try:
        while not held or not _is_at(held, path):  # the last holder deleted it while we waited
            held = _create(path)
            with contextlib.suppress(OSError):
                _lock(held.number)
    except BaseException:
        held = None  # the traceback would keep it locked
        remove_if_abandoned(path)
        raise
    try:
        yield
    finally:
        if sys.platform == "win32":  # close it first; then it stays only if another has it open
            _unlock(held.number)
            held = None
        try:
            with contextlib.suppress(OSError):
                os.unlink(path)
        finally:
            if held:
                _unlock(held.number)  # closing would not do, as a forked child shares the lock


def remove_if_abandoned(path: str) -> bool:
    """Whether nobody holds the file. If so, it is gone afterwards."""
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
    for _ in range(20 if sys.platform == "win32" else 0):
        with contextlib.suppress(PermissionError):
            return Descriptor(os.open(path, os.O_RDWR | os.O_CREAT, 0o666))
        time.sleep(_PAUSE)
    return Descriptor(os.open(path, os.O_RDWR | os.O_CREAT, 0o666))


def _lock(number: int) -> None:
    if sys.platform == "win32":
        import msvcrt

        while True:
            with contextlib.suppress(PermissionError):  # another has it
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
