"""The kinds of array that a .npz member can be. Each has a `body`: the bytes after its header."""

from __future__ import annotations

import math
from collections.abc import Iterator
from typing import Any

import numpy as np

from tfckpt.errors import InvalidError, Malformed
from tfckpt.formats import strings
from tfckpt.formats.npz import padding
from tfckpt.lazy import boxes
from tfckpt.lazy.array import STRINGS_AT_ONCE, LazyArray, variant_refusal
from tfckpt.lazy.boxes import Box
from tfckpt.lazy.context import ReadContext
from tfckpt.lazy.derived import DerivedArray
from tfckpt.lazy.dtypes import STRING, VARIANT, Array, Shape
from tfckpt.lazy.memory import as_bytes_objects
from tfckpt.lazy.stored import StoredArray
from tfckpt.storage import damage, zips
from tfckpt.storage.source import CHUNK
from tfckpt.util.crc import CRC32, Bytes

_HEADER = 1024  # the CRC covers the .npy header too, and nearly all are shorter


class ZipMember(StoredArray):
    """An array in C order. Its CRC goes on from that of the header, which is set as `seed`."""

    algorithm = CRC32

    def compare(self, crc: int) -> None:
        difference = crc ^ (self.crc or 0)
        if difference and damage.is_one_bit(CRC32, difference, self.size + _HEADER):
            raise zips.damaged(self.source, "a member fails its checksum")
        super().compare(crc)


def _check(body: ZipMember, context: ReadContext) -> None:
    """Check a whole body now, so that its parts can be read freely."""
    if body.crc is not None and context.check:
        crc = context.once(
            body, lambda: body.source.checksum(body.offset, body.size, CRC32, 1, False)
        )
        body.compare(CRC32.join(body.seed, crc, body.size))


class FortranArray(DerivedArray):
    """An array in Fortran order."""

    def __init__(self, body: ZipMember) -> None:
        super().__init__(body.dtype, [body])
        self.shape = body.shape[::-1]

    def read(self, box: Box | None, context: ReadContext) -> Array:
        return self.inputs[0].read(box and box[::-1], context).T

    def is_view(self, context: ReadContext) -> bool:
        return self.inputs[0].is_view(context)

    def chunk_bytes(self) -> int:
        return max(self.nbytes, CHUNK)  # each of its chunks is spread over the whole member


class NumPyStrings(LazyArray):
    """An `S` or `U` array that NumPy wrote, where trailing NULs are padding."""

    def __init__(self, shape: Shape, body: ZipMember, layout: np.dtype[Any], fortran: bool) -> None:
        super().__init__(STRING, shape, body.size)
        self._body, self._layout, self._fortran = body, layout, fortran

    def read(self, box: Box | None, context: ReadContext) -> Array:
        data = self._body.read(None, context)
        context.verify_pending()
        items = np.frombuffer(data, self._layout, math.prod(self.shape))
        items = items.reshape(self.shape, order="F" if self._fortran else "C")
        if self._layout.kind == "U":
            codes = np.frombuffer(data, self._layout.str[0] + "u4", items.nbytes // 4)
            if codes.max(initial=0) > 0x10FFFF:
                raise InvalidError("it holds text that is not Unicode.", self._body.source.label)
        return as_bytes_objects(items[boxes.index(box or ())])


class NotedStrings(LazyArray):
    """Strings that are followed by their lengths: padded to `width`, or end to end for None."""

    def __init__(
        self, shape: Shape, body: ZipMember, size: int, width: int | None, lengths: np.dtype[Any]
    ) -> None:
        super().__init__(STRING, shape, size)
        self._body, self._width, self._length_type = body, width, lengths
        count = math.prod(shape)
        if size + count * lengths.itemsize != body.size or (width and size != count * width):
            raise Malformed("a member doesn't fit its header")

    def lengths(self, context: ReadContext) -> Iterator[Array]:
        _check(self._body, context)
        total, step = 0, STRINGS_AT_ONCE * self._length_type.itemsize
        for start in range(self.nbytes, self._body.size, step):
            data = self._body.data(start, min(start + step, self._body.size), context)
            run = np.frombuffer(data, self._length_type).astype(np.uint64)
            total += int(run.sum())
            if run.max() > (self._width or self.nbytes) or total > self.nbytes:
                raise zips.damaged(self._body.source, "its strings are longer than its data")
            yield run
        if self._width is None and total != self.nbytes:
            raise zips.damaged(self._body.source, "the lengths of its strings don't add up")

    def contents(self, context: ReadContext) -> Iterator[Bytes]:
        reader = strings.ChunkReader(self._body.source.chunks(self._body.offset, self.nbytes))
        for run in self.lengths(context):
            if self._width is None:
                yield from reader.stream(int(run.sum()))
            else:
                yield from padding.strip(reader, run, self._width)

    def read(self, box: Box | None, context: ReadContext) -> Array:
        lengths = np.concatenate([np.zeros(0, np.uint64), *self.lengths(context)]).view(np.int64)
        return strings.split(b"".join(self.contents(context)), lengths, self.shape, box)


class VariantMember(LazyArray):
    """A variant's bytes."""

    def __init__(self, shape: Shape, body: ZipMember) -> None:
        super().__init__(VARIANT, shape, body.size)
        self._body = body

    def read(self, box: Box | None, context: ReadContext) -> Array:
        raise variant_refusal(self._body.source.label)

    def contents(self, context: ReadContext) -> Iterator[Bytes]:
        _check(self._body, context)
        return self._body.source.chunks(self._body.offset, self._body.size)
