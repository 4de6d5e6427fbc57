"""The members of a zip file as sources. Archives and .npz files share this."""

import functools
import struct
import zipfile
import zlib
from collections.abc import Iterator

from tfckpt.errors import CheckpointError, CorruptCheckpointError, InvalidError, Malformed
from tfckpt.storage import damage
from tfckpt.storage.source import CHUNK, Source, Window, as_file
from tfckpt.storage.spool import UNPACK_STEP, Spool, Spooled
from tfckpt.util import deflate
from tfckpt.util.crc import CRC32
from tfckpt.util.locks import ForkSafeLock

# Signature, version, flags, method, time, date, CRC, both sizes, lengths of name and extra field.
LOCAL_HEADER = struct.Struct("<4s5H3I2H")
LOCAL_SIGNATURE, END_SIGNATURE, END64_SIGNATURE = b"PK\3\4", b"PK\5\6", b"PK\6\6"
ENCRYPTED, UTF8_NAME = 0x1, 0x800
_MAX_DEFLATE_RATIO = 1032
_READ_AHEAD = 2304  # bytes for a local header and the start of the data


def damaged(source: Source, what: str, header_offset: int = -1) -> CheckpointError:
    cause = None
    if 0 <= header_offset <= source.size - LOCAL_HEADER.size:
        cause = damage.zero_fill(source, header_offset, LOCAL_HEADER.size)
    problem = f"the zip file is damaged: {what}. {cause or damage.FETCH_AGAIN}"
    return CorruptCheckpointError(problem, source.label)


def directory(source: Source) -> list[zipfile.ZipInfo]:
    """The central directory, which lists the members."""
    tail = source[-(1 << 16) - 128 :]
    end = tail.rfind(END_SIGNATURE)
    if end < 0:
        raise damaged(source, f"it has no directory, so it is truncated at {source.size:,} bytes")
    try:
        with zipfile.ZipFile(as_file(source)) as archive:
            members = archive.infolist()
    except CheckpointError:
        raise
    except (zipfile.BadZipFile, NotImplementedError, ValueError, OSError, struct.error) as error:
        _check_line_ends(source)
        raise damaged(source, f"its directory is unreadable ({error})") from error
    # zipfile shifts all offsets by how far the directory is from where it should be.
    if min((info.header_offset for info in members), default=0):
        _check_line_ends(source)

    # The directory has no checksum, and zipfile doesn't notice when damage hides entries.
    expected = int.from_bytes(tail[end + 10 : end + 12], "little")
    if expected == 0xFFFF and (end64 := tail.rfind(END64_SIGNATURE, 0, end)) >= 0:
        expected = int.from_bytes(tail[end64 + 32 : end64 + 40], "little")
    if len(members) != expected:
        raise damaged(source, f"its directory lists {len(members):,} of {expected:,} members")
    return members


def _check_line_ends(source: Source) -> None:
    if cause := damage.added_carriage_returns(source):
        raise CorruptCheckpointError(f"the zip file is damaged. {cause}", source.label)


class Missing(CorruptCheckpointError):
    """A member is not where the directory says. The others may be intact."""


class StoredMember(Window):
    """An uncompressed member. Its CRC is all that guards a format with no checksums of its own."""

    crc = 0
    _computed: int | None = None

    def __getstate__(self) -> dict[str, object]:
        return vars(self) | {"_computed": None}  # a worker verifies its own copy of the file

    def verify_container(self) -> None:
        if self._computed is None:
            with _verifying:  # otherwise every thread would read the whole member
                if self._computed is None:
                    self._computed = self.checksum(0, self.size, CRC32)
        if self._computed != self.crc:
            raise damaged(self, "a member fails its checksum")


_verifying = ForkSafeLock()


class Member:
    """One member, after its own header was found to agree with the directory."""

    def __init__(self, source: Source, info: zipfile.ZipInfo, label: str, spool: Spool) -> None:
        self.deflated = info.compress_type == zipfile.ZIP_DEFLATED
        if info.flag_bits & ENCRYPTED or (info.compress_type and not self.deflated):
            raise InvalidError(
                "it is encrypted, or compressed by another method than deflate. Unpack it first.",
                label,
            )
        offset = info.header_offset
        self._file, self._offset = source, offset
        # One request for the header and for what `head` will want.
        guess = len(info.orig_filename) + len(info.extra) + _READ_AHEAD
        self._ahead = source[offset : offset + guess] if offset >= 0 else b""
        header = self._ahead[: LOCAL_HEADER.size]
        if len(header) < LOCAL_HEADER.size or not header.startswith(LOCAL_SIGNATURE):
            problem = f"the header of '{info.filename}' is missing"
            raise Missing(damaged(source, problem, offset).args[0], source.label)
        _, _, flags, *_, name_size, extra_size = LOCAL_HEADER.unpack(header)
        self.start = start = offset + len(header) + name_size + extra_size
        rest = self._read(offset + len(header), name_size + extra_size)
        name = rest[:name_size].decode("utf-8" if flags & UTF8_NAME else "cp437", "replace")
        largest = info.compress_size * (_MAX_DEFLATE_RATIO if self.deflated else 1)
        if name != info.orig_filename or info.file_size > largest:
            raise damaged(source, f"its directory disagrees with the member '{name}'")
        source.require(start + info.compress_size)

        self.local_extra = rest[name_size:]
        self._packed = Window(source, start, info.compress_size, label)
        self.source: Source
        if self.deflated:
            unpack = functools.partial(_inflate, size=info.file_size, crc=info.CRC)
            self.source = Spooled(spool, self._packed, unpack, info.file_size)
        else:
            self.source = StoredMember(source, start, info.compress_size, label)
            self.source.crc = info.CRC

    def head(self, size: int) -> bytes:
        """The first bytes, unchecked, without unpacking the rest."""
        packed_size = 2 * size + 1024 if self.deflated else size
        packed = self._read(self.start, min(packed_size, self._packed.size))
        if not self.deflated:
            return packed
        try:
            return zlib.decompressobj(-15).decompress(packed, size)
        except zlib.error as error:
            raise Malformed("a member does not inflate") from error

    def _read(self, offset: int, size: int) -> bytes:
        data = self._ahead[offset - self._offset :][:size]
        return data if len(data) == size else self._file[offset : offset + size]


def _inflate(packed: Source, size: int, crc: int) -> Iterator[bytes]:
    stream, actual = deflate.inflater(), 0
    step = CHUNK if packed.high_latency else UNPACK_STEP // 2
    try:
        for chunk in packed.chunks(0, packed.size, step):
            data: bytes | memoryview = chunk
            while size >= 0 and (out := stream.decompress(data, UNPACK_STEP)):
                size, actual = size - len(out), CRC32.extend(out, actual)
                data = stream.unconsumed_tail
                yield out
    except deflate.inflate_error() as error:
        raise damaged(packed, "a member does not inflate") from error
    if size or actual != crc:
        raise damaged(packed, "a member fails its checksum")
