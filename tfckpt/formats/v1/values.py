"""The values of one slice, found inside its message without parsing them."""

import bisect
import itertools
import math

import numpy as np

from tfckpt.errors import Malformed
from tfckpt.formats import strings
from tfckpt.formats.v1 import DATA_FIELD, FIELDS, TENSOR_FIELD
from tfckpt.lazy.array import FlatArray, LazyArray, StoredArray
from tfckpt.lazy.context import ByteRange, OpenOptions, ReadContext
from tfckpt.lazy.dtypes import STRING, Array, DType, Shape
from tfckpt.lazy.memory import MemoryArray
from tfckpt.messages import SavedTensorSlices, varint, wire
from tfckpt.messages.varint import Sliceable
from tfckpt.storage.source import Source, Window
from tfckpt.util import text

_MAX_FIELDS = 16  # a message with more is left to protobuf
_SMALL = 4096  # bytes; a smaller message is read at once


def locate(message: Source, dtype: DType, shape: Shape, opened: OpenOptions) -> LazyArray:
    """An array for the values in a SavedTensorSlices. Raises Malformed."""
    field, count = FIELDS[dtype.name], math.prod(shape)
    data: Sliceable = message[:] if message.size < _SMALL else message
    span: tuple[int, int] | None = (0, message.size)
    for number in DATA_FIELD, TENSOR_FIELD, field.number:
        span = span and _only_field(data, number, *span)
    if span is None or dtype is STRING:
        return MemoryArray(_parsed(message, dtype, count).reshape(shape))
    start, size = span[0], span[1] - span[0]
    values = ByteRange(message, start, size, None, opened)  # its block has been verified
    if not field.raw:
        return _Varints(dtype, shape, values)
    _check_count(size / dtype.itemsize, count)
    return StoredArray(dtype, shape, values)


def _only_field(data: Sliceable, number: int, start: int, stop: int) -> tuple[int, int] | None:
    """Where a field's bytes are. None unless it occurs once, packed, among a few fields."""
    every = wire.fields(lambda first, last: bytes(data[first:last]), start, stop)
    fields = list(itertools.islice(every, _MAX_FIELDS))
    found = [each for each in fields if each.number == number]
    if len(found) == 1 and found[0].is_delimited and fields[-1].stop == stop:
        return found[0].start, found[0].stop
    return None


def _parsed(message: Source, dtype: DType, count: int) -> Array:
    """Strings, empty tensors, and numbers that are unpacked, or packed in several fields."""
    field = FIELDS[dtype.name]
    values = getattr(wire.parse(SavedTensorSlices, message[:]).data.data, field.name)
    if field.raw:
        bits = np.fromiter(values, field.raw, len(values))
        _check_count(bits.nbytes / dtype.itemsize, count)
        return bits.view(dtype.numpy)
    _check_count(len(values), count)
    if dtype is STRING:
        return np.fromiter(values, object, count)
    return _narrow(np.fromiter(values, np.int64, count), dtype)


def _narrow(numbers: Array, dtype: DType) -> Array:
    if dtype.kind == "bool":
        return numbers.astype(bool)
    return numbers.astype(f"u{dtype.itemsize}", copy=False).view(dtype.numpy)


def _check_count(found: float, count: int) -> None:
    if found != count:
        raise Malformed(f"a slice of {count:,} elements holds {text.count(int(found), 'value')}")


class _Varints(FlatArray):
    """Packed integers. One quick pass counts them, so that threads can decode any range."""

    def __init__(self, dtype: DType, shape: Shape, range: ByteRange) -> None:
        super().__init__(dtype, shape, range)
        source = Window(range.source, range.offset, range.size)
        self._offsets, self._counts = [0], [0]
        for data, count in strings.varint_batches(source, source.size):
            self._offsets.append(self._offsets[-1] + len(data))
            self._counts.append(self._counts[-1] + count)
        _check_count(self._counts[-1], math.prod(shape))

    def read_flat(self, start: int, stop: int, context: ReadContext) -> Array:
        out = np.empty(stop - start, self.dtype.numpy)
        first = bisect.bisect_right(self._counts, start) - 1
        for batch in range(first, bisect.bisect_left(self._counts, stop)):
            offset, end = self._offsets[batch : batch + 2]
            base = self._counts[batch]
            numbers = varint.decode_many(context.read(self.range, offset, end))
            _check_count(len(numbers), self._counts[batch + 1] - base)
            wanted = numbers[max(start - base, 0) : stop - base]
            out[max(base - start, 0) :][: len(wanted)] = _narrow(wanted, self.dtype)
        return out
