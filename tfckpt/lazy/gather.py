"""Read scattered rows of an array, without the partitions and rows that lie between them."""

import itertools
from collections.abc import Sequence

import numpy as np

from tfckpt.lazy.array import LazyArray
from tfckpt.lazy.context import MAX_GAP, ReadContext
from tfckpt.lazy.dtypes import Array
from tfckpt.storage.source import CHUNK

Positions = range | Array  # on one axis: ascending, distinct and not empty


def gather(array: LazyArray, positions: Sequence[Positions], context: ReadContext) -> Array:
    """The values at every combination of these positions, as `np.ix_` would select them."""
    out = None
    for groups in itertools.product(*_groups(array, positions)):
        wanted = [each[group] for each, group in zip(positions, groups, strict=True)]
        values = array.read(tuple((int(w[0]), int(w[-1]) + 1) for w in wanted), context)
        for axis, each in enumerate(wanted):
            if isinstance(each, range):
                values = values[(slice(None),) * axis + (slice(None, None, each.step),)]
            else:
                values = values.take(each - each[0], axis)
        if out is None:  # only now, as the first read refuses a forged shape
            out = np.empty([len(each) for each in positions], array.dtype.numpy)
        out[groups] = values
    assert out is not None
    return out


def _groups(array: LazyArray, positions: Sequence[Positions]) -> list[list[slice]]:
    """For each axis, the runs of positions that are worth reading as one box."""
    gap = CHUNK if any(each.source.high_latency for each in array.ranges()[:1]) else MAX_GAP
    # Strings and some other arrays cost the same whichever part of them is read.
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
        # A box of several rows reads those rows whole, which would undo the breaks inside them.
        one_by_one = one_by_one or bool(breaks.any())
        breaks |= np.diff(np.searchsorted(array.partition_starts(axis), each, "right")) > 0
        starts = [0, *(np.flatnonzero(breaks) + 1).tolist(), len(each)]
        found.insert(0, list(itertools.starmap(slice, itertools.pairwise(starts))))
        stride *= array.shape[axis]
    return found
