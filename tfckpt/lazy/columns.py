"""The tensors of an index as columns, so that a hundred thousand cost little more than their names.

A `LazyArray` is made only when one is asked for.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping

import numpy as np

from tfckpt.errors import CheckpointError
from tfckpt.lazy.array import ArraySpec, ArrayTable, LazyArray, LazyArrays, StoredArray
from tfckpt.lazy.context import ByteRange, OpenOptions
from tfckpt.lazy.dtypes import Array
from tfckpt.storage.source import Source
from tfckpt.util.locks import cached_property


class Columns(ArrayTable):
    """A row for each tensor, in the order of their data.

    A row describes a `StoredArray`, unless `others` has an array of another kind for it.
    """

    def __init__(
        self,
        names: list[str],
        specs: list[ArraySpec],
        sources: Mapping[int, Source],
        places: Array,  # four columns: the number of its source, offset, size and CRC
        others: Mapping[int, LazyArray],
        opened: OpenOptions,
    ) -> None:
        self.names, self.specs, self.sources = names, specs, sources
        self.source_ids, self.offsets, self.sizes, self.crcs = self._places = places
        self.others, self.opened = others, opened
        self._made = dict(others)
        for row, array in others.items():
            specs[row] = ArraySpec(array.dtype, array.shape, array.nbytes)

    def at(self, row: int) -> LazyArray:
        """Always the same object for a row, as it remembers whether it has been verified."""
        if made := self._made.get(row):
            return made
        source, offset, size, crc = self._places[:, row].tolist()
        stored = ByteRange(self.sources[source], offset, size, crc, self.opened)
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

    def unvalidated(self) -> LazyArrays:
        if not _fit(self):
            return self
        return {self.names[row]: array for row, array in sorted(self.others.items())}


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
