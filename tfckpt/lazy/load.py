"""Turn lazy arrays into NumPy arrays."""

import functools
import itertools
from collections.abc import Iterator

import numpy as np

from tfckpt.errors import NoRoomError, tensor_errors
from tfckpt.lazy import boxes
from tfckpt.lazy.array import LazyArray, LazyArrays, needs_bulk
from tfckpt.lazy.boxes import Box
from tfckpt.lazy.context import LARGE, ReadContext, ReadOptions
from tfckpt.lazy.dtypes import Array
from tfckpt.lazy.stream import Job, map_chunks
from tfckpt.storage.source import CHUNK
from tfckpt.util import buffers, text
from tfckpt.util.threads import imap

_SMALL = 64 << 10


def load_array(
    name: str, array: LazyArray, box: Box | None, options: ReadOptions, copy: bool = False
) -> Array:
    """A box of one array, verified. With `copy` the result is writable and the caller's own."""
    with tensor_errors(name), ReadContext(options) as context:
        return _load(copy, array, box, context)


def load_arrays(arrays: LazyArrays, job: Job, copy: bool) -> dict[str, Array]:
    """All arrays, verified. With `copy` they are writable and the caller's own."""
    if copy and needs_bulk(len(arrays)):
        from tfckpt.lazy import bulk

        return bulk.load_copies(arrays, job, lambda some: _load_each(some, job, copy))
    return _load_each(arrays, job, copy)


def _load_each(arrays: LazyArrays, job: Job, copy: bool) -> dict[str, Array]:
    """Small arrays share the threads, and each large array gets all threads in turn."""
    items = list(arrays.items())
    small = [(name, array) for name, array in items if _takes_one_thread(array)]
    results = map_chunks(small, functools.partial(_load, copy), job, split=False)
    small_values = iter(list(itertools.chain.from_iterable(results)))
    loaded = {}
    for name, array in items:
        if _takes_one_thread(array):
            loaded[name] = next(small_values)
        else:
            loaded[name] = load_array(name, array, None, job.options, copy)
            job.progress.advance(array.nbytes)
    return loaded


def _takes_one_thread(array: LazyArray) -> bool:
    return array.nbytes <= LARGE or array.is_sequential


def load_into(array: LazyArray, out: Array, context: ReadContext) -> None:
    """Read a whole array into a NumPy array of its shape."""
    if not array.dtype.itemsize or not out.size:
        out[...] = array.read(None, context)
        return
    if array.is_sequential:
        array.read_into(None, out, context)
        return

    def read(tile: tuple[LazyArray, Box, Array]) -> None:
        part, box, target = tile
        part.read_into(box, target[boxes.index(box)], context)

    threads = context.options.threads if array.nbytes > LARGE else 1
    for _ in imap(buffers.reusing(read), _tiles(array, out), threads):
        pass


def _tiles(array: LazyArray, out: Array) -> Iterator[tuple[LazyArray, Box, Array]]:
    """Cut an array into boxes that are each consecutive in a file, with where each goes."""
    if array.partitions:
        for part in array.partitions:
            yield from _tiles(part.array, out[boxes.index(part.box)])
    elif out.size:
        yield from ((array, box, out) for box in array.chunks(2 * CHUNK))


def _load(copy: bool, array: LazyArray, box: Box | None, context: ReadContext) -> Array:
    try:
        direct = array.nbytes < _SMALL or box is not None or not array.dtype.itemsize
        if direct or (not copy and array.is_view(context)):
            values = array.read(box, context)
            if copy:
                return values if values.base is None else values.copy()
            if (
                values.base is not None
                and values.nbytes < _SMALL
                and not context.maps_any(array.ranges())
            ):
                values = values.copy()  # a view would keep the whole shared read buffer alive
        else:
            array.validate()
            values = np.empty(array.shape, array.dtype.numpy)
            load_into(array, values, context)
    except MemoryError:
        raise NoRoomError(
            f"there is not enough memory for its {text.size(array.nbytes)}. "
            "Read it in slices, through ckpt.tensors[name][start:stop]."
        ) from None
    if not copy:
        values.flags.writeable = False
    return values
