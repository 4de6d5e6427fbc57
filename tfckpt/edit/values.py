"""Cast floats to another dtype, and refuse a value that overflows it."""

import contextlib
import functools
import importlib
from collections.abc import Callable
from typing import Any

import numpy as np

from tfckpt.edit.roles import Roles
from tfckpt.errors import InvalidError
from tfckpt.lazy import dtypes
from tfckpt.lazy.array import ElementwiseArray, LazyArray, LazyArrays
from tfckpt.lazy.dtypes import Array, DType
from tfckpt.lazy.squeezed import SqueezedArray
from tfckpt.util import buffers

_SHORT_NAMES = {"fp16": "float16", "bf16": "bfloat16", "fp32": "float32", "fp64": "float64"}
_MANY = 1 << 13  # elements; for fewer, NumPy's one call is quicker than a dozen vectorised ones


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
    is_worth_it = dtype.name == "float16" and values.dtype == np.float32 and values.size >= _MANY
    if is_worth_it and (halves := _to_float16(values)) is not None:
        return halves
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


def _to_float16(values: Array) -> Array | None:
    """The bits that NumPy's cast gives, a few times sooner. None for a NaN or an overflow.

    NumPy casts one value at a time. Here the processor's vector addition does the rounding: added
    to a float that is 2^13 times as large, a value keeps just the 11 bits that a float16 has.
    They land in the sum's lowest bits, where the large float already holds their exponent.
    """
    bits, u4 = values.view(np.uint32), np.uint32
    sums, large = buffers.empty(values.shape, u4), buffers.empty(values.shape, u4)
    magnitudes = np.bitwise_and(bits, u4(0x7FFFFFFF), out=sums)
    if magnitudes.max() >= np.float32(65520).view(u4):  # from here on, values round to infinity
        return None
    # A float32's exponent is 113 at 2^-14. All smaller float16s have the precision of that one.
    exponents = np.right_shift(magnitudes, u4(23), out=large).clip(u4(113), u4(255), out=large)
    # Write each exponent twice: plus 13 in float32's field, and less 113 in float16's. The value's
    # own leading bit will add one to the latter.
    np.multiply(exponents, u4((1 << 23) + (1 << 10)), out=large)
    large += u4((13 << 23) - (113 << 10))
    np.add(magnitudes.view(np.float32), large.view(np.float32), out=sums.view(np.float32))
    signs = np.bitwise_and(np.right_shift(bits, u4(16), out=large), u4(0x8000), out=large)
    halves = buffers.empty(values.shape, np.uint16)
    halves[...] = np.bitwise_or(sums, signs, out=sums)
    return halves.view(np.float16)


@functools.cache
def _overflow_from(dtype: DType) -> tuple[float, bool]:
    """The magnitude from which a value overflows this dtype, and whether it has an infinity."""
    library: Any = importlib.import_module("ml_dtypes") if dtype.is_extension else np
    info = library.finfo(dtype.numpy)
    half_step = float(info.eps) * 2.0 ** (int(info.maxexp) - 2)
    return float(info.max) + half_step, bool(np.isinf(np.array(np.inf).astype(dtype.numpy)))
