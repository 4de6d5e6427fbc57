"""Compressed data, unpacked once into a temporary file so that it can be read anywhere.

The file has no name: nothing in an archive can choose a path, and nothing outlives the process.
"""

import os
import re
import shutil
import weakref
from collections.abc import Callable, Iterator, MutableMapping
from typing import Any, NamedTuple

import numpy as np

from tfckpt.errors import NoRoomError, os_errors
from tfckpt.storage.descriptors import Descriptor, MapOwner
from tfckpt.storage.source import Source
from tfckpt.util import text
from tfckpt.util.locks import ForkSafeLock
from tfckpt.util.threads import imap

LIMIT_VARIABLE = "TFCKPT_SPOOL_LIMIT"
UNPACK_STEP = 1 << 20  # bytes to unpack at a time, which stay in the processor's cache
_ALWAYS_MAPPED = 64 << 20


class Extent(NamedTuple):
    """Where unpacked data lies."""

    file: Descriptor
    start: int
    size: int


class Spool:
    """The temporary file that the compressed members of one archive share."""

    def __init__(self) -> None:
        self.lock = ForkSafeLock()
        self.extents: MutableMapping[Spooled, Extent] = weakref.WeakKeyDictionary()
        self._file: Descriptor | None = None
        self._size = self._limit = self._process = 0

    def add(self, chunks: Iterator[bytes], at_least: int, label: str) -> Extent:
        import tempfile

        with os_errors(label, f"copy it into {tempfile.gettempdir()}"):
            # After a fork, two processes would write at the same end of one file.
            if self._file is None or self._process != os.getpid():
                self._size, self._limit = 0, _limit(tempfile.gettempdir())
                with tempfile.TemporaryFile(prefix="tfckpt-") as file:
                    self._file = Descriptor(os.dup(file.fileno()))
                self._process = os.getpid()
            start = end = self._size
            self._check_room(start + at_least, label)
            spool_file = self._file

            def placed() -> Iterator[tuple[int, bytes]]:
                nonlocal end
                for chunk in chunks:
                    self._check_room(end + len(chunk), label)
                    yield end, chunk
                    end += len(chunk)

            # Other threads write each chunk while this one unpacks the next.
            for _ in imap(
                lambda each: spool_file.write(*each), placed(), 2, lambda each: len(each[1])
            ):
                pass
        self._size = end
        return Extent(spool_file, start, end - start)

    def _check_room(self, size: int, label: str) -> None:
        if size > self._limit:
            raise NoRoomError(
                f"it takes more than the limit of {text.size(self._limit)} of temporary space. "
                f"Unpack or download it yourself, or set TMPDIR or {LIMIT_VARIABLE} (in bytes).",
                label,
            )

    def close(self) -> None:
        with self.lock:
            self._file = None
            self.extents.clear()

    def __reduce__(self) -> tuple[Any, ...]:
        return Spool, ()


def _limit(directory: str) -> int:
    setting = os.environ.get(LIMIT_VARIABLE)
    if not setting:
        return shutil.disk_usage(directory).free // 2
    if not re.fullmatch(r"[0-9]+", setting):
        raise NoRoomError(f"{LIMIT_VARIABLE} must be a number of bytes, not '{setting}'")
    return int(setting)


class Spooled(Source):
    """What `unpack(packed)` yields, on first use. `size` is its size, if that is known."""

    can_map = True

    def __init__(
        self,
        spool: Spool,
        packed: Source,
        unpack: Callable[[Source], Iterator[bytes]],
        size: int | None = None,
    ) -> None:
        self._spool, self._packed, self._unpack, self._size = spool, packed, unpack, size
        self.label = packed.label

    @property
    def size(self) -> int:
        if self._size is None:
            self._size = self._extent().size
        return self._size

    def read_into(self, offset: int, out: memoryview) -> None:
        self.require(offset + len(out))
        file, start, _ = self._extent()
        with os_errors(self.label, "read its unpacked copy"):
            file.read_into(start + offset, out)

    def read_tail_into(self, offset: int, out: memoryview) -> None:
        """Like `read_into` for all bytes from `offset` on, but with no temporary copy.

        Threads can then unpack several members at once.
        """
        if self in self._spool.extents:
            self.read_into(offset, out)
            return
        target, position = np.frombuffer(out, np.uint8), -offset
        for chunk in self._unpack(self._packed):
            wanted = np.frombuffer(chunk, np.uint8)[max(-position, 0) :]
            part = target[max(position, 0) :][: len(wanted)]
            part[:] = wanted[: len(part)]  # if there is more, `unpack` raises at its end
            position += len(chunk)

    def view(self, offset: int, size: int, owner: MapOwner | None) -> memoryview:
        self.require(offset + size)
        file, start, own_size = self._extent()
        # The file has grown, and mapping it again costs a descriptor. So copy this member, unless
        # it is large or has doubled the file.
        if own_size < min(start, _ALWAYS_MAPPED):
            return self.read(offset, size)
        return (owner and file.view(start + offset, size, owner)) or self.read(offset, size)

    def ensure_not_replaced(self) -> None:
        self._packed.ensure_not_replaced()

    def _extent(self) -> Extent:
        spool = self._spool
        if extent := spool.extents.get(self):
            return extent
        with spool.lock:
            if self not in spool.extents:
                chunks = self._unpack(self._packed)
                spool.extents[self] = spool.add(chunks, self._size or 0, self.label)
            return spool.extents[self]
