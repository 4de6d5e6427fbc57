"""Write a .npz that plain `np.load` reads whole, with no pickle."""

from __future__ import annotations

import itertools
import json
import math
from collections.abc import Iterator
from typing import Any

import numpy as np

from tfckpt.errors import InvalidError, naming_tensor
from tfckpt.formats.base import Target, Written
from tfckpt.formats.npz import NOTE_FIELD, SUFFIX, VERSION, header, padding, widening
from tfckpt.formats.npz.zipper import Part, Zipper, field
from tfckpt.formats.strings import Tap
from tfckpt.lazy import Pieces, dtypes
from tfckpt.lazy.array import Piece
from tfckpt.lazy.boxes import Box
from tfckpt.lazy.context import Reading
from tfckpt.lazy.dtypes import VARIANT
from tfckpt.lazy.partitioned import Joined
from tfckpt.lazy.stream import scan
from tfckpt.util import text
from tfckpt.util.crc import Bytes
from tfckpt.util.threads import imap

_MAX_NAME = 12_000  # bytes; zip has 16 bits for the length of a name and of its note
_BYTE = np.dtype(np.uint8)

Note = dict[str, Any]


def holds(dtype: dtypes.DType) -> bool:
    return dtype.kind != "foreign" or (dtype.itemsize > 0 and _is_numpys_own(dtype.numpy))


def _is_numpys_own(dtype: np.dtype[Any]) -> bool:
    """A header can't name another library's dtype, which would come back as void."""
    if dtype.names:
        return all(_is_numpys_own(dtype[name].base) for name in dtype.names)
    return not dtype.hasobject and dtype.type.__module__ == "numpy"


def name_problem(name: str) -> str | None:
    too_long = len(text.encode_name(name)) > _MAX_NAME
    return f"its name is longer than {_MAX_NAME:,} bytes" if too_long else None


def write(pieces: Pieces, target: Target) -> Written:
    members = _member_names(pieces)
    out = target.staging.create()
    zipper, job = Zipper(out, target.compress), target.job

    def pack(piece: Piece, box: Box | None, reading: Reading) -> Part:
        return zipper.pack(dtypes.raw(piece.read(box, reading)))

    numeric = {name: widening.widened(p) for name, p in pieces.items() if p.dtype.itemsize}
    originals = (pieces[name] for name in numeric)
    slabs = scan(numeric.items(), pack, job.standing_in(numeric.values(), originals))
    for name, piece in pieces.items():
        with naming_tensor(name):
            if name in numeric:
                wide = numeric[name].dtype
                note: Note = {} if wide is piece.dtype else {"dtype": piece.dtype.name}
                head = zipper.pack(header.encode(wide.numpy, piece.shape))
                parts: Iterator[Part] = itertools.chain([head], next(slabs))
            else:
                describe = _variant if piece.dtype is VARIANT else _strings
                note, data = describe(piece, job.reading.fresh())
                threads = job.reading.threads if piece.nbytes > 1 << 20 else 1
                parts = imap(zipper.pack, data, threads, len)
                job.progress.advance(piece.nbytes)
            if _key(name) != name:
                note["name"] = text.encode_name(name).hex()
            zipper.add(members[name].encode(), _extra(note), parts)
    zipper.finish()
    out.close()
    return {target.name: out}


def _extra(note: Note) -> bytes:
    return field(NOTE_FIELD, json.dumps({"version": VERSION} | note).encode()) if note else b""


def _key(name: str) -> str:
    """What `np.load` will call the tensor. Zip names are UTF-8 and end at a NUL."""
    return text.encode_name(name).decode(errors="backslashreplace").replace("\0", "\\x00")


def _member_names(pieces: Pieces) -> dict[str, str]:
    """`np.load` looks `x.npy` up as a member first, so beside that tensor, `x` takes no suffix."""
    keys = {_key(name): name for name in pieces}
    clashes = [key for key in keys if key.endswith(SUFFIX) and key + SUFFIX in keys]
    clashes += [name for name in pieces if keys[_key(name)] != name]
    if clashes:
        raise InvalidError(
            f"np.load could not tell {text.quoted(clashes)} from another tensor. Rename it."
        )
    return {name: key if key + SUFFIX in keys else key + SUFFIX for key, name in keys.items()}


def _variant(piece: Piece, reading: Reading) -> tuple[Note, Iterator[Bytes]]:
    if isinstance(piece, Joined) and len(piece.parts) > 1:  # each part has its own checksums
        raise InvalidError("only V2 can hold a partitioned variant. Leave it out.")
    head = header.encode(_BYTE, (piece.nbytes,))
    note = {"dtype": "variant", "shape": piece.shape}
    return note, itertools.chain([head], piece.contents(reading))


def _strings(piece: Piece, reading: Reading) -> tuple[Note, Iterator[Bytes]]:
    count, total, width = math.prod(piece.shape), 0, 1
    for run in piece.lengths(reading):
        total, width = total + int(run.sum()), max(width, int(run.max()))
    length_type = np.min_scalar_type(width)
    flat = count * width > 8 * (total + 8 * count) + (1 << 20) or width >= 2**31 - 1

    def data() -> Iterator[Bytes]:
        if flat:
            yield header.encode(_BYTE, (total,))
            yield from piece.contents(reading)
        else:
            yield header.encode(np.dtype(f"S{width}"), piece.shape)
            contents = Tap(piece.contents(reading))
            for run in piece.lengths(reading):
                yield from padding.pad(contents, run, width)
            contents.finish()
        for run in piece.lengths(reading):
            yield run.astype(length_type).tobytes()

    note: Note = {"dtype": "string", "lengths": length_type.str}
    return note | {"shape": piece.shape} if flat else note, data()
