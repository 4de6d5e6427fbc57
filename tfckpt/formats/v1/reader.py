"""Turn the metadata of V1 files into arrays. A slice's block is read when its values are."""

from __future__ import annotations

import functools
import math
from typing import Any

from tfckpt.errors import (
    CheckpointError,
    CorruptCheckpointError,
    InvalidError,
    Malformed,
    MissingShardError,
    NotFoundError,
)
from tfckpt.formats import filenames, protos
from tfckpt.formats.slices import WHOLE_AXIS, check_slice_count, decode_slice, slice_key
from tfckpt.formats.sstable.reader import MAX_SNAPPY_RATIO, Handle, Table
from tfckpt.formats.v1 import FIELDS, values
from tfckpt.lazy import LazyArrays, boxes, dtypes
from tfckpt.lazy.array import LazyArray, UnreadableArray, unknown_dtype
from tfckpt.lazy.boxes import Box
from tfckpt.lazy.context import ReadContext
from tfckpt.lazy.dtypes import Array, DType, Shape
from tfckpt.lazy.partitioned import Extents, Partition, PartitionedArray
from tfckpt.messages import SavedSliceMeta, SavedTensorSliceMeta, SavedTensorSlices
from tfckpt.messages.parsing import parse
from tfckpt.storage.folder import Folder
from tfckpt.storage.source import Source, Window
from tfckpt.util import text


def read(folder: Folder, name: str) -> LazyArrays:
    return _merge_shards(
        [(file, file.meta()) for file in _open_all(folder, name)], folder.label(name)
    )


def read_intact_shards(folder: Folder, name: str) -> tuple[LazyArrays, list[CheckpointError]]:
    """The tensors of the shards that open, and why the others don't. Each shard stands alone."""
    shards, failures = [], list[CheckpointError]()
    for each in filenames.v1_files(name):
        try:
            file = _File(folder.file(each))
            shards.append((file, file.meta()))
        except (NotFoundError, CorruptCheckpointError) as error:
            failures.append(error)
    return _merge_shards(shards, folder.label(name)), failures


def _merge_shards(shards: list[tuple[_File, SavedTensorSliceMeta]], label: str) -> LazyArrays:
    listed: dict[bytes, list[tuple[_File, SavedSliceMeta]]] = {}
    for file, meta in shards:
        for tensor in sorted(meta.tensor, key=lambda tensor: tensor.name):
            listed.setdefault(tensor.name, []).append((file, tensor))
    return {text.decode_name(key): _tensor(key, found, label) for key, found in listed.items()}


def _open_all(folder: Folder, name: str) -> list[_File]:
    names = filenames.v1_files(name)
    try:
        return [_File(folder.file(each)) for each in names]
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
    def __init__(self, source: Source) -> None:
        self.source = source
        self._places: dict[Handle, dict[bytes, tuple[int, int]]] = {}  # of blocks found intact

    @functools.cached_property
    def table(self) -> Table:
        return Table(self.source)

    def meta(self) -> SavedTensorSliceMeta:
        with self.table.parsing():
            value = self.value(b"", ReadContext())[:]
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

    def handle(self, key: bytes) -> Handle:
        if (handle := self.table.handle_for(key)) is None:
            raise Malformed("a listed slice is not in the file")
        return handle

    def value(self, key: bytes, context: ReadContext) -> Source:
        handle = self.handle(key)
        block, places = context.once((self, handle), lambda: self._block(handle, context))
        if key not in places:
            raise Malformed("a listed slice is not in the file" if key else "it is no checkpoint")
        return Window(block, *places[key])

    def _block(
        self, handle: Handle, context: ReadContext
    ) -> tuple[Source, dict[bytes, tuple[int, int]]]:
        known = self._places.get(handle)
        check = context.check and not (context.trust and known and not self.source.remote)
        block = self.table.block(handle, check, context.threads, context.mapped)
        places = known or self.table.places(block)
        if check:
            self._places[handle] = places
        return block, places

    def __reduce__(self) -> tuple[Any, ...]:
        return _File, (self.source,)


class _Slice(LazyArray):
    def __init__(
        self, dtype: DType, shape: Shape, file: _File, name: bytes, extents: Extents
    ) -> None:
        super().__init__(dtype, shape)
        self._file, self._name, self._extents = file, name, extents

    def validate(self) -> None:
        with protos.entry_errors(self._file.source.label):
            _, size = self._file.handle(slice_key(self._name, self._extents))
            width = self.dtype.itemsize if FIELDS[self.dtype.name].raw else 1
            if math.prod(self.shape) * width > size * MAX_SNAPPY_RATIO:
                raise Malformed(f"a block of {size:,} bytes can't hold its values")

    def _values(self, context: ReadContext) -> LazyArray:
        def locate() -> LazyArray:
            message = self._file.value(slice_key(self._name, self._extents), context)
            return values.locate(message, self.dtype, self.shape)

        return context.once(self, locate)

    def read(self, box: Box | None, context: ReadContext) -> Array:
        with protos.entry_errors(self._file.source.label):
            return self._values(context).read(box, context)

    def read_into(self, box: Box | None, out: Array, context: ReadContext) -> None:
        with protos.entry_errors(self._file.source.label):
            self._values(context).read_into(box, out, context)

    def is_view(self, context: ReadContext) -> bool:
        return context.mapped and bool(FIELDS[self.dtype.name].raw)
