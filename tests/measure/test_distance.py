"""Distances against exact arithmetic."""

import math
from fractions import Fraction

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra import numpy as numpy_strategies

import tfckpt
from tfckpt.measure import distance


def change(a, b, tmp_path, **tolerances):
    paths = [tfckpt.save(tmp_path / name, {"w": v}) for name, v in zip("ab", (a, b), strict=True)]
    return tfckpt.diff(*paths, **tolerances).changed.get("w")


def test_large_integers_of_two_types(tmp_path):
    assert change(np.int64(2**62 + 1), np.uint64(2**62), tmp_path).max_abs == 1
    assert change(np.int64(2**53 + 1), np.float64(2**53), tmp_path).max_abs == 1
    assert change(np.int64(-1), np.uint64(2**64 - 1), tmp_path).max_abs == 2.0**64


@pytest.mark.parametrize("integer", [-1, -3, 1, 65535, -65537, 2**53, -(2**53), 2**63 - 1024])
@pytest.mark.parametrize("direction", [-math.inf, math.inf])
def test_an_integer_differs_from_the_next_float(integer, direction):
    neighbour = math.nextafter(integer, direction)
    found = distance.between(np.int64([integer] * 2), np.float64([integer, neighbour]), 0, 0)
    assert (found.differing, found.max_abs) == (1, abs(Fraction(neighbour) - integer))


def test_floats_further_apart_than_the_largest_float(tmp_path):
    found = change([1e308, 0], [-1e308, 0], tmp_path)
    assert (found.max_rel, found.relative_norm) == (2, 2)
    assert change(1e308, -1e308, tmp_path, rtol=2) is None
    assert change(1e308, -1e308, tmp_path, rtol=1.9) is not None
    assert change(np.float32(3e38), np.float32(-3e38), tmp_path).max_abs == 2 * float(
        np.float32(3e38)
    )


def test_the_norm_says_how_far_the_whole_tensor_moved(tmp_path):
    a, b = np.random.default_rng(0).standard_normal((2, 1_300_001), "f4")
    a[:200_000] = b[:200_000]
    b[-1] = a[-1] = b[-2] = a[-2] = 0
    x, y = a.astype(float), b.astype(float)
    found = change(a, b, tmp_path)
    assert found.relative_norm == pytest.approx(np.linalg.norm(x - y) / np.linalg.norm(y), 1e-6)
    assert found.max_abs == abs(x - y).max()
    assert found.max_rel == pytest.approx((abs(x - y)[:-2] / abs(y)[:-2]).max(), 1e-7)
    assert found.detail.startswith(f"{np.count_nonzero(a != b):,} of")


def as_float(number):
    return float(number) if number < 2**1024 - 2**970 else math.inf


def vectors(dtype):
    elements = numpy_strategies.from_dtype(np.dtype(dtype), allow_nan=False, allow_infinity=False)
    return numpy_strategies.arrays(dtype, 3, elements=elements)


TYPES = st.sampled_from(["f2", "f4", "f8", "i8", "u8", "i1"])
PAIRS = TYPES.flatmap(lambda t: st.tuples(vectors(t), vectors(t) | TYPES.flatmap(vectors)))


@given(PAIRS)
def test_any_finite_values(pair):
    x, y = ([Fraction(value) for value in side.tolist()] for side in pair)
    gaps = [(abs(p - q), abs(q)) for p, q in zip(x, y, strict=True) if p != q]
    ratios = [as_float(gap / size) if size else math.inf for gap, size in gaps]
    found = distance.between(*pair, 0, 0)
    assert found.differing == len(gaps)
    assert found.max_abs == pytest.approx(as_float(max(gaps, default=[0])[0]), 1e-6, 0)
    assert found.max_rel == pytest.approx(max(ratios, default=0), 1e-6, 0)


def test_a_nan_differs_at_any_tolerance():
    assert distance.between(np.array([np.nan, 5]), np.array([1.0, 9]), 0, np.inf).differing == 1


@pytest.mark.parametrize("dtype", ["f4", "f2"])
@pytest.mark.parametrize(("rtol", "atol"), [(0.1, 0), (0, 0.1), (0.01, 0.003)])
def test_gaps_at_the_tolerance_are_counted_as_in_float64(dtype, rtol, atol):
    b = np.random.default_rng(0).normal(size=50_000).astype(dtype)
    exact = b.astype("f8")
    a = (exact + np.abs(exact) * rtol + atol).astype("f4")
    beyond = np.abs(a.astype("f8") - exact) > np.abs(exact) * rtol + atol
    assert 0 < beyond.sum() < beyond.size
    assert distance.between(a, b, rtol, atol)[0] == beyond.sum()
