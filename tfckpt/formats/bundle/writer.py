"""Write a bundle, byte for byte as TensorFlow's SaveV2 does."""

from __future__ import annotations

import itertools

from tfckpt.errors import naming_tensor
from tfckpt.formats import filenames, protos
from tfckpt.formats.base import Target, Written, shards
from tfckpt.formats.bundle import index, varlen
from tfckpt.formats.bundle.reader import Partitioned
from tfckpt.formats.slices import encode_slice, slice_key
from tfckpt.lazy import Pieces, dtypes
from tfckpt.lazy.array import Piece
from tfckpt.lazy.boxes import Box
from tfckpt.lazy.context import Reading
from tfckpt.lazy.partitioned import Joined
from tfckpt.lazy.stream import scan
from tfckpt.messages import BundleEntryProto, varint
from tfckpt.storage.staging import Output
from tfckpt.util import text
from tfckpt.util.crc import CRC32C, Bytes, crc32c, mask

# The dtypes whose slices TensorFlow can put together again.
_JOINABLE = {
    *("float32", "float64", "bfloat16", "complex64", "complex128", "bool"),
    *("int4", "uint4", "int8", "uint8", "int16", "int32", "int64", "qint8", "quint8", "qint32"),
}

_Unit = tuple[str, Piece, bytes]  # what gets an entry with data: tensor name, piece, key


def holds(dtype: dtypes.DType) -> bool:
    return dtype.kind != "foreign"


def name_problem(name: str) -> str | None:
    return None if name and name[0] != "\0" else "its name is empty or starts with a NUL"


def write(pieces: Pieces, target: Target) -> Written:
    units, entries = _units(pieces)
    sizes = (_stored_size(name, piece, target) for name, piece, _ in units)
    groups = shards(units, sizes, target.max_shard_size)
    numeric = [(name, piece) for name, piece, _ in units if piece.dtype.itemsize]
    slabs = scan(numeric, _encode, target.job)

    written: Written = {}
    for number, group in enumerate(groups):
        out = written[filenames.data_shard(target.name, number, len(groups))] = (
            target.staging.create()
        )
        for name, piece, key in group:
            if target.alignment > 1:
                out.write(bytes(-out.size % target.alignment))
            offset, crc = out.size, 0
            if piece.dtype.itemsize:
                for data, part in next(slabs):
                    out.write(data)
                    crc = CRC32C.join(crc, part, len(data))
            else:
                crc = _write_varying(out, name, piece, target)
            entry = BundleEntryProto(
                dtype=piece.dtype.number,
                shape=protos.encode_shape(piece.shape),
                shard_id=number,
                offset=offset,
                size=out.size - offset,
                crc32c=mask(crc),
            )
            entries.append((key, entry.SerializeToString()))
        out.close()

    out = written[target.name + filenames.INDEX] = target.staging.create()
    index.write(out.write, len(groups), sorted(entries))
    out.close()
    return written


def _encode(piece: Piece, box: Box | None, reading: Reading) -> tuple[Bytes, int]:
    data = dtypes.raw(piece.read(box, reading))
    return data, crc32c(data, 0)


def _write_varying(out: Output, name: str, piece: Piece, target: Target) -> int:
    last = 0
    with naming_tensor(name):
        for data, crc in varlen.encode(piece, target.job.reading.fresh()):
            out.write(data)
            last = crc
    target.job.progress.advance(piece.nbytes)
    return last


def _units(pieces: Pieces) -> tuple[list[_Unit], list[tuple[bytes, bytes]]]:
    """What to store, in order, and the entries of the partitioned tensors."""
    units: list[_Unit] = []
    parents, firsts = [], []
    for name, piece in pieces.items():
        key = text.encode_name(name)
        firsts.append(len(units))
        if isinstance(piece, Joined) and _stays_partitioned(piece):
            units += [(name, p.piece, slice_key(key, p.extents)) for p in piece.parts]
            entry = BundleEntryProto(
                dtype=piece.dtype.number,
                shape=protos.encode_shape(piece.shape),
                slices=[encode_slice(part.extents) for part in piece.parts],
            )
            parents.append((key, entry.SerializeToString()))
        else:
            units.append((name, piece, key))
    return (_interleaved(units, firsts) if parents else units), parents


def _stays_partitioned(piece: Joined) -> bool:
    if isinstance(piece, Partitioned):
        return True
    return len(piece.parts) > 1 and piece.dtype.name in _JOINABLE


def _interleaved(units: list[_Unit], firsts: list[int]) -> list[_Unit]:
    """Slices of several tensors can alternate in a data file. A plain copy keeps them so."""
    spans = [piece.spans() for _, piece, _ in units]
    if any(len(own) != 1 or own[0].source is not spans[0][0].source for own in spans):
        return units
    places = [(span.offset, span.size) for [span] in spans]
    starts = [min(places[a:b]) for a, b in itertools.pairwise([*firsts, len(units)])]
    if starts != sorted(starts):
        return units
    return [units[i] for i in sorted(range(len(units)), key=places.__getitem__)]


def _stored_size(name: str, piece: Piece, target: Target) -> int:
    size = piece.nbytes
    if piece.dtype is dtypes.STRING:
        with naming_tensor(name):
            runs = piece.lengths(target.job.reading.fresh())
            size = 4 + sum(int(run.sum() + varint.sizes(run).sum()) for run in runs)
    return size + -size % target.alignment
