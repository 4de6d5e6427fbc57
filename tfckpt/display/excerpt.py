"""Parts of a tensor to print, read in bounded memory however far apart their elements lie."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from tfckpt.lazy import boxes
from tfckpt.lazy.array import LazyArray
from tfckpt.lazy.boxes import Box
from tfckpt.lazy.context import ReadContext
from tfckpt.lazy.derived import DerivedArray
from tfckpt.lazy.dtypes import Array

EDGE = 3  # elements at each end of an axis, as NumPy prints them


class Excerpt(DerivedArray):
    """The elements at some positions on each axis. An axis that is given as an int is dropped."""

    def __init__(self, array: LazyArray, positions: Sequence[int | Sequence[int]]) -> None:
        shape = tuple(len(axis) for axis in positions if not isinstance(axis, int))
        LazyArray.__init__(self, array.dtype, shape)
        self.inputs, self._positions = [array], positions

    def read(self, box: Box | None, context: ReadContext) -> Array:
        box = boxes.whole(self.shape) if box is None else box
        parts = iter(box)
        positions = [
            [axis] if isinstance(axis, int) else axis[slice(*next(parts))]
            for axis in self._positions
        ]
        values = np.empty([len(axis) for axis in positions], self.dtype.numpy)
        if values.size:
            self._fill(values, positions, context)
        return values.reshape(boxes.shape_of(box))

    def _fill(self, out: Array, positions: list[Sequence[int]], context: ReadContext) -> None:
        """Halve the request until the stored bytes that it spans fit in a chunk."""
        [array] = self.inputs
        box = tuple((min(axis[0], axis[-1]), max(axis[0], axis[-1]) + 1) for axis in positions)
        spanned = math.prod(boxes.shape_of(boxes.enclosing_chunk(array.shape, box)))
        if spanned * (array.dtype.itemsize or 64) > array.chunk_bytes():
            at = next(at for at, axis in enumerate(positions) if len(axis) > 1)
            middle = len(positions[at]) // 2
            for half in slice(middle), slice(middle, None):
                halved = [*positions[:at], positions[at][half], *positions[at + 1 :]]
                self._fill(out[(slice(None),) * at + (half,)], halved, context)
            return
        values = array.read(box, context)
        for at, axis in enumerate(positions):
            step = slice(None, None, axis.step) if isinstance(axis, range) else None
            values = values[(slice(None),) * at + (step or np.subtract(axis, box[at][0]),)]
        out[...] = values


def indexed(array: LazyArray, index: tuple[Any, ...]) -> Excerpt:
    """Like `array[index]` in NumPy, for integers, slices and an ellipsis."""
    items = [item for item in index if item is not ...]
    if len(index) - len(items) > 1:
        raise IndexError("an index can have only one ellipsis")
    if len(items) > len(array.shape):
        raise IndexError(f"{len(items)} indices are too many")
    at = index.index(...) if ... in index else len(items)
    items[at:at] = [slice(None)] * (len(array.shape) - len(items))
    for item, size in zip(items, array.shape, strict=True):
        if isinstance(item, int) and not -size <= item < size:
            raise IndexError(f"index {item} is out of bounds for an axis of size {size}")
    return Excerpt(array, [range(n)[item] for item, n in zip(items, array.shape, strict=True)])


def edges(array: LazyArray) -> Excerpt:
    """What NumPy prints of a large array, plus one element per axis that it replaces with "..."."""
    positions = [
        range(size) if size <= 2 * EDGE else [*range(EDGE + 1), *range(size - EDGE, size)]
        for size in array.shape
    ]
    return Excerpt(array, positions)
