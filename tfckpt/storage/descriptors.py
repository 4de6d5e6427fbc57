"""Open files and their memory maps, rationed to stay under the process's limit."""

import contextlib
import ctypes
import errno
import mmap
import os
import sys
import weakref
from collections.abc import Callable
from typing import Any

from tfckpt.util.locks import ForkSafeLock

# Each map holds a descriptor of its own for as long as any array views it.
_maps: weakref.WeakSet[mmap.mmap] = weakref.WeakSet()
_UNSUPPORTED = (errno.EINVAL, errno.ENOSYS, errno.ENOTSUP, errno.EOPNOTSUPP)

# PyTorch writes through arrays that are flagged read-only. In a private map that changes only the
# process's copy of a page. Linux refuses a private map that is larger than memory, unless told not
# to reserve memory; Python has a name for that flag only from 3.13.
_PRIVATE: dict[str, Any] = {"access": mmap.ACCESS_COPY}
if sys.platform == "linux":
    _PRIVATE = {"flags": mmap.MAP_PRIVATE | getattr(mmap, "MAP_NORESERVE", 0x4000)}
# Windows always reserves that memory, so there a very large file can only be mapped read-only.
_READ_ONLY: dict[str, Any] = {"access": mmap.ACCESS_READ}


def limit() -> int:
    """How many descriptors the process may have."""
    try:
        return os.sysconf("SC_OPEN_MAX") if os.sysconf("SC_OPEN_MAX") > 0 else 512
    except (AttributeError, ValueError, OSError):  # Windows
        return 512


def reserve(number: int, offset: int, size: int) -> None:
    """Allocate a range of a file ahead of writing it, if the file system can.

    This is Linux's own `fallocate`. Where a file system lacks that, as NFS 3 does, glibc's
    `posix_fallocate` would write to every block of the range instead of failing.
    """
    if sys.platform == "linux":
        libc = ctypes.CDLL(None)
        # On 32-bit glibc, only the first name takes 64-bit offsets. musl may have only the second.
        if fallocate := getattr(libc, "fallocate64", None) or getattr(libc, "fallocate", None):
            fallocate(number, 0, ctypes.c_int64(offset), ctypes.c_int64(size))


def flush(path: str) -> None:
    """Wait until a file or a folder is on the disk, where the file system can tell."""
    # Windows flushes only what is open for writing. Elsewhere the file may be read-only.
    number = os.open(path, os.O_RDWR if os.name == "nt" else os.O_RDONLY)
    try:
        _flush(number)
    finally:
        os.close(number)


def _flush(number: int) -> None:
    if sys.platform == "darwin":  # macOS's fsync stops at the drive's cache
        import fcntl

        with contextlib.suppress(OSError):
            fcntl.fcntl(number, fcntl.F_FULLFSYNC)
            return
    try:
        os.fsync(number)
    except OSError as error:
        if error.errno not in _UNSUPPORTED:
            raise


class MapOwner:
    """Reads with the same owner share one map of each file, and so see each other's writes."""


class Descriptor:
    """An open file. It closes with its last reference, so never in the middle of a read."""

    def __init__(self, number: int) -> None:
        self.number = number
        self._maps = weakref.WeakKeyDictionary[MapOwner, memoryview]()
        self._position_lock = ForkSafeLock()

    # Not `weakref.finalize`, which closes at exit, before handlers that may still read.
    def __del__(self, close: Callable[[int], None] = os.close) -> None:
        close(self.number)

    def read_into(self, offset: int, out: memoryview) -> int:
        """Read until `out` is full or the file ends, and return the count."""
        done = 0
        while done < len(out):
            part = out[done : done + (1 << 30)]  # macOS and Windows refuse 2 GiB at once
            if hasattr(os, "preadv"):
                count = os.preadv(self.number, [part], offset + done)
            elif hasattr(os, "pread"):  # older macOS, where a fork shares the file's position
                data = os.pread(self.number, min(len(part), 1 << 20), offset + done)
                part[: (count := len(data))] = data
            else:
                with self._position_lock, open(self.number, "rb", 0, closefd=False) as file:
                    file.seek(offset + done)
                    count = file.readinto(part)
            if not count:
                break
            done += count
        return done

    def write(self, offset: int, data: bytes) -> None:
        with self._position_lock, open(self.number, "r+b", closefd=False) as file:
            file.seek(offset)
            file.write(data)

    def view(self, offset: int, size: int, owner: MapOwner) -> memoryview | None:
        """A range of the owner's map. None if mapping fails, and then the caller has to read."""
        whole = self._maps.get(owner)
        if whole is None or offset + size > len(whole):
            whole = self._maps[owner] = self._new_map()
        return whole[offset : offset + size] if offset + size <= len(whole) else None

    def _new_map(self) -> memoryview:
        """A map of the whole file, or an empty view on failure.

        We never close a map: it lives as long as the arrays that view it.
        """
        if len(_maps) >= limit() // 2:  # each map holds a file descriptor
            return memoryview(b"")
        for kind in _PRIVATE, _READ_ONLY:
            with contextlib.suppress(OSError, ValueError, OverflowError):
                _maps.add(new := mmap.mmap(self.number, 0, **kind))
                return memoryview(new).toreadonly()
        return memoryview(b"")
