"""Average checkpoints."""

import os
from collections.abc import Iterable, Sequence

import numpy as np

from tfckpt import storage
from tfckpt.checkpoint import Checkpoint, Contents, contents_of
from tfckpt.edit.roles.named import in_hash_table, is_slot
from tfckpt.errors import InvalidError, tensor_errors
from tfckpt.lazy import halves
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

    Floats and complex numbers are summed in double precision and keep their dtype. Counters, hash
    tables and all other tensors come from the last input. Paths that lead to the same checkpoint,
    such as those of its files, count once.
    """
    if isinstance(checkpoints, str | bytes | os.PathLike | Checkpoint):
        raise InvalidError("pass a list of checkpoints; `history` lists those of a folder.")
    return mean_of(distinct_inputs(checkpoints, storage_options))


def mean_of(inputs: Sequence[Contents]) -> Checkpoint:
    if not inputs:
        raise InvalidError("there is nothing to average. Pass at least one checkpoint.")
    # All are saves of one model, so there is no need to parse the graph of each for its roles.
    *others, last = inputs
    merged = contents_of(last.view(last.arrays, *others))
    merged = merged._replace(origins=(*last.origins, *(o for c in others[:1] for o in c.origins)))
    _require_one_model([c.arrays for c in inputs], [c.label for c in inputs])
    roles = merged.roles().certain()

    def mean(name: str, array: LazyArray) -> LazyArray:
        is_setting = name in roles.optimizer and not array.shape and not is_slot(name)
        is_counter = is_setting or name in roles.counters or name in roles.metrics
        is_number = array.dtype.kind in ("float", "complex")
        if is_counter or not is_number or in_hash_table(name, last.arrays):
            return array
        return _MeanArray(array.dtype, [each.arrays[name] for each in inputs])

    return merged.view({name: mean(name, array) for name, array in last.arrays.items()})


def distinct_inputs(
    checkpoints: Iterable[storage.Path | Checkpoint], options: storage.Options
) -> list[Contents]:
    """Open each. Of the paths to one checkpoint, only the last counts."""
    found: dict[object, Contents] = {}
    with storage.listing_each_folder_once():
        for each in checkpoints:
            contents = contents_of(each, options)
            where = contents.folders[0].identity(), os.path.basename(contents.label)
            key = object() if isinstance(each, Checkpoint) else where  # an open one may be edited
            found.pop(key, None)
            found[key] = contents
    return list(found.values())


def _require_one_model(inputs: Sequence[LazyArrays], files: Sequence[str]) -> None:
    last = inputs[-1]
    for arrays, file in zip(inputs, files, strict=True):
        differing = sorted(arrays.keys() ^ last.keys()) or [
            name
            for name, array in last.items()
            if _differ(name, arrays[name], array, in_hash_table(name, last))
        ]
        if differing:
            raise InvalidError(
                f"it differs from {files[-1]} in the name, shape or dtype of "
                f"{text.quoted(differing, 5)}. Average saves of one model; see `tfckpt diff`.",
                file,
            )


def _differ(name: str, a: LazyArray, b: LazyArray, may_grow: bool) -> bool:
    same_shape = a.shape[1:] == b.shape[1:] if may_grow else a.shape == b.shape
    if a.dtype is b.dtype and (same_shape or not a.dtype.itemsize):
        return False
    with tensor_errors(name):  # a damaged tensor's shape and dtype may be stand-ins
        a.validate()
        b.validate()
    return True


class _MeanArray(ComputedArray):
    def compute(self, box: Box | None, context: ReadContext) -> Array:
        mean = self._mean(box, context, 1.0)
        if mean.dtype == self.dtype.numpy and not (finite := np.isfinite(mean)).all():
            # The sum may have overflowed. Redo it with the inputs scaled down by a power of two,
            # which is exact for values that large.
            scale = 2.0 ** -len(self.inputs).bit_length()
            mean = np.where(finite, mean, self._mean(box, context, scale))
        return halves.narrow(mean, self.dtype.numpy) if halves.is_half(self.dtype.numpy) else mean

    def _mean(self, box: Box | None, context: ReadContext, scale: float) -> Array:
        inputs = (halves.widen(array.read(box, context)) for array in self.inputs)
        if scale != 1:
            inputs = (np.asarray(values * scale) for values in inputs)
        wide = np.complex128 if self.dtype.kind == "complex" else np.float64
        total = buffers.empty(self.shape if box is None else shape_of(box), wide)
        total[...] = next(inputs)
        for values in inputs:
            np.add(total, values, out=total, dtype=wide)
        # Complex division would turn an infinite part into NaN, so divide each part by itself.
        parts = total.reshape(-1).view(np.float64)
        parts /= len(self.inputs) * scale
        return total
