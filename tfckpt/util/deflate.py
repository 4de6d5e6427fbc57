"""Zip's CRC-32, deflate and inflate, by ISA-L where it is installed and else by zlib.

ISA-L's CRC-32 is five times as fast, and its inflate twice. Its deflate is thirty times as fast on
weights, which barely compress, and gives the same size.
"""

import functools
import zlib
from typing import Any

from tfckpt.util import buffers


@functools.cache
def _library() -> tuple[Any, int]:
    """The module and the compression level. It is imported on use, for a quick start."""
    try:
        from isal import isal_zlib
    except ImportError:  # it has no wheel for this machine
        return zlib, zlib.Z_DEFAULT_COMPRESSION
    return isal_zlib, 1


def crc32(data: bytes | bytearray | memoryview, start: int) -> int:
    return int((_library()[0] if len(data) > 1024 else zlib).crc32(data, start))


def inflater() -> Any:
    """A `zlib.decompressobj` for the bare stream of a zip member."""
    return _library()[0].decompressobj(-15)


def inflate_error() -> type[Exception]:
    error: type[Exception] = _library()[0].error
    return error


def gzip_module() -> str:
    return "gzip" if _library()[0] is zlib else "isal.igzip"


def deflate(data: bytes | bytearray | memoryview) -> memoryview:
    """A flushed, unfinished stream. Several of them in a row are one stream."""
    library, level = _library()
    stream = library.compressobj(level, wbits=-15)
    body, end = stream.compress(data), stream.flush(library.Z_SYNC_FLUSH)
    out = buffers.empty((len(body) + len(end),), "uint8").data
    out[: len(body)], out[len(body) :] = body, end
    return out
