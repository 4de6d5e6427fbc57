"""List the members of a tar file.

tarfile decodes each header block, but we follow the chain of headers ourselves. Its own loop
recurses on extended headers and has no limits, so a small archive could exhaust time or memory.
"""

import re
import tarfile
from collections.abc import Iterator

from tfckpt.errors import InvalidError, Malformed
from tfckpt.storage.source import Source, as_file
from tfckpt.util import text

_BLOCK = tarfile.BLOCKSIZE
_LONG_FIELDS = {tarfile.GNUTYPE_LONGNAME: b"path", tarfile.GNUTYPE_LONGLINK: b"linkpath"}
_EXTENDED = (*_LONG_FIELDS, tarfile.XHDTYPE, tarfile.SOLARIS_XHDTYPE, tarfile.XGLTYPE)
_PAX_RECORD = re.compile(rb"(\d{1,9}) ([^=]{1,1000})=")

# Limits on extended headers: long names and pax records.
_MAX_CHAIN = 16  # before one member
_MAX_BYTES, _MAX_TOTAL_BYTES = 1_000_000, 64_000_000
_MAX_RECORDS = 2_000_000


def members(source: Source) -> Iterator[tarfile.TarInfo]:
    """Raises Malformed for damage. A file without end blocks is listed too: see `has_end`."""
    file, position = as_file(source, 4096), 0
    extended = _ExtendedHeaders(source.label)
    while position < source.size:
        file.seek(position)
        if not any(block := file.read(_BLOCK)):
            break
        try:
            member = tarfile.TarInfo.frombuf(block, "utf-8", "surrogateescape")
        except (tarfile.TarError, ValueError):
            raise Malformed("a member's header is unreadable") from None
        member.offset_data = position = position + _BLOCK
        if member.type not in _EXTENDED:
            extended.apply(member)
        if member.size < 0:
            raise Malformed("a member's size is negative")
        if member.isreg() or member.type not in tarfile.SUPPORTED_TYPES or member.type in _EXTENDED:
            if position + member.size > source.size:
                raise Malformed("it ends inside a member")
            position += -(-member.size // _BLOCK) * _BLOCK
        if member.type in _EXTENDED:
            extended.check_limits(member.size)
            extended.add(member.type, file.read(member.size))
        else:
            yield member
    if extended.fields:
        raise Malformed("it ends inside a member")


def has_end(source: Source, last: tarfile.TarInfo) -> bool:
    """Whether empty blocks follow the last member. If not, the file was cut between two members."""
    data_size = last.size if last.isreg() else 0
    return last.offset_data + -(-data_size // _BLOCK) * _BLOCK < source.size


class _ExtendedHeaders:
    """Collects the fields that extended headers set for the next member."""

    def __init__(self, label: str) -> None:
        self.fields: dict[bytes, bytes] = {}
        self._label = label
        self._chain = self._bytes = self._records = 0

    def check_limits(self, size: int) -> None:
        self._chain, self._bytes = self._chain + 1, self._bytes + size
        for is_over, limit in (
            (self._chain > _MAX_CHAIN, f"{_MAX_CHAIN} in a row"),
            (size > _MAX_BYTES, f"{text.size(_MAX_BYTES)} each"),
            (self._bytes > _MAX_TOTAL_BYTES, f"{text.size(_MAX_TOTAL_BYTES)} in all"),
            (self._records > _MAX_RECORDS, f"{_MAX_RECORDS:,} records"),
        ):
            if is_over:
                raise InvalidError(
                    f"its extended tar headers exceed the limit of {limit}. "
                    "If you trust the archive, unpack it first.",
                    self._label,
                )

    def add(self, kind: bytes, data: bytes) -> None:
        if kind in _LONG_FIELDS:
            self.fields[_LONG_FIELDS[kind]] = data.partition(b"\0")[0]
        elif kind != tarfile.XGLTYPE:  # a global header holds comments and owners
            position = 0
            while match := _PAX_RECORD.match(data, position):
                position, self._records = position + int(match[1]), self._records + 1
                if not match.end() < position <= len(data):
                    raise Malformed("a pax header is unreadable")
                self.fields[match[2]] = data[match.end() : position - 1]
            if any(data[position:]):
                raise Malformed("a pax header is unreadable")

    def apply(self, member: tarfile.TarInfo) -> None:
        fields, self.fields, self._chain = self.fields, {}, 0
        has_sparse_fields = any(key.startswith(b"GNU.sparse.") for key in fields)
        if member.type == tarfile.GNUTYPE_SPARSE or has_sparse_fields:
            raise InvalidError("it has sparse members. Unpack it first.", self._label)
        member.name = text.decode_name(fields.get(b"path", b"")) or member.name
        member.linkname = text.decode_name(fields.get(b"linkpath", b"")) or member.linkname
        try:
            member.size = int(fields.get(b"size", member.size))
            member.mtime = float(fields.get(b"mtime", member.mtime))
        except ValueError:
            raise Malformed("a pax header is unreadable") from None
