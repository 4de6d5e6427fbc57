"""Decode and encode thousands of an index's entries at once.

Protobuf takes microseconds for each, which is most of the time that a large index takes to open.
So NumPy steps through all of them together, one field at a time, in the order that writers use.
The few that are not at their end by then, such as those with slices, go to protobuf.
"""

import collections
import functools
import itertools
from collections.abc import Iterable, Iterator
from itertools import compress
from typing import Any, NamedTuple

import numpy as np

from tfckpt.errors import Malformed
from tfckpt.formats import strings
from tfckpt.formats.protos import encode_shape
from tfckpt.formats.sstable import block
from tfckpt.lazy.dtypes import Array, DType, Shape
from tfckpt.messages import BundleEntryProto, varint
from tfckpt.messages.parsing import parse
from tfckpt.util import text
from tfckpt.util.crc import mask, unmask

_DTYPE, _SHAPE, _SHARD, _OFFSET, _SIZE, _CRC = 0x08, 0x12, 0x18, 0x20, 0x28, 0x35  # tags
_MAX_SIZE = 16 << 20  # ample for the most slices that a tensor may have


class Entries(NamedTuple):
    """The entries that have data, in the order of that data, and those that list slices."""

    names: list[str]
    layouts: list[bytes]  # each distinct entry that has only a dtype and a shape
    columns: Array  # five: the place in `layouts`, shard, offset, size and CRC
    sliced: dict[bytes, BundleEntryProto]

    @property
    def rows(self) -> Iterator[tuple[Any, ...]]:
        """The key, layout, shard, offset, size and CRC of each."""
        for name, (layout, *place) in zip(self.names, self.columns.T.tolist(), strict=True):
            yield (text.encode_name(name), self.layouts[layout], *place)


class _Cursors:
    """A position in each of many messages."""

    def __init__(self, data: bytes, starts: Array, stops: Array) -> None:
        self._words = varint.words_of(data)
        self.at, self._stops = starts.copy(), stops

    def _enter(self, tag: int) -> tuple[Array, Array]:
        """Which messages have this field next, and for all, the eight bytes after the tag."""
        at = np.minimum(self.at, self._stops)
        return (self._words[at].astype(np.uint8) == tag) & (at < self._stops), self._words[at + 1]

    def number(self, tag: int) -> Array:
        present, words = self._enter(tag)
        if not present.any():
            return np.zeros(len(present), np.int64)
        values, sizes = varint.decode_words(words)
        # A number of over eight bytes sends the cursor far away, so protobuf gets that entry.
        self.at += (1 + sizes) * present + (sizes > 8) * present * 2**40
        return values.view(np.int64) * present

    def fixed32(self, tag: int) -> Array:
        present, words = self._enter(tag)
        self.at += 5 * present
        return words.astype(np.uint32) * present


def decode(blocks: Iterable[tuple[bytes, block.Entries]]) -> Entries:
    """Each value in these blocks of a table is a BundleEntryProto."""
    names: list[str] = []
    layout_ids: dict[bytes, int] = collections.defaultdict(itertools.count().__next__)
    parts, sliced = [np.zeros((5, 0), np.int64)], dict[bytes, BundleEntryProto]()
    for data, found in blocks:
        keys, layouts, columns = _decode_block(data, found, sliced)
        columns[0] = np.fromiter(map(layout_ids.__getitem__, layouts), np.int64, len(layouts))
        names += text.decode_names(keys)
        parts.append(columns)
    columns = np.concatenate(parts, axis=1)
    del parts
    order = np.lexsort(columns[3:0:-1])  # by size too: an empty tensor shares the next one's offset
    if (order[1:] < order[:-1]).any():
        names, columns = list(map(names.__getitem__, order.tolist())), columns[:, order]
    return Entries(names, list(layout_ids), columns, sliced)


def _decode_block(
    data: bytes, found: block.Entries, sliced: dict[bytes, BundleEntryProto]
) -> tuple[list[bytes], list[bytes], Array]:
    """The keys, layouts and columns of the entries with data. The others go into `sliced`."""
    keys, starts, stops = (
        found.keys,
        *(np.asarray(each, np.int64) for each in found[1:]),
    )
    if (largest := (stops - starts).max(initial=0)) > _MAX_SIZE:
        raise Malformed(f"an entry takes {largest:,} bytes")
    cursors = _Cursors(data, starts, stops)
    cursors.number(_DTYPE)
    shape_sizes = cursors.number(_SHAPE)
    cursors.at += shape_sizes
    layouts = strings.cut(data, starts, np.minimum(cursors.at, stops) - starts).tolist()
    columns = np.empty((5, len(keys)), np.int64)
    columns[1:] = *map(cursors.number, (_SHARD, _OFFSET, _SIZE)), cursors.fixed32(_CRC)

    has_data = np.ones(len(keys), bool)
    for i in np.flatnonzero(cursors.at != stops).tolist():
        entry = parse(BundleEntryProto, data[starts[i] : stops[i]])
        layouts[i] = BundleEntryProto(dtype=entry.dtype, shape=entry.shape).SerializeToString()
        columns[1:, i] = entry.shard_id, entry.offset, entry.size, entry.crc32c
        if entry.slices:
            sliced[keys[i]], has_data[i] = entry, False
    columns[4] = unmask(columns[4])
    if has_data.all():
        return keys, layouts, columns
    return [*compress(keys, has_data)], [*compress(layouts, has_data)], columns[:, has_data]


@functools.lru_cache(maxsize=1024)
def encode_layout(dtype: DType, shape: Shape) -> bytes:
    return BundleEntryProto(dtype=dtype.number, shape=encode_shape(shape)).SerializeToString()


def encode(
    layouts: list[bytes], shard: int, offsets: Array, sizes: Array, crcs: Array
) -> list[bytes]:
    """The entries of tensors in one shard. As protobuf does, it leaves out fields that are 0."""
    digits, used = [], []
    for tag, values in (_SHARD, np.full(len(sizes), shard)), (_OFFSET, offsets), (_SIZE, sizes):
        field, is_used = varint.digits_of(values.astype(np.uint64))
        digits.append(np.insert(field, 0, tag, axis=1))
        used.append(np.insert(is_used, 0, True, axis=1) & (values != 0)[:, None])
    masked = mask(crcs).astype("<u4")
    digits.append(np.insert(masked.view(np.uint8).reshape(-1, 4), 0, _CRC, axis=1))
    used.append(np.repeat((masked != 0)[:, None], 5, axis=1))
    keep = np.hstack(used)
    data, stops = np.hstack(digits)[keep].tobytes(), keep.sum(axis=1).cumsum().tolist()
    return [head + data[a:b] for head, a, b in zip(layouts, [0, *stops], stops, strict=False)]
