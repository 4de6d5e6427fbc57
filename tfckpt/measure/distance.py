"""How far two numeric arrays are apart, a cache-sized block at a time."""

from __future__ import annotations

import functools
import math
from typing import NamedTuple

import numpy as np

from tfckpt.lazy.dtypes import Array
from tfckpt.measure import stats

_BLOCK = 1 << 17  # elements
_LARGEST = float(np.finfo(np.float64).max)
_SMALL_NORMS = 2.0**-40  # norms are kept times this, so that those of huge values stay finite


class Distance(NamedTuple):
    """From `a` to `b`. Where a NaN or an infinity faces something else, it is infinite."""

    differing: int = 0  # elements beyond the tolerance
    max_abs: float = 0.0
    max_rel: float = 0.0
    norm: float = 0.0  # of a - b
    norm_of_b: float = 0.0

    def merge(self, other: Distance) -> Distance:
        return Distance(
            self.differing + other.differing,
            max(self.max_abs, other.max_abs),
            max(self.max_rel, other.max_rel),
            math.hypot(self.norm, other.norm),
            math.hypot(self.norm_of_b, other.norm_of_b),
        )

    @property
    def relative_norm(self) -> float:
        return self.norm and (self.norm / self.norm_of_b if self.norm_of_b else math.inf)


def between(a: Array, b: Array, rtol: float, atol: float) -> Distance:
    a, b = a.reshape(-1), b.reshape(-1)
    is_plain = not (rtol or atol) and a.dtype == b.dtype and a.dtype in (np.float32, np.float64)
    scratch = np.empty(min(len(a), _BLOCK) * is_plain, a.dtype)
    found = []
    with np.errstate(all="ignore"):
        for start in range(0, len(a), _BLOCK):
            x, y = a[start : start + _BLOCK], b[start : start + _BLOCK]
            quick = _in_own_type(x, y, scratch[: len(x)]) if is_plain else None
            found.append(quick or _in_float64(x, y, rtol, atol))
    return functools.reduce(Distance.merge, found, Distance())


def _in_own_type(a: Array, b: Array, scratch: Array) -> Distance | None:
    """For floats with no tolerance. None where a result is near the limits of their type."""
    gaps = np.subtract(a, b, out=scratch)
    of_gaps, of_b = stats.sum_of_squares(gaps), stats.sum_of_squares(b)
    differing = int(np.count_nonzero(gaps != 0))
    if not (1e-20 < of_b < math.inf and (1e-20 < of_gaps < math.inf or not differing)):
        return None
    norms = math.sqrt(of_gaps) * _SMALL_NORMS, math.sqrt(of_b) * _SMALL_NORMS
    if not differing:
        return Distance(0, 0.0, 0.0, *norms)
    # The rounded values say where the largest are, and those two are then worked out exactly.
    at = _largest(gaps)
    max_abs = abs(float(a[at]) - float(b[at]))
    ratios = np.divide(gaps, b, out=scratch)
    if math.isnan(ratios[at := _largest(ratios)]):  # 0 / 0
        at = int(np.fmax(np.abs(ratios, out=ratios), 0, out=ratios).argmax())
    if not b[at]:
        return Distance(differing, max_abs, math.inf, *norms)
    max_rel = abs((float(a[at]) - float(b[at])) / float(b[at]))
    return Distance(differing, max_abs, max_rel, *norms) if math.isfinite(ratios[at]) else None


def _largest(values: Array) -> int:
    """Where the largest magnitude is."""
    high, low = int(values.argmax()), int(values.argmin())
    return high if values[high] >= -values[low] else low


def _in_float64(a: Array, b: Array, rtol: float, atol: float) -> Distance:
    (x, rest_of_x), (y, rest_of_y) = _split(a), _split(b)
    gaps, sizes = np.abs((x - y) + (rest_of_x - rest_of_y)), np.abs(y + rest_of_y)
    max_abs = float(gaps.max())
    tolerance: float | Array = min(atol, _LARGEST)  # a NaN differs at any tolerance
    scale: float | Array = _SMALL_NORMS
    if not (math.isfinite(max_abs) and math.isfinite(sizes.max())):
        # Two finite values can be further apart than the largest float, but a quarter of each not.
        finite = np.isfinite(x) & np.isfinite(y)
        unit = np.where(finite & ~np.isfinite(gaps + sizes), 4.0, 1.0)
        gaps = np.where(unit > 1, np.abs(x / 4 - y / 4), gaps)
        sizes = np.where(finite, np.where(unit > 1, np.abs(y / 4), sizes), 0)
        equal = (x == y) | (np.isnan(x) & np.isnan(y))
        gaps[~finite] = np.where(equal[~finite], 0, math.inf)
        max_abs, tolerance, scale = (
            float((gaps * unit).max()),
            tolerance / unit,
            _SMALL_NORMS * unit,
        )
    differing = np.count_nonzero(gaps > (tolerance + rtol * sizes if rtol else tolerance))
    max_rel = np.fmax.reduce(gaps / sizes, initial=0.0)  # skips 0 / 0
    return Distance(
        int(differing), max_abs, float(max_rel), _norm(gaps * scale), _norm(sizes * scale)
    )


def _split(values: Array) -> tuple[Array, Array | float]:
    """The nearest float to each value, and the rest. Floats alone would merge large integers."""
    if values.dtype.kind in "iu" and values.itemsize == 8:
        low_bits = values & values.dtype.type(0xFFFF)
        high, low = stats.widen(values - low_bits), stats.widen(low_bits)  # both are exact
        nearest = high + low
        return nearest, low - (nearest - high)
    return stats.widen(values), 0.0


def _norm(magnitudes: Array) -> float:
    if not 0 < (largest := float(magnitudes.max())) < math.inf:
        return largest
    return largest * math.sqrt(stats.sum_of_squares(magnitudes / largest))
