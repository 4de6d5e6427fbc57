"""Write V1 files, byte for byte as TensorFlow's SaveSlices does."""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from tfckpt.errors import InvalidError, tensor_errors
from tfckpt.formats import filenames, protos, strings
from tfckpt.formats.base import Target, Written, shards
from tfckpt.formats.slices import WHOLE_AXIS, encode_slice, slice_key
from tfckpt.formats.sstable.builder import TableBuilder
from tfckpt.formats.v1 import DATA_FIELD, FIELDS, LENGTH_DELIMITED, TENSOR_FIELD
from tfckpt.lazy import LazyArrays, boxes, dtypes
from tfckpt.lazy.array import LazyArray
from tfckpt.lazy.boxes import Box
from tfckpt.lazy.context import ReadContext
from tfckpt.lazy.derived import ElementwiseArray, RegionArray
from tfckpt.lazy.dtypes import STRING, Array
from tfckpt.lazy.partitioned import Extents, PartitionedArray
from tfckpt.lazy.stats import blocks
from tfckpt.lazy.stream import Job, map_chunks
from tfckpt.messages import SavedSlice, SavedTensorSlices, varint
from tfckpt.storage.source import CHUNK
from tfckpt.storage.staging import Output
from tfckpt.util import text
from tfckpt.util.crc import Bytes

MESSAGE_LIMIT = 2**31  # protobuf's
_OVERHEAD = 2048  # more than TensorFlow allows for all but the name and the values
_UINT64 = dtypes.BY_NAME["uint64"]


class _Slice(NamedTuple):
    name: str
    tensor: LazyArray
    extents: Extents
    array: LazyArray

    @property
    def key(self) -> bytes:
        return slice_key(text.encode_name(self.name), self.extents)


def holds(dtype: dtypes.DType) -> bool:
    return dtype.name in FIELDS


def name_problem(name: str) -> str | None:
    return None if name and text.is_utf8(name) else "its name is empty or not UTF-8"


def write(arrays: LazyArrays, target: Target) -> Written:
    slices = [each for name, array in arrays.items() for each in _slices(name, array, target.job)]
    sizes = dict(zip(map(id, slices), _payload_sizes(slices, target.job.quiet()), strict=True))
    groups = shards(slices, iter(sizes.values()), target.max_shard_size)
    target.staging.expect(len(groups))
    written: Written = {}
    for number, group in enumerate(groups):
        name = filenames.v1_shard(target.name, number, len(groups)) if groups[1:] else target.name
        out = written[name] = target.staging.create()
        _write_file(out, group, sizes, target.job)
        out.close()
    return written


