"""What is inside a member: its .npy header, and any data that is not plain numbers.

header  \\x93NUMPY | major, minor version | u16 size (u32 from version 2) | a Python dict literal

Strings are padded to the fixed-width rows of an `S` array. A dtype that NumPy lacks is stored in a
wider one, which holds the same values and can be narrowed again.
"""

import ast
import functools
import io
import math
import re
from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.lib import format as npy

from tfckpt.errors import InvalidError, Malformed
from tfckpt.formats import strings
from tfckpt.formats.strings import ChunkReader
from tfckpt.lazy import boxes
from tfckpt.lazy.array import (
    STRINGS_AT_ONCE,
    ElementwiseArray,
    LazyArray,
    RangeArray,
    StoredArray,
    variant_refusal,
)
from tfckpt.lazy.boxes import Box
from tfckpt.lazy.context import ByteRange, ReadContext
from tfckpt.lazy.dtypes import BY_NAME, STRING, Array, DType, Shape, shape_problem
from tfckpt.lazy.memory import as_bytes_objects
from tfckpt.storage import zips
from tfckpt.storage.source import CHUNK
from tfckpt.storage.spool import Spooled
from tfckpt.util import buffers
from tfckpt.util.crc import CRC32, Bytes

MAGIC = b"\x93NUMPY"
_MAX_HEADER = 1 << 18
_WIDE = 1 << 14  # rows from this width on are padded one at a time
_QUIET_NAN = 0x7FC00000


def header_size(head: bytes) -> int:
    """How long a header is, from its first twelve bytes."""
    if not head.startswith(MAGIC) or len(head) < 12 or head[6] not in (1, 2, 3):
        raise Malformed("it is no NumPy array")
    start = 10 if head[6] == 1 else 12
    total = start + int.from_bytes(head[8:start], "little")
    if total > _MAX_HEADER:
        raise Malformed("its header is too long")
    return total


@functools.lru_cache(maxsize=256)
def decode_header(data: bytes) -> tuple[np.dtype[Any], Shape, bool]:
    """The dtype, the shape, and whether the order is Fortran's."""
    try:
        literal = data[10 if data[6] == 1 else 12 :].decode("utf-8" if data[6] == 3 else "latin-1")
        fields = ast.literal_eval(re.sub(r"(?<=\d)L(?=[,)])", "", literal))  # Python 2's longs
        dtype = npy.descr_to_dtype(fields["descr"])
        shape, fortran = tuple(fields["shape"]), bool(fields["fortran_order"])
    except Exception:  # both parsers raise errors of many classes
        raise Malformed("its header is unreadable") from None
    if any(type(n) is not int for n in shape) or shape_problem(shape) or dtype.subdtype:
        raise Malformed("its shape is impossible")
    if math.prod(filter(None, shape)) * dtype.itemsize >= 2**63:  # NumPy's limit, even if empty
        raise Malformed("its shape is impossible")
    return dtype, shape, fortran


class _Fields(list[Any]):
    """A record's fields, spelled in ASCII. NumPy has no public writer for UTF-8 headers."""

    def __repr__(self) -> str:
        return ascii(list(self))


@functools.lru_cache(maxsize=256)
def encode_header(dtype: np.dtype[Any], shape: Shape) -> bytes:
    """A .npy header, written by NumPy, as readers in other languages rely on its spelling."""
    descr: Any = npy.dtype_to_descr(dtype)
    descr = _Fields(descr) if dtype.names else descr
    write = npy.write_array_header_1_0 if len(repr(descr)) < 60_000 else npy.write_array_header_2_0
    write(out := io.BytesIO(), {"descr": descr, "fortran_order": False, "shape": shape})
    return out.getvalue()


def fits_header(dtype: np.dtype[Any]) -> bool:
    return len(encode_header(dtype, ())) + 1024 <= _MAX_HEADER  # with room for any shape


class Body(ByteRange):
    """A member's bytes after its .npy header. `seed` is the CRC of the header."""

    algorithm = CRC32


class DeflatedArray(StoredArray):
    """Numbers in a compressed member. Read whole, they are inflated straight into their place."""

    __slots__ = ()
    is_sequential = True

    def read(self, box: Box | None, context: ReadContext) -> Array:
        if box is not None or self.is_view(context):
            return super().read(box, context)
        out = buffers.empty(self.shape, self.dtype.numpy)
        self.read_into(None, out, context)
        return out

    def read_into(self, box: Box | None, out: Array, context: ReadContext) -> None:
        source = self.range.source
        assert isinstance(source, Spooled)
        if box is None and out.flags.c_contiguous and out.dtype == self.dtype.numpy:
            source.read_tail_into(self.range.offset, out.reshape(-1).view(np.uint8).data)
        else:
            super().read_into(box, out, context)


