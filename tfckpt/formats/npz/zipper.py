"""Write a zip file from parts that threads have already checksummed and deflated.

file    (local header | data) ... | central directory | zip64 end and locator | end record
"""

import struct
import zlib
from collections.abc import Iterable
from typing import NamedTuple

from tfckpt.storage import zips
from tfckpt.storage.staging import Output
from tfckpt.util.crc import CRC32, Bytes

ZIP64_FROM = 0xFFFFFFFF  # sizes and offsets from here on need the zip64 fields
_SEE_ZIP64 = 0xFFFFFFFF
_VERSION = 45  # of the zip specification, for zip64
_DATE = 0x21  # 1980-01-01, so that equal tensors give equal files
_ALIGNMENT, _ALIGNMENT_FIELD = 64, 0xD935
_LAST_DEFLATE_BLOCK = b"\3\0"


class Part(NamedTuple):
    data: Bytes
    size: int  # before deflating
    crc: int


def field(kind: int, data: bytes) -> bytes:
    return struct.pack("<HH", kind, len(data)) + data


class Zipper:
    def __init__(self, out: Output, compress: bool) -> None:
        self._out, self._method = out, zlib.DEFLATED if compress else 0
        self._directory: dict[bytes, bytes] = {}

    def pack(self, data: Bytes) -> Part:
        """Runs on any thread. Flushed deflate streams can be joined into one."""
        packed = data
        if self._method:
            stream = zlib.compressobj(wbits=-15)
            packed = stream.compress(data) + stream.flush(zlib.Z_SYNC_FLUSH)
        return Part(packed, len(data), CRC32.extend(data, 0))

    def add(self, name: bytes, extra: bytes, parts: Iterable[Part]) -> None:
        out, offset = self._out, self._out.size
        # Room for zip64 sizes, and padding so that a map of the data is aligned.
        used = offset + zips.LOCAL_HEADER.size + len(name) + len(extra) + 20 + 6
        filler = field(_ALIGNMENT_FIELD, struct.pack("<H", _ALIGNMENT) + bytes(-used % _ALIGNMENT))
        out.write(self._local(name, extra + filler, 0, 0, 0))
        start, size, crc = out.size, 0, 0
        for part in parts:
            out.write(part.data)
            size, crc = size + part.size, CRC32.join(crc, part.crc, part.size)
        if self._method:
            out.write(_LAST_DEFLATE_BLOCK)
        packed = out.size - start
        out.patch(offset, self._local(name, extra + filler, crc, packed, size))
        self._directory[name] = self._central(name, extra, crc, packed, size, offset)

    def _common(self, crc: int) -> tuple[int, ...]:
        return _VERSION, zips.UTF8_NAME, self._method, 0, _DATE, crc

    def _local(self, name: bytes, extra: bytes, crc: int, packed: int, size: int) -> bytes:
        extra = field(1, struct.pack("<QQ", size, packed)) + extra
        sizes = _SEE_ZIP64, _SEE_ZIP64, len(name), len(extra)
        return (
            zips.LOCAL_HEADER.pack(zips.LOCAL_SIGNATURE, *self._common(crc), *sizes) + name + extra
        )

    def _central(
        self, name: bytes, extra: bytes, crc: int, packed: int, size: int, offset: int
    ) -> bytes:
        if max(packed, size, offset) >= ZIP64_FROM:
            extra = field(1, struct.pack("<QQQ", size, packed, offset)) + extra
            packed = size = offset = _SEE_ZIP64
        made_on_unix, mode = 3 << 8 | _VERSION, 0o100644 << 16
        rest = packed, size, len(name), len(extra), 0, 0, 0, mode, offset
        head = struct.pack("<4s6H3I5H2I", b"PK\1\2", made_on_unix, *self._common(crc), *rest)
        return head + name + extra

    def finish(self, names: Iterable[bytes]) -> None:
        """Write the directory, which lists the members in this order."""
        out, start, count = self._out, self._out.size, len(self._directory)
        for name in names:
            out.write(self._directory[name])
        end, size = out.size, out.size - start
        if count >= 0xFFFF or end >= ZIP64_FROM:
            totals = 44, _VERSION, _VERSION, 0, 0, count, count, size, start
            out.write(struct.pack("<4sQ2H2I4Q", zips.END64_SIGNATURE, *totals))
            out.write(struct.pack("<4sIQI", b"PK\6\7", 0, end, 1))
            count, size, start = 0xFFFF, _SEE_ZIP64, _SEE_ZIP64
        out.write(struct.pack("<4s4H2IH", zips.END_SIGNATURE, 0, 0, count, count, size, start, 0))
