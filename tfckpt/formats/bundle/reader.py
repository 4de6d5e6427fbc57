"""Turn a bundle's index into arrays. Every size and offset is checked first."""

import copy
import math
from typing import NamedTuple

import numpy as np

from tfckpt.errors import Malformed
from tfckpt.formats import filenames, protos
from tfckpt.formats.bundle import varlen
from tfckpt.formats.bundle.diagnosis import Bundle
from tfckpt.formats.bundle.entries import Entries
from tfckpt.formats.bundle.index import BIG, Index
from tfckpt.formats.bundle.shard import Shard
from tfckpt.formats.protos import (
    check_slice_count,
    decode_slice,
    slice_key,
    slice_key_start,
    slice_key_start_of,
)
from tfckpt.lazy import boxes, dtypes
from tfckpt.lazy.array import (
    ArraySpec,
    LazyArray,
    LazyArrays,
    Partition,
    RangeArray,
    StoredArray,
    UnreadableArray,
    byte_swapped,
    unknown_dtype,
)
from tfckpt.lazy.columns import Columns
from tfckpt.lazy.context import ByteRange, OpenOptions
from tfckpt.lazy.dtypes import STRING, VARIANT, DType, Shape
from tfckpt.lazy.partitioned import PartitionedArray
from tfckpt.messages import BundleEntryProto
from tfckpt.messages.parsing import parse
from tfckpt.storage.folder import Folder
from tfckpt.util import text

_ANY_SIZE = 2**63 - 1


def read(folder: Folder, prefix: str, opened: OpenOptions) -> LazyArrays:
    source = folder.file(prefix + filenames.INDEX)
    index = Index(source)
    entries = index.entries()
    reader = _Reader(Bundle(folder, prefix, source, index.header.num_shards), index)
    arrays = reader.stored(entries, opened)
    return reader.joined(entries.sliced, arrays) if entries.sliced else arrays


class _Kind(NamedTuple):
    """What entries with the same dtype and shape have in common."""

    dtype: DType
    shape: Shape
    array: type[RangeArray]
    least: int  # the range of sizes that its data may have
    most: int
    unreadable: LazyArray | None = None