def _slices(name: str, tensor: LazyArray, job: Job) -> Iterator[_Slice]:
    """The tensor's own partitions, each cut further if its message could pass the limit."""
    parts = [((WHOLE_AXIS,) * len(tensor.shape), boxes.whole(tensor.shape), tensor)]
    if isinstance(tensor, PartitionedArray) and tensor.parts:
        parts = list(tensor.parts)
    room = MESSAGE_LIMIT - _OVERHEAD - len(text.encode_name(name))
    for extents, box, array in parts:
        worst = FIELDS[array.dtype.name].worst_size
        total = worst * math.prod(array.shape)
        if array.dtype is STRING:
            with tensor_errors(name):
                runs = [(run.sum(), run.max()) for run in array.lengths(job.context.fresh())]
            total += sum(int(size) for size, _ in runs)
            worst += max((int(longest) for _, longest in runs), default=0)
        if total <= room:
            yield _Slice(name, tensor, extents, array)
        elif worst > room:
            raise InvalidError("V1 can't hold a string of 2 GiB. Save as V2.", tensor=name)
        else:
            for chunk in boxes.chunks(array.shape, room // worst):
                spelled = tuple((a, b - a) for a, b in boxes.outside(chunk, box))
                yield _Slice(name, tensor, spelled, RegionArray(array, chunk))


def _payload_sizes(slices: list[_Slice], job: Job) -> Iterator[int]:
    """A message states its size before its values, so varints take a pass to be measured."""

    def is_varints(array: LazyArray) -> bool:
        return not FIELDS[array.dtype.name].raw and array.dtype is not STRING

    def measure(array: LazyArray, box: Box | None, context: ReadContext) -> int:
        values = array.read(box, context)
        return sum(int(varint.sizes(_numbers(block)).sum()) for block in blocks(values))

    measured = map_chunks([(s.name, s.array) for s in slices if is_varints(s.array)], measure, job)
    for each in slices:
        if each.array.dtype is STRING:
            runs = each.array.lengths(job.context.fresh())
            yield sum(int(run.sum() + varint.sizes(run).sum()) + len(run) for run in runs)
        else:
            yield sum(next(measured)) if is_varints(each.array) else each.array.nbytes


def _write_file(out: Output, slices: Sequence[_Slice], sizes: dict[int, int], job: Job) -> None:
    builder = TableBuilder(out.write)
    builder.add(b"", _meta(slices))
    ordered = sorted(slices, key=lambda each: each.key)
    numeric = [each for each in ordered if each.array.dtype.itemsize]
    wide = [(each.name, _widened(each.array)) for each in numeric]
    scaled = job.standing_in((array for _, array in wide), (each.array for each in numeric))
    chunks = map_chunks(wide, _encode, scaled)
    for each in ordered:
        size = sizes[id(each)]
        payload = next(chunks) if each.array.dtype.itemsize else _encode_strings(each, job)
        builder.add(each.key, _head(each, size), _exactly(payload, size, each.name), size)
    builder.finish()


def _meta(slices: Sequence[_Slice]) -> bytes:
    message = SavedTensorSlices()
    message.meta.versions.producer = protos.VERSION
    last = None
    for each in sorted(slices, key=lambda each: text.encode_name(each.name)):
        if each.name != last:
            tensor = message.meta.tensor.add(
                name=text.encode_name(each.name),
                shape=protos.encode_shape(each.tensor.shape),
                type=each.tensor.dtype.number,
            )
        tensor.slice.append(encode_slice(each.extents))
        last = each.name
    return message.SerializeToString()


def _head(each: _Slice, size: int) -> bytes:
    """All of a slice's message that comes before its values."""

    def opening(number: int, inside: bytes) -> bytes:
        tag = number << 3 | LENGTH_DELIMITED
        return varint.encode(tag) + varint.encode(len(inside) + size) + inside

    packed = size and each.array.dtype is not STRING
    values = opening(FIELDS[each.array.dtype.name].number, b"") if packed else b""
    saved = SavedSlice(name=text.encode_name(each.name), slice=encode_slice(each.extents))
    return opening(DATA_FIELD, saved.SerializeToString() + opening(TENSOR_FIELD, values))


def _numbers(values: Array) -> Array:
    """Halves go by their bits, and negative numbers of any width as 64-bit ones."""
    values = values.view(np.uint16) if values.dtype == np.float16 else values
    return values.astype(np.int64, copy=False).view(np.uint64)


def _widened(array: LazyArray) -> LazyArray:
    """A byte can take ten as a varint. Slabs cut from 64-bit numbers stay small when encoded."""
    return array if FIELDS[array.dtype.name].raw else ElementwiseArray(_UINT64, array, _numbers)


def _encode(array: LazyArray, box: Box | None, context: ReadContext) -> Bytes:
    values = array.read(box, context)
    if array.dtype is not _UINT64:
        return dtypes.raw(values)
    return b"".join(map(varint.encode_many, blocks(values)))


def _encode_strings(each: _Slice, job: Job) -> Iterator[Bytes]:
    tag = bytes([FIELDS["string"].number << 3 | LENGTH_DELIMITED])
    with tensor_errors(each.name):
        reader = strings.ChunkReader(each.array.contents(job.context.fresh()))
        buffer = bytearray()
        for run in each.array.lengths(job.context.fresh()):
            for length in run.tolist():
                buffer += tag + varint.encode(length)
                for data in reader.stream(length):
                    buffer += data
                    if len(buffer) > CHUNK:
                        yield buffer
                        buffer = bytearray()
        yield buffer
        reader.finish()
    job.progress.advance(each.array.nbytes)


def _exactly(payload: Iterable[Bytes], size: int, name: str) -> Iterator[Bytes]:
    for data in payload:
        size -= len(data)
        yield data
    if size:
        raise InvalidError("its values changed while it was being saved.", tensor=name)
