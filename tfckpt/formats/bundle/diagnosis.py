"""Work out why a data file doesn't match its index. Nothing here runs until a read has failed."""

import contextlib
import itertools
from typing import NamedTuple

from tfckpt.errors import CorruptCheckpointError, DeniedError, InvalidError, NotFoundError
from tfckpt.formats import filenames
from tfckpt.formats.bundle.index import Index
from tfckpt.formats.protos import slice_key_start_of
from tfckpt.lazy import dtypes
from tfckpt.storage import damage
from tfckpt.storage.folder import Folder
from tfckpt.storage.source import Source
from tfckpt.util import text
from tfckpt.util.crc import CRC32C, unmask
from tfckpt.util.locks import ForkSafeLock, cached_property

_SAMPLE_TENSORS = 16
_SAMPLE_BYTES = 64 << 20
_MAX_SIBLINGS = 50
_NO_USABLE_INDEX = CorruptCheckpointError, InvalidError, NotFoundError, DeniedError
_RESCUE = "`tfckpt convert --skip-damaged` rescues the intact tensors."


class _Range(NamedTuple):
    offset: int
    size: int
    crc: int
    numeric: bool  # if not, `crc` is not the CRC of the stored bytes: see varlen.py
    tensor: bytes  # the same for all slices of one tensor


class _Sibling(NamedTuple):
    """What another index in the folder expects of one shard."""

    name: str
    size: int
    sample: list[_Range]  # a few of its ranges that our index doesn't have


def _ranges_by_shard(index: Source) -> dict[int, list[_Range]]:
    """The ranges that are not empty, in the order of their offsets."""
    shards: dict[int, list[_Range]] = {}
    for key, entry in Index(index).entries().items():
        if entry.size > 0 and entry.offset >= 0 and not entry.slices:
            numeric = dtypes.by_number(entry.dtype).itemsize > 0
            tensor = slice_key_start_of(key) or key
            found = _Range(entry.offset, entry.size, unmask(entry.crc32c), numeric, tensor)
            shards.setdefault(entry.shard_id, []).append(found)
    return {number: sorted(ranges) for number, ranges in shards.items()}