class _Reader:
    def __init__(self, bundle: Bundle, index: Index) -> None:
        self._bundle, self._file = bundle, bundle.index.label
        self._big_endian = index.header.endianness == BIG

    def _kind(self, entry: BundleEntryProto) -> _Kind:
        dtype = dtypes.by_number(entry.dtype)
        try:
            shape = protos.decode_shape(entry.shape)
        except Malformed as error:
            return _Kind(dtype, (), StoredArray, 1, 0, self._unreadable(dtype, (), error))
        count = math.prod(shape)
        if dtype.itemsize:
            size = count * dtype.itemsize
            return _Kind(dtype, shape, StoredArray, size, size)
        if dtype is STRING:
            kind = varlen.BigEndianStringArray if self._big_endian else varlen.StringArray
            return _Kind(dtype, shape, kind, count + 4, _ANY_SIZE)
        if dtype is VARIANT:
            return _Kind(dtype, shape, varlen.VariantArray, 5 * count, _ANY_SIZE)
        return _Kind(dtype, shape, StoredArray, 1, 0, unknown_dtype(dtype, shape, self._file))

    def stored(self, entries: Entries, opened: OpenOptions) -> LazyArrays:
        """The entries with data. Only those that are not plain numbers get an array now."""
        kinds = [self._kind(parse(BundleEntryProto, layout)) for layout in entries.layouts]
        ids, numbers, offsets, sizes, _ = entries.columns
        facts = [
            (min(k.least, _ANY_SIZE), min(k.most, _ANY_SIZE), k.array is StoredArray) for k in kinds
        ]
        least, most, is_plain = np.array(facts, np.int64).reshape(-1, 3).T[:, ids]
        exists = (numbers >= 0) & (numbers < self._bundle.count)
        fits = exists & (offsets >= 0) & (least <= sizes) & (sizes <= most)
        self._bundle.shards_in_use = set(
            numbers[exists & (np.diff(numbers, prepend=-1) != 0)].tolist()
        )
        shards = {number: Shard(self._bundle, number) for number in self._bundle.shards_in_use}

        rows = np.flatnonzero(fits)
        is_last = np.diff(numbers[rows], append=-1) != 0
        for row in rows[is_last].tolist():
            shards[int(numbers[row])].expected_size = int(offsets[row]) + int(sizes[row])
        # Shared bytes would let a small file claim any amount of memory.
        overlapping = rows[:-1][~is_last[:-1] & (np.diff(offsets[rows]) < sizes[rows[:-1]])]

        others: dict[int, LazyArray] = {}
        is_huge = (offsets | sizes) >= 2**61  # its end might not fit a column
        for row in np.flatnonzero(~fits | (is_plain == 0) | is_huge).tolist():
            layout, number, offset, size, crc = entries.columns[:, row].tolist()
            dtype, shape, array, _, _, unreadable = kinds[layout]
            if fits[row]:
                others[row] = array(
                    dtype, shape, ByteRange(shards[number], offset, size, crc, opened)
                )
                continue
            problem = f"{size:,} bytes at {offset:,} don't fit its shape and dtype"
            if not exists[row]:
                problem = f"it lies in shard {number:,} of {self._bundle.count:,}"
            others[row] = copy.copy(unreadable) or self._unreadable(dtype, shape, problem)
        for row in overlapping.tolist():
            dtype, shape, *_ = kinds[ids[row]]
            others[row] = self._unreadable(dtype, shape, "its data overlaps another's")

        shared = [ArraySpec(kind.dtype, kind.shape, kind.least) for kind in kinds]
        specs = list(map(shared.__getitem__, ids.tolist()))
        arrays = Columns(entries.names, specs, shards, entries.columns[1:], others, opened)
        if self._big_endian:
            return {
                n: byte_swapped(a) if isinstance(a, StoredArray) else a for n, a in arrays.items()
            }
        return arrays

    def _unreadable(self, dtype: DType, shape: Shape, problem: object) -> LazyArray:
        return UnreadableArray(dtype, shape, protos.inconsistent(problem, self._file))

    def joined(self, sliced: dict[bytes, BundleEntryProto], arrays: LazyArrays) -> LazyArrays:
        """Put each partitioned tensor in the place of its first slice, and hide the slices."""
        wholes = {text.decode_name(k): self._join(k, entry, arrays) for k, entry in sliced.items()}
        owners = {slice_key_start(key): text.decode_name(key) for key in sliced}
        result: dict[str, LazyArray] = {}
        for name, array in arrays.items():
            owner = owners.get(slice_key_start_of(text.encode_name(name)))
            result.setdefault(owner or name, wholes[owner] if owner else array)
        return result | wholes

    def _join(self, key: bytes, entry: BundleEntryProto, arrays: LazyArrays) -> LazyArray:
        dtype, shape, *_, unreadable = self._kind(entry)
        if unreadable:
            return unreadable
        parts: dict[bytes, Partition] = {}
        try:
            check_slice_count(len(entry.slices))
            for proto in entry.slices:
                extents, box = decode_slice(proto, shape)
                part_key = slice_key(key, extents)
                if part_key in parts:
                    raise Malformed("its slices overlap")
                if (array := arrays.get(text.decode_name(part_key))) is None:
                    raise Malformed(f"its slices leave a gap: {list(box)} is not in the index")
                if array.dtype is not dtype or array.shape != boxes.shape_of(box):
                    raise Malformed(f"the entry of its slice {list(box)} doesn't fit that slice")
                parts[part_key] = Partition(extents, box, array, in_bundle=True)
        except Malformed as error:
            return self._unreadable(dtype, shape, error)
        return PartitionedArray(dtype, shape, list(parts.values()), self._file)
