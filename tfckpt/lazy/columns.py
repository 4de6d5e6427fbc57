"""The tensors of an index as columns, so that a hundred thousand cost little more than their names.

A `LazyArray` is made only when one is asked for. The functions at the end take any mapping of
arrays, and use the columns where there are some.
"""

from __future__ import annotations

import operator
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from tfckpt.errors import CheckpointError, with_tensor_name
from tfckpt.lazy.array import LazyArray, LazyArrays
from tfckpt.lazy.dtypes import Array, DType, Shape
from tfckpt.lazy.ranges import ByteRange, OpenOptions
from tfckpt.lazy.stored import StoredArray
from tfckpt.storage.source import Source
from tfckpt.util.locks import cached_property


class Layout(NamedTuple):
    """What a listing says of a tensor. Tensors that are alike share one."""

    dtype: DType
    shape: Shape
    nbytes: int


class Columns(Mapping[str, LazyArray]):
    """A row for each tensor, in the order of their data.

    A row describes a `StoredArray`, unless `others` has an array of another kind for it.
    """

    def __init__(
        self,
        names: list[str],
        layouts: list[Layout],
        sources: Mapping[int, Source],
        places: Array,  # four columns: the number of its source, offset, size and CRC
        others: Mapping[int, LazyArray],
        opened: OpenOptions,
    ) -> None:
        self.names, self.layouts, self.sources = names, layouts, sources
        self.source_ids, self.offsets, self.sizes, self.crcs = self._places = places
        self.others, self.opened = others, opened
        self._made = dict(others)
        for row, array in others.items():
            layouts[row] = Layout(array.dtype, array.shape, array.nbytes)

    def at(self, row: int) -> LazyArray:
        """Always the same object for a row, as it remembers whether it has been verified."""
        if made := self._made.get(row):
            return made
        source, offset, size, crc = self._places[:, row].tolist()
        stored = ByteRange(self.sources[source], offset, size, crc, self.opened)
        dtype, shape, _ = self.layouts[row]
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


def layouts(arrays: LazyArrays) -> Sequence[Layout | LazyArray]:
    """The dtype, shape and size of each array, in order."""
    return arrays.layouts if isinstance(arrays, Columns) else list(arrays.values())


def total_bytes(arrays: LazyArrays) -> int:
    return sum(map(operator.attrgetter("nbytes"), layouts(arrays)))


def values(arrays: LazyArrays) -> Iterable[LazyArray]:
    """Like `arrays.values()`, without looking up a name."""
    return map(arrays.at, range(len(arrays))) if isinstance(arrays, Columns) else arrays.values()


def validate(arrays: LazyArrays) -> None:
    """Raise for the first array that its files can't hold."""
    name = ""
    try:
        if isinstance(arrays, Columns) and _fit(arrays):
            arrays = {arrays.names[row]: array for row, array in sorted(arrays.others.items())}
        for name in arrays:
            arrays[name].validate()
    except CheckpointError as error:
        raise with_tensor_name(name, error) from None


def _fit(columns: Columns) -> bool:
    """Whether each source reaches to the end of its last row, and so holds all of its rows."""
    is_stored = np.ones(len(columns), bool)
    is_stored[list(columns.others)] = False
    rows = np.flatnonzero(is_stored)
    try:
        for row in rows[np.diff(columns.source_ids[rows], append=-1) != 0].tolist():
            columns.at(row).validate()
    except CheckpointError:
        return False
    return True
