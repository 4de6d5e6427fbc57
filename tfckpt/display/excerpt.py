"""Parts of a tensor to print. They are lazy arrays, so a huge slice can be read chunk by chunk."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from tfckpt.lazy import boxes
from tfckpt.lazy.array import DerivedArray, LazyArray
from tfckpt.lazy.boxes import Box
from tfckpt.lazy.context import ReadContext
from tfckpt.lazy.dtypes import STRING, Array
from tfckpt.lazy.indexing import Positions, gather

EDGE = 3  # elements at each end of an axis, as NumPy prints them


class Excerpt(DerivedArray):
    """The elements at some positions on each axis. An axis that is given as an int is dropped."""

    def __init__(self, array: LazyArray, positions: Sequence[int | Positions]) -> None:
        shape = tuple(len(axis) for axis in positions if not isinstance(axis, int))
        LazyArray.__init__(self, array.dtype, shape)
        self.inputs, self._positions = [array], positions

    def read(self, box: Box | None, context: ReadContext) -> Array:
        box = boxes.whole(self.shape) if box is None else box
        shape, parts = boxes.shape_of(box), iter(box)
        if not all(shape):
            return np.empty(shape, self.dtype.numpy)
        positions = [
            range(axis, axis + 1) if isinstance(axis, int) else axis[slice(*next(parts))]
            for axis in self._positions
        ]
        # `gather` takes ascending positions, so read a reversed axis forwards and then flip it.
        order = [slice(None, None, -1 if axis[0] > axis[-1] else 1) for axis in positions]
        ascending = [
            range(axis[0], axis[0] + 1) if len(axis) == 1 else axis[way]
            for axis, way in zip(positions, order, strict=True)
        ]
        flip: tuple[Any, ...] = (*order, ...)
        pick = _gather_strings if self.dtype is STRING else gather
        values: Array = pick(self.inputs[0], ascending, context)[flip]
        return values.reshape(shape)

    def edges(self) -> Excerpt:
        """What NumPy prints of a large array, and one more element per axis for its "..."."""
        positions = [
            axis if isinstance(axis, int) or len(axis) <= 2 * EDGE else _ends(axis)
            for axis in self._positions
        ]
        return Excerpt(self.inputs[0], positions)


def _ends(axis: Positions) -> Array:
    return np.concatenate([axis[: EDGE + 1], axis[-EDGE:]])


def _gather_strings(
    array: LazyArray, positions: Sequence[Positions], context: ReadContext
) -> Array:
    """Like `gather`, but streamed, as reading any box of strings would load them all."""
    array.validate()
    wanted = np.ravel_multi_index(np.ix_(*positions), array.shape).ravel() if positions else [0]
    spans: list[tuple[int, int]] = []  # where each wanted string starts and stops in the contents
    first = offset = 0
    for lengths in array.lengths(context):
        stops = np.cumsum(lengths) + np.uint64(offset)
        here = np.subtract(
            wanted[len(spans) : np.searchsorted(wanted, first + len(lengths))], first
        )
        here = here.astype(np.intp)
        spans += zip((stops - lengths)[here].tolist(), stops[here].tolist(), strict=True)
        first, offset = first + len(lengths), offset + int(lengths.sum())

    found = [bytearray() for _ in spans]
    at = offset = 0
    for data in array.contents(context):
        while at < len(spans) and spans[at][0] < offset + len(data):
            start, stop = spans[at]
            found[at].extend(data[max(start - offset, 0) : stop - offset])
            if stop > offset + len(data):
                break
            at += 1
        offset += len(data)
    values = np.empty(len(found), object)
    values[:] = list(map(bytes, found))
    return values.reshape([len(axis) for axis in positions])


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
