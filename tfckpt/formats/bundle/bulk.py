"""Read and write an index's entries with NumPy, all at once. You need not read this for the format.

Protobuf takes microseconds for each entry, which is most of the time that a huge index takes. So
NumPy steps through all entries together, one field at a time, in the order that writers use.

The results are those of reader.py and writer.py, which get whatever is not a plain array of
numbers. If any entry is faulty, reader.py starts again and reports the fault.
"""

import collections
import functools
import itertools
import math
from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from tfckpt.errors import Malformed
from tfckpt.formats import protos, strings
from tfckpt.formats.base import Target
from tfckpt.formats.bundle.index import Index, parse_entry
from tfckpt.formats.bundle.shards import Shard
from tfckpt.formats.sstable import bulk as table_bulk
from tfckpt.lazy import dtypes
from tfckpt.lazy.array import ArraySpec, LazyArray, LazyArrays
from tfckpt.lazy.bulk import Columns, Group, split
from tfckpt.lazy.context import OpenOptions
from tfckpt.lazy.dtypes import Array, DType, Shape
from tfckpt.messages import BundleEntryProto, varint
from tfckpt.storage.staging import Output
from tfckpt.util import text
from tfckpt.util.crc import crc32c, mask, unmask

# The tags of an entry's fields. We call the first two fields, dtype and shape, the entry's "head".
# Many entries have the same head.
_DTYPE, _SHAPE, _SHARD, _OFFSET, _SIZE, _CRC = 0x08, 0x12, 0x18, 0x20, 0x28, 0x35
_MAX_POSITION = 2**61  # below this, an offset plus a size fits an int64


def read_entries(
    index: Index,
    shard: Callable[[int], Shard],
    opened: OpenOptions,
    make_array: Callable[[BundleEntryProto], LazyArray],
) -> tuple[LazyArrays, dict[bytes, BundleEntryProto]] | None:
    """The arrays that have data, and the entries that list slices. None if there is a fault."""
    try:
        names, heads, columns, partitioned = _decode(index)
        head_entries = [parse_entry(head) for head in heads]
        head_specs = [_spec(entry) for entry in head_entries]
    except Malformed:
        return None
    head_ids, numbers, offsets, sizes, crcs = columns
    if not names or not _are_in_place(numbers, offsets, sizes, index.header.num_shards):
        return None

    is_numeric = np.array([spec.dtype.itemsize > 0 for spec in head_specs])[head_ids]
    expected_sizes = np.array([spec.nbytes for spec in head_specs], np.int64)[head_ids]
    others = {}
    for row in np.flatnonzero(~is_numeric | (sizes != expected_sizes)).tolist():
        head_id, number, offset, size, crc = columns[:, row].tolist()
        entry = head_entries[head_id]
        entry.shard_id, entry.offset, entry.size, entry.crc32c = number, offset, size, crc
        others[row] = make_array(entry)
        if others[row].error:
            return None

    sources = {}
    for row in np.flatnonzero(np.diff(numbers, append=-1)).tolist():  # the last row of each shard
        source = sources[int(numbers[row])] = shard(int(numbers[row]))
        source.expected_size = int(offsets[row] + sizes[row])
    crcs[:] = unmask(crcs)
    specs = list(map(head_specs.__getitem__, head_ids.tolist()))
    return Columns(names, specs, sources, columns[1:], others, opened), partitioned


def _spec(head: BundleEntryProto) -> ArraySpec:
    dtype, shape = dtypes.by_number(head.dtype), protos.decode_shape(head.shape)
    return ArraySpec(dtype, shape, math.prod(shape) * dtype.itemsize)


def _are_in_place(numbers: Array, offsets: Array, sizes: Array, shard_count: int) -> bool:
    """Whether all data lies in shards that exist, with no overlap. The rows are sorted."""
    if numbers[0] < 0 or numbers[-1] >= shard_count:
        return False
    if any(column.min() < 0 or column.max() >= _MAX_POSITION for column in (offsets, sizes)):
        return False
    return not ((np.diff(numbers) == 0) & (np.diff(offsets) < sizes[:-1])).any()


class _Decoded(NamedTuple):
    names: list[str]  # of the entries that have data, in the order of that data
    heads: list[bytes]  # each distinct pair of dtype and shape, serialized
    columns: Array  # for each name: the position in `heads`, shard, offset, size and masked CRC
    partitioned: dict[bytes, BundleEntryProto]


def _decode(index: Index) -> _Decoded:
    names: list[str] = []
    head_ids: dict[bytes, int] = collections.defaultdict(itertools.count().__next__)
    partitioned: dict[bytes, BundleEntryProto] = {}
    of_blocks = [np.zeros((5, 0), np.int64)]
    for data, entries in _blocks(index):
        keys, heads, columns = _decode_block(data, entries, partitioned)
        columns[0] = np.fromiter(map(head_ids.__getitem__, heads), np.int64, len(heads))
        names += text.decode_names(keys)
        of_blocks.append(columns)
    columns = np.concatenate(of_blocks, axis=1)
    del of_blocks
    order = np.lexsort(columns[3:0:-1])  # by shard, offset and size
    if (order[1:] < order[:-1]).any():
        names, columns = list(map(names.__getitem__, order.tolist())), columns[:, order]
    return _Decoded(names, list(head_ids), columns, partitioned)


def _blocks(index: Index) -> Iterator[tuple[bytes, table_bulk.BlockEntries]]:
    """Each data block and its entries, without the header."""
    last_key = None
    for data in index.table.blocks():
        keys, starts, stops = table_bulk.entries(data)
        if not keys:
            continue
        if last_key is not None and keys[0] <= last_key:
            raise Malformed("its keys are duplicated or out of order")
        skip = 1 if last_key is None else 0
        yield data, (keys[skip:], starts[skip:], stops[skip:])
        last_key = keys[-1]


