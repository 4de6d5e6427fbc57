"""Cast floats to another dtype, and refuse a value that overflows it."""

import contextlib
import functools
import importlib
from collections.abc import Callable
from typing import Any

import numpy as np

from tfckpt.edit.roles import Roles
from tfckpt.errors import InvalidError
from tfckpt.lazy import dtypes, halves
from tfckpt.lazy.array import ElementwiseArray, LazyArray, LazyArrays
from tfckpt.lazy.dtypes import Array, DType
from tfckpt.lazy.squeezed import SqueezedArray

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


def cast_all(arrays: LazyArrays, dtype: DType, find_roles: Callable[[], Roles]) -> LazyArrays:
    """Cast the floats, except training state that would lose precision, and join all slices.

    TensorFlow can't join the slices of some dtypes, such as float16.
    """
    floats = {name: a.dtype for name, a in arrays.items() if a.dtype.kind == "float"}
    narrowed = {
        n for n, old in floats.items() if old is not dtype and old.itemsize >= dtype.itemsize
    }
    spared = set[str]()
    if narrowed:
        roles = find_roles().certain()
        spared = narrowed & {*roles.optimizer, *roles.counters, *roles.metrics}
    return {name: _joined(a if name in spared else cast(a, dtype)) for name, a in arrays.items()}


def _joined(array: LazyArray) -> LazyArray:
    """The same values as a plain array, which a writer stores in one piece."""
    is_sliced = array.partitions and array.dtype is not dtypes.VARIANT
    return SqueezedArray(array, array.shape) if is_sliced else array


def cast(array: LazyArray, dtype: DType) -> LazyArray:
    if array.dtype.kind != "float" or array.dtype is dtype:
        return array
    return ElementwiseArray(dtype, array, functools.partial(_cast, dtype))


def _cast(dtype: DType, values: Array) -> Array:
    values = halves.widen(values)
    is_quick = dtype.name == "float16" and values.dtype == np.float32 and values.size >= halves.MANY
    if is_quick and (narrowed := halves.to_float16(values)) is not None:
        return narrowed
    with np.errstate(all="ignore"):
        source = values.astype(np.float32) if values.itemsize < 4 else values
        result: Array = source.astype(dtype.numpy)
        # On overflow, some small types saturate or give NaN instead of infinity. So check the range
        # of the input, not only the result.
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
