"""Write V1 files, byte for byte as TensorFlow's SaveSlices does."""

import collections
import math
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain
from typing import NamedTuple

import numpy as np

from tfckpt.errors import InvalidError
from tfckpt.formats import filenames, protos, strings
from tfckpt.formats.base import Target, Written, one_file, sharded_v1_refusal, split_into_shards
from tfckpt.formats.protos import MAX_SLICES, WHOLE_AXIS, encode_slice, slice_key
from tfckpt.formats.sstable.builder import TableBuilder
from tfckpt.formats.v1 import DATA_FIELD, FIELDS, TENSOR_FIELD
from tfckpt.lazy import boxes, dtypes
from tfckpt.lazy.array import LazyArray, LazyArrays, Partition, RegionArray
from tfckpt.lazy.boxes import Box, Extents, blocks
from tfckpt.lazy.context import ReadContext
from tfckpt.lazy.dtypes import STRING, Array
from tfckpt.lazy.stream import Job, map_chunks
from tfckpt.messages import SavedSlice, SavedTensorSlices, varint
from tfckpt.messages.wire import field_start
from tfckpt.storage.source import CHUNK
from tfckpt.storage.staging import Output
from tfckpt.util import text
from tfckpt.util.crc import Bytes

MESSAGE_LIMIT = 2**31  # protobuf's
_OVERHEAD = 2048  # bytes of a message beside its name and values; TensorFlow reckons with fewer


class _Slice(NamedTuple):
    name: str
    tensor: LazyArray
    extents: Extents
    array: LazyArray
    size: int = 0  # of its encoded values, once they are measured

    @property
    def key(self) -> bytes:
        return slice_key(text.encode_name(self.name), self.extents)


def holds(dtype: dtypes.DType) -> bool:
    return dtype.name in FIELDS


def name_problem(name: str) -> str | None:
    return None if name and text.is_utf8(name) else "its name is empty or not UTF-8"


def write(arrays: LazyArrays, target: Target) -> Written:
    slices = [each for name, array in arrays.items() for each in _slices(name, array, target.job)]
    for name, count in collections.Counter(each.name for each in slices).items():
        if count > MAX_SLICES:
            raise InvalidError(f"V1 would need {count:,} slices for it. Save as V2.", tensor=name)
    slices = list(_measured(slices, target.job.quiet()))
    groups = split_into_shards(slices, (each.size for each in slices), target.max_shard_size)
    if len(groups) > 1 and target.replaces:
        raise sharded_v1_refusal(target.staging.label)
    files = {}
    for number, group in enumerate(groups):
        out = files[filenames.v1_shard(target.name, number, len(groups))] = target.staging.create()
        _write_file(out, group, target.job)
        out.close()
    if len(groups) == 1:
        return one_file(target, out)
    return Written(filenames.v1_pattern(target.name, len(groups)), files, None)


def _slices(name: str, tensor: LazyArray, job: Job) -> Iterator[_Slice]:
    """The tensor's own partitions, each cut further if its message could pass the limit."""
    whole = Partition((WHOLE_AXIS,) * len(tensor.shape), boxes.whole(tensor.shape), tensor)
    room = MESSAGE_LIMIT - _OVERHEAD - len(text.encode_name(name))
    for extents, box, array, _ in tensor.partitions or [whole]:
        worst = FIELDS[array.dtype.name].worst_size
        total = worst * math.prod(array.shape)
        if array.dtype is STRING:
            with job.reading(name) as context:
                batches = [(lengths.sum(), lengths.max()) for lengths in array.lengths(context)]
            total += sum(int(size) for size, _ in batches)
            worst += max((int(longest) for _, longest in batches), default=0)
        if total <= room:
            yield _Slice(name, tensor, extents, array)
        elif worst > room:
            raise InvalidError("V1 can't hold a string of 2 GiB. Save as V2.", tensor=name)
        else:
            for chunk in boxes.chunks(array.shape, room // worst):
                spelled = tuple((a, b - a) for a, b in boxes.to_global(chunk, box))
                yield _Slice(name, tensor, spelled, RegionArray(array, chunk))


def _measured(slices: list[_Slice], job: Job) -> Iterator[_Slice]:
    """The slices with their `size` set, which a message must state before its values.

    For varints and strings, finding the size takes an extra pass over the data.
    """

    def is_varints(array: LazyArray) -> bool:
        return not FIELDS[array.dtype.name].raw and array.dtype is not STRING

    def measure(array: LazyArray, box: Box | None, context: ReadContext) -> int:
        values = array.read(box, context)
        return sum(int(varint.sizes(_numbers(block)).sum()) for block in blocks(values))

    measured = map_chunks([(s.name, s.array) for s in slices if is_varints(s.array)], measure, job)
    for each in slices:
        if each.array.dtype is STRING:
            with job.reading(each.name) as context:
                size = 0
                for lengths in each.array.lengths(context):  # each has a tag, a length and contents
                    size += len(lengths) + int(varint.sizes(lengths).sum() + lengths.sum())
        else:
            size = sum(next(measured)) if is_varints(each.array) else each.array.nbytes
        yield each._replace(size=size)


def _write_file(out: Output, slices: Sequence[_Slice], job: Job) -> None:
    builder = TableBuilder(out.write)
    builder.add(b"", _meta(slices))
    ordered = sorted(slices, key=lambda each: each.key)
    numeric = [(each.name, each.array) for each in ordered if each.array.dtype.itemsize]
    chunks = map_chunks(numeric, _encode, job)
    for each in ordered:
        payload = (
            chain.from_iterable(next(chunks))
            if each.array.dtype.itemsize
            else _encode_strings(each, job)
        )
        builder.add(each.key, _head(each), _exactly(payload, each.size, each.name), each.size)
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


def _head(each: _Slice) -> bytes:
    """All of a slice's message that comes before its values."""

    def opening(number: int, inside: bytes) -> bytes:
        return field_start(number, len(inside) + each.size) + inside

    packed = each.size and each.array.dtype is not STRING
    values = opening(FIELDS[each.array.dtype.name].number, b"") if packed else b""
    saved = SavedSlice(name=text.encode_name(each.name), slice=encode_slice(each.extents))
    return opening(DATA_FIELD, saved.SerializeToString() + opening(TENSOR_FIELD, values))


def _numbers(values: Array) -> Array:
    """The value of each varint: a float16 is stored as its bits, a negative number in 64 bits."""
    values = values.view(np.uint16) if values.dtype == np.float16 else values
    return values.astype(np.int64, copy=False).view(np.uint64)


def _encode(array: LazyArray, box: Box | None, context: ReadContext) -> Iterable[Bytes]:
    if FIELDS[array.dtype.name].raw:
        return [array.read_bytes(box, context)]
    values = array.read(box, context)
    encoded = (varint.encode_many(_numbers(block)) for block in blocks(values))
    # A negative int8 takes ten bytes as a varint. To bound the memory, encode narrow types lazily,
    # as they are written.
    return list(encoded) if values.itemsize >= 4 else encoded


def _encode_strings(each: _Slice, job: Job) -> Iterator[Bytes]:
    tag = field_start(FIELDS["string"].number, 0)[:1]
    with job.reading(each.name) as context:
        reader = strings.ChunkReader(each.array.contents(context))
        buffer = bytearray()
        for lengths in each.array.lengths(context):
            for length in lengths.tolist():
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
