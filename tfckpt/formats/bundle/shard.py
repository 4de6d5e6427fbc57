"""A data file, opened on first use and only while its index is still the one that was read."""

from __future__ import annotations

import functools
import threading
from typing import Any

from tfckpt.errors import CheckpointError, CorruptCheckpointError, MissingShardError, NotFoundError
from tfckpt.formats import sniff
from tfckpt.formats.bundle import diagnosis
from tfckpt.storage.source import Source


class Shard(Source):
    def __init__(self, bundle: diagnosis.Bundle, number: int) -> None:
        self._bundle, self.number, self._name = bundle, number, bundle.name(number)
        self.label, self.remote = bundle.folder.label(self._name), bundle.index.remote
        self.expected_size = 0  # where its last tensor ends
        self._opened: Source | None = None
        self._lock = threading.Lock()

    @property
    def _file(self) -> Source:
        if self._opened is None:
            with self._lock:
                if self._opened is None:
                    self._opened = self._open()
        return self._opened

    def _open(self) -> Source:
        folder, index = self._bundle.folder, self._bundle.index
        try:
            file = folder.file(self._name)
        except NotFoundError:
            index.ensure_not_replaced()
            problem = self._bundle.missing(self.number, self.expected_size)
            raise MissingShardError(problem, self.label) from None
        # In this order: a save commits its index before it touches the old shards.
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
        return self._file.size

    def read(self, offset: int, size: int) -> memoryview:
        self.require(offset + size)
        return self._file.read(offset, size)

    def view(self, offset: int, size: int, alone: bool = False) -> memoryview:
        self.require(offset + size)
        return self._file.view(offset, size, alone)

    def read_into(self, offset: int, out: memoryview) -> None:
        self.require(offset + len(out))
        self._file.read_into(offset, out)

    def ensure_not_replaced(self) -> None:
        self._file.ensure_not_replaced()

    @functools.cached_property
    def _diagnosis(self) -> diagnosis.ShardDiagnosis:
        return diagnosis.ShardDiagnosis(self._bundle, self.number, self._file, self.expected_size)

    def truncated(self, expected: int, actual: int) -> CheckpointError:
        return CorruptCheckpointError(self._diagnosis.truncation, self.label)

    def explain_mismatch(self, offset: int, size: int) -> str:
        if self.remote:  # no descriptor pins the version that was opened
            self._bundle.index.ensure_not_replaced()
        return self._diagnosis.cause(offset, size)

    def __getstate__(self) -> dict[str, Any]:
        state = {k: v for k, v in vars(self).items() if k not in ("_lock", "_diagnosis")}
        return state | {"_opened": None}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state, _lock=threading.Lock())