def _sample(ranges: list[_Range]) -> list[_Range]:
    """A few numeric tensors from all over the file, of limited total size."""
    numeric = [r for r in ranges if r.numeric]
    spread = sorted(numeric[:: len(numeric) // _SAMPLE_TENSORS + 1], key=lambda r: r.size)
    totals = itertools.accumulate((r.size for r in spread), initial=0)
    return [r for r, before in zip(spread, totals, strict=False) if before < _SAMPLE_BYTES]


class BundleDiagnosis:
    """Findings that concern all data files of a checkpoint, each made once and on demand."""

    def __init__(
        self, folder: Folder, prefix: str, index: Source, count: int, shards_in_use: set[int]
    ) -> None:
        self.folder, self.prefix, self.index, self.count = folder, prefix, index, count
        self.shards_in_use = shards_in_use
        self.lock = ForkSafeLock()  # so that threads don't all parse the indexes at once

    def name(self, shard: int) -> str:
        return filenames.data_shard(self.prefix, shard, self.count)

    @cached_property
    def listing(self) -> dict[str, bool]:
        return self.folder.listing() or {}

    @cached_property
    def _absent(self) -> str:
        """A clause that lists the missing shards, if there are several."""
        absent = [n for n in map(self.name, sorted(self.shards_in_use)) if n not in self.listing]
        if len(absent) < 2 or not self.listing:
            return ""
        return f" ({len(absent):,} of {self.count:,} are: {text.some(absent, 10)})"

    @cached_property
    def _misnamed(self) -> dict[int, str]:
        """The files that may be one of our shards under another name, keyed by their size."""

        def is_misnamed(name: str) -> bool:
            if match := filenames.DATA_SHARD.fullmatch(name):
                if match["prefix"] == self.prefix:
                    return int(match["count"]) != self.count
                return match["prefix"] + filenames.INDEX not in self.listing
            return ".data" in name or name.removesuffix(".ckpt") in (self.prefix, stem)

        stem = self.prefix.removesuffix(".ckpt")
        names = [name for name, is_folder in sorted(self.listing.items()) if not is_folder]
        names = list(filter(is_misnamed, names))[:_MAX_SIBLINGS]
        return {stat.size: name for name in reversed(names) if (stat := self.folder.stat(name))}

    @cached_property
    def ranges(self) -> dict[int, list[_Range]]:
        return _ranges_by_shard(self.index)

    @cached_property
    def siblings(self) -> dict[int, list[_Sibling]]:
        """For each shard, what the folder's other indexes expect of it.

        Indexes that are named after ours, such as `m.index.bak`, come first.
        """
        own = self.prefix + filenames.INDEX
        others = [name for name in self.listing if filenames.INDEX in name and name != own]
        others.sort(key=lambda name: (not name.startswith(own), name))
        found: dict[int, list[_Sibling]] = {}
        for name in others[:_MAX_SIBLINGS]:
            with contextlib.suppress(*_NO_USABLE_INDEX):
                for shard, ranges in _ranges_by_shard(self.folder.file(name)).items():
                    if sample := _sample(sorted(set(ranges) - set(self.ranges.get(shard, ())))):
                        size = ranges[-1].offset + ranges[-1].size
                        found.setdefault(shard, []).append(_Sibling(name, size, sample))
        return found

    def missing(self, shard: int, expected_size: int) -> str:
        problem = f"this data file is missing{self._absent}."
        if name := self._misnamed.get(expected_size):
            return (
                f"{problem} '{name}' lies beside the index and has the right size: "
                f"if it was renamed, rename it back to '{self.name(shard)}'."
            )
        if filenames.PART.fullmatch(self.prefix):
            return f"{problem} {filenames.where_a_merge_moves(self.prefix)}"
        return (
            f"{problem} The index holds only names and shapes: "
            "copy the data file beside it, under this name."
        )


class ShardDiagnosis:
    """Findings about one data file, each made once however many tensors fail."""

    def __init__(
        self, bundle: BundleDiagnosis, shard: int, file: Source, expected_size: int
    ) -> None:
        self._bundle, self._shard, self._file, self._expected = bundle, shard, file, expected_size
        with bundle.lock:
            self._ranges = bundle.ranges.get(shard, [])

    @cached_property
    def truncation(self) -> str:
        actual = self._file.size
        every = {r.tensor for r in self._ranges}
        hit = len({r.tensor for r in self._ranges if r.offset + r.size > actual})
        return (
            f"the file is truncated: it has {actual:,} bytes of the {self._expected:,} that the "
            f"index expects, which hits {hit:,} of its {text.count(len(every), 'tensor')}. "
            + (self._proven_cause or f"{damage.FETCH_AGAIN} {_RESCUE}")
        )

    @cached_property
    def _proven_cause(self) -> str | None:
        return self._line_ends() or self._sibling()

    def cause(self, offset: int, size: int) -> str:
        """Why the tensor in that range fails its checksum."""
        unknown = (
            "The file was damaged, or the index and the data come from different saves. "
            f"{damage.FETCH_AGAIN} {_RESCUE}"
        )
        return self._proven_cause or self._other_save or self._zero_fill(offset, size) or unknown

    @cached_property
    def _other_save(self) -> str | None:
        # Tensors of zeros are no evidence: the zeros may be damage, or optimizer slots that are the
        # same in every save.
        tried = [r for r in _sample(self._ranges) if self._is_nonzero(r)]
        failed = [r for r in tried if not self._matches(r)]
        failed = [r for r in failed if not self._zero_fill(r.offset, r.size)]
        if len(failed) >= 2 and 2 * len(failed) > len(tried):
            return (
                "Most tensors fail, so the index and the data probably come from different saves. "
                "Copy both again, from one save."
            )
        return None

    def _zero_fill(self, offset: int, size: int) -> str | None:
        cause = damage.zero_fill(self._file, offset, size)
        return cause and f"{cause} {_RESCUE}"

    def _line_ends(self) -> str | None:
        has_grown = self._file.size > self._expected
        return damage.added_carriage_returns(self._file) if has_grown else None

    def _sibling(self) -> str | None:
        """Look for another index in the folder that fits this data where ours doesn't."""
        with self._bundle.lock:
            siblings = self._bundle.siblings.get(self._shard, ())
        for name, size, sample in siblings:
            if size == self._file.size and all(map(self._matches, sample)):
                return (
                    f"The index and the data come from different saves: the data matches '{name}'. "
                    f"Copy that over '{self._bundle.prefix}{filenames.INDEX}', "
                    "or find this index's own data."
                )
        return None

    def _fits(self, r: _Range) -> bool:
        return r.offset + r.size <= self._file.size

    def _matches(self, r: _Range) -> bool:
        return self._fits(r) and self._file.checksum(r.offset, r.size, CRC32C) == r.crc

    def _is_nonzero(self, r: _Range) -> bool:
        return self._fits(r) and any(self._file[r.offset : r.offset + min(r.size, 1 << 16)])
