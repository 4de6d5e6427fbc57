"""The header of a .npy member.

\\x93NUMPY | major, minor version | u16 size (u32 from version 2) | a Python dict literal
"""

import ast
import functools
import io
import math
import re
from typing import Any, NamedTuple

import numpy as np
from numpy.lib import format as npy

from tfckpt.errors import Malformed
from tfckpt.lazy import dtypes
from tfckpt.lazy.dtypes import Shape

MAGIC = b"\x93NUMPY"
_MAX_SIZE = 1 << 18


class Header(NamedTuple):
    dtype: np.dtype[Any]
    shape: Shape
    fortran: bool


def size(head: bytes) -> int:
    """How long a header is, from its first twelve bytes."""
    if not head.startswith(MAGIC) or len(head) < 12 or head[6] not in (1, 2, 3):
        raise Malformed("it is no NumPy array")
    start = 10 if head[6] == 1 else 12
    total = start + int.from_bytes(head[8:start], "little")
    if total > _MAX_SIZE:
        raise Malformed("its header is too long")
    return total


@functools.lru_cache(maxsize=256)
def decode(data: bytes) -> Header:
    try:
        literal = data[10 if data[6] == 1 else 12 :].decode("utf-8" if data[6] == 3 else "latin-1")
        fields = ast.literal_eval(re.sub(r"(?<=\d)L(?=[,)])", "", literal))  # Python 2's longs
        dtype = npy.descr_to_dtype(fields["descr"])
        shape = tuple(fields["shape"])
        header = Header(dtype, shape, bool(fields["fortran_order"]))
    except Exception:  # both parsers raise errors of many classes
        raise Malformed("its header is unreadable") from None
    if any(type(n) is not int for n in shape) or dtypes.shape_problem(shape) or dtype.subdtype:
        raise Malformed("its shape is impossible")
    if math.prod(filter(None, shape)) * dtype.itemsize >= 2**63:  # NumPy's limit, even if empty
        raise Malformed("its shape is impossible")
    return header


class _Fields(list[Any]):
    """A record's fields, spelled in ASCII. NumPy has no public writer for UTF-8 headers."""

    def __repr__(self) -> str:
        return ascii(list(self))


@functools.lru_cache(maxsize=256)
def encode(dtype: np.dtype[Any], shape: Shape) -> bytes:
    """NumPy writes it, as readers in other languages rely on its exact spelling."""
    descr: Any = npy.dtype_to_descr(dtype)
    descr = _Fields(descr) if dtype.names else descr
    write = npy.write_array_header_1_0 if len(repr(descr)) < 60_000 else npy.write_array_header_2_0
    write(out := io.BytesIO(), {"descr": descr, "fortran_order": False, "shape": shape})
    return out.getvalue()


def fits(dtype: np.dtype[Any]) -> bool:
    return len(encode(dtype, ())) + 1024 <= _MAX_SIZE  # with room for any shape
