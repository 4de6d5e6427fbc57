"""Turn the metadata of V1 files into arrays. A slice's block is read when its values are."""

from __future__ import annotations

import math
from typing import Any

from tfckpt.errors import (
    CheckpointError,
    CorruptCheckpointError,
    InvalidError,
    Malformed,
    MissingShardError,
    NotFoundError,
    ReplacedError,
)
from tfckpt.formats import filenames, protos
from tfckpt.formats.protos import WHOLE_AXIS, check_slice_count, decode_slice, slice_key
from tfckpt.formats.sstable import TRAILER_SIZE
from tfckpt.formats.sstable.reader import MAX_SNAPPY_RATIO, Block, Table, foreign_table
from tfckpt.formats.v1 import FIELDS, values
from tfckpt.lazy import boxes, dtypes
from tfckpt.lazy.array import LazyArray, LazyArrays, Partition, UnreadableArray, unknown_dtype
from tfckpt.lazy.boxes import Box, Extents
from tfckpt.lazy.context import ByteRange, OpenOptions, ReadContext, ReadOptions
from tfckpt.lazy.dtypes import Array, DType, Shape
from tfckpt.lazy.partitioned import PartitionedArray
from tfckpt.messages import SavedSliceMeta, SavedTensorSliceMeta, SavedTensorSlices
from tfckpt.messages.parsing import parse
from tfckpt.storage.folder import Folder
from tfckpt.storage.source import Source, Window
from tfckpt.util import text
from tfckpt.util.locks import cached_property


def read(folder: Folder, name: str, opened: OpenOptions) -> LazyArrays:
    return _merge_shards(
        [(file, file.meta()) for file in _open_all(folder, name, opened)], folder.label(name)
    )


def read_intact_shards(folder: Folder, name: str) -> tuple[LazyArrays, list[CheckpointError]]:
    """The tensors of the shards that open, and why the others don't. Each shard stands alone."""
    shards, failures = [], list[CheckpointError]()
    for each in filenames.v1_files(name):
        try:
            file = _File(folder.file(each), OpenOptions())
            shards.append((file, file.meta()))
        except ReplacedError:  # a copy may be under way, so the shard is not lost
            raise
        except (NotFoundError, CorruptCheckpointError) as error:
            failures.append(error)
    return _merge_shards(shards, folder.label(name)), failures


def _merge_shards(shards: list[tuple[_File, SavedTensorSliceMeta]], label: str) -> LazyArrays:
    listed: dict[bytes, list[tuple[_File, SavedSliceMeta]]] = {}
    for file, meta in shards:
        for tensor in sorted(meta.tensor, key=lambda tensor: tensor.name):
            listed.setdefault(tensor.name, []).append((file, tensor))
    return {text.decode_name(key): _tensor(key, found, label) for key, found in listed.items()}


def _open_all(folder: Folder, name: str, opened: OpenOptions) -> list[_File]:
    names = filenames.v1_files(name)
    try:
        return [_File(folder.file(each), opened) for each in names]
    except NotFoundError as error:
        present = folder.listing()
        absent = [n for n in names if n not in present] if present else [error.file or name]
        raise MissingShardError(
            f"{len(absent):,} of its {text.count(len(names), 'shard')} missing: "
            f"{text.some(absent, 10)}. Copy every shard into the folder.",
            folder.label(name),
        ) from None


def _tensor(name: bytes, found: list[tuple[_File, SavedSliceMeta]], label: str) -> LazyArray:
    first = found[0][1]
    dtype = dtypes.by_number(first.type)
    shape: Shape = ()
    parts: dict[Extents, Partition] = {}
    try:
        shape = protos.decode_shape(first.shape)
        if dtype.name not in FIELDS:
            return unknown_dtype(dtype, shape, label)
        for file, meta in found:
            same_shape = meta.shape == first.shape or protos.decode_shape(meta.shape) == shape
            if meta.type != first.type or not same_shape:
                raise Malformed("its shards disagree on its dtype or shape")
            check_slice_count(len(parts) + len(meta.slice))
            for proto in meta.slice:
                extents, box = decode_slice(proto, shape)
                if extents in parts:
                    raise Malformed("its slices overlap")
                array = _Slice(dtype, boxes.shape_of(box), file, name, extents)
                parts[extents] = Partition(extents, box, array)
    except Malformed as error:
        return UnreadableArray(dtype, shape, protos.inconsistent(error, label))
    if list(parts) == [(WHOLE_AXIS,) * len(shape)]:
        return next(iter(parts.values())).array
    return PartitionedArray(dtype, shape, list(parts.values()), label)


