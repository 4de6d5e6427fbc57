"""Dtypes that plain NumPy lacks are stored in a wider one, with the same values and a way back."""

import functools

import numpy as np

from tfckpt.lazy.array import ElementwiseArray, LazyArray
from tfckpt.lazy.dtypes import BY_NAME, Array, DType

_QUIET_NAN = 0x7FC00000


def wide_dtype(dtype: DType) -> DType:
    if dtype.is_extension and dtype.kind == "float":
        return BY_NAME["float32"]
    if dtype.is_extension:
        return BY_NAME["uint8" if dtype.name.startswith("u") else "int8"]
    return BY_NAME[dtype.numpy.name] if dtype.is_quantized else dtype


def widened(array: LazyArray) -> LazyArray:
    dtype = wide_dtype(array.dtype)
    if dtype is array.dtype:
        return array
    return ElementwiseArray(dtype, array, functools.partial(_widen, array.dtype))


def narrowed(array: LazyArray, dtype: DType) -> LazyArray:
    return ElementwiseArray(dtype, array, functools.partial(_narrow, dtype))


def _widen(dtype: DType, values: Array) -> Array:
    if dtype.kind == "int":
        return values.astype(wide_dtype(dtype).numpy)
    if dtype.name == "bfloat16":
        return np.asarray(values.view(np.uint16).astype(np.uint32) << np.uint32(16)).view("f4")
    return np.asarray(_table(dtype)[values.view(np.uint8)])


@functools.cache
def _table(dtype: DType) -> Array:
    """The float32 for each byte. Some types have several NaNs, so a NaN's payload is its byte."""
    codes = np.arange(256, dtype=np.uint8)
    with np.errstate(invalid="ignore"):
        table = codes.view(dtype.numpy).astype(np.float32)
    nan = np.isnan(table)
    table.view(np.uint32)[nan] = codes[nan].astype(np.uint32) | _QUIET_NAN
    return table


def _narrow(dtype: DType, values: Array) -> Array:
    if dtype.kind == "int":
        return values.astype(dtype.numpy)
    bits = values.view(np.uint32)
    if dtype.name == "bfloat16":
        return np.asarray(bits >> np.uint32(16)).astype(np.uint16).view(dtype.numpy)
    with np.errstate(invalid="ignore"):
        codes = values.astype(dtype.numpy).view(np.uint8)
    return np.where(np.isnan(values), bits.astype(np.uint8), codes).view(dtype.numpy)
