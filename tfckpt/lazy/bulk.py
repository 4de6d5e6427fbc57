"""Very many tiny arrays at once. This module is imported only where `needs_bulk` says so.

Python's overhead is most of the cost of a tiny array. `Columns` avoids making an object for each
array, and a `Group` avoids the tasks and contexts that `map_chunks` spends on each. Threads would
not help, as that work holds the GIL. The results are the same as without this module.
"""

import contextlib
import itertools
import operator
from collections.abc import Callable, Iterator, Mapping, Sequence, ValuesView
from typing import cast

import numpy as np

from tfckpt.errors import CheckpointError
from tfckpt.lazy.array import TINY, ArraySpec, ArrayTable, LazyArray, LazyArrays, StoredArray, specs
from tfckpt.lazy.context import ByteRange, OpenOptions, ReadContext
from tfckpt.lazy.dtypes import Array
from tfckpt.lazy.stream import Job
from tfckpt.storage.source import Source
from tfckpt.util.crc import Bytes, crc32c
from tfckpt.util.locks import cached_property

_MIN_GROUP, _MAX_GROUP = 64, 2048  # tiny arrays in a row
_MAX_PADDING = 256  # bytes between two of them


class Columns(ArrayTable):
    """Arrays as the rows of a table, in the order of their data.

    A row describes a `StoredArray`, which is made only when it is asked for. `others` has the
    arrays of other classes, by row.
    """

    def __init__(
        self,
        names: list[str],
        specs: list[ArraySpec],
        sources: Mapping[int, Source],
        ranges: Array,  # four columns: the key in `sources`, offset, size and CRC-32C
        others: Mapping[int, LazyArray],
        opened: OpenOptions,
    ) -> None:
        self.names, self.specs, self.others = names, specs, others
        self._sources, self._ranges, self._opened = sources, ranges, opened
        self._made = dict(others)
        for row, array in others.items():
            specs[row] = ArraySpec(array.dtype, array.shape, array.nbytes)

    def at(self, row: int) -> LazyArray:
        """The array of a row. It is cached, because an array remembers that it was verified."""
        if made := self._made.get(row):
            return made
        source, offset, size, crc = self._ranges[:, row].tolist()
        stored = ByteRange(self._sources[source], offset, size, crc, self._opened)
        dtype, shape, _ = self.specs[row]
        return self._made.setdefault(row, StoredArray(dtype, shape, stored))

    @cached_property
    def _rows(self) -> dict[str, int]:
        return dict(zip(self.names, range(len(self.names)), strict=True))

    def __getitem__(self, name: str) -> LazyArray:
        return self.at(self._rows[name])

    def __contains__(self, name: object) -> bool:
        return name in self._rows

    def __iter__(self) -> Iterator[str]:
        return iter(self.names)

    def __len__(self) -> int:
        return len(self.names)

    def values(self) -> ValuesView[LazyArray]:
        return _Values(self)

    def _is_stored(self) -> Array:
        """Which rows describe a `StoredArray`."""
        is_stored = np.ones(len(self), bool)
        is_stored[list(self.others)] = False
        return is_stored

    def unvalidated(self) -> LazyArrays:
        # If a source is long enough for the last array in it, it is long enough for all.
        rows = np.flatnonzero(self._is_stored())
        last_rows = rows[np.diff(self._ranges[0, rows], append=-1) != 0]
        try:
            for row in last_rows.tolist():
                self.at(row).validate()
        except CheckpointError:
            return self
        return {self.names[row]: array for row, array in sorted(self.others.items())}

    def tiny_neighbours(self) -> Array:
        """For each row but the last, whether it and the next are tiny and lie side by side."""
        sources, offsets, sizes, _ = self._ranges
        is_tiny = self._is_stored() & (sizes < TINY)
        is_near = (np.diff(sources) == 0) & (np.diff(offsets) - sizes[:-1] <= _MAX_PADDING)
        neighbours: Array = is_near & is_tiny[:-1] & is_tiny[1:]
        return neighbours

    def read_neighbours(self, rows: slice) -> list[bytes] | None:
        """The bytes of these adjacent arrays, from one read. None if a checksum is wrong."""
        sources, offsets, sizes, crcs = self._ranges[:, rows]
        starts = offsets - offsets[0]
        stops = starts + sizes
        data = bytes(self._sources[int(sources[0])].read(int(offsets[0]), int(stops[-1])))
        values = [data[a:b] for a, b in zip(starts.tolist(), stops.tolist(), strict=True)]
        return values if list(map(crc32c, values, itertools.repeat(0))) == crcs.tolist() else None


