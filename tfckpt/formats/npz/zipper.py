"""Write a zip file from parts that threads have already checksummed and deflated.

file    (local header | data) ... | central directory | zip64 end and locator | end record
"""

import functools
import struct
import zlib
from collections.abc import Iterable
from typing import NamedTuple

from tfckpt.storage import zips
from tfckpt.storage.staging import Output
from tfckpt.util.crc import CRC32, Bytes
from tfckpt.util.deflate import deflate

ZIP64_FROM = 0xFFFFFFFF  # sizes and offsets from here on need the zip64 fields
_SEE_ZIP64 = 0xFFFFFFFF
_VERSION = 45  # of the zip specification, for zip64
_DATE = 0x21  # 1980-01-01, so that equal tensors give equal files
_ALIGNMENT, _ALIGNMENT_FIELD = 64, 0xD935
_SIZES = struct.Struct("<HHQQ")  # the zip64 field
_LAST_DEFLATE_BLOCK = b"\3\0"


class Packed(NamedTuple):
    data: Bytes
    size: int  # before deflating
    crc: int


def field(kind: int, data: bytes) -> bytes:
    return struct.pack("<HH", kind, len(data)) + data


@functools.cache
def _padding(used: int) -> bytes:
    return field(_ALIGNMENT_FIELD, struct.pack("<H", _ALIGNMENT) + bytes(-(used + 6) % _ALIGNMENT))


class Zipper:
    def __init__(self, out: Output, compress: bool) -> None:
        self._out, self._method = out, zlib.DEFLATED if compress else 0
        self._common = _VERSION, zips.UTF8_NAME, self._method, 0, _DATE
        self._end = _LAST_DEFLATE_BLOCK if compress else b""
        self._directory: dict[bytes, bytes] = {}

    def pack(self, data: Bytes) -> Packed:
        """Checksum and deflate a part of a member. Any thread may call this."""
        return Packed(deflate(data) if self._method else data, len(data), CRC32.extend(data, 0))

    def add(self, name: bytes, extra: bytes, parts: Iterable[Packed]) -> None:
        """Stream a member. Its header gets the sizes and the CRC afterwards."""
        out, offset = self._out, self._out.size
        out.write(self._local(name, extra, 0, 0, 0, offset))
        start, size, crc = out.size, 0, 0
        for part in parts:
            out.write(part.data)
            size, crc = size + part.size, CRC32.join(crc, part.crc, part.size)
        out.write(self._end)
        facts = name, extra, crc, out.size - start, size, offset
        out.patch(offset, self._local(*facts))
        self._directory[name] = self._central(*facts)

    def add_small(self, name: bytes, extra: bytes, data: bytes) -> None:
        packed = bytes(deflate(data)) + self._end if self._method else data
        facts = name, extra, zlib.crc32(data), len(packed), len(data), self._out.size
        self._out.write(self._local(*facts) + packed)
        self._directory[name] = self._central(*facts)

    def _local(
        self, name: bytes, extra: bytes, crc: int, packed: int, size: int, offset: int
    ) -> bytes:
        """A local header. It always has zip64 sizes, and padding that aligns the data."""
        used = offset + zips.LOCAL_HEADER.size + len(name) + _SIZES.size + len(extra)
        extra = _SIZES.pack(1, 16, size, packed) + extra + _padding(used % _ALIGNMENT)
        sizes = _SEE_ZIP64, _SEE_ZIP64, len(name), len(extra)
        return (
            zips.LOCAL_HEADER.pack(zips.LOCAL_SIGNATURE, *self._common, crc, *sizes) + name + extra
        )

    def _central(
        self, name: bytes, extra: bytes, crc: int, packed: int, size: int, offset: int
    ) -> bytes:
        if max(packed, size, offset) >= ZIP64_FROM:
            extra = field(1, struct.pack("<QQQ", size, packed, offset)) + extra
            packed = size = offset = _SEE_ZIP64
        made_on_unix, mode = 3 << 8 | _VERSION, 0o100644 << 16
        rest = packed, size, len(name), len(extra), 0, 0, 0, mode, offset
        head = struct.pack("<4s6H3I5H2I", b"PK\1\2", made_on_unix, *self._common, crc, *rest)
        return head + name + extra

    def finish(self, names: Iterable[bytes]) -> None:
        """Write the directory, which lists the members in this order."""
        out, start, count = self._out, self._out.size, len(self._directory)
        out.write(b"".join(map(self._directory.__getitem__, names)))
        end, size = out.size, out.size - start
        if count >= 0xFFFF or end >= ZIP64_FROM:
            totals = 44, _VERSION, _VERSION, 0, 0, count, count, size, start
            out.write(struct.pack("<4sQ2H2I4Q", zips.END64_SIGNATURE, *totals))
            out.write(struct.pack("<4sIQI", b"PK\6\7", 0, end, 1))
            count, size, start = 0xFFFF, _SEE_ZIP64, _SEE_ZIP64
        out.write(struct.pack("<4s4H2IH", zips.END_SIGNATURE, 0, 0, count, count, size, start, 0))
