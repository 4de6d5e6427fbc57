"""Arrays that are computed from others as they are read."""

import functools
from collections.abc import Callable, Sequence

import numpy as np

from tfckpt.lazy import boxes
from tfckpt.lazy.array import LazyArray
from tfckpt.lazy.boxes import Box
from tfckpt.lazy.context import ReadContext
from tfckpt.lazy.dtypes import Array, DType
from tfckpt.lazy.ranges import ByteRange


class DerivedArray(LazyArray):
    """The base of arrays that have the shape of their inputs and are computed from them."""

    def __init__(self, dtype: DType, inputs: Sequence[LazyArray]) -> None:
        super().__init__(dtype, inputs[0].shape)
        self.inputs = inputs
        self.error = next((array.error for array in inputs if array.error), None)

    def validate(self) -> None:
        for array in self.inputs:
            array.validate()

    def ranges(self) -> list[ByteRange]:
        return [range for array in self.inputs for range in array.ranges()]

    def partition_starts(self, axis: int) -> list[int]:
        alike = (array for array in self.inputs if array.shape == self.shape)
        return sorted({start for array in alike for start in array.partition_starts(axis)})

    def chunk_bytes(self) -> int:
        return max(array.chunk_bytes() for array in self.inputs)


class ElementwiseArray(DerivedArray):
    """A function of each element. The function must be picklable, as tensors are."""

    def __init__(self, dtype: DType, array: LazyArray, function: Callable[[Array], Array]) -> None:
        super().__init__(dtype, [array])
        self._function = function

    def read(self, box: Box | None, context: ReadContext) -> Array:
        return np.asarray(self._function(self.inputs[0].read(box, context)))


class RegionArray(DerivedArray):
    """One box of an array."""

    def __init__(self, array: LazyArray, box: Box) -> None:
        LazyArray.__init__(self, array.dtype, boxes.shape_of(box))
        self.inputs, self._box = [array], box

    def read(self, box: Box | None, context: ReadContext) -> Array:
        within = self._box if box is None else boxes.outside(box, self._box)
        return self.inputs[0].read(within, context)


def byte_swapped(array: LazyArray, layout: np.dtype[np.generic] | None = None) -> LazyArray:
    """The values of an array whose bytes are big-endian, or in the given mixed layout."""
    if layout is None and array.dtype.itemsize == 1:
        return array
    return ElementwiseArray(array.dtype, array, functools.partial(_swap, layout))


def _swap(layout: np.dtype[np.generic] | None, values: Array) -> Array:
    if layout is not None:
        return values.view(layout).astype(values.dtype)
    if values.dtype.kind == "c":
        return values.byteswap()
    return values.view(f"u{values.itemsize}").byteswap().view(values.dtype)  # keeps NaNs' bits
