"""Average checkpoints."""

import os
from collections.abc import Iterable, Sequence

import numpy as np

from tfckpt import storage
from tfckpt.checkpoint import Checkpoint, contents_of
from tfckpt.errors import InvalidError, tensor_errors
from tfckpt.lazy.array import ComputedArray, LazyArray, LazyArrays
from tfckpt.lazy.boxes import Box, shape_of
from tfckpt.lazy.context import ReadContext
from tfckpt.lazy.dtypes import Array
from tfckpt.util import buffers, text


@storage.closes_files_on_error
def average(
    checkpoints: Iterable[storage.Path | Checkpoint], /, *, storage_options: storage.Options = None
) -> Checkpoint:
    """A lazy view of the mean of several checkpoints of one model, given as paths or opened.

    Floats are summed in float64 and keep their dtype. Hash tables and all other tensors come from
    the last input.
    """
    if isinstance(checkpoints, str | bytes | os.PathLike | Checkpoint):
        raise InvalidError("pass a list of checkpoints; `history` lists those of a folder.")
    inputs = [contents_of(each, storage_options) for each in checkpoints]
    if not inputs:
        raise InvalidError("there is nothing to average. Pass at least one checkpoint.")
    arrays = _means([c.arrays for c in inputs], [c.label for c in inputs])
    return inputs[-1].view(arrays, *inputs[:-1])


def _means(inputs: Sequence[LazyArrays], files: Sequence[str]) -> LazyArrays:
    """Floats are averaged. Hash tables and all other dtypes come from the last input."""
    last = inputs[-1]
    for arrays, file in zip(inputs, files, strict=True):
        differing = sorted(arrays.keys() ^ last.keys()) or [
            name
            for name, array in last.items()
            if _differ(name, arrays[name], array, _in_table(name, last))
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


def _differ(name: str, a: LazyArray, b: LazyArray, may_grow: bool) -> bool:
    same_shape = a.shape[1:] == b.shape[1:] if may_grow else a.shape == b.shape
    if a.dtype is b.dtype and (same_shape or not a.dtype.itemsize):
        return False
    with tensor_errors(name):  # a damaged tensor's shape and dtype may be stand-ins
        a.validate()
        b.validate()
    return True


def _in_table(name: str, arrays: LazyArrays) -> bool:
    """Whether it is a hash table's keys or values, whose rows vary in number and in order."""
    table, dash, part = name.rpartition("-")
    pair = (f"{table}-keys", f"{table}-values")
    return bool(dash) and part in ("keys", "values") and all(each in arrays for each in pair)


class _MeanArray(ComputedArray):
    def compute(self, box: Box | None, context: ReadContext) -> Array:
        mean = self._mean(box, context, 1.0)
        if self.dtype.itemsize == 8 and not (finite := np.isfinite(mean)).all():
            # The sum may have overflowed. Scaling by a power of two is exact at that size.
            scale = 2.0 ** -len(self.inputs).bit_length()
            mean = np.where(finite, mean, self._mean(box, context, scale))
        return mean

    def _mean(self, box: Box | None, context: ReadContext, scale: float) -> Array:
        inputs = (array.read(box, context) for array in self.inputs)
        if scale != 1:
            inputs = (np.asarray(values * scale) for values in inputs)
        total = buffers.empty(self.shape if box is None else shape_of(box), np.float64)
        total[...] = next(inputs)
        for values in inputs:
            np.add(total, values, out=total, dtype=np.float64)
        total /= len(self.inputs) * scale
        return total
