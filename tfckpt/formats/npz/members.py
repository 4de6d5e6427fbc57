"""The kinds of piece that a .npz member can be. Each has a `body`: the bytes after its header."""

from __future__ import annotations

import math
from collections.abc import Iterator
from typing import Any

import numpy as np

from tfckpt.errors import InvalidError, Malformed
from tfckpt.formats import strings
from tfckpt.formats.npz import padding
from tfckpt.lazy import boxes
from tfckpt.lazy.array import STRINGS_AT_ONCE, Piece, variant_refusal
from tfckpt.lazy.boxes import Box
from tfckpt.lazy.context import Reading
from tfckpt.lazy.derived import Derived
from tfckpt.lazy.dtypes import STRING, VARIANT, Array, Shape
from tfckpt.lazy.memory import as_bytes_objects
from tfckpt.lazy.stored import Stored
from tfckpt.storage import damage, zips
from tfckpt.storage.source import CHUNK
from tfckpt.util.crc import CRC32, Bytes

_HEADER = 1024  # the CRC covers the .npy header too, and nearly all are shorter


class Zipped(Stored):
    """An array in C order. Its CRC goes on from that of the header, which is set as `seed`."""

    algorithm = CRC32

    def compare(self, crc: int) -> None:
        difference = crc ^ (self.crc or 0)
        if difference and damage.is_one_bit(CRC32, difference, self.size + _HEADER):
            raise zips.damaged(self.source, "a member fails its checksum")
        super().compare(crc)


def _check(body: Zipped, reading: Reading) -> None:
    """Check a whole body now, so that its parts can be read freely."""
    if body.crc is not None and reading.check:
        crc = reading.once(
            body, lambda: body.source.checksum(body.offset, body.size, CRC32, 1, False)
        )
        body.compare(CRC32.join(body.seed, crc, body.size))


class Transposed(Derived):
    """An array in Fortran order."""

    def __init__(self, body: Zipped) -> None:
        super().__init__(body.dtype, [body])
        self.shape = body.shape[::-1]

    def read(self, box: Box | None, reading: Reading) -> Array:
        return self.inputs[0].read(box and box[::-1], reading).T

    def is_view(self, reading: Reading) -> bool:
        return self.inputs[0].is_view(reading)

    def grain(self) -> int:
        return max(self.nbytes, CHUNK)  # each of its slabs is spread over the whole member


class NumPyStrings(Piece):
    """An `S` or `U` array that NumPy wrote, where trailing NULs are padding."""

    def __init__(self, shape: Shape, body: Zipped, layout: np.dtype[Any], fortran: bool) -> None:
        super().__init__(STRING, shape, body.size)
        self._body, self._layout, self._fortran = body, layout, fortran

    def read(self, box: Box | None, reading: Reading) -> Array:
        data = self._body.read(None, reading)
        reading.settle()
        items = np.frombuffer(data, self._layout, math.prod(self.shape))
        items = items.reshape(self.shape, order="F" if self._fortran else "C")
        if self._layout.kind == "U":
            codes = np.frombuffer(data, self._layout.str[0] + "u4", items.nbytes // 4)
            if codes.max(initial=0) > 0x10FFFF:
                raise InvalidError("it holds text that is not Unicode.", self._body.source.label)
        return as_bytes_objects(items[boxes.index(box or ())])


class NotedStrings(Piece):
    """Strings that are followed by their lengths: padded to `width`, or end to end for None."""

    def __init__(
        self, shape: Shape, body: Zipped, size: int, width: int | None, lengths: np.dtype[Any]
    ) -> None:
        super().__init__(STRING, shape, size)
        self._body, self._width, self._length_type = body, width, lengths
        count = math.prod(shape)
        if size + count * lengths.itemsize != body.size or (width and size != count * width):
            raise Malformed("a member doesn't fit its header")

    def lengths(self, reading: Reading) -> Iterator[Array]:
        _check(self._body, reading)
        total, step = 0, STRINGS_AT_ONCE * self._length_type.itemsize
        for start in range(self.nbytes, self._body.size, step):
            data = self._body.data(start, min(start + step, self._body.size), reading)
            run = np.frombuffer(data, self._length_type).astype(np.uint64)
            total += int(run.sum())
            if run.max() > (self._width or self.nbytes) or total > self.nbytes:
                raise zips.damaged(self._body.source, "its strings are longer than its data")
            yield run
        if self._width is None and total != self.nbytes:
            raise zips.damaged(self._body.source, "the lengths of its strings don't add up")

    def contents(self, reading: Reading) -> Iterator[Bytes]:
        tap = strings.Tap(self._body.source.chunks(self._body.offset, self.nbytes))
        for run in self.lengths(reading):
            if self._width is None:
                yield from tap.stream(int(run.sum()))
            else:
                yield from padding.strip(tap, run, self._width)

    def read(self, box: Box | None, reading: Reading) -> Array:
        lengths = np.concatenate([np.zeros(0, np.uint64), *self.lengths(reading)]).view(np.int64)
        return strings.split(b"".join(self.contents(reading)), lengths, self.shape, box)


class Opaque(Piece):
    """A variant's bytes."""

    def __init__(self, shape: Shape, body: Zipped) -> None:
        super().__init__(VARIANT, shape, body.size)
        self._body = body

    def read(self, box: Box | None, reading: Reading) -> Array:
        raise variant_refusal(self._body.source.label)

    def contents(self, reading: Reading) -> Iterator[Bytes]:
        _check(self._body, reading)
        return self._body.source.chunks(self._body.offset, self._body.size)
