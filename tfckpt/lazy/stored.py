"""Pieces that lie in a file."""

from __future__ import annotations

import numpy as np

from tfckpt.errors import CorruptCheckpointError
from tfckpt.lazy import boxes
from tfckpt.lazy.array import Piece
from tfckpt.lazy.boxes import Box
from tfckpt.lazy.context import Reading
from tfckpt.lazy.dtypes import Array, DType, Shape
from tfckpt.storage.source import CHUNK, Source
from tfckpt.util.crc import CRC32C, Algorithm

_CACHE_SIZED = 512 << 10
LARGE = 8 * CHUNK  # worth all the threads by itself


class Span(Piece):
    """A piece that fills a range of a source. `crc` is None where nothing guards the range."""

    __slots__ = ("checked", "crc", "offset", "size", "source")

    algorithm: Algorithm = CRC32C
    seed = 0  # the CRC of the guarded bytes before the range

    def __init__(
        self, dtype: DType, shape: Shape, source: Source, offset: int, size: int, crc: int | None
    ) -> None:
        self.dtype, self.shape, self.nbytes = dtype, shape, size
        self.source, self.offset, self.size = source, offset, size
        self.crc, self.checked = crc, False

    def validate(self) -> None:
        self.source.require(self.offset + self.size)

    def spans(self) -> tuple[Span]:
        return (self,)

    def data(self, start: int, stop: int, reading: Reading) -> memoryview:
        """Part of the range, unchecked."""
        if ahead := reading.ahead.get(self):
            run, base = ahead[0], self.offset - ahead[1]
            return run[base + start : base + stop]
        if reading.mapped or (reading.windows and stop - start > _CACHE_SIZED):
            return self.source.view(self.offset + start, stop - start, not reading.mapped)
        return self.source.read(self.offset + start, stop - start)

    def compare(self, crc: int) -> None:
        if crc != self.crc:
            cause = self.source.blame(self.offset, self.size)
            raise CorruptCheckpointError(f"its checksum is wrong. {cause}", self.source.label)
        self.checked = True


class Flat(Piece):
    """A piece whose elements are easiest to get by their place in C order."""

    __slots__ = ()

    def read_flat(self, start: int, stop: int, reading: Reading) -> Array:
        raise NotImplementedError

    def read(self, box: Box | None, reading: Reading) -> Array:
        box = boxes.whole(self.shape) if box is None else box
        slab = boxes.enclosing_slab(self.shape, box)
        values = self.read_flat(*boxes.flat_range(self.shape, slab), reading)
        return boxes.take(values.reshape(boxes.shape_of(slab)), boxes.inside(box, slab))


class Stored(Span, Flat):
    """Raw little-endian elements in C order: nearly every tensor of nearly every checkpoint."""

    __slots__ = ()

    def is_view(self, reading: Reading) -> bool:
        return reading.mapped and not self.source.remote

    def read(self, box: Box | None, reading: Reading) -> Array:
        if box is not None or self.size > LARGE:
            return super().read(box, reading)
        data = self.data(0, self.size, reading)
        if self._due(reading):
            self.compare(self.algorithm.extend(data, self.seed))
        return np.frombuffer(data, self.dtype.numpy).reshape(self.shape)

    def read_flat(self, start: int, stop: int, reading: Reading) -> Array:
        start, stop = start * self.dtype.itemsize, stop * self.dtype.itemsize
        data = self.data(start, stop, reading)
        if self._due(reading):
            if len(data) > LARGE and self.is_view(reading):
                reading.note(self, 0, 0, 0)  # all is still owed, and `settle` has the threads
            else:
                reading.note(self, start, stop, self.algorithm.extend(data, 0))
        return np.frombuffer(data, self.dtype.numpy)

    def read_into(self, box: Box | None, out: Array, reading: Reading) -> None:
        box = boxes.whole(self.shape) if box is None else box
        is_slab = box == boxes.enclosing_slab(self.shape, box)
        fits = out.flags.c_contiguous and out.dtype == self.dtype.numpy
        if not (is_slab and fits) or self.source.remote or self in reading.ahead:
            super().read_into(box, out, reading)
            return
        # Straight into the result, and checked while it is still in the processor's cache.
        start = boxes.flat_range(self.shape, box)[0] * self.dtype.itemsize
        target = out.reshape(-1).view(np.uint8).data
        crc, due = 0, self._due(reading)
        for at in range(0, len(target), _CACHE_SIZED):
            part = target[at : at + _CACHE_SIZED]
            self.source.read_into(self.offset + start + at, part)
            if due:
                crc = self.algorithm.extend(part, crc)
        if due:
            reading.note(self, start, start + len(target), crc)

    def _due(self, reading: Reading) -> bool:
        if self.checked and reading.trust:
            if self.source.remote:  # no descriptor pins the version that was checked
                self.source.check_unchanged()
            return False
        return reading.check and self.crc is not None
