"""Read a bundle: parse each entry of the index, check it, and make its array.

An array only notes the range of bytes in which its data lies. That range is read, and its CRC is
checked, when the values are asked for. A faulty entry gives an array that raises when it is read,
so that the other tensors stay readable.
"""

import functools
import math

from tfckpt.errors import Malformed
from tfckpt.formats import filenames, protos
from tfckpt.formats.bundle import varlen
from tfckpt.formats.bundle.index import BIG_ENDIAN, Index
from tfckpt.formats.bundle.shards import Shards
from tfckpt.lazy import boxes, dtypes
from tfckpt.lazy.array import (
    LazyArray,
    LazyArrays,
    Partition,
    StoredArray,
    UnreadableArray,
    byte_swapped,
    needs_bulk,
    unknown_dtype,
)
from tfckpt.lazy.context import ByteRange, OpenOptions
from tfckpt.lazy.dtypes import STRING, VARIANT, DType, Shape
from tfckpt.lazy.partitioned import PartitionedArray
from tfckpt.messages import BundleEntryProto
from tfckpt.storage.folder import Folder
from tfckpt.util import text
from tfckpt.util.crc import unmask

EntriesByKey = dict[bytes, BundleEntryProto]


def read(folder: Folder, prefix: str, opened: OpenOptions) -> LazyArrays:
    file = folder.file(prefix + filenames.INDEX)
    index = Index(file)
    shards = Shards(folder, prefix, file, index.header.num_shards)
    reader = _Reader(index, shards, opened)
    arrays, partitioned = reader.read_in_bulk() or reader.read_entries()
    return reader.join_slices(arrays, partitioned)


class _Reader:
    def __init__(self, index: Index, shards: Shards, opened: OpenOptions) -> None:
        self._index, self._opened = index, opened
        self._shard = functools.cache(shards.shard)  # one object for each data file
        self._shard_count = index.header.num_shards
        self._label = index.file.label
        self._big_endian = index.header.endianness == BIG_ENDIAN

    def read_entries(self) -> tuple[LazyArrays, EntriesByKey]:
        """An array for each entry that has data, and the entries of the partitioned tensors."""
        partitioned, with_data = {}, []
        for key, entry in self._index.entries().items():
            if entry.slices:
                partitioned[key] = entry
            else:
                with_data.append((text.decode_name(key), entry))
        # Into the order of the data. An empty tensor has the same offset as the tensor after it.
        with_data.sort(key=lambda item: (item[1].shard_id, item[1].offset, item[1].size))
        arrays = {name: self.array(entry) for name, entry in with_data}
        self._check_neighbours(with_data, arrays)
        return arrays, partitioned

    def array(self, entry: BundleEntryProto) -> LazyArray:
        """The array of an entry that has data."""
        dtype = dtypes.by_number(entry.dtype)
        shape: Shape = ()
        try:
            shape = protos.decode_shape(entry.shape)
            if dtype.kind == "unknown":
                return unknown_dtype(dtype, shape, self._label)
            data = self._data(entry, dtype, shape)
        except Malformed as error:
            return self._unreadable(dtype, shape, error)

        if dtype is STRING:
            return varlen.StringArray(shape, data, "big" if self._big_endian else "little")
        if dtype is VARIANT:
            return varlen.VariantArray(dtype, shape, data)
        array = StoredArray(dtype, shape, data)
        return byte_swapped(array) if self._big_endian else array

    def _data(self, entry: BundleEntryProto, dtype: DType, shape: Shape) -> ByteRange:
        """The bytes that an entry points at, and their CRC."""
        shard, offset, size = entry.shard_id, entry.offset, entry.size
        if not 0 <= shard < self._shard_count:
            raise Malformed(f"it lies in shard {shard:,} of {self._shard_count:,}")
        if dtype is STRING or dtype is VARIANT:
            size_fits = size >= varlen.least_size(dtype, shape)
        else:
            size_fits = size == math.prod(shape) * dtype.itemsize
        if offset < 0 or not size_fits:
            raise Malformed(f"{size:,} bytes at {offset:,} don't fit its shape and dtype")
        return ByteRange(self._shard(shard), offset, size, unmask(entry.crc32c), self._opened)

    def _check_neighbours(
        self, in_order: list[tuple[str, BundleEntryProto]], arrays: dict[str, LazyArray]
    ) -> None:
        """Refuse an array whose data reaches into the next, and note where each shard ends."""
        previous, end = "", (0, 0)  # the last valid entry, and the shard and offset of its end
        for name, entry in in_order:
            if arrays[name].error:
                continue
            # Shared bytes would let a small file claim any amount of memory.
            if (entry.shard_id, entry.offset) < end:
                dtype, shape = arrays[previous].dtype, arrays[previous].shape
                arrays[previous] = self._unreadable(dtype, shape, "its data overlaps another's")
            previous, end = name, (entry.shard_id, entry.offset + entry.size)
            self._shard(entry.shard_id).expected_size = entry.offset + entry.size

    def join_slices(self, arrays: LazyArrays, partitioned: EntriesByKey) -> LazyArrays:
        """Put each partitioned tensor in the place of its first slice, and hide the slices."""
        if not partitioned:
            return arrays
        wholes, owners = {}, {}
        for key, entry in partitioned.items():
            name = text.decode_name(key)
            wholes[name] = self._partitioned_array(key, entry, arrays)
            owners[protos.slice_key_start(key)] = name

        joined: dict[str, LazyArray] = {}
        for name, array in arrays.items():
            if owner := owners.get(protos.slice_key_start_of(text.encode_name(name))):
                joined[owner] = wholes[owner]
            else:
                joined[name] = array
        return joined | wholes  # adds the tensors whose slices are all missing

    def _partitioned_array(
        self, key: bytes, entry: BundleEntryProto, arrays: LazyArrays
    ) -> LazyArray:
        """The array of an entry that lists slices. Those are among `arrays`, by their keys."""
        dtype = dtypes.by_number(entry.dtype)
        shape: Shape = ()
        partitions: dict[bytes, Partition] = {}
        try:
            shape = protos.decode_shape(entry.shape)
            if dtype.kind == "unknown":
                return unknown_dtype(dtype, shape, self._label)
            protos.check_slice_count(len(entry.slices))
            for listed in entry.slices:
                extents, box = protos.decode_slice(listed, shape)
                slice_key = protos.slice_key(key, extents)
                if slice_key in partitions:
                    raise Malformed("its slices overlap")
                array = arrays.get(text.decode_name(slice_key))
                if array is None:
                    raise Malformed(f"its slices leave a gap: {list(box)} is not in the index")
                if array.dtype is not dtype or array.shape != boxes.shape_of(box):
                    raise Malformed(f"the entry of its slice {list(box)} doesn't fit that slice")
                partitions[slice_key] = Partition(extents, box, array, in_bundle=True)
        except Malformed as error:
            return self._unreadable(dtype, shape, error)
        return PartitionedArray(dtype, shape, list(partitions.values()), self._label)

    def _unreadable(self, dtype: DType, shape: Shape, problem: object) -> LazyArray:
        return UnreadableArray(dtype, shape, protos.inconsistent(problem, self._label))

    def read_in_bulk(self) -> tuple[LazyArrays, EntriesByKey] | None:
        """What `read_entries` gives, but faster. None unless the index is large and faultless."""
        if self._big_endian or not needs_bulk(self._index.estimate_length()):
            return None
        from tfckpt.formats.bundle import bulk

        return bulk.read_entries(self._index, self._shard, self._opened, self.array)
