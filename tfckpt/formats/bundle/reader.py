"""Turn a bundle's index into arrays. Every size and offset is checked first."""

import copy
import itertools
import math
import operator
from collections.abc import Iterable
from typing import NamedTuple

from tfckpt.errors import Malformed
from tfckpt.formats import filenames, protos
from tfckpt.formats.bundle import varlen
from tfckpt.formats.bundle.diagnosis import Bundle
from tfckpt.formats.bundle.entries import Row
from tfckpt.formats.bundle.index import BIG, Index
from tfckpt.formats.bundle.shard import Shard
from tfckpt.formats.slices import (
    check_slice_count,
    decode_slice,
    slice_key,
    slice_key_start,
    slice_key_start_of,
)
from tfckpt.lazy import boxes, dtypes
from tfckpt.lazy.array import LazyArray, LazyArrays, Partition, UnreadableArray, unknown_dtype
from tfckpt.lazy.derived import byte_swapped
from tfckpt.lazy.dtypes import STRING, VARIANT, DType, Shape
from tfckpt.lazy.partitioned import PartitionedArray
from tfckpt.lazy.ranges import ByteRange, OpenOptions
from tfckpt.lazy.stored import RangeArray, StoredArray
from tfckpt.messages import BundleEntryProto
from tfckpt.messages.parsing import parse
from tfckpt.storage.folder import Folder
from tfckpt.util import text


def read(folder: Folder, prefix: str, opened: OpenOptions) -> LazyArrays:
    source = folder.file(prefix + filenames.INDEX)
    index = Index(source)
    rows, sliced = index.entries()
    reader = _Reader(Bundle(folder, prefix, source, index.header.num_shards), index)
    arrays = reader.stored(rows, opened)
    return reader.joined(sliced, arrays) if sliced else arrays


class _Layout(NamedTuple):
    dtype: DType
    shape: Shape
    kind: type[RangeArray]
    least: int  # the range of sizes that its data may have
    most: int
    unreadable: LazyArray | None = None


class _Reader:
    def __init__(self, bundle: Bundle, index: Index) -> None:
        self._bundle, self._file = bundle, bundle.index.label
        self._big_endian = index.header.endianness == BIG

    def _layout(self, entry: BundleEntryProto) -> _Layout:
        dtype = dtypes.by_number(entry.dtype)
        try:
            shape = protos.decode_shape(entry.shape)
        except Malformed as error:
            return _Layout(dtype, (), StoredArray, 1, 0, self._unreadable(dtype, (), error))
        count = math.prod(shape)
        if dtype.itemsize:
            size = count * dtype.itemsize
            return _Layout(dtype, shape, StoredArray, size, size)
        if dtype is STRING:
            kind = varlen.BigEndianStringArray if self._big_endian else varlen.StringArray
            return _Layout(dtype, shape, kind, count + 4, 2**63)
        if dtype is VARIANT:
            return _Layout(dtype, shape, varlen.VariantArray, 5 * count, 2**63)
        return _Layout(dtype, shape, StoredArray, 1, 0, unknown_dtype(dtype, shape, self._file))

    def stored(self, rows: Iterable[Row], opened: OpenOptions) -> LazyArrays:
        """An array for each entry with data. This loop sets the speed of a large index."""

        layouts: dict[bytes, tuple[DType, Shape, type[RangeArray], int, int, LazyArray | None]] = {}
        arrays: dict[str, LazyArray] = {}
        for number, in_shard in itertools.groupby(rows, operator.itemgetter(2)):
            shard, last, end = Shard(self._bundle, number), "", 0
            exists = 0 <= number < self._bundle.count
            for key, layout, _, offset, size, crc in in_shard:
                name = key.decode("utf-8", "surrogateescape")
                if layout not in layouts:  # as a plain tuple, which unpacks faster
                    layouts[layout] = (*self._layout(parse(BundleEntryProto, layout)),)
                dtype, shape, kind, least, most, unreadable = layouts[layout]
                if not least <= size <= most or offset < 0 or not exists:
                    problem = f"{size:,} bytes at {offset:,} don't fit its shape and dtype"
                    if not exists:
                        problem = f"it lies in shard {number:,} of {self._bundle.count:,}"
                    arrays[name] = copy.copy(unreadable) or self._unreadable(dtype, shape, problem)
                    continue
                if offset < end:  # shared bytes would let a small file claim any amount of memory
                    other = arrays[last]
                    arrays[last] = self._unreadable(
                        other.dtype, other.shape, "its data overlaps another's"
                    )
                arrays[name] = kind(dtype, shape, ByteRange(shard, offset, size, crc, opened))
                last, end = name, offset + size
            shard.expected_size = end
            self._bundle.shards_in_use |= {number} if exists else set()
        if self._big_endian:
            return {
                name: byte_swapped(p) if isinstance(p, StoredArray) else p
                for name, p in arrays.items()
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
        dtype, shape, *_, unreadable = self._layout(entry)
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
