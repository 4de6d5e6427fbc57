"""Rectangular regions of a tensor.

A box is a (start, stop) per axis. A chunk is a box whose elements are consecutive in C order.
"""

import collections
import itertools
import math
import random
from collections.abc import Iterator, Sequence
from typing import Any

from tfckpt.lazy.dtypes import Array, Shape

Box = tuple[tuple[int, int], ...]
# A box as TensorFlow stores it: (start, length) per axis, where (0, -1) is the whole axis.
Extents = tuple[tuple[int, int], ...]


def whole(shape: Shape) -> Box:
    return tuple((0, size) for size in shape)


def shape_of(box: Box) -> Shape:
    return tuple(stop - start for start, stop in box)


def index(box: Box) -> tuple[Any, ...]:
    """A NumPy index for the box. The Ellipsis keeps a scalar an array."""
    return (*itertools.starmap(slice, box), ...)


def take(array: Array, box: Box | None) -> Array:
    """A view of a box of the array, or of all of it for None."""
    view: Array = array[index(box or ())]
    return view


def overlap(a: Box, b: Box) -> Box:
    return tuple((max(p, q), min(r, s)) for (p, r), (q, s) in zip(a, b, strict=True))


def to_local(box: Box, outer: Box) -> Box:
    """`box` in coordinates that start at the corner of `outer`."""
    return tuple((a - base, b - base) for (a, b), (base, _) in zip(box, outer, strict=True))


def to_global(box: Box, outer: Box) -> Box:
    """The inverse of `to_local`: from `outer`'s coordinates to the tensor's."""
    return tuple((a + base, b + base) for (a, b), (base, _) in zip(box, outer, strict=True))


def chunks(shape: Shape, limit: int) -> Iterator[Box]:
    """Cut a shape into chunks of at most `limit` elements, in C order."""
    limit = max(limit, 1)
    if math.prod(shape) <= limit:
        yield whole(shape)
        return
    axis = next(i for i in range(len(shape)) if math.prod(shape[i + 1 :]) <= limit)
    step = limit // math.prod(shape[axis + 1 :])
    rest = whole(shape[axis + 1 :])
    for position in itertools.product(*map(range, shape[:axis])):
        lead = tuple((i, i + 1) for i in position)
        for start in range(0, shape[axis], step):
            yield (*lead, (start, min(start + step, shape[axis])), *rest)


def enclosing_chunk(shape: Shape, box: Box) -> Box:
    axis = next((i for i, (start, stop) in enumerate(box) if stop - start != 1), len(box))
    return box[: axis + 1] + whole(shape[axis + 1 :])


def flat_range(shape: Shape, chunk: Box) -> tuple[int, int]:
    """Where a chunk starts and stops in the flattened tensor."""
    first = 0
    for size, (start, _) in zip(shape, chunk, strict=True):
        first = first * size + start
    return first, first + math.prod(shape_of(chunk))


def tiling_problem(shape: Shape, boxes: Sequence[Box]) -> str | None:
    """How the boxes fail to cover each element exactly once, if they do.

    Comparing all pairs would be quadratic. Instead, replace each distinct coordinate by a random
    64-bit number. The boxes' volumes still add up to the tensor's if they cover it exactly. If they
    don't, the sums are equal only with a probability of rank / 2^64.
    """
    covered, total = sum(math.prod(shape_of(box)) for box in boxes), math.prod(shape)
    if covered < total:
        return f"its slices leave a gap: they hold {covered:,} of {total:,} elements"
    source = random.Random()
    place: dict[tuple[int, int], int] = collections.defaultdict(lambda: source.getrandbits(64))

    def volume(box: Box) -> int:
        return math.prod(place[axis, b] - place[axis, a] for axis, (a, b) in enumerate(box))

    if covered > total or sum(map(volume, boxes)) != volume(whole(shape)):
        return "its slices overlap"
    return None


STEP = 1 << 19  # elements that are read and worked on at a time; see `LazyArray.steps`
BLOCK = 1 << 16  # elements whose float64 copies stay in the processor's cache


def blocks(values: Array, size: int = BLOCK) -> Iterator[Array]:
    flat = values.reshape(-1)
    return (flat[start : start + size] for start in range(0, len(flat), size))
