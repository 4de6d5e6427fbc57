"""Turn the members of any .npz into arrays."""

import itertools
import json
import math
import struct
import zipfile
from typing import Any

import numpy as np

from tfckpt.errors import InvalidError, Malformed
from tfckpt.formats.npz import NOTE_FIELD, SUFFIX, VERSION, members
from tfckpt.lazy import dtypes
from tfckpt.lazy.array import LazyArray, LazyArrays, StoredArray, UnreadableArray, byte_swapped
from tfckpt.lazy.context import OpenOptions
from tfckpt.lazy.dtypes import STRING, VARIANT, Shape
from tfckpt.lazy.transposed import TransposedArray
from tfckpt.storage import zips
from tfckpt.storage.folder import Folder
from tfckpt.storage.source import Source
from tfckpt.storage.spool import Spool
from tfckpt.util import text
from tfckpt.util.crc import CRC32

_FIRST_READ = 512  # bytes, which hold nearly any .npy header
_UNKNOWN = dtypes.by_number(0)
_PICKLED = (
    "it is pickled, and tfckpt never unpickles. If you trust the file, load it with "
    "np.load(allow_pickle=True) and save plain arrays."
)


def read(folder: Folder, name: str, opened: OpenOptions) -> LazyArrays:
    source, spool = folder.file(name), Spool()
    listed = zips.directory(source)
    for this, following in itertools.pairwise(sorted(listed, key=lambda i: i.header_offset)):
        if this.header_offset + this.compress_size >= following.header_offset:
            raise zips.damaged(source, "its members overlap")
    arrays: dict[str, LazyArray] = {}
    for info in listed:
        key, note = _note(source, info)
        if key in arrays:
            raise zips.damaged(source, f"it holds '{key}' twice")
        try:
            member = zips.Member(source, info, source.label, spool)
            # No checksum covers the note. To find damage, compare its copy in the local header with
            # the one in the central directory.
            if _note_in(member.local_extra) != _note_in(info.extra):
                raise zips.damaged(source, f"the two copies of the note on '{key}' differ")
            if not info.orig_filename.endswith("/"):  # a folder's entry holds nothing
                arrays[key] = _array(source, info, member, note, opened)
        except zips.Missing as error:
            arrays[key] = UnreadableArray(_UNKNOWN, (), error)
        except Malformed as error:
            arrays[key] = UnreadableArray(_UNKNOWN, (), zips.damaged(source, str(error)))
    return arrays


def _note_in(extra: bytes) -> bytes | None:
    while len(extra) >= 4:
        kind, size = struct.unpack_from("<HH", extra)
        if kind == NOTE_FIELD:
            return extra[4 : 4 + size]
        extra = extra[4 + size :]
    return None


def _note(source: Source, info: zipfile.ZipInfo) -> tuple[str, dict[str, Any]]:
    """The tensor's name, and the note on it."""
    key = info.orig_filename.removesuffix(SUFFIX)  # `filename` loses backslashes on Windows
    try:
        note = dict(json.loads(_note_in(info.extra) or "{}"))
        if "name" in note:
            key = text.decode_name(bytes.fromhex(note["name"]))
    except (ValueError, TypeError, RecursionError) as error:
        raise zips.damaged(source, f"the note on '{key}' is unreadable") from error
    if note.get("version", VERSION) != VERSION:
        raise InvalidError(
            f"its layout is version {note['version']}, and this tfckpt reads {VERSION}. "
            "Upgrade tfckpt.",
            source.label,
        )
    return key, note


def _array(
    file: Source,
    info: zipfile.ZipInfo,
    member: zips.Member,
    note: dict[str, Any],
    opened: OpenOptions,
) -> LazyArray:
    head = member.head(_FIRST_READ)
    if not info.orig_filename.endswith(SUFFIX) and not head.startswith(members.MAGIC):
        problem = (
            "it is no NumPy array, but another file that is packed with the arrays. Read it with "
            "zipfile, and leave it out with `select(exclude=...)` or `tfckpt convert --exclude`."
        )
        return UnreadableArray(_UNKNOWN, (), InvalidError(problem, file.label))
    start = members.header_size(head)
    head = head[:start] if start <= len(head) else member.head(start)
    stored_dtype, shape, fortran = members.decode_header(head)
    source, dtype = member.source, dtypes.from_numpy(stored_dtype)
    if stored_dtype.hasobject or not stored_dtype.itemsize:
        problem = _PICKLED if stored_dtype.hasobject else "its items are empty."
        return UnreadableArray(_UNKNOWN, shape, InvalidError(problem, source.label))

    size = math.prod(shape) * stored_dtype.itemsize
    crc = None if member.deflated else info.CRC  # inflating checks it
    if start + size > source.size:
        raise Malformed("a member is smaller than its array")
    # Refer an uncompressed member to the zip file itself, so that one read can fetch it together
    # with its neighbours.
    holder, offset = (source, start) if member.deflated else (file, member.start + start)
    body = members.Body(holder, offset, source.size - start, crc, opened)
    body.seed = CRC32.extend(head, 0)

    wanted = dtypes.BY_NAME.get(str(note["dtype"])) if "dtype" in note else dtype
    if wanted is STRING or wanted is VARIANT:
        shape = _noted_shape(note) if "shape" in note else shape
        if wanted is VARIANT:
            return members.VariantMember(VARIANT, shape, body)
        if "lengths" not in note and dtype is STRING:
            return members.NumPyStrings(shape, body, stored_dtype, fortran)
        width = stored_dtype.itemsize if dtype is STRING else None
        return members.NotedStrings(shape, body, size, width, _length_type(note))

    if size != body.size or wanted is None or members.wide_dtype(wanted) is not dtype:
        raise Malformed("a member doesn't fit its header")
    kind = members.DeflatedArray if member.deflated else StoredArray
    array: LazyArray = kind(dtype, shape[::-1] if fortran else shape, body)
    if fortran:
        array = TransposedArray(array, tuple(reversed(range(len(shape)))), is_edit=False)
    if stored_dtype.newbyteorder("=") != stored_dtype:
        array = byte_swapped(array, stored_dtype)
    return array if wanted is dtype else members.narrowed(array, wanted)


def _noted_shape(note: dict[str, Any]) -> Shape:
    shape = note["shape"]
    if not isinstance(shape, list) or any(type(size) is not int for size in shape):
        raise Malformed("its shape is impossible")
    if problem := dtypes.shape_problem(tuple(shape)):
        raise Malformed(problem)
    return tuple(shape)


def _length_type(note: dict[str, Any]) -> np.dtype[Any]:
    if note.get("lengths") not in ("|u1", "<u2", "<u4", "<u8"):
        raise Malformed("the type of its lengths is unknown")
    return np.dtype(str(note["lengths"]))
