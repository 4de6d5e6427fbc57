"""Fill arrays from a checkpoint, after everything that could fail has been checked."""

import dataclasses
import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from tfckpt.checkpoint import Contents, refuse
from tfckpt.errors import (
    CorruptCheckpointError,
    MissingTensorError,
    with_tensor_name,
)
from tfckpt.lazy import dtypes
from tfckpt.lazy.array import LazyArray
from tfckpt.lazy.context import ReadContext, ReadOptions
from tfckpt.lazy.dtypes import STRING, Array
from tfckpt.lazy.load import load_array, load_into
from tfckpt.lazy.stream import check, job, map_chunks
from tfckpt.objectgraph.keys import GRAPH
from tfckpt.ops.missing_names import explain_missing
from tfckpt.util import text


@dataclasses.dataclass(frozen=True, repr=False)
class RestoreResult:
    """The variables that were filled and not filled, and the stored tensors that nothing took."""

    restored: list[str]
    missing: list[str]
    unused: list[str]

    def __repr__(self) -> str:
        counts = ", ".join(f"{len(names):,} {what}" for what, names in vars(self).items())
        return f"<RestoreResult: {counts}>"


def restore(
    variables: Mapping[str, Any],
    contents: Contents,
    strict: bool,
    reshape: bool,
    threads: int | None,
    progress: bool | None,
) -> RestoreResult:
    stored, file = contents.arrays, contents.label
    fixed = [name for name, value in variables.items() if not _is_fillable(value)]
    refuse(dict.fromkeys(fixed, "it is not a writable NumPy array"), "be restored", file)
    absent = [name for name in variables if name not in stored]
    if absent and strict:
        shapes = {name: value.shape for name, value in variables.items()}
        raise MissingTensorError(explain_missing(absent, shapes, stored), file)

    arrays = {name: array for name, array in stored.items() if name in variables}
    for name, array in arrays.items():
        # A damaged entry's shape and dtype may be wrong, and must not be reported as a mismatch.
        if isinstance(array.error, CorruptCheckpointError):
            raise with_tensor_name(name, array.error)
    misfits = {n: why for n, p in arrays.items() if (why := _misfit(variables[n], n, p, reshape))}
    if strict:
        refuse(misfits, "be restored", file, "Pass strict=False to restore the others.")
    arrays = {name: array for name, array in arrays.items() if name not in misfits}

    with job("checking", arrays, threads, progress) as checking:
        for chunks in map_chunks(arrays.items(), check, checking):
            list(chunks)
    with job("restoring", arrays, threads, progress) as restoring:
        for name, array in arrays.items():
            with restoring.reading(name) as context:
                _fill(variables[name], name, array, context)
            restoring.progress.advance(array.nbytes)
    return RestoreResult(
        [name for name in variables if name in arrays],
        [name for name in variables if name not in arrays],
        [name for name in stored if name not in arrays and name != GRAPH],
    )


def _is_fillable(value: object) -> bool:
    return isinstance(value, np.ndarray) and value.flags.writeable


def _misfit(variable: Array, name: str, array: LazyArray, reshape: bool) -> str | None:
    dtype = dtypes.from_numpy(variable.dtype)
    plain_integers = array.dtype.name == f"q{dtype.name}"
    if dtype is not array.dtype and not plain_integers:
        return f"it is {dtype.name} here and {array.dtype.name} in the checkpoint"
    if variable.shape != array.shape and not (reshape and variable.size == math.prod(array.shape)):
        hint = " (reshape=True would do)" if variable.size == math.prod(array.shape) else ""
        return f"it is {list(variable.shape)} here and {list(array.shape)} in the checkpoint{hint}"
    if dtype is STRING and variable.dtype.kind != "O":
        values = _strings(variable, name, array)
        if values is None or values.astype(variable.dtype).tolist() != values.tolist():
            return f"its strings don't fit {variable.dtype}; use an object array"
    return None


def _strings(variable: Array, name: str, array: LazyArray) -> Array | None:
    """The stored strings as the variable holds them: as bytes, or as text if they are text."""
    values = load_array(name, array, None, ReadOptions()).reshape(variable.shape)
    if variable.dtype.kind in "OS":
        return values
    decoded = [text.decode_name(value) for value in values.flat]
    if not all(map(text.is_utf8, decoded)):
        return None
    return np.array(decoded, object).reshape(variable.shape)


def _fill(variable: Array, name: str, array: LazyArray, context: ReadContext) -> None:
    target = np.asarray(variable)  # not a subclass, whose indexing may differ
    if array.dtype is STRING:
        target[...] = _strings(target, name, array)
    elif target.shape == array.shape or target.flags.c_contiguous:
        load_into(array, target.reshape(array.shape), context)
    else:
        target[...] = load_array(name, array, None, context.options).reshape(target.shape)
