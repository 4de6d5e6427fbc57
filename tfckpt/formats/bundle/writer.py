"""Write a bundle: append each array to a data file, and note in an entry where it went.

The files are byte for byte those of TensorFlow's SaveV2.
"""

import functools
import itertools
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from tfckpt.formats import filenames, protos
from tfckpt.formats.base import Target, Written, split_into_shards
from tfckpt.formats.bundle import index, varlen
from tfckpt.lazy import dtypes
from tfckpt.lazy.array import LazyArray, LazyArrays, needs_bulk
from tfckpt.lazy.boxes import Box
from tfckpt.lazy.context import ReadContext
from tfckpt.lazy.stream import map_chunks
from tfckpt.messages import BundleEntryProto
from tfckpt.storage.staging import Output
from tfckpt.util import text
from tfckpt.util.crc import CRC32C, Bytes, crc32c, mask

# The dtypes whose slices TensorFlow can put together again.
_JOINABLE = {
    *("float32", "float64", "bfloat16", "complex64", "complex128", "bool"),
    *("int4", "uint4", "int8", "uint8", "int16", "int32", "int64", "qint8", "quint8", "qint32"),
}

SerializedEntries = dict[bytes, bytes]  # by key


class _Piece(NamedTuple):
    """What is stored under one key: a whole tensor, or one slice of a partitioned tensor."""

    key: bytes
    name: str  # of the tensor
    array: LazyArray


def holds(dtype: dtypes.DType) -> bool:
    return dtype.kind != "foreign"


def name_problem(name: str) -> str | None:
    """The empty key is the header's, and keys that start with a NUL are those of slices."""
    return None if name and name[0] != "\0" else "its name is empty or starts with a NUL"


def write(arrays: LazyArrays, target: Target) -> Written:
    shards, entries = _write_in_bulk(arrays, target) or _write_shards(arrays, target)
    index_file = index.write(target.staging, len(shards), entries)

    names = [filenames.data_shard(target.name, n, len(shards)) for n in range(len(shards))]
    files = dict(zip(names, shards, strict=True))
    written = Written(target.name, files, (target.name + filenames.INDEX, index_file))
    return written._replace(bridge=functools.partial(index.make_bridge, written, target.staging))


def _write_shards(arrays: LazyArrays, target: Target) -> tuple[list[Output], SerializedEntries]:
    """The data files, and all entries of the index."""
    pieces, entries = _pieces(arrays)
    sizes = (_stored_size(piece, target) for piece in pieces)
    shards = []
    for number, in_shard in enumerate(split_into_shards(pieces, sizes, target.max_shard_size)):
        out = target.staging.create()
        entries |= _append(in_shard, out, number, target)
        out.close()
        shards.append(out)
    return shards, entries


def _append(pieces: Sequence[_Piece], out: Output, shard: int, target: Target) -> SerializedEntries:
    """Write pieces at the end of a data file, and return their entries."""
    # Threads read the numeric arrays ahead of the loop below, a chunk at a time.
    numeric = [(name, array) for _, name, array in pieces if array.dtype.itemsize]
    chunks_of_each = map_chunks(numeric, _read_chunk, target.job)

    entries = {}
    for key, name, array in pieces:
        if padding := -out.size % target.alignment:
            out.write(bytes(padding))
        offset = out.size
        if array.dtype.itemsize:
            crc = _write_numbers(next(chunks_of_each), out)
        else:
            crc = _write_varlen(name, array, out, target)
        entries[key] = BundleEntryProto(
            dtype=array.dtype.number,
            shape=protos.encode_shape(array.shape),
            shard_id=shard,
            offset=offset,
            size=out.size - offset,
            crc32c=mask(crc),
        ).SerializeToString()
    return entries


def _read_chunk(array: LazyArray, box: Box | None, context: ReadContext) -> tuple[Bytes, int]:
    """The bytes of a chunk, and their CRC."""
    data = array.read_bytes(box, context)
    return data, crc32c(data, 0)


def _write_numbers(chunks: Iterable[tuple[Bytes, int]], out: Output) -> int:
    """Write a numeric array, and return the CRC for its entry."""
    crc = 0
    for data, chunk_crc in chunks:
        out.write(data)
        crc = CRC32C.join(crc, chunk_crc, len(data))
    return crc


def _write_varlen(name: str, array: LazyArray, out: Output, target: Target) -> int:
    """Write strings or variants, and return the CRC for their entry."""
    crc = 0
    with target.job.reading(name) as context:
        for data, crc_so_far in varlen.encode(array, context):
            out.write(data)
            crc = crc_so_far
    target.job.progress.advance(array.nbytes)
    return crc


def _stored_size(piece: _Piece, target: Target) -> int:
    size = piece.array.nbytes
    if piece.array.dtype is dtypes.STRING:
        with target.job.reading(piece.name) as context:
            size = varlen.size_of_strings(piece.array, context)
    return size + -size % target.alignment


def _pieces(arrays: LazyArrays) -> tuple[list[_Piece], SerializedEntries]:
    """What to store, in order, and the entries that list the slices of partitioned tensors."""
    pieces, entries, copies_slices = [], {}, False
    for name, array in arrays.items():
        key = text.encode_name(name)
        if not array.partitions or not _stays_partitioned(array):
            pieces.append(_Piece(key, name, array))
            continue
        for partition in array.partitions:
            pieces.append(_Piece(protos.slice_key(key, partition.extents), name, partition.array))
            copies_slices |= partition.in_bundle
        entries[key] = BundleEntryProto(
            dtype=array.dtype.number,
            shape=protos.encode_shape(array.shape),
            slices=[protos.encode_slice(partition.extents) for partition in array.partitions],
        ).SerializeToString()
    return (_in_original_order(pieces) if copies_slices else pieces), entries


def _stays_partitioned(array: LazyArray) -> bool:
    if array.partitions[0].in_bundle:  # a copy keeps what TensorFlow wrote, whatever the dtype
        return True
    return len(array.partitions) > 1 and array.dtype.name in _JOINABLE


def _in_original_order(pieces: list[_Piece]) -> list[_Piece]:
    """Restore the order of the source file, where the slices of several tensors may alternate.

    This applies only if all pieces come from one file, and their tensors were not reordered.
    """
    ranges = [piece.array.ranges() for piece in pieces]
    if any(len(own) != 1 or own[0].source is not ranges[0][0].source for own in ranges):
        return pieces
    position = {p.key: (own.offset, own.size) for p, [own] in zip(pieces, ranges, strict=True)}
    tensors = itertools.groupby(pieces, lambda piece: piece.name)
    starts = [min(position[piece.key] for piece in of_tensor) for _, of_tensor in tensors]
    if starts != sorted(starts):
        return pieces
    return sorted(pieces, key=lambda piece: position[piece.key])


def _write_in_bulk(
    arrays: LazyArrays, target: Target
) -> tuple[list[Output], SerializedEntries] | None:
    """What `_write_shards` does, but faster. None unless very many arrays go into one shard."""
    if not needs_bulk(len(arrays)) or target.max_shard_size or target.alignment > 1:
        return None
    from tfckpt.formats.bundle import bulk

    def append(some: LazyArrays, out: Output) -> SerializedEntries:
        pieces, _ = _pieces(some)
        return _append(pieces, out, 0, target)

    return bulk.write_shard(arrays, target, append)
