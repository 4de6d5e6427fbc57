"""Edits that change values: moving averages, casts and means."""

import contextlib
import functools
import importlib
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from tfckpt.edit import names
from tfckpt.edit.roles.named import average_stem
from tfckpt.edit.transpose import axes_of
from tfckpt.errors import InvalidError, tensor_errors
from tfckpt.lazy import dtypes
from tfckpt.lazy.array import LazyArray, LazyArrays
from tfckpt.lazy.boxes import Box
from tfckpt.lazy.context import ReadContext
from tfckpt.lazy.derived import DerivedArray, ElementwiseArray
from tfckpt.lazy.dtypes import Array, DType
from tfckpt.lazy.stats import blocks
from tfckpt.util import text

_SHORT_NAMES = {"fp16": "float16", "bf16": "bfloat16", "fp32": "float32", "fp64": "float64"}


def use_averages(
    arrays: LazyArrays, averages: Mapping[str, str | None], file: str
) -> tuple[LazyArrays, names.NameMap]:
    """The arrays with each variable's value replaced, and the name map that drops the averages."""
    if averages and any(map(axes_of, arrays.values())):
        # A transposed variable would get values that are not, or no longer be matched at all.
        raise InvalidError("call with_ema() first and transpose() after it.", file)
    paired = {average: variable for average, variable in averages.items() if variable}
    name_map = names.keep(arrays, lambda name: name not in paired)
    if not paired:
        return arrays, name_map | _lone_averages(arrays, file)
    replaced: dict[str, LazyArray] = {}
    for average, variable in paired.items():
        if variable in replaced:
            raise InvalidError(
                "it has several moving averages. Exclude all but one.", file, variable
            )
        array, dtype = arrays[average], arrays[variable].dtype
        if array.shape != arrays[variable].shape:
            raise InvalidError(f"its average '{average}' has another shape.", file, variable)
        replaced[variable] = cast(array, dtype)
    return {**arrays, **replaced}, name_map


def _lone_averages(arrays: LazyArrays, file: str) -> dict[str, str]:
    """A save for inference may have the averages in place of the weights: name them as those."""
    stems = {name: stem for name in arrays if (stem := average_stem(name))}
    floats = sum(array.nbytes for array in arrays.values() if array.dtype.kind == "float")
    # A few small ones are rather averages of tensors: a loss, or batch-norm statistics.
    if 2 * sum(arrays[name].nbytes for name in stems) <= floats:
        raise InvalidError(
            "it has no moving averages that can be paired with variables. Use it as it is.", file
        )
    return stems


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
    """Where values stop rounding down to the largest finite one, and whether infinity exists."""
    library: Any = importlib.import_module("ml_dtypes") if dtype.is_extension else np
    info = library.finfo(dtype.numpy)
    half_step = float(info.eps) * 2.0 ** (int(info.maxexp) - 2)
    return float(info.max) + half_step, bool(np.isinf(np.array(np.inf).astype(dtype.numpy)))


class _MeanArray(DerivedArray):
    def read(self, box: Box | None, context: ReadContext) -> Array:
        with np.errstate(all="ignore"):
            mean = self._mean(box, context, 1.0)
            if self.dtype.itemsize == 8 and not (finite := np.isfinite(mean)).all():
                # The sum may have overflowed. Scaling by a power of two is exact at that size.
                scale = 2.0 ** -len(self.inputs).bit_length()
                mean = np.where(finite, mean, self._mean(box, context, scale))
            return mean.astype(self.dtype.numpy, copy=False)

    def _mean(self, box: Box | None, context: ReadContext, scale: float) -> Array:
        inputs = (array.read(box, context) for array in self.inputs)
        if scale != 1:
            inputs = (np.asarray(values * scale) for values in inputs)
        total = next(inputs).astype(np.float64, order="C")
        for values in inputs:
            for target, block in zip(blocks(total), blocks(values), strict=True):
                target += block.astype(np.float64, copy=False)
        total /= len(self.inputs) * scale
        return total


def mean(inputs: Sequence[LazyArrays], files: Sequence[str]) -> LazyArrays:
    last = inputs[-1]
    for arrays, file in zip(inputs, files, strict=True):
        differing = sorted(arrays.keys() ^ last.keys()) or [
            name for name, array in last.items() if _differ(name, arrays[name], array)
        ]
        if differing:
            raise InvalidError(
                f"it differs from {files[-1]} in the name, shape or dtype of "
                f"{text.quoted(differing, 5)}. Average saves of one model; see `tfckpt diff`.",
                file,
            )
    return {
        name: _MeanArray(array.dtype, [each[name] for each in inputs])
        if array.dtype.kind == "float" and not _in_table(name, last)
        else array
        for name, array in last.items()
    }


def _differ(name: str, a: LazyArray, b: LazyArray) -> bool:
    if a.dtype is b.dtype and (a.shape == b.shape or not a.dtype.itemsize):
        return False
    with tensor_errors(name):  # a damaged tensor's shape and dtype may be stand-ins
        a.validate()
        b.validate()
    return True


def _in_table(name: str, arrays: LazyArrays) -> bool:
    """A hash table's rows come in any order, so a mean would mix those of different keys."""
    return name.endswith("-values") and name.removesuffix("-values") + "-keys" in arrays
