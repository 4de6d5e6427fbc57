"""The data files of a bundle. Each is opened on first use, so that listing needs only the index."""

from __future__ import annotations

from typing import Any

from tfckpt.errors import CheckpointError, CorruptCheckpointError, MissingShardError, NotFoundError
from tfckpt.formats import filenames, sniff
from tfckpt.formats.bundle.diagnosis import BundleDiagnosis, ShardDiagnosis
from tfckpt.storage.folder import Folder
from tfckpt.storage.source import Source, Window
from tfckpt.util.locks import cached_property


class Shards:
    """The data files that belong to one index, and what is known of their faults."""

    def __init__(self, folder: Folder, prefix: str, index: Source, count: int) -> None:
        self.folder, self.prefix, self.index, self.count = folder, prefix, index, count
        self._in_use: set[int] = set()

    def shard(self, number: int) -> Shard:
        """A data file by number. Notes it as needed, so that errors list it if it is missing."""
        self._in_use.add(number)
        return Shard(self, number)

    @cached_property
    def diagnosis(self) -> BundleDiagnosis:
        return BundleDiagnosis(self.folder, self.prefix, self.index, self.count, self._in_use)

    def __reduce__(self) -> tuple[Any, ...]:
        return Shards, (self.folder, self.prefix, self.index, self.count)


class Shard(Window):
    """One data file, as a window on all of it."""

    def __init__(self, shards: Shards, number: int) -> None:
        self._shards, self._number = shards, number
        self._name = filenames.data_shard(shards.prefix, number, shards.count)
        self.label, self._offset = shards.folder.label(self._name), 0
        self.can_map, self.high_latency = shards.index.can_map, shards.index.high_latency
        self.expected_size = 0  # where its last tensor ends; the reader sets this

    @cached_property
    def _parent(self) -> Source:  # type: ignore[override]
        """The open file."""
        folder, index = self._shards.folder, self._shards.index
        try:
            file = folder.file(self._name)
        except NotFoundError:
            index.ensure_not_replaced()
            problem = self._shards.diagnosis.missing(self._number, self.expected_size)
            raise MissingShardError(problem, self.label) from None
        # A save replaces the index before the shards. So if the index is still the one that we
        # opened, the file that we have just opened belongs to it.
        index.ensure_not_replaced()
        if file.size != self.expected_size:
            self._refuse_placeholder(file)
        return file

    def _refuse_placeholder(self, file: Source) -> None:
        """Raise if the file only stands in for the data, as a Git LFS pointer does."""
        expected = f"the {self.expected_size:,} bytes of data that the index describes"
        if problem := sniff.identify(sniff.sample(file, self._name), sniff.TABLE, expected):
            raise CorruptCheckpointError(problem, self.label)

    @property
    def size(self) -> int:
        return self._parent.size

    @cached_property
    def _diagnosis(self) -> ShardDiagnosis:
        bundle = self._shards.diagnosis
        return ShardDiagnosis(bundle, self._number, self._parent, self.expected_size)

    def truncated(self, expected: int, actual: int) -> CheckpointError:
        return CorruptCheckpointError(self._diagnosis.truncation, self.label)

    def explain_mismatch(self, offset: int, size: int) -> str:
        self._shards.index.ensure_current()  # a newer save's data would look like damage
        return self._diagnosis.cause(offset, size)

    def __getstate__(self) -> dict[str, Any]:
        return {k: v for k, v in vars(self).items() if k not in ("_parent", "_diagnosis")}
