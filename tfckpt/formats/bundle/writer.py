"""Write a bundle, byte for byte as TensorFlow's SaveV2 does."""

import functools
import itertools

from tfckpt.formats import filenames, protos
from tfckpt.formats.base import Target, Written, shards
from tfckpt.formats.bundle import index, varlen
from tfckpt.formats.bundle.bridge import make_bridge
from tfckpt.formats.slices import encode_slice, slice_key
from tfckpt.lazy import dtypes
from tfckpt.lazy.array import LazyArray, LazyArrays
from tfckpt.lazy.boxes import Box
from tfckpt.lazy.context import ReadContext
from tfckpt.lazy.stream import map_chunks
from tfckpt.messages import BundleEntryProto, varint
from tfckpt.storage.staging import Output
from tfckpt.util import text
from tfckpt.util.crc import CRC32C, Bytes, crc32c, mask

# The dtypes whose slices TensorFlow can put together again.
_JOINABLE = {
    *("float32", "float64", "bfloat16", "complex64", "complex128", "bool"),
    *("int4", "uint4", "int8", "uint8", "int16", "int32", "int64", "qint8", "quint8", "qint32"),
}

_Unit = tuple[str, LazyArray, bytes]  # what gets an entry with data: tensor name, array, key


def holds(dtype: dtypes.DType) -> bool:
    return dtype.kind != "foreign"


def name_problem(name: str) -> str | None:
    return None if name and name[0] != "\0" else "its name is empty or starts with a NUL"


def write(arrays: LazyArrays, target: Target) -> Written:
    units, entries = _units(arrays)
    sizes = (_stored_size(name, array, target) for name, array, _ in units)
    groups = shards(units, sizes, target.max_shard_size)
    numeric = [(name, array) for name, array, _ in units if array.dtype.itemsize]
    chunks = map_chunks(numeric, _encode, target.job)

    files = {}
    for number, group in enumerate(groups):
        out = files[filenames.data_shard(target.name, number, len(groups))] = (
            target.staging.create()
        )
        for name, array, key in group:
            if target.alignment > 1:
                out.write(bytes(-out.size % target.alignment))
            offset, crc = out.size, 0
            if array.dtype.itemsize:
                for data, part in next(chunks):
                    out.write(data)
                    crc = CRC32C.join(crc, part, len(data))
            else:
                crc = _write_varying(out, name, array, target)
            entry = BundleEntryProto(
                dtype=array.dtype.number,
                shape=protos.encode_shape(array.shape),
                shard_id=number,
                offset=offset,
                size=out.size - offset,
                crc32c=mask(crc),
            )
            entries.append((key, entry.SerializeToString()))
        out.close()

    out = target.staging.create()
    index.write(out.write, len(groups), sorted(entries))
    out.close()
    written = Written(target.name, files, (target.name + filenames.INDEX, out))
    return written._replace(bridge=functools.partial(make_bridge, written, target.staging))


def _encode(array: LazyArray, box: Box | None, context: ReadContext) -> tuple[Bytes, int]:
    data = array.read_bytes(box, context)
    return data, crc32c(data, 0)


def _write_varying(out: Output, name: str, array: LazyArray, target: Target) -> int:
    last = 0
    with target.job.reading(name) as context:
        for data, crc in varlen.encode(array, context):
            out.write(data)
            last = crc
    target.job.progress.advance(array.nbytes)
    return last


def _units(arrays: LazyArrays) -> tuple[list[_Unit], list[tuple[bytes, bytes]]]:
    """What to store, in order, and the entries of the partitioned tensors."""
    units: list[_Unit] = []
    parents, firsts = [], []
    for name, array in arrays.items():
        key = text.encode_name(name)
        firsts.append(len(units))
        if array.partitions and _stays_partitioned(array):
            units += [(name, p.array, slice_key(key, p.extents)) for p in array.partitions]
            entry = BundleEntryProto(
                dtype=array.dtype.number,
                shape=protos.encode_shape(array.shape),
                slices=[encode_slice(part.extents) for part in array.partitions],
            )
            parents.append((key, entry.SerializeToString()))
        else:
            units.append((name, array, key))
    is_copy = any(a.partitions[0].in_bundle for a in arrays.values() if a.partitions)
    return (_interleaved(units, firsts) if is_copy else units), parents


def _stays_partitioned(array: LazyArray) -> bool:
    if array.partitions[0].in_bundle:  # a copy keeps what TensorFlow wrote, whatever the dtype
        return True
    return len(array.partitions) > 1 and array.dtype.name in _JOINABLE


def _interleaved(units: list[_Unit], firsts: list[int]) -> list[_Unit]:
    """Slices of several tensors can alternate in a data file. A plain copy keeps them so."""
    ranges = [array.ranges() for _, array, _ in units]
    if any(len(own) != 1 or own[0].source is not ranges[0][0].source for own in ranges):
        return units
    places = [(range.offset, range.size) for [range] in ranges]
    starts = [min(places[a:b]) for a, b in itertools.pairwise([*firsts, len(units)])]
    if starts != sorted(starts):
        return units
    return [units[i] for i in sorted(range(len(units)), key=places.__getitem__)]


def _stored_size(name: str, array: LazyArray, target: Target) -> int:
    size = array.nbytes
    if array.dtype is dtypes.STRING:
        with target.job.reading(name) as context:
            runs = array.lengths(context)
            size = 4 + sum(int(run.sum() + varint.sizes(run).sum()) for run in runs)
    return size + -size % target.alignment
