"""Read a table: its footer, then its index block, then its data blocks.

All errors are `Malformed`, and say only what is wrong. diagnosis.py adds the file and the cause.
"""

import bisect
from collections.abc import Iterator
from typing import NamedTuple

from tfckpt.errors import Malformed
from tfckpt.formats.sstable import FOOTER_SIZE, MAGIC, PLAIN, SNAPPY, TRAILER_SIZE, block
from tfckpt.messages import varint
from tfckpt.messages.varint import Sliceable
from tfckpt.util.crc import crc32c, mask

MAX_SNAPPY_RATIO = 22  # snappy can't compress better than this


class Handle(NamedTuple):
    """Where a block lies in the file."""

    offset: int
    size: int  # without the trailer

    @property
    def end(self) -> int:
        """The offset after the block's trailer."""
        return self.offset + self.size + TRAILER_SIZE


def read_footer(file: Sliceable) -> tuple[Handle, Handle]:
    """The handles of the metaindex block and the index block."""
    footer = file[-FOOTER_SIZE:]
    if len(footer) < FOOTER_SIZE or not footer.endswith(MAGIC):
        raise NoMagic(
            f"the file is truncated or its end is damaged: its {len(file):,} bytes don't end with "
            "a table's magic number"
        )
    metaindex, position = _decode_handle(footer, 0)
    index, _ = _decode_handle(footer, position)
    expected = index.end + FOOTER_SIZE
    if len(file) != expected:
        raise WrongSize(f"the file has {len(file):,} bytes, but by its footer it had {expected:,}")
    return metaindex, index


def _decode_handle(data: bytes, position: int) -> tuple[Handle, int]:
    """The handle at `position`, and the position after it."""
    offset, position = varint.decode(data, position)
    size, position = varint.decode(data, position)
    return Handle(offset, size), position


def read_block(file: Sliceable, handle: Handle) -> bytes:
    """Read a block, check its CRC and decompress it."""
    if handle.end > len(file):
        raise Malformed("a block lies outside the file")
    stored = file[handle.offset : handle.end]
    contents, compression, crc = stored[:-TRAILER_SIZE], stored[-TRAILER_SIZE], stored[-4:]
    if mask(crc32c(stored[:-4], 0)) != int.from_bytes(crc, "little"):
        raise WrongChecksum(handle)
    return decompress(contents, compression)


def decompress(contents: bytes, compression: int) -> bytes:
    if compression == PLAIN:
        return contents
    if compression != SNAPPY:
        raise Malformed(f"a block has the unknown compression type {compression}")
    import snappy

    # The library reserves the declared size first, and aborts the process if it can't.
    declared, _ = varint.decode(contents, 0)
    if declared > MAX_SNAPPY_RATIO * len(contents):
        raise Malformed(f"a snappy block of {len(contents):,} bytes claims to hold {declared:,}")
    try:
        return bytes(snappy.uncompress(contents))
    except snappy.UncompressError:
        raise Malformed("a snappy block doesn't decompress") from None


class Table:
    """A table in a file. Opening it reads no data block."""

    def __init__(self, file: Sliceable) -> None:
        self._file = file
        metaindex, index = read_footer(file)
        if list(block.entries(read_block(file, metaindex))):
            raise ForeignTable("its metaindex is not empty")  # LevelDB keeps a filter there

        self.handles: list[Handle] = []  # of the data blocks
        self._upper_bounds: list[bytes] = []  # of the keys in each data block
        index_block, end = read_block(file, index), 0
        for key, value in block.entries(index_block):
            handle, _ = _decode_handle(index_block[value], 0)
            if handle.offset != end:
                raise Malformed("its blocks overlap or leave a gap")
            self.handles.append(handle)
            self._upper_bounds.append(key)
            end = handle.end
        if end > metaindex.offset:
            raise Malformed("its blocks overlap")
        if end < metaindex.offset:
            raise Malformed("its list of blocks is incomplete")

    def blocks(self) -> Iterator[bytes]:
        """Each data block."""
        for handle in self.handles:
            yield read_block(self._file, handle)

    def items(self) -> Iterator[tuple[bytes, bytes]]:
        """Each key and its value, in the order of the keys."""
        previous = None
        for data in self.blocks():
            for key, value in block.entries(data):
                if previous is not None and key <= previous:
                    raise Malformed("its keys are duplicated or out of order")
                yield key, data[value]
                previous = key

    def find(self, key: bytes) -> Handle | None:
        """The only data block that can hold the key."""
        position = bisect.bisect_left(self._upper_bounds, key)
        return self.handles[position] if position < len(self.handles) else None


# These faults have their own classes because diagnosis.py explains each in its own way.


class NoMagic(Malformed):
    """The file doesn't end as a table does."""


class WrongSize(Malformed):
    """The file is not as long as its footer says."""


class WrongChecksum(Malformed):
    """A block is damaged."""

    def __init__(self, handle: Handle) -> None:
        super().__init__(f"the block at byte {handle.offset:,} fails its checksum")
        self.handle = handle


class ForeignTable(Malformed):
    """The table is intact, but TensorFlow did not write it."""
