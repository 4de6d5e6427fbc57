"""Runs of tiny numeric arrays, which are read together and on one thread.

Python's overhead is most of the cost of a tiny array. A run avoids the tasks, contexts and objects
that `map_chunks` spends on each, and threads would not help, as that work holds the GIL.
"""

import contextlib
from collections.abc import Iterator, Sequence
from typing import cast

import numpy as np

from tfckpt.errors import CheckpointError
from tfckpt.lazy.array import ArraySpec, LazyArray, LazyArrays, specs
from tfckpt.lazy.columns import Columns
from tfckpt.lazy.context import ReadContext
from tfckpt.lazy.dtypes import Array
from tfckpt.lazy.stream import Item, Job
from tfckpt.util.crc import Bytes

_TINY = 4096  # bytes
_FEWEST, _MOST = 64, 2048  # arrays in a run
_MAX_GAP = 256  # bytes of padding between two of them


class Run:
    """Some consecutive arrays of a mapping."""

    def __init__(
        self,
        arrays: LazyArrays,
        rows: slice,
        names: list[str],
        kinds: Sequence[ArraySpec | LazyArray],
    ) -> None:
        self._arrays, self._rows = arrays, rows
        self.names, self.specs = names[rows], kinds[rows]

    def read(self, job: Job) -> Sequence[Bytes]:
        """The verified bytes of each."""
        values = None
        with contextlib.suppress(CheckpointError), ReadContext(job.options) as context:
            unverified = self._read_at_once(context)
            context.verify_pending()
            values = unverified
        # One at a time, a failure names the array that it hits and its cause.
        values = values or [self._read_one(name, job) for name in self.names]
        job.progress.advance(sum(map(len, values)))
        return values

    def _read_at_once(self, context: ReadContext) -> Sequence[Bytes] | None:
        if isinstance(columns := self._arrays, Columns):
            source = columns.sources[int(columns.source_ids[self._rows.start])]
            places = (each[self._rows] for each in (columns.offsets, columns.sizes, columns.crcs))
            return context.read_run(source, *places)
        arrays = cast(Sequence[LazyArray], self.specs)
        context.prefetch([each for array in arrays for each in array.ranges()])
        return [array.read_bytes(None, context) for array in arrays]

    def _read_one(self, name: str, job: Job) -> Bytes:
        with job.reading(name) as context:
            return self._arrays[name].read_bytes(None, context)


def split(arrays: LazyArrays) -> list[Run | Item]:
    """The arrays in order: runs where there are many tiny ones in a row, and the others singly."""
    if len(arrays) < _FEWEST:
        return list(arrays.items())
    names, kinds = list(arrays), specs(arrays)
    parts: list[Run | Item] = []
    done = 0
    for start, stop in [*_stretches(arrays, kinds), (len(names), len(names))]:
        parts += [(name, arrays[name]) for name in names[done:start]]
        starts = range(start, stop, _MOST)
        parts += [Run(arrays, slice(at, min(at + _MOST, stop)), names, kinds) for at in starts]
        done = stop
    return parts


def _stretches(arrays: LazyArrays, kinds: Sequence[ArraySpec | LazyArray]) -> Iterator[list[int]]:
    """The start and stop of each long stretch of tiny arrays."""
    follows: Array
    if isinstance(arrays, Columns):
        is_tiny = arrays.sizes < _TINY
        is_tiny[list(arrays.others)] = False
        gaps = arrays.offsets[1:] - arrays.offsets[:-1] - arrays.sizes[:-1]
        follows = (np.diff(arrays.source_ids) == 0) & (gaps <= _MAX_GAP)
    else:
        follows = np.ones(len(kinds) - 1, bool)
        is_tiny = np.array(
            [
                a.nbytes < _TINY and a.dtype.itemsize > 0 and not a.partitions
                for a in arrays.values()
            ]
        )
    joined = follows & is_tiny[:-1] & is_tiny[1:]
    edges = np.flatnonzero(np.diff(joined, prepend=False, append=False)).reshape(-1, 2) + np.arange(
        2
    )
    yield from edges[edges[:, 1] - edges[:, 0] >= _FEWEST].tolist()


def singles(parts: Sequence[Run | Item]) -> list[Item]:
    return [part for part in parts if not isinstance(part, Run)]