class NumPyStrings(RangeArray):
    """An `S` or `U` array that NumPy wrote, where trailing NULs are padding."""

    def __init__(
        self, shape: Shape, body: Body, stored_dtype: np.dtype[Any], fortran: bool
    ) -> None:
        super().__init__(STRING, shape, body)
        self._stored_dtype, self._fortran = stored_dtype, fortran

    def read(self, box: Box | None, context: ReadContext) -> Array:
        items = self._items(0, math.prod(self.shape), context)
        items = items.reshape(self.shape, order="F" if self._fortran else "C")
        return as_bytes_objects(items[boxes.index(box or ())])

    def string_batches(self, context: ReadContext) -> Iterator[list[bytes]]:
        if self._fortran:
            yield from super().string_batches(context)
            return
        count = math.prod(self.shape)
        step = max(min(STRINGS_AT_ONCE, CHUNK // self._stored_dtype.itemsize), 1)
        for start in range(0, count, step):
            yield as_bytes_objects(self._items(start, min(step, count - start), context)).tolist()

    def _items(self, start: int, count: int, context: ReadContext) -> Array:
        width = self._stored_dtype.itemsize
        data = context.open(self.range).read(start * width, count * width)
        is_text = self._stored_dtype.kind == "U"
        if (
            is_text
            and np.frombuffer(data, self._stored_dtype.str[0] + "u4").max(initial=0) > 0x10FFFF
        ):
            raise InvalidError("it holds text that is not Unicode.", self.range.source.label)
        return np.frombuffer(data, self._stored_dtype, count)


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
            lengths = np.frombuffer(data, self._length_type).astype(np.uint64)
            total += int(lengths.sum())
            if lengths.max() > (self._width or self.nbytes) or total > self.nbytes:
                raise zips.damaged(self.range.source, "its strings are longer than its data")
            yield lengths
        if self._width is None and total != self.nbytes:
            raise zips.damaged(self.range.source, "the lengths of its strings don't add up")

    def contents(self, context: ReadContext) -> Iterator[Bytes]:
        reader = strings.ChunkReader(context.open(self.range).chunks(0, self.nbytes))
        for lengths in self.lengths(context):
            if self._width is None:
                yield from reader.stream(int(lengths.sum()))
            else:
                yield from strip_padding(reader, lengths, self._width)

    def read(self, box: Box | None, context: ReadContext) -> Array:
        lengths = np.concatenate([np.zeros(0, np.uint64), *self.lengths(context)]).view(np.int64)
        return strings.split(b"".join(self.contents(context)), lengths, self.shape, box)


class VariantMember(RangeArray):
    """A variant's bytes."""

    def read(self, box: Box | None, context: ReadContext) -> Array:
        raise variant_refusal(self.range.source.label)

    def contents(self, context: ReadContext) -> Iterator[Bytes]:
        return context.open(self.range).chunks(0, self.nbytes)


def _content_masks(lengths: Array, width: int) -> Iterator[Array]:
    """For a batch of padded rows at a time, a mask that is False for the padding."""
    for start in range(0, len(lengths), CHUNK // width):
        yield np.arange(width, dtype=np.uint64) < lengths[start : start + CHUNK // width, None]


def pad(contents: ChunkReader, lengths: Array, width: int) -> Iterator[Bytes]:
    """Turn strings that lie end to end into rows of one width, in bounded memory."""
    if width >= _WIDE:
        for length in lengths.tolist():
            yield from contents.stream(length)
            yield from (bytes(min(CHUNK, width - at)) for at in range(length, width, CHUNK))
        return
    for mask in _content_masks(lengths, width):
        rows = np.zeros(mask.shape, np.uint8)
        rows[mask] = np.frombuffer(contents.take(int(np.count_nonzero(mask))), np.uint8)
        yield rows.reshape(-1).data


def strip_padding(rows: ChunkReader, lengths: Array, width: int) -> Iterator[Bytes]:
    """The inverse of `pad`."""
    if width >= _WIDE:
        for length in lengths.tolist():
            yield from rows.stream(length)
            for _ in rows.stream(width - length):
                pass
        return
    for mask in _content_masks(lengths, width):
        yield np.frombuffer(rows.take(mask.size), np.uint8)[mask.reshape(-1)].data


def wide_dtype(dtype: DType) -> DType:
    if dtype.is_extension and dtype.kind == "float":
        return BY_NAME["float32"]
    if dtype.is_extension:
        return BY_NAME["uint8" if dtype.name.startswith("u") else "int8"]
    return BY_NAME[dtype.numpy.name] if dtype.is_quantized else dtype


def widened(array: LazyArray) -> LazyArray:
    dtype = wide_dtype(array.dtype)
    if dtype is array.dtype:
        return array
    return ElementwiseArray(dtype, array, functools.partial(_widen, array.dtype))


def narrowed(array: LazyArray, dtype: DType) -> LazyArray:
    return ElementwiseArray(dtype, array, functools.partial(_narrow, dtype))


def _widen(dtype: DType, values: Array) -> Array:
    if dtype.kind == "int":
        return values.astype(wide_dtype(dtype).numpy)
    if dtype.name == "bfloat16":
        return np.asarray(values.view(np.uint16).astype(np.uint32) << np.uint32(16)).view("f4")
    return np.asarray(_float32_table(dtype)[values.view(np.uint8)])


@functools.cache
def _float32_table(dtype: DType) -> Array:
    """The float32 for each of the 256 values of a one-byte float.

    Some types have several NaNs. To keep them apart, each gets the original byte as its payload.
    """
    codes = np.arange(256, dtype=np.uint8)
    with np.errstate(invalid="ignore"):
        table = codes.view(dtype.numpy).astype(np.float32)
    nan = np.isnan(table)
    table.view(np.uint32)[nan] = codes[nan].astype(np.uint32) | _QUIET_NAN
    return table


def _narrow(dtype: DType, values: Array) -> Array:
    if dtype.kind == "int":
        return values.astype(dtype.numpy)
    bits = values.view(np.uint32)
    if dtype.name == "bfloat16":
        return np.asarray(bits >> np.uint32(16)).astype(np.uint16).view(dtype.numpy)
    with np.errstate(invalid="ignore"):
        codes = values.astype(dtype.numpy).view(np.uint8)
    return np.where(np.isnan(values), bits.astype(np.uint8), codes).view(dtype.numpy)
