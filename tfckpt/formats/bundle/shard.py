"""A data file, opened on first use and only while its index is still the one that was read."""

from typing import Any

from tfckpt.errors import CheckpointError, CorruptCheckpointError, MissingShardError, NotFoundError
from tfckpt.formats import sniff
from tfckpt.formats.bundle import diagnosis
from tfckpt.storage.source import Source, Window
from tfckpt.util.locks import cached_property


class Shard(Window):
    """A window on the whole file, which is not opened until something is asked of it."""

    def __init__(self, bundle: diagnosis.Bundle, number: int) -> None:
        self._bundle, self.number, self._name = bundle, number, bundle.name(number)
        self.label, self._offset = bundle.folder.label(self._name), 0
        self.can_map, self.high_latency = bundle.index.can_map, bundle.index.high_latency
        self.expected_size = 0  # where its last tensor ends

    @cached_property
    def _parent(self) -> Source:  # type: ignore[override]
        folder, index = self._bundle.folder, self._bundle.index
        try:
            file = folder.file(self._name)
        except NotFoundError:
            index.ensure_not_replaced()
            problem = self._bundle.missing(self.number, self.expected_size)
            raise MissingShardError(problem, self.label) from None
        # A save replaces the index first, so an unchanged index proves that this is its shard.
        index.ensure_not_replaced()
        if file.size != self.expected_size and (stand_in := self._placeholder(file)):
            raise CorruptCheckpointError(stand_in, self.label)
        return file

    def _placeholder(self, file: Source) -> str | None:
        expected = f"the {self.expected_size:,} bytes of data that the index describes"
        sample = sniff.sample(file, self._name)
        return sniff.identify(sample, sniff.TABLE, expected)

    @property
    def size(self) -> int:
        return self._parent.size

    @cached_property
    def _diagnosis(self) -> diagnosis.ShardDiagnosis:
        return diagnosis.ShardDiagnosis(self._bundle, self.number, self._parent, self.expected_size)

    def truncated(self, expected: int, actual: int) -> CheckpointError:
        return CorruptCheckpointError(self._diagnosis.truncation, self.label)

    def explain_mismatch(self, offset: int, size: int) -> str:
        self._bundle.index.ensure_current()  # a newer save's data would look like damage
        return self._diagnosis.cause(offset, size)

    def __getstate__(self) -> dict[str, Any]:
        return {k: v for k, v in vars(self).items() if k not in ("_parent", "_diagnosis")}
