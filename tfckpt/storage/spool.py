"""Compressed data, unpacked once into a temporary file so that it can be read anywhere.

The file has no name: nothing in an archive can choose a path, and nothing outlives the process.
"""

import os
import re
import shutil
import weakref
from collections.abc import Callable, Iterator, MutableMapping
from typing import Any

from tfckpt.errors import NoRoomError, os_errors
from tfckpt.storage.descriptors import Descriptor, MapOwner
from tfckpt.storage.source import Source
from tfckpt.util import text
from tfckpt.util.locks import ForkSafeLock

LIMIT_VARIABLE = "TFCKPT_SPOOL_LIMIT"

Place = tuple[Descriptor, int, int]  # a file, and an offset and a size in it


class Spool:
    """The temporary file that the compressed members of one archive share."""

    def __init__(self) -> None:
        self.lock = ForkSafeLock()
        self.places: MutableMapping[Spooled, Place] = weakref.WeakKeyDictionary()
        self._file: Descriptor | None = None
        self._size = self._limit = self._process = 0

    def add(self, chunks: Iterator[bytes], at_least: int, label: str) -> Place:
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
            for chunk in chunks:
                self._check_room(end + len(chunk), label)
                self._file.write(end, chunk)
                end += len(chunk)
        self._size = end
        return self._file, start, end - start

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
            self.places.clear()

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
    """What `unpack(packed)` yields, on first use. It must come to `size` if that is given."""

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
            self._size = self._place()[2]
        return self._size

    def read_into(self, offset: int, out: memoryview) -> None:
        self.require(offset + len(out))
        file, start, _ = self._place()
        with os_errors(self.label, "read its unpacked copy"):
            file.read_into(start + offset, out)

    def view(self, offset: int, size: int, owner: MapOwner | None) -> memoryview:
        self.require(offset + size)
        file, start, _ = self._place()
        return (owner and file.view(start + offset, size, owner)) or self.read(offset, size)

    def ensure_not_replaced(self) -> None:
        self._packed.ensure_not_replaced()

    def _place(self) -> Place:
        spool = self._spool
        if place := spool.places.get(self):
            return place
        with spool.lock:
            if self not in spool.places:
                chunks = self._unpack(self._packed)
                spool.places[self] = spool.add(chunks, self._size or 0, self.label)
            return spool.places[self]
