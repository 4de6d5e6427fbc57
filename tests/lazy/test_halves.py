"""The quick casts of 16-bit floats, against NumPy's own."""

import ml_dtypes
import numpy as np
import pytest

from tfckpt.lazy import halves

pytestmark = pytest.mark.parametrize("dtype", [np.dtype("f2"), np.dtype(ml_dtypes.bfloat16)])


def every_value(dtype):
    return np.arange(1 << 16, dtype="u2").view(dtype)


def finite_values(dtype):
    values = every_value(dtype)
    return values[np.isfinite(values.astype("f4"))]


@pytest.mark.parametrize("values_of", [every_value, finite_values])
def test_widening_is_exact(dtype, values_of):
    values = values_of(dtype)
    assert halves.widen(values).tobytes() == values.astype("f4").tobytes()


@pytest.mark.parametrize("nudge", [0, 2.0**-40, -(2.0**-40)])
def test_narrowing_near_each_tie_rounds_as_numpy_does(dtype, nudge):
    values = np.sort(finite_values(dtype).astype("f8"))
    ties = (values[1:] + values[:-1]) / 2 * (1 + nudge)
    assert halves.narrow(ties, dtype).tobytes() == ties.astype(dtype).tobytes()
