"""Reorder the axes of tensors, as they are read."""

import copy
import math
import operator
import threading
from collections.abc import Mapping, Sequence

import numpy as np

from tfckpt.edit import names
from tfckpt.errors import CheckpointError, InvalidError
from tfckpt.lazy import boxes
from tfckpt.lazy.array import DerivedArray, LazyArray, LazyArrays, require_readable
from tfckpt.lazy.boxes import Box
from tfckpt.lazy.context import ReadContext
from tfckpt.lazy.dtypes import Array
from tfckpt.lazy.load import load_into
from tfckpt.storage.source import CHUNK
from tfckpt.util import text

Axes = tuple[int, ...]

_BLOCK = 1 << 15  # elements: a block and its copy fit in the processor's cache


def transpose(arrays: LazyArrays, rules: Mapping[str, Sequence[int]], file: str) -> LazyArrays:
    """The arrays under the same names, with those that a glob matches transposed."""
    chosen = axes_by_name(arrays, rules, file)
    return {**arrays, **{name: _transposed(arrays[name], axes) for name, axes in chosen.items()}}


def axes_by_name(
    arrays: LazyArrays, rules: Mapping[str, Sequence[int]], file: str
) -> dict[str, Axes]:
    """The order of axes for each tensor that a glob matches. Raises if a rule is wrong."""
    if not isinstance(rules, Mapping) or not all(isinstance(glob, str) for glob in rules):
        raise InvalidError('pass a dict of globs and axes, such as {"*/kernel": (1, 0)}.')
    every = names.editable(arrays)
    globs: dict[str, str] = {}
    for glob in rules:
        for name in sorted(names.matching(every, [glob], file)):
            if globs.setdefault(name, glob) != glob:
                raise InvalidError(
                    f"both '{globs[name]}' and '{glob}' would transpose it. Narrow one of them.",
                    file,
                    name,
                )
    orders = {glob: _parse_axes(glob, axes) for glob, axes in rules.items()}
    misfits = [name for name, glob in globs.items() if len(arrays[name].shape) != len(orders[glob])]
    if misfits:
        name, *others = (each for each in misfits if globs[each] == globs[misfits[0]])
        require_readable(name, arrays[name])  # or its shape may be a stand-in
        also = f" Nor do they fit {text.quoted(others, 5)}." if others else ""
        raise InvalidError(
            f"the axes {list(orders[globs[name]])} don't fit its shape {list(arrays[name].shape)}."
            f"{also} Narrow the glob '{globs[name]}', or list each axis once.",
            file,
            name,
        )
    return {name: orders[glob] for name, glob in globs.items()}


def _parse_axes(glob: str, given: Sequence[int]) -> Axes:
    """As in NumPy, a negative axis counts from the end."""
    try:
        listed = [] if isinstance(given, set | Mapping) else list(map(operator.index, given))
        axes = tuple(axis + len(listed) if axis < 0 else axis for axis in listed)
        if sorted(axes) == list(range(len(given))):
            return axes
    except TypeError:
        pass
    raise InvalidError(
        f"the axes {given!r} for '{glob}' are no order of axes. List each axis once, counting "
        "from 0, as in (3, 2, 0, 1)."
    )


def _transposed(array: LazyArray, axes: Axes) -> LazyArray:
    if isinstance(array, TransposedArray):
        axes = tuple(array.axes[axis] for axis in axes)
        array = array.inputs[0]
    return array if list(axes) == sorted(axes) else TransposedArray(array, axes)


def axes_of(array: LazyArray) -> Axes | None:
    """How an array has been transposed, before or after a cast; None if it has not."""
    while isinstance(array, DerivedArray):
        if isinstance(array, TransposedArray):
            return array.axes
        array = array.inputs[-1]
    return None


class TransposedArray(DerivedArray):
    """An array with its axes in another order. What it reads is always in C order.

    A chunk of the result is usually scattered over all of the input. So unless the input is
    mapped, it is loaded once per pass and freed as soon as its last chunk has been taken.
    """

    def __init__(self, array: LazyArray, axes: Axes) -> None:
        super().__init__(array.dtype, [array])
        self.shape, self.axes = tuple(array.shape[axis] for axis in axes), axes
        if not self.dtype.itemsize:
            self.nbytes = array.nbytes

    def chunk_bytes(self) -> int:
        return 2 * CHUNK  # wider strips use more of each cache line of the input

    def read(self, box: Box | None, context: ReadContext) -> Array:
        values = self._strided(box, context)
        out = np.empty(values.shape, values.dtype)
        _copy_in_blocks(values, out)
        return out

    def read_into(self, box: Box | None, out: Array, context: ReadContext) -> None:
        _copy_in_blocks(self._strided(box, context), out)

    def _strided(self, box: Box | None, context: ReadContext) -> Array:
        """The values in a box, still laid out in memory as the input is."""
        [array] = self.inputs
        within = box and tuple(box[self.axes.index(axis)] for axis in range(len(box)))
        if within is None or not array.dtype.itemsize or array.is_view(context):
            return array.read(within, context).transpose(self.axes)
        shared = context.once((self, _SharedInput), lambda: _SharedInput(array))
        return shared.read(within, context).transpose(self.axes)


class _SharedInput:
    """The input of one pass over a transposed array, for all the threads that take part."""

    def __init__(self, array: LazyArray) -> None:
        self._array, self._lock = array, threading.Lock()
        self._loaded: Array | CheckpointError | None = None
        self._taken = 0  # elements

    def read(self, box: Box, context: ReadContext) -> Array:
        array, size = self._array, math.prod(boxes.shape_of(box))
        spanned = math.prod(boxes.shape_of(boxes.enclosing_chunk(array.shape, box)))
        is_scattered = spanned > max(size, CHUNK // array.dtype.itemsize)
        with self._lock:
            # An input that is only ever read in large chunks gains nothing from a smaller box.
            if self._loaded is None and (is_scattered or array.chunk_bytes() >= array.nbytes):
                self._loaded = self._load(context)
            loaded = self._loaded
            self._taken += size
            if self._taken >= math.prod(array.shape):
                self._loaded, self._taken = None, 0
        if isinstance(loaded, CheckpointError):
            raise copy.copy(loaded)
        return array.read(box, context) if loaded is None else boxes.take(loaded, box)

    def _load(self, context: ReadContext) -> Array | CheckpointError:
        """An error is kept too, so that the remaining chunks don't each try again."""
        try:
            self._array.validate()
            values = np.empty(self._array.shape, self._array.dtype.numpy)
            load_into(self._array, values, context)
        except CheckpointError as error:
            return error
        except MemoryError:
            return CheckpointError(
                f"there is not enough memory to transpose its {text.size(self._array.nbytes)}. "
                "Free some, or leave this tensor as it is."
            )
        return values


def _copy_in_blocks(values: Array, out: Array) -> None:
    """NumPy's own copy of a large transposed array misses the cache at nearly every element."""
    if values.size <= _BLOCK:
        out[...] = values
        return
    longest = max(values.shape)
    lead = (slice(None),) * values.shape.index(longest)
    for half in slice(longest // 2), slice(longest // 2, None):
        _copy_in_blocks(values[(*lead, half)], out[(*lead, half)])
