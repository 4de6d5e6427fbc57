import math
import statistics
from fractions import Fraction

import ml_dtypes
import numpy as np
import pytest

import tfckpt
from tfckpt.measure import stats

NOISE = np.random.default_rng(0).standard_normal(300)


def measure(tmp_path, values, threads=2):
    [record] = tfckpt.open(tfckpt.save(tmp_path / "c", {"w": values})).records(
        stats=True, threads=threads
    )
    return {key: record[key] for key in stats.FIGURES}


CASES = {
    "bfloat16": (NOISE + 100).astype(ml_dtypes.bfloat16),
    "float16": (NOISE * 100 + 60000).astype("f2"),
    "float8": NOISE.astype(ml_dtypes.float8_e4m3fn),
    "large mean": (NOISE + 1e6).astype("f4"),
    "larger mean": NOISE + 1e15,
    "huge": np.tanh(NOISE) * 1.7e308,
    "tiny": NOISE * 1e-300,
    "constant": np.full(300, 0.1),
    "int8": np.int8([-128, 127, 0, 0]),
    "int64": np.arange(300) + 2**62 + 1,
    "int64 range": np.int64([-(2**63), 2**63 - 1, 2**62]),
    "uint64": np.uint64([2**64 - 1, 2**64 - 3]),
    "bool": NOISE > 0,
    "scalar": np.float32(-0.0),
}


@pytest.mark.parametrize("block", [7, stats.BLOCK])
@pytest.mark.parametrize("values", CASES.values(), ids=CASES)
def test_against_exact_arithmetic(tmp_path, monkeypatch, values, block):
    monkeypatch.setattr(stats, "BLOCK", block)
    exact = np.ravel(values if values.dtype.kind in "iu" else values.astype("f8")).tolist()
    found = measure(tmp_path, values)
    assert (found["min"], found["max"], found["zeros"]) == (min(exact), max(exact), exact.count(0))
    assert found["mean"] == pytest.approx(statistics.mean(exact), rel=1e-12, abs=0)
    assert found["std"] == pytest.approx(deviation(exact), rel=1e-9, abs=0)


def deviation(values):
    """Exact but for the root. Scaled, as the variance itself may fit no float."""
    scale = Fraction(max(map(abs, values)) or 1)
    return math.sqrt(statistics.pvariance([Fraction(v) / scale for v in values])) * float(scale)


@pytest.mark.parametrize(
    ("values", "expected"),
    [
        ([np.nan, 0, np.inf, -np.inf, 4], [0, 4, 2, 2, np.nan, 1, 1, 2]),
        ([np.nan, np.inf], [None, None, None, None, np.nan, 0, 1, 1]),
        ([-np.inf, 2], [2, 2, 2, 0, np.inf, 0, 0, 1]),
        (np.zeros((0, 3)), [None, None, None, None, 0, 0, 0, 0]),
        ([3 + 4j, -1j, complex(np.nan, 0)], [1, 5, 3, 2, np.nan, 0, 1, 0]),
    ],
)
def test_only_finite_values_count(tmp_path, values, expected):
    names = ["min", "max", "mean", "std", "norm", "zeros", "nan", "inf"]
    np.testing.assert_equal(measure(tmp_path, values), dict(zip(names, expected, strict=True)))


def test_many_slabs_on_any_number_of_threads(tmp_path):
    values = np.linspace(1e4, 2e4, 3_000_000, dtype="f4").reshape(3, -1)
    values[2, -1] = np.nan
    wide = values.ravel()[:-1].astype("f8")
    found = measure(tmp_path, values)
    expected = [wide.min(), wide.max(), wide.mean(), wide.std(), np.nan, 0, 1, 0]
    assert list(found.values()) == pytest.approx(expected, rel=1e-12, nan_ok=True)
    np.testing.assert_equal(found, measure(tmp_path, values, threads=1))


@pytest.mark.parametrize("dtype", ["f2", "f4", "f8", "i4", "c8", "?"])
@pytest.mark.parametrize("shift", [0, 100])
def test_the_norm_is_numpys(tmp_path, dtype, shift):
    values = (np.random.default_rng(0).normal(shift, 3, 700_000)).astype(dtype)
    expected = np.linalg.norm(values.astype("c16"))
    assert measure(tmp_path, values)["norm"] == pytest.approx(expected, rel=1e-12)
