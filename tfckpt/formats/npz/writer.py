"""Write a .npz that plain `np.load` reads whole, with no pickle."""

import itertools
import json
import math
from collections.abc import Iterator
from typing import Any

import numpy as np

from tfckpt.errors import InvalidError
from tfckpt.formats.base import Target, Written, one_file
from tfckpt.formats.npz import NOTE_FIELD, SUFFIX, VERSION, members
from tfckpt.formats.npz.zipper import Packed, Zipper, field
from tfckpt.formats.strings import ChunkReader
from tfckpt.lazy import dtypes
from tfckpt.lazy.array import TINY, LazyArray, LazyArrays, needs_bulk, specs
from tfckpt.lazy.boxes import Box
from tfckpt.lazy.context import ReadContext
from tfckpt.lazy.dtypes import VARIANT
from tfckpt.lazy.stream import map_chunks
from tfckpt.storage.staging import Output
from tfckpt.util import text
from tfckpt.util.crc import Bytes
from tfckpt.util.threads import imap

_MAX_NAME = 12_000  # bytes; zip has 16 bits for the length of a name and of its note
_BYTE = np.dtype(np.uint8)

Note = dict[str, Any]


def holds(dtype: dtypes.DType) -> bool:
    if dtype.kind != "foreign":
        return True
    return dtype.itemsize > 0 and _is_numpys_own(dtype.numpy) and members.fits_header(dtype.numpy)


def _is_numpys_own(dtype: np.dtype[Any]) -> bool:
    """Whether a .npy header can name the dtype. Another library's would be read back as void."""
    if dtype.names:
        return all(_is_numpys_own(dtype[name].base) for name in dtype.names)
    return not dtype.hasobject and dtype.type.__module__ == "numpy"


def name_problem(name: str) -> str | None:
    too_long = len(text.encode_name(name)) > _MAX_NAME
    return f"its name is longer than {_MAX_NAME:,} bytes" if too_long else None


def write(arrays: LazyArrays, target: Target) -> Written:
    writer = _Writer(arrays, target)
    if needs_bulk(len(arrays)) and not writer.widens:
        varying = writer.add_numbers_in_bulk(arrays)
    else:
        varying = writer.add_numbers(arrays)
    # These go last: some readers walk from array to array, and stop at the lengths of strings.
    for name, array in varying.items():
        writer.add_varying(name, array)
    return one_file(target, writer.finish())


class _Writer:
    def __init__(self, arrays: LazyArrays, target: Target) -> None:
        self._member_names = _member_names(arrays)
        dtypes_used = {spec.dtype for spec in specs(arrays)}
        self._widened = {dtype for dtype in dtypes_used if members.wide_dtype(dtype) is not dtype}
        self.widens = bool(self._widened)
        self._job = target.job
        self._out = target.staging.create()
        self._zipper = Zipper(self._out, target.compress)

    def add_numbers(self, arrays: LazyArrays) -> LazyArrays:
        """Add the numeric arrays, and return the others: strings and variants."""
        zipper = self._zipper

        def pack(array: LazyArray, box: Box | None, context: ReadContext) -> Packed:
            return zipper.pack(members.widened(array).read_bytes(box, context))

        numeric = [(name, array) for name, array in arrays.items() if array.dtype.itemsize]
        # It is faster to add a tiny array in one piece with its header than to stream it.
        whole = {name: array for name, array in numeric if array.nbytes < TINY and not self.widens}
        others = [(name, array) for name, array in numeric if name not in whole]
        whole_bytes = map_chunks(whole.items(), LazyArray.read_bytes, self._job)
        packed = map_chunks(others, pack, self._job._replace(expansion=4 if self.widens else 1))
        for name, array in numeric:
            head = members.encode_header(members.wide_dtype(array.dtype).numpy, array.shape)
            member = self._member_names[name]
            extra = _extra(
                name, {"dtype": array.dtype.name} if array.dtype in self._widened else {}
            )
            if name in whole:
                zipper.add_small(member, extra, b"".join([head, *next(whole_bytes)]))
            else:
                zipper.add(member, extra, itertools.chain([zipper.pack(head)], next(packed)))
        return {name: array for name, array in arrays.items() if not array.dtype.itemsize}

    def add_numbers_in_bulk(self, arrays: LazyArrays) -> LazyArrays:
        """What `add_numbers` does, but faster for very many tiny arrays."""
        from tfckpt.lazy import bulk

        varying: dict[str, LazyArray] = {}
        for part in bulk.split(arrays):
            if not isinstance(part, bulk.Group):
                varying.update(self.add_numbers(part))
                continue
            for name, spec, data in zip(part.names, part.specs, part.read(self._job), strict=True):
                head = members.encode_header(spec.dtype.numpy, spec.shape)
                self._zipper.add_small(self._member_names[name], _extra(name, {}), head + data)
        return varying

    def add_varying(self, name: str, array: LazyArray) -> None:
        """Add an array of strings or variants."""
        job, zipper = self._job, self._zipper
        with job.reading(name) as context:
            note, stream = (_variant if array.dtype is VARIANT else _strings)(array, context)
            threads = job.options.threads if array.nbytes > 1 << 20 else 1
            packed = imap(zipper.pack, stream, threads, len)
            zipper.add(self._member_names[name], _extra(name, note), packed)
        job.progress.advance(array.nbytes)

    def finish(self) -> Output:
        self._zipper.finish(self._member_names.values())
        return self._out


def _extra(name: str, note: Note) -> bytes:
    """A member's extra field, which holds the note. It is empty if there is nothing to note."""
    if _key(name) != name:
        note = note | {"name": text.encode_name(name).hex()}
    return field(NOTE_FIELD, json.dumps({"version": VERSION} | note).encode()) if note else b""


def _key(name: str) -> str:
    """What `np.load` will call the tensor. Zip names are UTF-8 and end at a NUL."""
    if name.isprintable():
        return name
    return text.encode_name(name).decode(errors="backslashreplace").replace("\0", "\\x00")


def _member_names(arrays: LazyArrays) -> dict[str, bytes]:
    """The member for each tensor, which is normally its name and ".npy".

    `np.load` tries a key as a member's name first. So if there are tensors `x` and `x.npy`, the
    member for `x` must be plain `x`.
    """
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
    head = members.encode_header(_BYTE, (array.nbytes,))
    note = {"dtype": "variant", "shape": array.shape}
    return note, itertools.chain([head], array.contents(context))


def _strings(array: LazyArray, context: ReadContext) -> tuple[Note, Iterator[Bytes]]:
    count, total, width = math.prod(array.shape), 0, 1
    for lengths in array.lengths(context):
        total, width = total + int(lengths.sum()), max(width, int(lengths.max()))
    # Use at least 4 bytes per length. As single bytes, the lengths 3 and 4 after a string that ends
    # in "PK" would spell the signature of a zip header.
    length_type = np.dtype("<u4" if width < 2**32 else "<u8")
    flat = count * width > 8 * (total + 8 * count) + (1 << 20) or width >= 2**31 - 1

    def data() -> Iterator[Bytes]:
        if flat:
            yield members.encode_header(_BYTE, (total,))
            yield from array.contents(context)
        else:
            yield members.encode_header(np.dtype(f"S{width}"), array.shape)
            contents = ChunkReader(array.contents(context))
            for lengths in array.lengths(context):
                yield from members.pad(contents, lengths, width)
            contents.finish()
        for lengths in array.lengths(context):
            yield lengths.astype(length_type).tobytes()

    note: Note = {"dtype": "string", "lengths": length_type.str}
    return note | {"shape": array.shape} if flat else note, data()
