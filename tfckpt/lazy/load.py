"""Turn lazy arrays into NumPy arrays."""

import functools
import itertools
import operator
from collections.abc import Callable, Iterator

import numpy as np

from tfckpt.errors import NoRoomError, tensor_errors
from tfckpt.lazy import boxes, runs
from tfckpt.lazy.array import LazyArray, LazyArrays
from tfckpt.lazy.boxes import Box
from tfckpt.lazy.context import LARGE, ReadContext, ReadOptions
from tfckpt.lazy.dtypes import Array
from tfckpt.lazy.stream import Job, map_chunks
from tfckpt.storage.source import CHUNK
from tfckpt.util import text
from tfckpt.util.threads import imap

_SMALL = 64 << 10


def load_array(
    name: str, array: LazyArray, box: Box | None, options: ReadOptions, copy: bool = False
) -> Array:
    """A box of one array, verified. With `copy` the result is writable and the caller's own."""
    with tensor_errors(name), ReadContext(options) as context:
        return _load(copy, array, box, context)


def load_arrays(arrays: LazyArrays, job: Job, copy: bool) -> dict[str, Array]:
    """Tiny arrays go in runs, small ones share the threads, and a large one gets them all."""
    parts = runs.split(arrays) if copy else list(arrays.items())
    small = [item for item in runs.singles(parts) if item[1].nbytes <= LARGE]
    results = map_chunks(small, functools.partial(_load, copy), job, split=False)
    done = list(itertools.chain.from_iterable(results))[::-1]
    loaded: dict[str, Array] = {}
    for part in parts:
        if isinstance(part, runs.Run):
            loaded.update(zip(part.names, _copies(part, job), strict=True))
        elif part[1].nbytes <= LARGE:
            loaded[part[0]] = done.pop()
        else:
            loaded[part[0]] = load_array(*part, None, job.options, copy)
            job.progress.advance(part[1].nbytes)
    return loaded


def _copies(run: runs.Run, job: Job) -> list[Array]:
    shapes, dtypes = (
        map(operator.attrgetter(each), run.specs) for each in ("shape", "dtype.numpy")
    )
    view: Callable[..., Array] = np.ndarray
    return list(map(np.ndarray.copy, map(view, shapes, dtypes, run.read(job))))


def load_into(array: LazyArray, out: Array, context: ReadContext) -> None:
    """Read a whole array into a NumPy array of its shape."""
    if not array.dtype.itemsize or not out.size:
        out[...] = array.read(None, context)
        return

    def read(tile: tuple[LazyArray, Box, Array]) -> None:
        part, box, target = tile
        part.read_into(box, target[boxes.index(box)], context)

    threads = context.options.threads if array.nbytes > LARGE else 1
    for _ in imap(read, _tiles(array, out), threads):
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
                values = values.copy()  # or it would keep the bytes of its neighbours alive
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
