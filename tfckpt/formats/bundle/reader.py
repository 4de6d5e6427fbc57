"""Turn a bundle's index into pieces. All sizes are validated before a byte is served."""

from __future__ import annotations

import itertools
import math

from tfckpt import boxes, dtypes, naming, text
from tfckpt.checksum import unmask
from tfckpt.dtypes import STRING, VARIANT, DType, Shape
from tfckpt.formats import protos
from tfckpt.formats.bundle import varlen
from tfckpt.formats.bundle.diagnosis import Bundle
from tfckpt.formats.bundle.index import BIG, Index
from tfckpt.formats.bundle.shard import Shard
from tfckpt.messages import BundleEntryProto
from tfckpt.pieces import Pieces
from tfckpt.pieces.derived import byte_swapped
from tfckpt.pieces.joined import Joined, Part
from tfckpt.pieces.piece import Broken, Piece
from tfckpt.pieces.stored import Span, Stored
from tfckpt.storage.folder import Folder
from tfckpt.varint import Malformed


class Partitioned(Joined):
    """Partitioned in a bundle, so a copy keeps the parts whatever their dtype."""


def read(folder: Folder, prefix: str) -> Pieces:
    source = folder.file(prefix + naming.INDEX)
    index = Index(source)
    bundle = Bundle(folder, prefix, source, index.header.num_shards)
    reader = _Reader(bundle, index.header.endianness == BIG)
    for key, entry in index.entries():
        reader.add(key, entry)
    return reader.finish()


class _Reader:
    def __init__(self, bundle: Bundle, big_endian: bool) -> None:
        self._bundle, self._big_endian, self._file = bundle, big_endian, bundle.index.label
        self._shards: dict[int, Shard] = {}
        self._layouts: dict[tuple[int, bytes], tuple[DType, Shape, int]] = {}
        self._stored: list[tuple[int, int, int, bytes, Span]] = []  # sorts into data order
        self._sliced: dict[bytes, BundleEntryProto] = {}
        self._broken: dict[bytes, Piece] = {}

    def add(self, key: bytes, entry: BundleEntryProto) -> None:
        shape: Shape = ()
        try:
            dtype, shape, count = self._layout(entry)
            if dtype.kind == "unknown":
                self._broken[key] = protos.unknown_dtype(dtype, shape, self._file)
            elif entry.slices:
                self._sliced[key] = entry
            else:
                shard, offset, size = entry.shard_id, entry.offset, entry.size
                kind = Stored if dtype.itemsize else self._varying(dtype, count, size)
                if offset < 0 or (dtype.itemsize and size != count * dtype.itemsize):
                    raise Malformed(f"{size:,} bytes at {offset:,} don't fit its shape and dtype")
                source = self._shards.get(shard) or self._new_shard(shard)
                span = kind(dtype, shape, source, offset, size, unmask(entry.crc32c))
                self._stored.append((shard, offset, size, key, span))
        except Malformed as error:
            self._broken[key] = self._break(dtypes.by_number(entry.dtype), shape, error)

    def _layout(self, entry: BundleEntryProto) -> tuple[DType, Shape, int]:
        key = entry.dtype, entry.shape
        if (layout := self._layouts.get(key)) is None:
            shape = protos.decode_shape(entry.shape)
            layout = self._layouts[key] = dtypes.by_number(entry.dtype), shape, math.prod(shape)
        return layout

    def _varying(self, dtype: DType, count: int, size: int) -> type[Span]:
        if size < (count + 4 if dtype is STRING else 5 * count):
            raise Malformed(f"{size:,} bytes can't hold its {count:,} elements")
        if dtype is VARIANT:
            return varlen.Variant
        return varlen.BigEndianStrings if self._big_endian else varlen.Strings

    def _new_shard(self, number: int) -> Shard:
        if not 0 <= number < self._bundle.count:
            raise Malformed(f"it lies in shard {number:,} of {self._bundle.count:,}")
        self._bundle.shards_in_use.add(number)
        return self._shards.setdefault(number, Shard(self._bundle, number))

    def _break(self, dtype: DType, shape: Shape, problem: object) -> Piece:
        return Broken(dtype, shape, protos.inconsistent(problem, self._file))

    def finish(self) -> Pieces:
        pieces: dict[bytes, Piece] = {}
        self._stored.sort()
        end_of_all = (naming.MAX_SHARDS, 0, 0, b"", None)
        for this, following in itertools.pairwise([*self._stored, end_of_all]):
            shard, offset, size, key, span = this
            assert span
            pieces[key] = byte_swapped(span) if self._big_endian and span.dtype.itemsize else span
            if following[0] != shard:
                self._shards[shard].expected_size = offset + size
            elif offset + size > following[1]:
                # Shared bytes would let a small file claim any amount of memory.
                pieces[key] = self._break(span.dtype, span.shape, "its data overlaps another's")
        pieces |= self._broken
        if self._sliced:
            pieces = self._join_all(pieces)
        return {text.decode_name(key): piece for key, piece in pieces.items()}

    def _join_all(self, pieces: dict[bytes, Piece]) -> dict[bytes, Piece]:
        """Put each partitioned tensor in the place of its first slice, and hide the slices."""
        joined = {key: self._join(key, entry, pieces) for key, entry in self._sliced.items()}
        owners = {protos.slice_key_start(key): key for key in joined}
        result: dict[bytes, Piece] = {}
        for key, piece in pieces.items():
            owner = owners.get(protos.slice_key_start_of(key))
            result.setdefault(owner or key, joined[owner] if owner else piece)
        return result | joined

    def _join(self, key: bytes, entry: BundleEntryProto, pieces: dict[bytes, Piece]) -> Piece:
        dtype, shape, _ = self._layout(entry)
        parts: dict[bytes, Part] = {}
        try:
            protos.check_slice_count(len(entry.slices))
            for proto in entry.slices:
                extents, box = protos.decode_slice(proto, shape)
                slice_key = protos.slice_key(key, extents)
                if slice_key in parts:
                    raise Malformed("its slices overlap")
                if (piece := pieces.get(slice_key)) is None:
                    raise Malformed(f"its slices leave a gap: {list(box)} is not in the index")
                if piece.dtype is not dtype or piece.shape != boxes.shape_of(box):
                    raise Malformed(f"the entry of its slice {list(box)} doesn't fit that slice")
                parts[slice_key] = Part(extents, box, piece)
        except Malformed as error:
            return self._break(dtype, shape, error)
        return Partitioned(dtype, shape, list(parts.values()), self._file)
