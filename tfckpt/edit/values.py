"""Cast floats to another dtype, and refuse a value that overflows it."""

import contextlib
import functools
import importlib
from typing import Any

import numpy as np

from tfckpt.errors import InvalidError
from tfckpt.lazy import dtypes
from tfckpt.lazy.array import ElementwiseArray, LazyArray
from tfckpt.lazy.dtypes import Array, DType

_SHORT_NAMES = {"fp16": "float16", "bf16": "bfloat16", "fp32": "float32", "fp64": "float64"}


def float_dtype(dtype: Any) -> DType:
    name = str(getattr(dtype, "name", dtype))
    found = dtypes.BY_NAME.get(_SHORT_NAMES.get(name, name))
    if found is None and dtype is not None:  # NumPy takes None for float64
        with contextlib.suppress(TypeError, ValueError, SyntaxError):
            found = dtypes.from_numpy(np.dtype(dtype))
    if found is None or found.kind != "float":
        choices = ", ".join(each.name for each in dtypes.TABLE if each.kind == "float")
        raise InvalidError(f"can't cast to '{dtype}'. Choose one of: {choices}")
    return found


def cast(array: LazyArray, dtype: DType) -> LazyArray:
    if array.dtype.kind != "float" or array.dtype is dtype:
        return array
    return ElementwiseArray(dtype, array, functools.partial(_cast, dtype))


def _cast(dtype: DType, values: Array) -> Array:
    with np.errstate(all="ignore"):
        source = values.astype(np.float32) if values.itemsize < 4 else values
        result: Array = source.astype(dtype.numpy)
        # Some small types saturate or turn to NaN, so look at what goes in, not what comes out.
        limit, has_infinity = _overflow_from(dtype)
        if source.size and not (-limit < float(source.min()) and float(source.max()) < limit):
            wide = source.astype(np.float64)
            lost = np.isfinite(wide) & ((np.abs(wide) > limit) | ~np.isfinite(result))
            if not has_infinity:
                lost |= np.isinf(wide) | (np.isnan(wide) & ~np.isnan(result))
            if lost.any():
                raise InvalidError(
                    f"its value {wide[lost].flat[0]:g} overflows {dtype.name}. Cast to a type "
                    "with more range, such as bfloat16, or leave this tensor out of the cast."
                )
    return result


@functools.cache
def _overflow_from(dtype: DType) -> tuple[float, bool]:
    """The magnitude from which a value overflows this dtype, and whether it has an infinity."""
    library: Any = importlib.import_module("ml_dtypes") if dtype.is_extension else np
    info = library.finfo(dtype.numpy)
    half_step = float(info.eps) * 2.0 ** (int(info.maxexp) - 2)
    return float(info.max) + half_step, bool(np.isinf(np.array(np.inf).astype(dtype.numpy)))
