"""The kinds of array that a .npz member can be, apart from plain numbers."""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np

from tfckpt.errors import CheckpointError, InvalidError, Malformed
from tfckpt.formats import strings
from tfckpt.formats.npz import padding
from tfckpt.lazy import boxes
from tfckpt.lazy.array import STRINGS_AT_ONCE, DerivedArray, LazyArray, RangeArray, variant_refusal
from tfckpt.lazy.boxes import Box
from tfckpt.lazy.context import ByteRange, ReadContext
from tfckpt.lazy.dtypes import STRING, Array, Shape
from tfckpt.lazy.memory import as_bytes_objects
from tfckpt.storage import damage, zips
from tfckpt.storage.source import CHUNK
from tfckpt.util.crc import CRC32, Bytes

_HEADER = 1024  # the CRC covers the .npy header too, and nearly all are shorter


class Body(ByteRange):
    """A member's bytes after its .npy header. `seed` is the CRC of the header."""

    algorithm = CRC32

    def mismatch(self, difference: int) -> CheckpointError:
        if damage.is_one_bit(CRC32, difference, self.size + _HEADER):
            return zips.damaged(self.source, "a member fails its checksum")
        return super().mismatch(difference)


class FortranArray(DerivedArray):
    """An array in Fortran order."""

    def __init__(self, stored: LazyArray) -> None:
        super().__init__(stored.dtype, [stored])
        self.shape = stored.shape[::-1]

    def read(self, box: Box | None, context: ReadContext) -> Array:
        return self.inputs[0].read(box and box[::-1], context).T

    def is_view(self, context: ReadContext) -> bool:
        return self.inputs[0].is_view(context)

    def chunk_bytes(self) -> int:
        return max(self.nbytes, CHUNK)  # any chunk would touch all of the member


class NumPyStrings(RangeArray):
    """An `S` or `U` array that NumPy wrote, where trailing NULs are padding."""

    def __init__(self, shape: Shape, body: Body, layout: np.dtype[Any], fortran: bool) -> None:
        super().__init__(STRING, shape, body)
        self._layout, self._fortran = layout, fortran

    def read(self, box: Box | None, context: ReadContext) -> Array:
        items = self._items(0, math.prod(self.shape), context)
        items = items.reshape(self.shape, order="F" if self._fortran else "C")
        return as_bytes_objects(items[boxes.index(box or ())])

    def string_runs(self, context: ReadContext) -> Iterator[list[bytes]]:
        if self._fortran:
            yield from super().string_runs(context)
            return
        count = math.prod(self.shape)
        step = max(min(STRINGS_AT_ONCE, CHUNK // self._layout.itemsize), 1)
        for start in range(0, count, step):
            yield as_bytes_objects(self._items(start, min(step, count - start), context)).tolist()

    def _items(self, start: int, count: int, context: ReadContext) -> Array:
        width = self._layout.itemsize
        data = context.open(self.range).read(start * width, count * width)
        is_text = self._layout.kind == "U"
        if is_text and np.frombuffer(data, self._layout.str[0] + "u4").max(initial=0) > 0x10FFFF:
            raise InvalidError("it holds text that is not Unicode.", self.range.source.label)
        return np.frombuffer(data, self._layout, count)


class NotedStrings(RangeArray):
    """Strings that are followed by their lengths: padded to `width`, or end to end for None."""

    def __init__(
        self, shape: Shape, body: Body, size: int, width: int | None, lengths: np.dtype[Any]
    ) -> None:
        super().__init__(STRING, shape, body)
        self.nbytes, self._width, self._length_type = size, width, lengths
        count = math.prod(shape)
        if size + count * lengths.itemsize != body.size or (width and size != count * width):
            raise Malformed("a member doesn't fit its header")

    def lengths(self, context: ReadContext) -> Iterator[Array]:
        body, total = context.open(self.range), 0
        step = STRINGS_AT_ONCE * self._length_type.itemsize
        for start in range(self.nbytes, self.range.size, step):
            data = body[start : start + step]
            run = np.frombuffer(data, self._length_type).astype(np.uint64)
            total += int(run.sum())
            if run.max() > (self._width or self.nbytes) or total > self.nbytes:
                raise zips.damaged(self.range.source, "its strings are longer than its data")
            yield run
        if self._width is None and total != self.nbytes:
            raise zips.damaged(self.range.source, "the lengths of its strings don't add up")

    def contents(self, context: ReadContext) -> Iterator[Bytes]:
        reader = strings.ChunkReader(context.open(self.range).chunks(0, self.nbytes))
        for run in self.lengths(context):
            if self._width is None:
                yield from reader.stream(int(run.sum()))
            else:
                yield from padding.strip(reader, run, self._width)

    def read(self, box: Box | None, context: ReadContext) -> Array:
        lengths = np.concatenate([np.zeros(0, np.uint64), *self.lengths(context)]).view(np.int64)
        return strings.split(b"".join(self.contents(context)), lengths, self.shape, box)


class VariantMember(RangeArray):
    """A variant's bytes."""

    def read(self, box: Box | None, context: ReadContext) -> Array:
        raise variant_refusal(self.range.source.label)

    def contents(self, context: ReadContext) -> Iterator[Bytes]:
        return context.open(self.range).chunks(0, self.nbytes)
