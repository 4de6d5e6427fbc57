"""An array with its axes in another order: a user's edit, or an array stored in Fortran order."""

import copy
import math
import threading

from tfckpt.errors import CheckpointError
from tfckpt.lazy import boxes
from tfckpt.lazy.array import DerivedArray, LazyArray
from tfckpt.lazy.boxes import Box
from tfckpt.lazy.context import ReadContext
from tfckpt.lazy.dtypes import Array
from tfckpt.lazy.load import load_into
from tfckpt.storage.source import CHUNK
from tfckpt.util import buffers, text

Axes = tuple[int, ...]

_BLOCK = 1 << 15  # elements: a block and its copy fit in the processor's cache


class TransposedArray(DerivedArray):
    """The input with its axes in the order `axes`.

    If `is_edit`, reads give copies in C order. Otherwise they may give strided views.

    A chunk of the result is usually scattered over all of the input. So unless the input is mapped,
    it is loaded once per pass and freed as soon as its last chunk has been taken.
    """

    def __init__(self, array: LazyArray, axes: Axes, *, is_edit: bool) -> None:
        super().__init__(array.dtype, [array])
        self.shape, self.axes = tuple(array.shape[axis] for axis in axes), axes
        self.is_edit = is_edit
        if not self.dtype.itemsize:
            self.nbytes = array.nbytes

    def chunk_bytes(self) -> int:
        return 2 * CHUNK  # wider strips use more of each cache line of the input

    def is_view(self, context: ReadContext) -> bool:
        return not self.is_edit and self.inputs[0].is_view(context)

    def read(self, box: Box | None, context: ReadContext) -> Array:
        values = self._strided(box, context)
        if not self.is_edit:
            return values
        out = buffers.empty(values.shape, values.dtype)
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
        shared = context.cached((self, _SharedInput), lambda: _SharedInput(array))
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
            # Load the whole input if the box is scattered over it, or if the input is read in one
            # chunk anyway.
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
        """The whole input, or else the error, which is kept so that later chunks don't retry."""
        try:
            self._array.validate()
            values = buffers.empty(self._array.shape, self._array.dtype.numpy)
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
    """Copy `values` to `out`, halving the longest axis until a block fits the cache.

    NumPy's own copy of a large transposed array misses the cache at nearly every element.
    """
    if values.size <= _BLOCK:
        # Rows that lie a power of two apart evict each other from the cache. So first pack the
        # input's rows together, unless they are too short for that copy to be quick.
        axes = zip(values.shape, values.strides, strict=True)
        has_long_rows = any(size >= 32 and stride == values.itemsize for size, stride in axes)
        out[...] = values.copy(order="K") if has_long_rows else values
        return
    longest = max(values.shape)
    lead = (slice(None),) * values.shape.index(longest)
    for half in slice(longest // 2), slice(longest // 2, None):
        _copy_in_blocks(values[(*lead, half)], out[(*lead, half)])
