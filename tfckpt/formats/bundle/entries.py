"""Decode all the entries of an index at once.

Protobuf takes microseconds for each, which is most of the time that a large index takes to open.
So NumPy steps through all of them together, one field at a time, in the order that writers use.
The few that are not at their end by then, such as those with slices, go to protobuf.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from tfckpt.errors import Malformed
from tfckpt.lazy.dtypes import Array
from tfckpt.messages import BundleEntryProto, varint
from tfckpt.messages.parsing import parse
from tfckpt.util.crc import unmask

_DTYPE, _SHAPE, _SHARD, _OFFSET, _SIZE, _CRC = 0x08, 0x12, 0x18, 0x20, 0x28, 0x35  # tags
_MAX_SIZE = 16 << 20  # ample for the most slices that a tensor may have

# Key, layout, shard, offset, size and CRC. A layout is an entry with only its dtype and shape.
Row = tuple[bytes, bytes, int, int, int, int]


class Entries(NamedTuple):
    rows: Iterator[Row]  # in the order of their data
    sliced: dict[bytes, BundleEntryProto]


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


def decode(data: bytes, keys: list[bytes], starts: Array, stops: Array) -> Entries:
    """`data[start:stop]` is the BundleEntryProto of each key."""
    if (largest := (stops - starts).max(initial=0)) > _MAX_SIZE:
        raise Malformed(f"an entry takes {largest:,} bytes")
    cursors = _Cursors(data, starts, stops)
    cursors.number(_DTYPE)
    shape_sizes = cursors.number(_SHAPE)
    cursors.at += shape_sizes
    layouts = [
        data[a:b]
        for a, b in zip(starts.tolist(), np.minimum(cursors.at, stops).tolist(), strict=True)
    ]
    shards, offsets, sizes = map(cursors.number, (_SHARD, _OFFSET, _SIZE))
    crcs = cursors.fixed32(_CRC).astype(np.int64)

    sliced, has_data = {}, np.ones(len(keys), bool)
    for i in np.flatnonzero(cursors.at != stops).tolist():
        entry = parse(BundleEntryProto, data[starts[i] : stops[i]])
        layouts[i] = BundleEntryProto(dtype=entry.dtype, shape=entry.shape).SerializeToString()
        shards[i], offsets[i] = entry.shard_id, entry.offset
        sizes[i], crcs[i] = entry.size, entry.crc32c
        if entry.slices:
            sliced[keys[i]], has_data[i] = entry, False

    order = np.lexsort((sizes, offsets, shards))  # an empty tensor shares its successor's offset
    order = order[has_data[order]]
    texts = (map(column.__getitem__, order.tolist()) for column in (keys, layouts))
    numbers = (column[order].tolist() for column in (shards, offsets, sizes, unmask(crcs)))
    return Entries(zip(*texts, *numbers, strict=True), sliced)
