"""An array with axes of size 1 removed or added. No value moves, so nothing is copied."""

from collections.abc import Iterator

import numpy as np

from tfckpt.lazy import boxes
from tfckpt.lazy.array import DerivedArray, LazyArray
from tfckpt.lazy.boxes import Box
from tfckpt.lazy.context import ReadContext
from tfckpt.lazy.dtypes import Array, Shape
from tfckpt.util.crc import Bytes


class SqueezedArray(DerivedArray):
    """`shape` and the input's shape are equal once their axes of size 1 are left out."""

    def __init__(self, array: LazyArray, shape: Shape) -> None:
        super().__init__(array.dtype, [array])
        self.shape, self.nbytes = shape, array.nbytes
        self._input_axis = dict(zip(_long_axes(shape), _long_axes(array.shape), strict=True))

    def _input_box(self, box: Box | None) -> Box | None:
        if box is None:
            return None
        spans = {theirs: box[ours] for ours, theirs in self._input_axis.items()}
        return tuple(spans.get(axis, (0, 1)) for axis in range(len(self.inputs[0].shape)))

    def read(self, box: Box | None, context: ReadContext) -> Array:
        values = self.inputs[0].read(self._input_box(box), context)
        return np.reshape(values, self.shape if box is None else boxes.shape_of(box))

    def read_into(self, box: Box | None, out: Array, context: ReadContext) -> None:
        [array], within = self.inputs, self._input_box(box)
        shape = array.shape if within is None else boxes.shape_of(within)
        array.read_into(within, out.reshape(shape), context)  # a view, whatever the strides

    def is_view(self, context: ReadContext) -> bool:
        return self.inputs[0].is_view(context)

    def partition_starts(self, axis: int) -> list[int]:
        theirs = self._input_axis.get(axis)
        return [] if theirs is None else self.inputs[0].partition_starts(theirs)

    def lengths(self, context: ReadContext) -> Iterator[Array]:
        return self.inputs[0].lengths(context)

    def contents(self, context: ReadContext) -> Iterator[Bytes]:
        return self.inputs[0].contents(context)


def _long_axes(shape: Shape) -> list[int]:
    return [axis for axis, size in enumerate(shape) if size != 1]