def _decode_block(
    data: bytes, entries: table_bulk.BlockEntries, partitioned: dict[bytes, BundleEntryProto]
) -> tuple[list[bytes], list[bytes], Array]:
    """The keys, heads and columns of the entries with data. The others go into `partitioned`."""
    keys, starts, stops = entries
    cursors = _Cursors(data, starts, stops)
    cursors.read_varint(_DTYPE)
    shape_sizes = cursors.read_varint(_SHAPE)
    cursors.at += shape_sizes
    heads = strings.cut(data, starts, np.minimum(cursors.at, stops) - starts).tolist()
    columns = np.empty((5, len(keys)), np.int64)
    columns[1:] = *map(cursors.read_varint, (_SHARD, _OFFSET, _SIZE)), cursors.read_fixed32(_CRC)

    # An entry that is not at its end by now has slices, or its fields in another order.
    has_data = np.ones(len(keys), bool)
    for i in np.flatnonzero(cursors.at != stops).tolist():
        entry = parse_entry(data[starts[i] : stops[i]])
        heads[i] = BundleEntryProto(dtype=entry.dtype, shape=entry.shape).SerializeToString()
        columns[1:, i] = entry.shard_id, entry.offset, entry.size, entry.crc32c
        if entry.slices:
            partitioned[keys[i]], has_data[i] = entry, False
    if has_data.all():
        return keys, heads, columns
    keys, heads = (list(itertools.compress(each, has_data)) for each in (keys, heads))
    return keys, heads, columns[:, has_data]


class _Cursors:
    """A position in each of many messages. A field that is not next in its message reads as 0."""

    def __init__(self, data: bytes, starts: Array, stops: Array) -> None:
        self._words = varint.words_of(data)
        self.at, self._stops = starts.copy(), stops

    def _peek(self, tag: int) -> tuple[Array, Array]:
        """Which messages have this field next, and for all, the eight bytes after the tag."""
        at = np.minimum(self.at, self._stops)
        return (self._words[at].astype(np.uint8) == tag) & (at < self._stops), self._words[at + 1]

    def read_varint(self, tag: int) -> Array:
        present, words = self._peek(tag)
        if not present.any():
            return np.zeros(len(present), np.int64)
        values, sizes = varint.decode_words(words)
        # We decode varints of up to eight bytes. For a longer one, move the cursor far past the
        # end, so that the caller hands that entry to protobuf.
        self.at += (1 + sizes) * present + (sizes > 8) * present * 2**40
        return values.view(np.int64) * present

    def read_fixed32(self, tag: int) -> Array:
        present, words = self._peek(tag)
        self.at += 5 * present
        return words.astype(np.uint32) * present


def write_shard(
    arrays: LazyArrays, target: Target, append: Callable[[LazyArrays, Output], dict[bytes, bytes]]
) -> tuple[list[Output], dict[bytes, bytes]] | None:
    """Write all arrays into one data file. Return it, and the serialized entries by key.

    Tiny arrays are written here, a `Group` at a time. `append` writes the others, and returns their
    entries. If a tensor is partitioned, nothing is written and the result is None.
    """
    parts = split(arrays)
    ungrouped = (part for part in parts if not isinstance(part, Group))
    if any(array.partitions for part in ungrouped for array in part.values()):
        return None
    out, entries = target.staging.create(), {}
    keys, heads, offsets, sizes, crcs = [], [], list[int](), list[int](), list[int]()
    for part in parts:
        if not isinstance(part, Group):
            entries.update(append(part, out))
            continue
        values = part.read(target.job)
        keys += text.encode_names(part.names)
        heads += [_encode_head(spec.dtype, spec.shape) for spec in part.specs]
        offsets += itertools.accumulate(map(len, values[:-1]), initial=out.size)
        sizes += map(len, values)
        crcs += map(crc32c, values, itertools.repeat(0))
        out.write(b"".join(values))
    out.close()
    columns = np.array([offsets, sizes, crcs], np.int64)
    entries.update(zip(keys, _encode(heads, *columns), strict=True))
    return [out], entries


@functools.lru_cache(maxsize=1024)
def _encode_head(dtype: DType, shape: Shape) -> bytes:
    head = BundleEntryProto(dtype=dtype.number, shape=protos.encode_shape(shape))
    return head.SerializeToString()


def _encode(heads: list[bytes], offsets: Array, sizes: Array, crcs: Array) -> list[bytes]:
    """Serialize entries of shard 0. As protobuf does, leave out the fields that are 0."""
    # Each entry gets a row with room for all of its fields, and a mask of the bytes that it uses.
    fields, masks = [], []
    for tag, values in (_OFFSET, offsets), (_SIZE, sizes):
        digits, is_used = varint.digits_of(values.astype(np.uint64))
        fields.append(np.insert(digits, 0, tag, axis=1))
        masks.append(np.insert(is_used, 0, True, axis=1) & (values != 0)[:, None])
    stored_crcs = mask(crcs).astype("<u4")
    fields.append(np.insert(stored_crcs.view(np.uint8).reshape(-1, 4), 0, _CRC, axis=1))
    masks.append(np.repeat((stored_crcs != 0)[:, None], 5, axis=1))

    is_used = np.hstack(masks)
    data, stops = np.hstack(fields)[is_used].tobytes(), is_used.sum(axis=1).cumsum().tolist()
    return [head + data[a:b] for head, a, b in zip(heads, [0, *stops], stops, strict=False)]
