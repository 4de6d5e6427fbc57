"""Work out which part of an array a NumPy index touches."""

import operator
from typing import Any

import numpy as np

from tfckpt.lazy.dtypes import Shape
from tfckpt.lazy.gather import Positions


def plan(index: Any, shape: Shape, solid: bool = False) -> tuple[list[Positions], tuple[Any, ...]]:
    """The positions that an index touches on each axis, and an index into just those positions.

    With `solid`, each axis keeps every position from its first to its last.
    """
    items = index if isinstance(index, tuple) else (index,)
    if items and shape and _is_row_mask(items[0], shape[0]):
        items = (np.flatnonzero(items[0]), *items[1:])
    indices = [item for item in items if item is not None and item is not ...]
    if not all(isinstance(item, slice) or _is_positions(item) for item in indices):
        return list(map(range, shape)), items  # another mask, or an index that NumPy will explain
    if sum(item is ... for item in items) > 1:
        raise IndexError("an index can have only one ellipsis")
    if len(indices) > len(shape):
        raise IndexError(f"{len(indices)} indices are too many for a tensor of {len(shape)} axes")
    positions: list[Positions] = []
    within = []
    for item in items:
        if item is ...:
            positions += map(range, shape[len(positions) :][: len(shape) - len(indices)])
        elif item is not None:
            touched, item = _plan_axis(item, shape[len(positions)], solid)
            positions.append(touched)
        within.append(item)
    return [*positions, *map(range, shape[len(positions) :])], tuple(within)


def _is_row_mask(item: Any, rows: int) -> bool:
    return isinstance(item, np.ndarray) and item.dtype == bool and item.shape == (rows,)


def _is_positions(item: Any) -> bool:
    positions = np.asarray(item)
    return positions.dtype.kind in "iu" and positions.size > 0


def _plan_axis(item: Any, size: int, solid: bool) -> tuple[Positions, Any]:
    if isinstance(item, slice):
        picked = range(size)[item]
        ascending = picked if picked.step > 0 else picked[::-1]
        if solid and picked:
            return range(ascending[0], ascending[-1] + 1), slice(None, None, picked.step)
        return ascending, slice(None, None, 1 if picked.step > 0 else -1)
    asked = np.asarray(item)
    if asked.min() < -size or asked.max() >= size:
        raise IndexError(f"index {item} is out of bounds for an axis of size {size}")
    asked = asked.astype(np.int64) % size
    if solid or not asked.ndim:
        low, high = int(asked.min()), int(asked.max())
        return range(low, high + 1), asked - low if asked.ndim else operator.index(asked - low)
    touched = np.unique(asked)
    return touched, np.searchsorted(touched, asked)
