"""A file that shows whether the process that made it is still at work.

The operating system drops the lock when the process dies, however it dies. On Windows, keeping the
file open is the lock, as nobody else can then delete it.
"""

import contextlib
import os
import sys
import time
from collections.abc import Iterator

from tfckpt.storage.descriptors import Descriptor

_ABANDONED_AFTER = 24 * 3600  # seconds; for file systems that have no locks


@contextlib.contextmanager
def holding(path: str) -> Iterator[None]:
    """Make and lock the file, waiting for any other holder. It is deleted afterwards."""
    held = None
    try:
        while not held or not _is_at(held, path):  # the last holder deleted it while we waited
            held = Descriptor(os.open(path, os.O_RDWR | os.O_CREAT, 0o666))
            with contextlib.suppress(OSError):
                _lock(held, "LOCK_EX")
    except BaseException:
        held = None  # the traceback would keep it locked
        remove_if_abandoned(path)
        raise
    try:
        yield
    finally:
        if sys.platform == "win32":
            held = None
        try:
            with contextlib.suppress(OSError):
                os.unlink(path)
        finally:
            with contextlib.suppress(OSError):
                _lock(held, "LOCK_UN")  # closing would not do, as a forked child shares the lock


def remove_if_abandoned(path: str) -> bool:
    """Whether nobody holds the file. If so, it is gone afterwards."""
    try:
        if sys.platform != "win32":
            descriptor = Descriptor(os.open(path, os.O_RDWR))
            try:
                _lock(descriptor, "LOCK_EX", "LOCK_NB")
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


def _lock(descriptor: Descriptor | None, *flags: str) -> None:
    if descriptor and sys.platform != "win32":
        import fcntl

        fcntl.flock(descriptor.number, sum(getattr(fcntl, flag) for flag in flags))
