"""Turn the metadata of V1 files into arrays. A slice's block is read when its values are.

A block of V1 can hold two gigabytes. `sstable.reader.read_block` would copy it into memory, and
check it on every read. Here a block is a `ByteRange` instead, so that a `ReadContext` checks it
only when it must, and on several threads, and its values can be views of a memory map.
"""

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
from tfckpt.formats.sstable import PLAIN
from tfckpt.formats.sstable.block import entries
from tfckpt.formats.sstable.diagnosis import diagnose, diagnosing
from tfckpt.formats.sstable.reader import (
    MAX_SNAPPY_RATIO,
    ForeignTable,
    Handle,
    Table,
    WrongChecksum,
    decompress,
)
from tfckpt.formats.v1 import FIELDS, values
from tfckpt.lazy import boxes, dtypes
from tfckpt.lazy.array import LazyArray, LazyArrays, Partition, UnreadableArray, unknown_dtype
from tfckpt.lazy.boxes import Box, Extents
from tfckpt.lazy.context import ByteRange, OpenOptions, ReadContext, ReadOptions
from tfckpt.lazy.dtypes import Array, DType, Shape
from tfckpt.lazy.partitioned import PartitionedArray
from tfckpt.messages import SavedSliceMeta, SavedTensorSliceMeta, SavedTensorSlices
from tfckpt.messages.wire import parse
from tfckpt.storage.folder import Folder
from tfckpt.storage.source import Memory, Source, Window
from tfckpt.util import text
from tfckpt.util.crc import unmask
from tfckpt.util.locks import cached_property

_SMALL_BLOCK = 1 << 20  # bytes; parsing a larger block reads its keys and skips its values


def read(folder: Folder, name: str, opened: OpenOptions) -> LazyArrays:
    shards = [(blocks, _meta(blocks)) for blocks in _open_all(folder, name, opened)]
    return _merge_shards(shards, folder.label(name))


def read_intact_shards(folder: Folder, name: str) -> tuple[LazyArrays, list[CheckpointError]]:
    """The tensors of the shards that open, and an error for each shard that doesn't."""
    shards, failures = [], list[CheckpointError]()
    for each in filenames.v1_files(name):
        try:
            blocks = _Blocks(folder.file(each), OpenOptions())
            shards.append((blocks, _meta(blocks)))
        except ReplacedError:  # a copy may be under way, so the shard is not lost
            raise
        except (NotFoundError, CorruptCheckpointError) as error:
            failures.append(error)
    return _merge_shards(shards, folder.label(name)), failures


def _merge_shards(shards: list[tuple[_Blocks, SavedTensorSliceMeta]], label: str) -> LazyArrays:
    listed: dict[bytes, list[tuple[_Blocks, SavedSliceMeta]]] = {}
    for blocks, meta in shards:
        for tensor in sorted(meta.tensor, key=lambda tensor: tensor.name):
            listed.setdefault(tensor.name, []).append((blocks, tensor))
    return {text.decode_name(key): _tensor(key, found, label) for key, found in listed.items()}


def _open_all(folder: Folder, name: str, opened: OpenOptions) -> list[_Blocks]:
    names = filenames.v1_files(name)
    try:
        return [_Blocks(folder.file(each), opened) for each in names]
    except NotFoundError as error:
        present = folder.listing()
        absent = [n for n in names if n not in present] if present else [error.file or name]
        raise MissingShardError(
            f"{len(absent):,} of its {text.count(len(names), 'shard')} missing: "
            f"{text.some(absent, 10)}. Copy every shard into the folder.",
            folder.label(name),
        ) from None


def _tensor(name: bytes, found: list[tuple[_Blocks, SavedSliceMeta]], label: str) -> LazyArray:
    first = found[0][1]
    dtype = dtypes.by_number(first.type)
    shape: Shape = ()
    parts: dict[Extents, Partition] = {}
    try:
        shape = protos.decode_shape(first.shape)
        if dtype.name not in FIELDS:
            return unknown_dtype(dtype, shape, label)
        for blocks, meta in found:
            same_shape = meta.shape == first.shape or protos.decode_shape(meta.shape) == shape
            if meta.type != first.type or not same_shape:
                raise Malformed("its shards disagree on its dtype or shape")
            protos.check_slice_count(len(parts) + len(meta.slice))
            for proto in meta.slice:
                extents, box = protos.decode_slice(proto, shape)
                if extents in parts:
                    raise Malformed("its slices overlap")
                array = _Slice(dtype, boxes.shape_of(box), blocks, name, extents)
                parts[extents] = Partition(extents, box, array)
    except Malformed as error:
        return UnreadableArray(dtype, shape, protos.inconsistent(error, label))
    if list(parts) == [(protos.WHOLE_AXIS,) * len(shape)]:
        return next(iter(parts.values())).array
    return PartitionedArray(dtype, shape, list(parts.values()), label)


