"""Statistics of numeric pieces, streamed."""

from __future__ import annotations

import functools
import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from tfckpt.boxes import Box
from tfckpt.dtypes import Array
from tfckpt.pieces import Pieces
from tfckpt.pieces.piece import Piece
from tfckpt.pieces.reading import Reading
from tfckpt.pieces.scan import Job, scan

BLOCK = 1 << 16  # elements whose float64 copies stay in the processor's cache


class Stats(NamedTuple):
    """The first five cover the finite values; complex ones count by magnitude."""

    finite: int = 0
    min: float = math.inf
    max: float = -math.inf
    mean: float = 0.0
    std: float = 0.0
    zeros: int = 0
    nan: int = 0
    inf: int = 0

    def merge(self, other: Stats) -> Stats:
        """Chan's update, which a large mean doesn't upset as it would a sum of squares."""
        finite = self.finite + other.finite
        a, b = self.finite / (finite or 1), other.finite / (finite or 1)
        half_gap = other.mean / 2 - self.mean / 2
        spread = self.std * math.sqrt(a), other.std * math.sqrt(b), half_gap * math.sqrt(4 * a * b)
        return Stats(
            finite,
            min(self.min, other.min),
            max(self.max, other.max),
            self.mean + half_gap * b + half_gap * b,
            math.hypot(*spread),
            self.zeros + other.zeros,
            self.nan + other.nan,
            self.inf + other.inf,
        )

    def record(self) -> dict[str, float | None]:
        fields = self._asdict()
        del fields["finite"]
        return fields if self.finite else fields | dict.fromkeys(["min", "max", "mean", "std"])


def has_stats(piece: Piece) -> bool:
    return piece.dtype.kind in ("float", "int", "bool", "complex")


def blocks(values: Array) -> Iterator[Array]:
    flat = values.reshape(-1)
    return (flat[start : start + BLOCK] for start in range(0, len(flat), BLOCK))


def widen(values: Array) -> Array:
    """A float64 or complex128 copy."""
    with np.errstate(invalid="ignore"):  # signalling NaNs
        return values.astype(np.complex128 if values.dtype.kind == "c" else np.float64)


def real(values: Array) -> Array:
    wide = widen(values)
    return np.abs(wide) if wide.dtype.kind == "c" else wide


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
    values *= 1 / scale
    mean = float(values.mean())
    values -= mean
    std = math.sqrt(np.square(values, out=values).mean())
    if block.dtype.kind in "iu":  # float64 would round those past 2^53
        low, high = block.min(), block.max()
    return Stats(len(values), low.item(), high.item(), mean * scale, std * scale, zeros, nan, inf)


def _of_slab(piece: Piece, box: Box | None, reading: Reading) -> Stats:
    return functools.reduce(Stats.merge, map(of_block, blocks(piece.read(box, reading))), Stats())


def measure(pieces: Pieces, job: Job) -> dict[str, Stats]:
    """The statistics of those pieces that have any."""
    numeric = {name: piece for name, piece in pieces.items() if has_stats(piece)}
    results = zip(numeric, scan(numeric.items(), _of_slab, job), strict=True)
    return {name: functools.reduce(Stats.merge, slabs, Stats()) for name, slabs in results}
