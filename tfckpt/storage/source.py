"""Sources of bytes. Each read gives its own offset, so threads can share a source."""

import abc
import io
from collections.abc import Iterator
from typing import Any, overload

import numpy as np

from tfckpt.errors import CheckpointError, CorruptCheckpointError, ReplacedError
from tfckpt.storage.descriptors import MapOwner
from tfckpt.util import buffers
from tfckpt.util.crc import Algorithm
from tfckpt.util.threads import imap

FETCH_AGAIN = "Copy or download it again."
CHUNK = 4 << 20  # one read of a stream


class Source(abc.ABC):
    label: str  # for messages: holds no credentials
    can_map = False  # `view` can give a view of a memory map
    high_latency = False  # each read is a request, so few large ones on many threads are best

    @property
    @abc.abstractmethod
    def size(self) -> int: ...

    @abc.abstractmethod
    def read_into(self, offset: int, out: memoryview) -> None:
        """Fill `out`, or raise."""

    def read(self, offset: int, size: int) -> memoryview:
        self.require(offset + size)
        out = buffers.empty((size,), np.uint8).data  # unlike a bytearray, not zeroed first
        self.read_into(offset, out)
        return out

    def view(self, offset: int, size: int, owner: MapOwner | None) -> memoryview:
        """A view of the owner's memory map of the file. Without an owner or a map, a copy."""
        return self.read(offset, size)

    def chunks(self, offset: int, size: int, step: int = CHUNK) -> Iterator[memoryview]:
        def part(start: int) -> memoryview:
            return self.read(start, min(step, offset + size - start))

        return map(buffers.reusing(part), range(offset, offset + size, step))

    def checksum(
        self,
        offset: int,
        size: int,
        algorithm: Algorithm,
        threads: int = 1,
        owner: MapOwner | None = None,
    ) -> int:
        """The CRC of a range, through the owner's map or else in bounded memory."""
        self.require(offset + size)
        step = 4 * CHUNK if owner else CHUNK

        def part(start: int) -> tuple[int, int]:
            data = self.view(start, min(step, offset + size - start), owner)
            return algorithm.extend(data, 0), len(data)

        crc = 0
        for result in imap(buffers.reusing(part), range(offset, offset + size, step), threads):
            crc = algorithm.join(crc, *result)
        return crc

    def require(self, size: int) -> None:
        if size > self.size:
            raise self.truncated(size, self.size)

    def truncated(self, expected: int, actual: int) -> CheckpointError:
        return CorruptCheckpointError(
            f"the file is truncated: it has {actual:,} bytes and needs at least {expected:,}. "
            + FETCH_AGAIN,
            self.label,
        )

    def explain_mismatch(self, offset: int, size: int) -> str | None:
        """Why a range fails its checksum, if the source knows a reason beyond the bytes."""
        return None

    def ensure_not_replaced(self) -> None:  # noqa: B027
        """Raise if the file's name now stands for another file."""

    def ensure_current(self) -> None:  # noqa: B027
        """Raise if reads would no longer give the version that was opened."""

    def verify_container(self) -> None:  # noqa: B027
        """Check the whole file against the checksum that its archive has for it, if any."""

    def close(self) -> None:  # noqa: B027
        """Let go of descriptors and temporary files. The next read opens them again."""

    def replaced(self) -> CheckpointError:
        return ReplacedError(
            "the file was replaced since it was opened, or truncated or deleted. Open it again.",
            self.label,
        )

    def __bool__(self) -> bool:
        return True  # otherwise Python would ask `__len__`, which may open the file

    def __len__(self) -> int:
        return self.size

    @overload
    def __getitem__(self, index: int) -> int: ...
    @overload
    def __getitem__(self, index: slice) -> bytes: ...
    def __getitem__(self, index: int | slice) -> int | bytes:
        """Index as if the source were bytes, so that one parser serves both."""
        if isinstance(index, int):
            return self.read(index, 1)[0]
        start, stop, _ = index.indices(self.size)
        return bytes(self.read(start, max(stop - start, 0)))


class Memory(Source):
    def __init__(self, data: bytes | memoryview, label: str) -> None:
        self._data = memoryview(data).toreadonly()
        self.label = label

    @property
    def size(self) -> int:
        return len(self._data)

    def read(self, offset: int, size: int) -> memoryview:
        self.require(offset + size)
        return self._data[offset : offset + size]

    def read_into(self, offset: int, out: memoryview) -> None:
        np.frombuffer(out, np.uint8)[:] = self.read(offset, len(out))


class Window(Source):
    """A range of another source, such as a member of an archive."""

    def __init__(self, parent: Source, offset: int, size: int, label: str = "") -> None:
        self._parent, self._offset, self._size = parent, offset, size
        self.label = label or parent.label
        self.can_map, self.high_latency = parent.can_map, parent.high_latency

    @property
    def size(self) -> int:
        return self._size

    def read(self, offset: int, size: int) -> memoryview:
        self.require(offset + size)
        return self._parent.read(self._offset + offset, size)

    def view(self, offset: int, size: int, owner: MapOwner | None) -> memoryview:
        self.require(offset + size)
        return self._parent.view(self._offset + offset, size, owner)

    def read_into(self, offset: int, out: memoryview) -> None:
        self.require(offset + len(out))
        self._parent.read_into(self._offset + offset, out)

    def ensure_not_replaced(self) -> None:
        self._parent.ensure_not_replaced()

    def ensure_current(self) -> None:
        self._parent.ensure_current()


class _Cursor(io.RawIOBase):
    def __init__(self, source: Source) -> None:
        self._source, self._position = source, 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = 0) -> int:
        position = offset + (0, self._position, self._source.size)[whence]
        if not 0 <= position < 2**63:
            raise OSError("seek outside the file")
        self._position = position
        return position

    def readinto(self, buffer: Any) -> int:
        size = max(0, min(len(buffer), self._source.size - self._position))
        self._source.read_into(self._position, memoryview(buffer)[:size])
        self._position += size
        return size


def as_file(source: Source, buffer_size: int = 1 << 16) -> io.BufferedReader:
    """A file object, for the standard library's parsers."""
    return io.BufferedReader(_Cursor(source), buffer_size)
