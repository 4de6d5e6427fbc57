"""Stored bytes and the checksum that guards them."""

from typing import NamedTuple

from tfckpt.errors import CheckpointError, CorruptCheckpointError
from tfckpt.storage import damage
from tfckpt.storage.source import Source
from tfckpt.util.crc import CRC32C, Algorithm


class OpenOptions(NamedTuple):
    """The arguments of `tfckpt.open`. Each range keeps them, so merging can't lose them."""

    verify: bool = True
    mmap: bool = True


class ByteRange:
    """A part of a file. `crc` is None where the format has no checksum."""

    __slots__ = ("crc", "offset", "opened", "size", "source", "verified")

    algorithm: Algorithm = CRC32C
    seed = 0  # where the CRC also covers bytes before the range, the CRC of those

    def __init__(
        self, source: Source, offset: int, size: int, crc: int | None, opened: OpenOptions
    ) -> None:
        self.source, self.offset, self.size = source, offset, size
        self.crc, self.opened, self.verified = crc, opened, False

    def validate(self) -> None:
        """Raise if the file is missing or too short."""
        self.source.require(self.offset + self.size)

    def find_crc(self, contents: Source) -> int:
        """For a range that holds its own CRC: set `crc`. Returns how many bytes it covers."""
        return self.size

    def compare(self, crc: int) -> None:
        """Compare a computed checksum with the stored one."""
        if crc != self.crc:
            raise self.mismatch(crc ^ (self.crc or 0))
        self.verified = True

    def mismatch(self, difference: int) -> CheckpointError:
        """The error for a wrong checksum. `difference` is the XOR of the two."""
        cause = damage.explain_mismatch(self.source, self.offset, self.size)
        return CorruptCheckpointError(f"its checksum is wrong. {cause}", self.source.label)