class _File:
    def __init__(self, source: Source, opened: OpenOptions) -> None:
        self.source, self.opened = source, opened
        self._places: dict[Block, dict[bytes, tuple[int, int]]] = {}  # only of verified blocks

    @cached_property
    def table(self) -> Table:
        return Table(self.source, self.opened)

    def meta(self) -> SavedTensorSliceMeta:
        with self.table.parsing(), ReadContext(ReadOptions()) as context:
            value = self.value(b"", context)[:]
            if value.startswith(b"\x08"):
                raise InvalidError(
                    "this is a V2 index under another name. Name it PREFIX.index, beside its "
                    "PREFIX.data-* files.",
                    self.source.label,
                )
            message = parse(SavedTensorSlices, value)
            if not message.HasField("meta"):
                raise Malformed("it has no list of tensors")
            if len(message.meta.tensor) > self.source.size // 4:
                raise Malformed(f"it is too small for its {len(message.meta.tensor):,} tensors")
        protos.check_version(message.meta.versions, self.source.label)
        return message.meta

    def block(self, key: bytes) -> Block:
        if (block := self.table.block_for(key)) is None:
            raise Malformed("a listed slice is not in the file")
        return block

    def value(self, key: bytes, context: ReadContext) -> Source:
        block = self.block(key)
        contents, places = context.once((self, block), lambda: self._open(block, context))
        if not key and min(places, default=b"") >= b"\1":  # V1 has no such keys
            raise foreign_table(self.source)
        if key not in places:
            raise Malformed("a listed slice is not in the file" if key else "it is no checkpoint")
        return Window(contents, *places[key])

    def _open(
        self, block: Block, context: ReadContext
    ) -> tuple[Source, dict[bytes, tuple[int, int]]]:
        contents = self.table.open(block, context)
        places = self._places.get(block) or self.table.places(contents)
        if block.verified:
            self._places[block] = places
        return contents, places

    def __reduce__(self) -> tuple[Any, ...]:
        return _File, (self.source, self.opened)


class _Slice(LazyArray):
    def __init__(
        self, dtype: DType, shape: Shape, file: _File, name: bytes, extents: Extents
    ) -> None:
        super().__init__(dtype, shape)
        self._file, self._name, self._extents = file, name, extents

    @cached_property
    def _key(self) -> bytes:
        return slice_key(self._name, self._extents)

    def ranges(self) -> list[ByteRange]:
        block = self._file.table.block_for(self._key)
        return [block] if block else []

    def validate(self) -> None:
        with protos.entry_errors(self._file.source.label):
            size = self._file.block(self._key).size - TRAILER_SIZE
            width = self.dtype.itemsize if FIELDS[self.dtype.name].raw else 1
            if math.prod(self.shape) * width > size * MAX_SNAPPY_RATIO:
                raise Malformed(f"a block of {size:,} bytes can't hold its values")

    def _values(self, context: ReadContext) -> LazyArray:
        def locate() -> LazyArray:
            message = self._file.value(self._key, context)
            return values.locate(message, self.dtype, self.shape, self._file.opened)

        return context.once(self, locate)

    def read(self, box: Box | None, context: ReadContext) -> Array:
        with protos.entry_errors(self._file.source.label):
            return self._values(context).read(box, context)

    def read_into(self, box: Box | None, out: Array, context: ReadContext) -> None:
        with protos.entry_errors(self._file.source.label):
            self._values(context).read_into(box, out, context)

    def is_view(self, context: ReadContext) -> bool:
        return bool(FIELDS[self.dtype.name].raw) and context.maps_any(self.ranges())
