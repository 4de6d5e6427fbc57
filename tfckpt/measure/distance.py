"""How far two numeric arrays are apart, a cache-sized block at a time."""

from __future__ import annotations

import math
from typing import Any, NamedTuple

import numpy as np

from tfckpt.lazy import halves
from tfckpt.lazy.boxes import BLOCK, STEP, blocks
from tfckpt.lazy.dtypes import Array
from tfckpt.measure import stats
from tfckpt.util import buffers

_LARGEST = float(np.finfo(np.float64).max)
_MARGIN = 2.0**-20  # more than the relative error of a few steps in float32
_SMALL_NORMS = 2.0**-40  # norms are scaled by this, so that those of huge values stay finite


class Distance(NamedTuple):
    """How far `a` is from `b`. Infinite if a NaN or an infinity faces a different value."""

    differing: int = 0  # elements beyond the tolerance
    max_abs: float = 0.0
    max_rel: float = 0.0
    norm: float = 0.0  # of a - b
    norm_of_b: float = 0.0
    skipped: bool = False  # some equal bytes were not measured, so `norm_of_b` lacks their part

    def merge(self, other: Distance) -> Distance:
        return Distance(
            self.differing + other.differing,
            max(self.max_abs, other.max_abs),
            max(self.max_rel, other.max_rel),
            math.hypot(self.norm, other.norm),
            math.hypot(self.norm_of_b, other.norm_of_b),
            self.skipped or other.skipped,
        )

    @property
    def relative_norm(self) -> float:
        return self.norm and (self.norm / self.norm_of_b if self.norm_of_b else math.inf)


def same_bytes(a: Array, b: Array) -> bool:
    if a.dtype != b.dtype or a.flat[:16].tobytes() != b.flat[:16].tobytes():
        return False
    word = np.uint8 if a.nbytes % 8 else np.uint64
    x, y = (np.ascontiguousarray(values).reshape(-1).view(word) for values in (a, b))
    return bool(np.equal(x, y, out=buffers.empty(x.shape, bool)).all())


def between(a: Array, b: Array, rtol: float, atol: float) -> Distance:
    is_float32 = all(each.dtype == np.float32 or halves.is_half(each.dtype) for each in (a, b))
    has_usual_tolerance = all(not each or 1e-30 < each < 1e30 for each in (rtol, atol))
    in_own_type = (is_float32 and has_usual_tolerance) or a.dtype == b.dtype == np.float64
    size, found = STEP if in_own_type else BLOCK, Distance()
    with np.errstate(all="ignore"):
        for x, y in zip(blocks(a, size), blocks(b, size), strict=True):
            quick = None
            if in_own_type:
                quick = _of_ordinary_floats(halves.widen(x), halves.widen(y), rtol, atol)
            elif _fits_float64(x) and _fits_float64(y):
                quick = _of_ordinary_floats(stats.widen(x), stats.widen(y), rtol, atol)
            found = found.merge(quick or _of_any_numbers(x, y, rtol, atol))
    return found


def _fits_float64(values: Array) -> bool:
    return values.dtype.kind != "c" and (values.itemsize < 8 or values.dtype.kind == "f")


def _of_ordinary_floats(a: Array, b: Array, rtol: float, atol: float) -> Distance | None:
    """The distance, computed in the floats' own type. None if a result nears its limits."""
    gaps = np.subtract(a, b, out=buffers.empty(a.shape, a.dtype))
    of_gaps, of_b = stats.sum_of_squares(gaps), stats.sum_of_squares(b)
    are_equal = not of_gaps and not gaps.any()
    if not (1e-20 < of_b < math.inf and (1e-20 < of_gaps < math.inf or are_equal)):
        return None
    norms = math.sqrt(of_gaps) * _SMALL_NORMS, math.sqrt(of_b) * _SMALL_NORMS
    if are_equal:
        return Distance(0, 0.0, 0.0, *norms)
    # Use the rounded values only to find the largest absolute and relative gap, and then work those
    # two out exactly.
    at = _largest(gaps)
    max_abs = abs(float(a[at]) - float(b[at]))
    if not (rtol or atol):
        differing = int(np.count_nonzero(gaps != 0))
    elif max_abs < atol * (1 - _MARGIN):
        differing = 0
    else:
        differing = _count_beyond(a, b, np.abs(gaps, out=gaps), rtol, atol)
    ratios = np.divide(gaps, b, out=gaps)
    if math.isnan(ratios[at := _largest(ratios)]):  # 0 / 0
        at = int(np.fmax(np.abs(ratios, out=ratios), 0, out=ratios).argmax())
    if not b[at]:
        return Distance(differing, max_abs, math.inf, *norms)
    max_rel = abs((float(a[at]) - float(b[at])) / float(b[at]))
    return Distance(differing, max_abs, max_rel, *norms) if math.isfinite(ratios[at]) else None


def _count_beyond(a: Array, b: Array, gaps: Array, rtol: float, atol: float) -> int:
    """How many gaps exceed the tolerance. The few that lie near it are decided in float64."""
    allowed: Array | np.floating[Any] = gaps.dtype.type(atol)
    if rtol:
        allowed = np.abs(b, out=buffers.empty(b.shape, b.dtype))
        allowed *= rtol
        allowed += atol
    # Below 1e-38, float32 loses precision, so any gap that is that small counts as near.
    allowed *= 1 - _MARGIN
    allowed -= 1e-36
    maybe = (gaps > allowed) & (gaps != 0)
    allowed *= 1 + 2 * _MARGIN
    allowed += 3e-36
    surely = gaps > allowed
    count = int(np.count_nonzero(surely))
    if count == np.count_nonzero(maybe):
        return count
    near = np.flatnonzero(maybe ^ surely)
    x, y = stats.widen(a[near]), stats.widen(b[near])
    return count + int(np.count_nonzero(np.abs(x - y) > np.abs(y) * rtol + atol))


def _largest(values: Array) -> int:
    """Where the largest magnitude is."""
    high, low = int(values.argmax()), int(values.argmin())
    return high if values[high] >= -values[low] else low


def _of_any_numbers(a: Array, b: Array, rtol: float, atol: float) -> Distance:
    (x, rest_of_x), (y, rest_of_y) = _split(a), _split(b)
    gaps, sizes = np.abs((x - y) + (rest_of_x - rest_of_y)), np.abs(y + rest_of_y)
    max_abs = float(gaps.max())
    tolerance: float | Array = min(atol, _LARGEST)  # a NaN differs at any tolerance
    scale: float | Array = _SMALL_NORMS
    if not (math.isfinite(max_abs) and math.isfinite(sizes.max())):
        # The gap between two finite values can overflow. Where it does, divide both by 4.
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
    """Each value as its nearest float and a remainder, to keep large integers distinct."""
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