def _meta(blocks: _Blocks) -> SavedTensorSliceMeta:
    """A file's list of tensors, which is the value of the empty key."""
    file = blocks.file
    with diagnosing(file), ReadContext(ReadOptions()) as context:
        contents, spans = blocks.require(b"").open(context)
        if min(spans, default=b"") >= b"\1":  # V1 has only the empty key and slice keys
            raise ForeignTable("its keys are not those of V1")
        if b"" not in spans:
            raise Malformed("it is no checkpoint")
        value = contents[spans[b""]]
        if value.startswith(b"\x08"):  # the tag of a bundle header's number of shards
            raise InvalidError(
                "this is a V2 index under another name. Name it PREFIX.index, beside its "
                "PREFIX.data-* files.",
                file.label,
            )
        message = parse(SavedTensorSlices, value)
        if not message.HasField("meta"):
            raise Malformed("it has no list of tensors")
        if len(message.meta.tensor) > file.size // 4:
            raise Malformed(f"it is too small for its {len(message.meta.tensor):,} tensors")
    protos.check_version(message.meta.versions, file.label)
    return message.meta


class _Slice(LazyArray):
    """The values under one slice key."""

    def __init__(
        self, dtype: DType, shape: Shape, blocks: _Blocks, name: bytes, extents: Extents
    ) -> None:
        super().__init__(dtype, shape)
        self._blocks, self._name, self._extents = blocks, name, extents

    @cached_property
    def _key(self) -> bytes:
        return protos.slice_key(self._name, self._extents)

    def ranges(self) -> list[ByteRange]:
        block = self._blocks.find(self._key)
        return [block] if block else []

    def validate(self) -> None:
        with protos.entry_errors(self._blocks.file.label):
            size = self._blocks.require(self._key).handle.size
            width = self.dtype.itemsize if FIELDS[self.dtype.name].raw else 1
            if math.prod(self.shape) * width > size * MAX_SNAPPY_RATIO:
                raise Malformed(f"a block of {size:,} bytes can't hold its values")

    def _values(self, context: ReadContext) -> LazyArray:
        def locate() -> LazyArray:
            contents, spans = self._blocks.require(self._key).open(context)
            if (where := spans.get(self._key)) is None:
                raise Malformed("a listed slice is not in the file")
            message = Window(contents, where.start, where.stop - where.start)
            return values.locate(message, self.dtype, self.shape, self._blocks.opened)

        return context.cached(self, locate)

    def read(self, box: Box | None, context: ReadContext) -> Array:
        with protos.entry_errors(self._blocks.file.label):
            return self._values(context).read(box, context)

    def read_into(self, box: Box | None, out: Array, context: ReadContext) -> None:
        with protos.entry_errors(self._blocks.file.label):
            self._values(context).read_into(box, out, context)

    def is_view(self, context: ReadContext) -> bool:
        return bool(FIELDS[self.dtype.name].raw) and context.maps_any(self.ranges())


class _Block(ByteRange):
    """A data block and its trailer."""

    def __init__(self, file: Source, handle: Handle, opened: OpenOptions) -> None:
        super().__init__(file, handle.offset, handle.end - handle.offset, 0, opened)
        self.handle = handle
        self._values: dict[bytes, slice] | None = None  # kept only once the block is verified

    def find_crc(self, contents: Source) -> int:
        self.crc = unmask(int.from_bytes(contents[-4:], "little"))
        return self.size - 4

    def mismatch(self) -> CheckpointError:
        return diagnose(self.source, WrongChecksum(self.handle))

    def open(self, context: ReadContext) -> tuple[Source, dict[bytes, slice]]:
        """The block's contents, and where in them the value of each key lies."""
        return context.cached((self, _Block), lambda: self._open(context))

    def _open(self, context: ReadContext) -> tuple[Source, dict[bytes, slice]]:
        stored, size = context.open(self), self.handle.size
        contents: Source = Window(stored, 0, size)
        values = self._values
        with diagnosing(self.source):
            if (compression := stored[size]) != PLAIN:
                contents = Memory(decompress(contents[:], compression), stored.label)
            if values is None:
                is_small = contents.size <= _SMALL_BLOCK
                values = dict(entries(contents[:] if is_small else contents))
        if self.verified:
            self._values = values
        return contents, values


class _Blocks:
    """The data blocks of one file."""

    def __init__(self, file: Source, opened: OpenOptions) -> None:
        self.file, self.opened = file, opened
        self._made: dict[Handle, _Block] = {}

    @cached_property
    def _table(self) -> Table:
        with diagnosing(self.file):
            return Table(self.file)

    def find(self, key: bytes) -> _Block | None:
        """The only block that can hold the key. Blocks are cached, so that they stay verified."""
        if (handle := self._table.find(key)) is None:
            return None
        made = self._made.get(handle)
        return made or self._made.setdefault(handle, _Block(self.file, handle, self.opened))

    def require(self, key: bytes) -> _Block:
        if (block := self.find(key)) is None:
            raise Malformed("a listed slice is not in the file")
        return block

    def __reduce__(self) -> tuple[Any, ...]:
        return _Blocks, (self.file, self.opened)
