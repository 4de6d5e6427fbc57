"""Write a .npz that plain `np.load` reads whole, with no pickle."""

import itertools
import json
import math
from collections.abc import Iterator
from typing import Any

import numpy as np

from tfckpt.errors import InvalidError
from tfckpt.formats.base import Target, Written, one_file
from tfckpt.formats.npz import NOTE_FIELD, SUFFIX, VERSION, header, members
from tfckpt.formats.npz.zipper import Part, Zipper, field
from tfckpt.formats.strings import ChunkReader
from tfckpt.lazy import dtypes, runs
from tfckpt.lazy.array import LazyArray, LazyArrays, specs
from tfckpt.lazy.boxes import Box
from tfckpt.lazy.context import ReadContext
from tfckpt.lazy.dtypes import VARIANT
from tfckpt.lazy.stream import map_chunks
from tfckpt.util import text
from tfckpt.util.crc import Bytes
from tfckpt.util.threads import imap

_MAX_NAME = 12_000  # bytes; zip has 16 bits for the length of a name and of its note
_BYTE = np.dtype(np.uint8)

Note = dict[str, Any]


def holds(dtype: dtypes.DType) -> bool:
    if dtype.kind != "foreign":
        return True
    return dtype.itemsize > 0 and _is_numpys_own(dtype.numpy) and header.fits(dtype.numpy)


def _is_numpys_own(dtype: np.dtype[Any]) -> bool:
    """A header can't name another library's dtype, which would come back as void."""
    if dtype.names:
        return all(_is_numpys_own(dtype[name].base) for name in dtype.names)
    return not dtype.hasobject and dtype.type.__module__ == "numpy"


def name_problem(name: str) -> str | None:
    too_long = len(text.encode_name(name)) > _MAX_NAME
    return f"its name is longer than {_MAX_NAME:,} bytes" if too_long else None


def write(arrays: LazyArrays, target: Target) -> Written:
    member_names = _member_names(arrays)
    out = target.staging.create()
    zipper, job = Zipper(out, target.compress), target.job

    def pack(array: LazyArray, box: Box | None, context: ReadContext) -> Part:
        return zipper.pack(members.widened(array).read_bytes(box, context))

    def extra(name: str, note: Note) -> bytes:
        if _key(name) != name:
            note = note | {"name": text.encode_name(name).hex()}
        return _extra(note)

    kinds = {layout.dtype for layout in specs(arrays)}
    notes = {
        d: {} if members.wide_dtype(d) is d else {"dtype": d.name} for d in kinds if d.itemsize
    }
    parts = list(arrays.items()) if any(notes.values()) else runs.split(arrays)
    numeric = [item for item in runs.singles(parts) if item[1].dtype.itemsize]
    chunks = map_chunks(numeric, pack, job._replace(expansion=4 if any(notes.values()) else 1))
    for part in parts:
        if isinstance(part, runs.Run):
            for name, layout, data in zip(part.names, part.specs, part.read(job), strict=True):
                head = header.encode(layout.dtype.numpy, layout.shape)
                zipper.add_small(member_names[name], extra(name, {}), head + data)
        elif part[1].dtype.itemsize:
            name, array = part
            head = header.encode(members.wide_dtype(array.dtype).numpy, array.shape)
            packed = itertools.chain([zipper.pack(head)], next(chunks))
            zipper.add(member_names[name], extra(name, notes[array.dtype]), packed)

    # These go last: some readers walk from array to array, and stop at the lengths of strings.
    for name, array in runs.singles(parts):
        if not array.dtype.itemsize:
            with job.reading(name) as context:
                note, stream = (_variant if array.dtype is VARIANT else _strings)(array, context)
                threads = job.options.threads if array.nbytes > 1 << 20 else 1
                zipper.add(
                    member_names[name], extra(name, note), imap(zipper.pack, stream, threads, len)
                )
            job.progress.advance(array.nbytes)
    zipper.finish(member_names.values())
    return one_file(target, out)


def _extra(note: Note) -> bytes:
    return field(NOTE_FIELD, json.dumps({"version": VERSION} | note).encode()) if note else b""


def _key(name: str) -> str:
    """What `np.load` will call the tensor. Zip names are UTF-8 and end at a NUL."""
    if name.isprintable():
        return name
    return text.encode_name(name).decode(errors="backslashreplace").replace("\0", "\\x00")


def _member_names(arrays: LazyArrays) -> dict[str, bytes]:
    """`np.load` looks `x.npy` up as a member first, so beside that tensor, `x` takes no suffix."""
    keys = {_key(name): name for name in arrays}
    clashes = [key for key in keys if key.endswith(SUFFIX) and key + SUFFIX in keys]
    if len(keys) < len(arrays):
        clashes += [name for name in arrays if keys[_key(name)] != name]
    if clashes:
        raise InvalidError(
            f"np.load could not tell {text.quoted(clashes)} from another tensor. Rename it."
        )
    return {
        name: (key if key + SUFFIX in keys else key + SUFFIX).encode() for key, name in keys.items()
    }


def _variant(array: LazyArray, context: ReadContext) -> tuple[Note, Iterator[Bytes]]:
    if len(array.partitions) > 1:  # each part has its own checksums
        raise InvalidError("only V2 can hold a partitioned variant. Leave it out.")
    head = header.encode(_BYTE, (array.nbytes,))
    note = {"dtype": "variant", "shape": array.shape}
    return note, itertools.chain([head], array.contents(context))


def _strings(array: LazyArray, context: ReadContext) -> tuple[Note, Iterator[Bytes]]:
    count, total, width = math.prod(array.shape), 0, 1
    for run in array.lengths(context):
        total, width = total + int(run.sum()), max(width, int(run.max()))
    # Such a reader could take the narrower lengths 3 and 4 for the signature of a zip header.
    length_type = np.dtype("<u4" if width < 2**32 else "<u8")
    flat = count * width > 8 * (total + 8 * count) + (1 << 20) or width >= 2**31 - 1

    def data() -> Iterator[Bytes]:
        if flat:
            yield header.encode(_BYTE, (total,))
            yield from array.contents(context)
        else:
            yield header.encode(np.dtype(f"S{width}"), array.shape)
            contents = ChunkReader(array.contents(context))
            for run in array.lengths(context):
                yield from members.pad(contents, run, width)
            contents.finish()
        for run in array.lengths(context):
            yield run.astype(length_type).tobytes()

    note: Note = {"dtype": "string", "lengths": length_type.str}
    return note | {"shape": array.shape} if flat else note, data()
