"""Read only what a NumPy index touches: `plan` finds the positions, and `gather` reads them."""

import bisect
import itertools
import operator
from collections.abc import Sequence
from typing import Any

import numpy as np

from tfckpt.lazy.array import LazyArray
from tfckpt.lazy.context import MAX_GAP, ReadContext
from tfckpt.lazy.dtypes import Array, Shape
from tfckpt.lazy.partitioned import PartitionedArray
from tfckpt.storage.source import CHUNK

Positions = range | Array  # on one axis: ascending, distinct and not empty


def gather(array: LazyArray, positions: Sequence[Positions], context: ReadContext) -> Array:
    """The values at every combination of these positions, as `np.ix_` would select them."""
    if isinstance(array, PartitionedArray) and array.dtype.itemsize:
        return _gather_partitions(array, positions, context)
    out = None
    for groups in itertools.product(*_groups(array, positions, array.is_view(context))):
        wanted = [each[group] for each, group in zip(positions, groups, strict=True)]
        values = array.read(tuple((int(w[0]), int(w[-1]) + 1) for w in wanted), context)
        for axis, each in enumerate(wanted):
            if isinstance(each, range):
                values = values[(slice(None),) * axis + (slice(None, None, each.step),)]
            else:
                values = values.take(each - each[0], axis)
        if out is None:  # allocate after the first read, which raises if the shape is forged
            out = np.empty([len(each) for each in positions], array.dtype.numpy)
        out[groups] = values
    assert out is not None
    return out


def _gather_partitions(
    array: PartitionedArray, positions: Sequence[Positions], context: ReadContext
) -> Array:
    """Gather from one partition at a time, as values are adjacent on disk only within one."""
    bounds = tuple((int(each[0]), int(each[-1]) + 1) for each in positions)
    array.require_tiling()
    pieces = []
    for part in array.touching(bounds):
        spans = [
            slice(bisect.bisect_left(each, start), bisect.bisect_left(each, stop))
            for each, (start, stop) in zip(positions, part.box, strict=True)
        ]
        if all(span.start < span.stop for span in spans):
            part.array.validate()  # before allocating, as a shape may be forged
            pieces.append((part, spans))
    out = np.empty([len(each) for each in positions], array.dtype.numpy)
    for part, spans in pieces:
        local = [
            _shifted(each[span], start)
            for each, span, (start, _) in zip(positions, spans, part.box, strict=True)
        ]
        out[tuple(spans)] = gather(part.array, local, context)
    return out


def _shifted(positions: Positions, start: int) -> Positions:
    if isinstance(positions, range):
        return range(positions.start - start, positions.stop - start, positions.step)
    return positions - start


def _groups(array: LazyArray, positions: Sequence[Positions], is_view: bool) -> list[list[slice]]:
    """For each axis, the groups of positions that are worth reading as one box.

    A break between two groups skips the values that lie between them.
    """
    if is_view:  # a view costs the same whatever it spans
        return [[slice(None)] for _ in positions]
    gap = CHUNK if any(each.source.high_latency for each in array.ranges()[:1]) else MAX_GAP
    # Strings and some other arrays cost the same whichever part of them is read. They get a stride
    # of 0, which means no breaks.
    limit = array.chunk_bytes()
    stride = 0 if limit >= array.nbytes and limit > CHUNK else array.dtype.itemsize
    found: list[list[slice]] = []
    one_by_one = False
    for axis in reversed(range(len(positions))):
        each = positions[axis]
        each = np.arange(each.start, each.stop, each.step) if isinstance(each, range) else each
        breaks = np.diff(each) > gap // stride + 1 if stride else np.zeros(len(each) - 1, bool)
        if stride:
            breaks |= (np.diff((each - each[0]) // max(limit // stride, 1)) > 0) | one_by_one
        # A box of several rows is read from its first value to its last, with nothing skipped. So
        # if an inner axis has a break, read each position of the outer axes by itself.
        one_by_one = one_by_one or bool(breaks.any())
        breaks |= np.diff(np.searchsorted(array.partition_starts(axis), each, "right")) > 0
        starts = [0, *(np.flatnonzero(breaks) + 1).tolist(), len(each)]
        found.insert(0, list(itertools.starmap(slice, itertools.pairwise(starts))))
        stride *= array.shape[axis]
    return found


def plan(index: Any, shape: Shape, solid: bool = False) -> tuple[list[Positions], tuple[Any, ...]]:
    """The positions that an index touches on each axis, and an index into just those positions.

    For example, `[[7, 2, 7]]` touches the positions 2 and 7, and becomes `[[1, 0, 1]]`. With
    `solid`, each axis keeps every position from its first to its last.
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