class _Values(ValuesView[LazyArray]):
    """Iterates by row number, as the first lookup by name builds a dict of all the names."""

    _mapping: Columns

    def __iter__(self) -> Iterator[LazyArray]:
        return map(self._mapping.at, range(len(self)))


class Group:
    """Tiny numeric arrays that follow one another in a mapping, and are read together."""

    def __init__(
        self,
        arrays: LazyArrays,
        rows: slice,
        names: list[str],
        specs: Sequence[ArraySpec | LazyArray],
    ) -> None:
        self._arrays, self._rows, self.names, self.specs = arrays, rows, names, specs

    def read(self, job: Job) -> Sequence[Bytes]:
        """The verified bytes of each array."""
        values = None
        with contextlib.suppress(CheckpointError):
            values = self._read_together(job)
        if values is None:  # read them singly, so that the error names its tensor and its cause
            values = [self._read_one(name, job) for name in self.names]
        job.progress.advance(sum(map(len, values)))
        return values

    def _read_together(self, job: Job) -> Sequence[Bytes] | None:
        if isinstance(self._arrays, Columns):
            return self._arrays.read_neighbours(self._rows)
        arrays = cast(Sequence[LazyArray], self.specs)
        with ReadContext(job.options) as context:
            context.prefetch([each for array in arrays for each in array.ranges()])
            return [array.read_bytes(None, context) for array in arrays]

    def _read_one(self, name: str, job: Job) -> Bytes:
        with job.reading(name) as context:
            return self._arrays[name].read_bytes(None, context)


def split(arrays: LazyArrays) -> list[Group | LazyArrays]:
    """All arrays in order: groups, and mappings of the arrays that lie between the groups."""
    names, described = list(arrays), specs(arrays)
    parts: list[Group | LazyArrays] = []
    done = 0
    for start, stop in [*_tiny_stretches(arrays), (len(names), len(names))]:
        if start > done:
            parts.append({name: arrays[name] for name in names[done:start]})
        for first in range(start, stop, _MAX_GROUP):
            rows = slice(first, min(first + _MAX_GROUP, stop))
            parts.append(Group(arrays, rows, names[rows], described[rows]))
        done = stop
    return parts


def _tiny_stretches(arrays: LazyArrays) -> list[tuple[int, int]]:
    """The start and stop of each stretch of tiny arrays that is long enough for a group."""
    if isinstance(arrays, Columns):
        neighbours = arrays.tiny_neighbours()
    else:
        values = arrays.values()
        is_tiny = np.array(
            [a.nbytes < TINY and a.dtype.itemsize > 0 and not a.partitions for a in values], bool
        )
        neighbours = is_tiny[:-1] & is_tiny[1:]
    edges = np.flatnonzero(np.diff(neighbours, prepend=False, append=False))
    starts, stops = edges[0::2], edges[1::2] + 1
    is_long = stops - starts >= _MIN_GROUP
    return list(zip(starts[is_long].tolist(), stops[is_long].tolist(), strict=True))


def load_copies(
    arrays: LazyArrays, job: Job, load_ungrouped: Callable[[LazyArrays], dict[str, Array]]
) -> dict[str, Array]:
    """Each array as a NumPy array that owns its memory."""
    loaded: dict[str, Array] = {}
    for part in split(arrays):
        if isinstance(part, Group):
            loaded.update(zip(part.names, _copies(part, job), strict=True))
        else:
            loaded.update(load_ungrouped(part))
    return loaded


def _copies(group: Group, job: Job) -> list[Array]:
    shapes = map(operator.attrgetter("shape"), group.specs)
    dtypes = map(operator.attrgetter("dtype.numpy"), group.specs)
    view: Callable[..., Array] = np.ndarray
    return list(map(np.ndarray.copy, map(view, shapes, dtypes, group.read(job))))
