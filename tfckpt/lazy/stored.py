"""Arrays that lie in a file."""

from __future__ import annotations

import numpy as np

from tfckpt.errors import CorruptCheckpointError
from tfckpt.lazy import boxes
from tfckpt.lazy.array import LazyArray
from tfckpt.lazy.boxes import Box
from tfckpt.lazy.context import ReadContext
from tfckpt.lazy.dtypes import Array, DType, Shape
from tfckpt.storage.source import CHUNK, Source
from tfckpt.util.crc import CRC32C, Algorithm

_CACHE_SIZED = 512 << 10
LARGE = 8 * CHUNK  # worth all the threads by itself


class Span(LazyArray):
    """An array that fills a range of a source. `crc` is None where nothing guards the range."""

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

    def data(self, start: int, stop: int, context: ReadContext) -> memoryview:
        """Part of the range, unchecked."""
        if prefetched := context.prefetched.get(self):
            run, base = prefetched[0], self.offset - prefetched[1]
            return run[base + start : base + stop]
        if context.mapped or (context.windows and stop - start > _CACHE_SIZED):
            return self.source.view(self.offset + start, stop - start, not context.mapped)
        return self.source.read(self.offset + start, stop - start)

    def compare(self, crc: int) -> None:
        if crc != self.crc:
            cause = self.source.explain_mismatch(self.offset, self.size)
            raise CorruptCheckpointError(f"its checksum is wrong. {cause}", self.source.label)
        self.checked = True


class FlatArray(LazyArray):
    """An array whose elements are easiest to get by their place in C order."""

    __slots__ = ()

    def read_flat(self, start: int, stop: int, context: ReadContext) -> Array:
        raise NotImplementedError

    def read(self, box: Box | None, context: ReadContext) -> Array:
        box = boxes.whole(self.shape) if box is None else box
        chunk = boxes.enclosing_chunk(self.shape, box)
        values = self.read_flat(*boxes.flat_range(self.shape, chunk), context)
        return boxes.take(values.reshape(boxes.shape_of(chunk)), boxes.inside(box, chunk))


class StoredArray(Span, FlatArray):
    """Raw little-endian elements in C order: nearly every tensor of nearly every checkpoint."""

    __slots__ = ()

    def is_view(self, context: ReadContext) -> bool:
        return context.mapped and not self.source.remote

    def read(self, box: Box | None, context: ReadContext) -> Array:
        if box is not None or self.size > LARGE:
            return super().read(box, context)
        data = self.data(0, self.size, context)
        if self._due(context):
            self.compare(self.algorithm.extend(data, self.seed))
        return np.frombuffer(data, self.dtype.numpy).reshape(self.shape)

    def read_flat(self, start: int, stop: int, context: ReadContext) -> Array:
        start, stop = start * self.dtype.itemsize, stop * self.dtype.itemsize
        data = self.data(start, stop, context)
        if self._due(context):
            if len(data) > LARGE and self.is_view(context):
                context.note(self, 0, 0, 0)  # all is still owed, and `settle` has the threads
            else:
                context.note(self, start, stop, self.algorithm.extend(data, 0))
        return np.frombuffer(data, self.dtype.numpy)

    def read_into(self, box: Box | None, out: Array, context: ReadContext) -> None:
        box = boxes.whole(self.shape) if box is None else box
        is_chunk = box == boxes.enclosing_chunk(self.shape, box)
        fits = out.flags.c_contiguous and out.dtype == self.dtype.numpy
        if not (is_chunk and fits) or self.source.remote or self in context.prefetched:
            super().read_into(box, out, context)
            return
        # Straight into the result, and checked while it is still in the processor's cache.
        start = boxes.flat_range(self.shape, box)[0] * self.dtype.itemsize
        target = out.reshape(-1).view(np.uint8).data
        crc, due = 0, self._due(context)
        for at in range(0, len(target), _CACHE_SIZED):
            part = target[at : at + _CACHE_SIZED]
            self.source.read_into(self.offset + start + at, part)
            if due:
                crc = self.algorithm.extend(part, crc)
        if due:
            context.note(self, start, start + len(target), crc)

    def _due(self, context: ReadContext) -> bool:
        if self.checked and context.trust:
            if self.source.remote:  # no descriptor pins the version that was checked
                self.source.ensure_not_replaced()
            return False
        return context.check and self.crc is not None
