"""Samples of a tensor for its histogram and heat map, in bounded memory."""

import math
from typing import NamedTuple

import numpy as np

from tfckpt.lazy import boxes
from tfckpt.lazy.array import LazyArray
from tfckpt.lazy.context import ReadContext, ReadOptions
from tfckpt.lazy.dtypes import Array
from tfckpt.measure import stats

SAMPLE = 1 << 21  # elements
_CHUNKS = 64  # a sample is this many chunks of consecutive elements
_ROWS, _COLUMNS = 96, 192  # of a heat map


class Sample(NamedTuple):
    values: Array  # flat, in the tensor's dtype
    is_all: bool

    def histogram(self, bins: int) -> tuple[list[int], list[float]] | None:
        """Counts and bin edges of the finite values, if there are any."""
        values = stats.real(self.values)
        values = values[np.isfinite(values)]
        if not len(values):
            return None
        low, high = float(values.min()), float(values.max())
        span = high / 2 - low / 2  # half the range, as all of it may overflow
        if span == 0:
            return [len(values)], [low, high]
        if span < 2**40 and (values == np.floor(values)).all():
            # Bins of a fractional width would catch unequal numbers of integers, and show spikes.
            width = math.ceil((2 * span + 1) / bins)
            counts = np.bincount(((values - low) // width).astype(np.intp)).tolist()
            return counts, [low + i * width for i in range(len(counts))] + [high]
        places = np.minimum(((values / 2 - low / 2) / span * bins).astype(int), bins - 1)
        edges = [low + span * (i / bins) + span * (i / bins) for i in range(bins + 1)]
        return np.bincount(places, minlength=bins).tolist(), edges


def _spread(count: int, wanted: int) -> list[int]:
    """Up to `wanted` positions, evenly from first to last."""
    wanted = min(count, wanted)
    return [i * (count - 1) // max(wanted - 1, 1) for i in range(wanted)]


def _row(array: LazyArray, row: int) -> boxes.Box:
    """The box of a row on all axes but the last. Rows are numbered in C order."""
    return tuple((int(i), int(i) + 1) for i in np.unravel_index(row, array.shape[:-1]))


def sample(array: LazyArray, options: ReadOptions) -> Sample:
    """All the values of a small tensor, or evenly spaced chunks of a large one."""
    array.validate()
    with ReadContext(options) as context:
        if math.prod(array.shape) <= SAMPLE:
            return Sample(array.read(None, context).reshape(-1), True)
        chunks = list(boxes.chunks(array.shape, SAMPLE // _CHUNKS))
        parts = [array.read(chunks[i], context).reshape(-1) for i in _spread(len(chunks), _CHUNKS)]
        return Sample(np.concatenate(parts), False)


def grid(array: LazyArray, whole: Sample, options: ReadOptions) -> Array:
    """Evenly spaced rows and columns of the tensor as a matrix."""
    width = array.shape[-1]
    rows, columns = _spread(math.prod(array.shape[:-1]), _ROWS), _spread(width, _COLUMNS)
    if whole.is_all:
        return stats.real(whole.values.reshape(-1, width)[np.ix_(rows, columns)])

    def pick(row: boxes.Box) -> Array:
        if width <= SAMPLE:
            return array.read((*row, (0, width)), context).reshape(-1)[columns]
        cells = [array.read((*row, (column, column + 1)), context) for column in columns]
        return np.concatenate(cells, axis=None)

    with ReadContext(options) as context:
        picked = [pick(_row(array, row)) for row in rows]
    return stats.real(np.stack(picked))
