"""Arrays whose elements lie in a file one after another."""

import abc

import numpy as np

from tfckpt.lazy import boxes
from tfckpt.lazy.array import LazyArray
from tfckpt.lazy.boxes import Box
from tfckpt.lazy.context import ReadContext
from tfckpt.lazy.dtypes import Array, DType, Shape
from tfckpt.lazy.ranges import ByteRange


class RangeArray(LazyArray):
    """An array that is stored in one range of bytes, in any encoding."""

    __slots__ = ("range",)

    def __init__(self, dtype: DType, shape: Shape, range: ByteRange) -> None:
        self.dtype, self.shape, self.nbytes, self.range = dtype, shape, range.size, range

    def ranges(self) -> tuple[ByteRange]:
        return (self.range,)


class FlatArray(RangeArray):
    """An array whose elements can be found by their place in C order."""

    __slots__ = ()

    @abc.abstractmethod
    def read_flat(self, start: int, stop: int, context: ReadContext) -> Array: ...

    def read(self, box: Box | None, context: ReadContext) -> Array:
        box = boxes.whole(self.shape) if box is None else box
        chunk = boxes.enclosing_chunk(self.shape, box)
        values = self.read_flat(*boxes.flat_range(self.shape, chunk), context)
        return boxes.take(values.reshape(boxes.shape_of(chunk)), boxes.inside(box, chunk))


class StoredArray(FlatArray):
    """Raw little-endian elements in C order: nearly every tensor of nearly every checkpoint."""

    __slots__ = ()

    def is_view(self, context: ReadContext) -> bool:
        return bool(context.maps(self.range))

    def read(self, box: Box | None, context: ReadContext) -> Array:
        if box is not None:
            return super().read(box, context)
        data = context.read(self.range, 0, self.nbytes)
        return np.frombuffer(data, self.dtype.numpy).reshape(self.shape)

    def read_flat(self, start: int, stop: int, context: ReadContext) -> Array:
        size = self.dtype.itemsize
        return np.frombuffer(context.read(self.range, start * size, stop * size), self.dtype.numpy)

    def read_into(self, box: Box | None, out: Array, context: ReadContext) -> None:
        box = boxes.whole(self.shape) if box is None else box
        is_chunk = box == boxes.enclosing_chunk(self.shape, box)
        if is_chunk and out.flags.c_contiguous and out.dtype == self.dtype.numpy:
            start = boxes.flat_range(self.shape, box)[0] * self.dtype.itemsize
            context.read_into(self.range, start, out.reshape(-1).view(np.uint8).data)
        else:
            super().read_into(box, out, context)
