"""Write a bundle, byte for byte as TensorFlow's SaveV2 does."""

import functools
import itertools
from collections.abc import Iterable, Sequence

import numpy as np

from tfckpt.formats import filenames, protos
from tfckpt.formats.base import Target, Written, shards
from tfckpt.formats.bundle import entries, index, varlen
from tfckpt.formats.bundle.index import make_bridge
from tfckpt.formats.protos import encode_slice, slice_key
from tfckpt.lazy import dtypes, runs
from tfckpt.lazy.array import LazyArray, LazyArrays
from tfckpt.lazy.boxes import Box
from tfckpt.lazy.context import ReadContext
from tfckpt.lazy.runs import Run
from tfckpt.lazy.stream import Item, map_chunks
from tfckpt.messages import BundleEntryProto, varint
from tfckpt.storage.staging import Output
from tfckpt.util import text
from tfckpt.util.crc import CRC32C, Bytes, crc32c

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
    parts = runs.split(arrays)
    has_slices = any(array.partitions for _, array in runs.singles(parts))
    if has_slices or target.max_shard_size or target.alignment > 1:  # then each is placed by itself
        parts = list(arrays.items())
    units, items = _units(parts)
    singles = [unit for unit in units if not isinstance(unit, Run)]
    sizes = (_stored_size(name, array, target) for name, array, _ in singles)
    groups = shards(units, sizes, target.max_shard_size)
    chunks = map_chunks([(n, a) for n, a, _ in singles if a.dtype.itemsize], _encode, target.job)

    files = {}
    for number, group in enumerate(groups):
        shard = _ShardWriter(target)
        for unit in group:
            if isinstance(unit, Run):
                shard.add_run(unit)
            else:
                shard.add(*unit, next(chunks) if unit[1].dtype.itemsize else None)
        shard.out.close()
        files[filenames.data_shard(target.name, number, len(groups))] = shard.out
        items.update(shard.entries(number))

    out = target.staging.create()
    index.write(out.write, len(groups), items)
    out.close()
    written = Written(target.name, files, (target.name + filenames.INDEX, out))
    return written._replace(bridge=functools.partial(make_bridge, written, target.staging))


class _ShardWriter:
    """Writes one data file, and collects the columns of its entries."""

    def __init__(self, target: Target) -> None:
        self.out, self._target = target.staging.create(), target
        self._keys, self._layouts = list[bytes](), list[bytes]()
        self._offsets, self._sizes, self._crcs = list[int](), list[int](), list[int]()

    def add(
        self, name: str, array: LazyArray, key: bytes, chunks: Iterable[tuple[Bytes, int]] | None
    ) -> None:
        """`chunks` has the data and CRC of each chunk, unless it holds strings or variants."""
        self.out.write(bytes(-self.out.size % self._target.alignment))
        offset, crc = self.out.size, 0
        if chunks is None:
            crc = _write_varying(self.out, name, array, self._target)
        for data, part in chunks or ():
            self.out.write(data)
            crc = CRC32C.join(crc, part, len(data))
        self._keys.append(key)
        self._layouts.append(entries.encode_layout(array.dtype, array.shape))
        self._offsets.append(offset)
        self._sizes.append(self.out.size - offset)
        self._crcs.append(crc)

    def add_run(self, run: Run) -> None:
        values = run.read(self._target.job)
        sizes = list(map(len, values))
        self._keys += text.encode_names(run.names)
        self._layouts += [entries.encode_layout(each.dtype, each.shape) for each in run.specs]
        self._offsets += itertools.accumulate(sizes[:-1], initial=self.out.size)
        self._sizes += sizes
        self._crcs += map(crc32c, values, itertools.repeat(0))
        self.out.write(b"".join(values))

    def entries(self, shard: int) -> Iterable[tuple[bytes, bytes]]:
        columns = np.array([self._offsets, self._sizes, self._crcs], np.int64)
        return zip(self._keys, entries.encode(self._layouts, shard, *columns), strict=True)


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


def _units(parts: Sequence[Run | Item]) -> tuple[list[Run | _Unit], dict[bytes, bytes]]:
    """What to store, in order, and the entries of the partitioned tensors."""
    units: list[Run | _Unit] = []
    parents, firsts, is_copy = {}, [], False
    for part in parts:
        firsts.append(len(units))
        if isinstance(part, Run):
            units.append(part)
            continue
        name, array = part
        key = text.encode_name(name)
        if array.partitions and _stays_partitioned(array):
            units += [(name, p.array, slice_key(key, p.extents)) for p in array.partitions]
            entry = BundleEntryProto(
                dtype=array.dtype.number,
                shape=protos.encode_shape(array.shape),
                slices=[encode_slice(part.extents) for part in array.partitions],
            )
            parents[key] = entry.SerializeToString()
            is_copy = is_copy or array.partitions[0].in_bundle
        else:
            units.append((name, array, key))
    return (_interleaved(units, firsts) if is_copy else units), parents


def _stays_partitioned(array: LazyArray) -> bool:
    if array.partitions[0].in_bundle:  # a copy keeps what TensorFlow wrote, whatever the dtype
        return True
    return len(array.partitions) > 1 and array.dtype.name in _JOINABLE


def _interleaved(units: list[Run | _Unit], firsts: list[int]) -> list[Run | _Unit]:
    """Slices of several tensors can alternate in a data file. A plain copy keeps them so."""
    ranges = [() if isinstance(unit, Run) else unit[1].ranges() for unit in units]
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
