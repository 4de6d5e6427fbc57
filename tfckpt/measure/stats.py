"""Statistics of numeric arrays, streamed."""

from __future__ import annotations

import functools
import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from tfckpt.errors import CheckpointError
from tfckpt.lazy import halves
from tfckpt.lazy.array import LazyArray, LazyArrays
from tfckpt.lazy.boxes import BLOCK, STEP, Box, blocks
from tfckpt.lazy.context import ReadContext
from tfckpt.lazy.dtypes import Array
from tfckpt.lazy.stream import Job, job, map_chunks
from tfckpt.util import buffers

FIGURES = ("min", "max", "mean", "std", "norm", "zeros", "nan", "inf")  # as in `Stats.record`
_ROW = 1024  # elements


class Stats(NamedTuple):
    """`min` to `std` cover only the finite values. Complex values count by their magnitude."""

    finite: int = 0
    min: float = math.inf
    max: float = -math.inf
    # (mean - min) / 2. Unlike the mean, it keeps its precision when all values are large.
    half_offset: float = 0.0
    std: float = 0.0
    zeros: int = 0
    nan: int = 0
    inf: int = 0

    @property
    def mean(self) -> float:
        return self.min + self.half_offset + self.half_offset

    @property
    def norm(self) -> float:
        """The Euclidean norm of all values, so that a NaN or an infinity shows in it."""
        if self.nan or self.inf:
            return math.nan if self.nan else math.inf
        return math.sqrt(self.finite) * math.hypot(self.mean, self.std) if self.finite else 0.0

    def merge(self, other: Stats) -> Stats:
        """Chan's formula. Unlike a sum of squares, it stays precise when the mean is large."""
        zeros, nan, inf = self.zeros + other.zeros, self.nan + other.nan, self.inf + other.inf
        low, high = (self, other) if self.min <= other.min else (other, self)
        if not high.finite:
            return low._replace(zeros=zeros, nan=nan, inf=inf)
        finite = low.finite + high.finite
        a, b = low.finite / finite, high.finite / finite
        step = (high.min - low.min) / 2  # exact for integers
        if not math.isfinite(step):
            step = high.min / 2 - low.min / 2
        half_gap = step + high.half_offset - low.half_offset  # between the two means
        std = math.hypot(
            low.std * math.sqrt(a), high.std * math.sqrt(b), half_gap * math.sqrt(4 * a * b)
        )
        half_offset = low.half_offset + half_gap * b
        return Stats(finite, low.min, max(low.max, high.max), half_offset, std, zeros, nan, inf)

    def record(self) -> dict[str, float | None]:
        figures = {"min": self.min, "max": self.max, "mean": self.mean, "std": self.std}
        of_all = {"norm": self.norm, "zeros": self.zeros, "nan": self.nan, "inf": self.inf}
        return {**(figures if self.finite else dict.fromkeys(figures)), **of_all}


def has_stats(array: LazyArray) -> bool:
    return array.dtype.kind in ("float", "int", "bool", "complex")


def widen(values: Array) -> Array:
    """A float64 or complex128 copy."""
    wide = buffers.empty(values.shape, np.complex128 if values.dtype.kind == "c" else np.float64)
    with np.errstate(invalid="ignore"):  # signalling NaNs
        wide[...] = values
    return wide


def real(values: Array) -> Array:
    wide = widen(values)
    return np.abs(wide) if wide.dtype.kind == "c" else wide


def sum_of_squares(values: Array) -> float:
    """Summed in short rows, as BLAS is fastest but would start threads for one long vector.

    A row is summed in its own precision, and the rows in float64.
    """
    whole = len(values) - len(values) % _ROW
    rows, rest = values[:whole].reshape(-1, 1, _ROW), values[whole:]
    total = float(np.add.reduce(np.matmul(rows, rows.reshape(-1, _ROW, 1)), None, np.float64))
    return total + float((widen(rest) * rest).sum()) if len(rest) else total


def of_block(block: Array) -> Stats:
    values = real(block)
    low, high, nan, inf = values.min(), values.max(), 0, 0
    if not (math.isfinite(low) and math.isfinite(high)):
        nan, inf = int(np.isnan(values).sum()), int(np.isinf(values).sum())
        values = values[np.isfinite(values)]
        if not len(values):
            return Stats(nan=nan, inf=inf)
        low, high = values.min(), values.max()
    zeros = int(np.count_nonzero(values == 0))
    # Scaled by a power of two, which is exact, so that no sum or square overflows.
    scale = 2.0 ** max(math.frexp(max(-low, high))[1] - 1, -1000)
    if block.dtype.kind in "iu":  # float64 would round those past 2^53
        low, high = block.min(), block.max()
        values = (block - low).view(f"u{block.itemsize}") / scale
    else:
        values *= 1 / scale
        values -= low / scale
    offset = float(values.mean())
    values -= offset
    std = math.sqrt(np.square(values, out=values).mean())
    return Stats(
        len(values), low.item(), high.item(), offset / 2 * scale, std * scale, zeros, nan, inf
    )


def _of_any_dtype(values: Array) -> Stats:
    return functools.reduce(Stats.merge, map(of_block, blocks(values, BLOCK)), Stats())


def _of_float32(block: Array) -> Stats | None:
    """Statistics in few passes. None if a value is not finite, or sums would lose precision."""
    low, high, count = float(block.min()), float(block.max()), len(block)
    if not math.isfinite(high - low):
        return None
    zeros = int(np.count_nonzero(block == 0)) if low <= 0 <= high else 0
    wide = widen(block)
    mean, square = float(np.einsum("i->", wide)) / count, sum_of_squares(wide) / count
    if (variance := square - mean * mean) < 1e-4 * square:
        return None
    return Stats(count, low, high, (mean - low) / 2, math.sqrt(variance), zeros)


def of_array(values: Array) -> Stats:
    if values.dtype != np.float32 and not halves.is_half(values.dtype):
        return _of_any_dtype(values)
    steps = map(halves.widen, blocks(values, STEP))
    each = (_of_float32(step) or _of_any_dtype(step) for step in steps)
    return functools.reduce(Stats.merge, each, Stats())


def _of_chunk(array: LazyArray, box: Box | None, context: ReadContext) -> Stats:
    each = (of_array(array.read(step, context)) for step in array.steps(box, context))
    return functools.reduce(Stats.merge, each)


def measure_each(arrays: LazyArrays, job: Job) -> Iterator[tuple[str, Stats | CheckpointError]]:
    """The statistics of each array that holds numbers, or the error that reading it gave."""
    numeric = {name: array for name, array in arrays.items() if has_stats(array)}
    for name, chunks in zip(numeric, map_chunks(numeric.items(), _of_chunk, job), strict=True):
        try:
            yield name, functools.reduce(Stats.merge, chunks, Stats())
        except CheckpointError as error:
            yield name, error


def measure(
    arrays: LazyArrays, threads: int | None, progress: bool | None
) -> dict[str, dict[str, float | None] | None]:
    """The `FIGURES` of each array, or None for one that holds no numbers."""
    records: dict[str, dict[str, float | None] | None] = dict.fromkeys(arrays)
    with job("measuring", arrays, threads, progress) as measuring:
        for name, found in measure_each(arrays, measuring):
            if isinstance(found, CheckpointError):
                raise found
            records[name] = found.record()
    return records
