"""The values in a V1 file's table, without reading more of a block than is needed.

A block of V1 can hold two gigabytes. `sstable.reader.read_block` would copy it into memory, and
check it on every read. Here a block is a `ByteRange` instead, so that a `ReadContext` checks it
only when it must, and on several threads, and its values can be views of a memory map.
"""

from typing import Any

from tfckpt.errors import CheckpointError
from tfckpt.formats.sstable import PLAIN, block
from tfckpt.formats.sstable.diagnosis import diagnose, diagnosing
from tfckpt.formats.sstable.reader import Handle, Table, WrongChecksum, decompress
from tfckpt.lazy.context import ByteRange, OpenOptions, ReadContext
from tfckpt.storage.source import Memory, Source, Window
from tfckpt.util.crc import unmask
from tfckpt.util.locks import cached_property

_SMALL_BLOCK = 1 << 20  # of a larger block, parsing reads only the keys


class Block(ByteRange):
    """A data block and its trailer."""

    def __init__(self, file: Source, handle: Handle, opened: OpenOptions) -> None:
        super().__init__(file, handle.offset, handle.end - handle.offset, 0, opened)
        self.handle = handle
        self._values: dict[bytes, slice] | None = None  # kept only once the block is verified

    def find_crc(self, contents: Source) -> int:
        self.crc = unmask(int.from_bytes(contents[-4:], "little"))
        return self.size - 4

    def mismatch(self) -> CheckpointError:
        return diagnose(self.source, WrongChecksum(self.handle))

    def open(self, context: ReadContext) -> tuple[Source, dict[bytes, slice]]:
        """The block's contents, and where in them the value of each key lies."""
        return context.once((self, Block), lambda: self._open(context))

    def _open(self, context: ReadContext) -> tuple[Source, dict[bytes, slice]]:
        stored, size = context.open(self), self.handle.size
        contents: Source = Window(stored, 0, size)
        values = self._values
        with diagnosing(self.source):
            if (compression := stored[size]) != PLAIN:
                contents = Memory(decompress(contents[:], compression), stored.label)
            if values is None:
                is_small = contents.size <= _SMALL_BLOCK
                values = dict(block.entries(contents[:] if is_small else contents))
        if self.verified:
            self._values = values
        return contents, values


class Blocks:
    """The data blocks of one file."""

    def __init__(self, file: Source, opened: OpenOptions) -> None:
        self.file, self.opened = file, opened
        self._made: dict[Handle, Block] = {}

    @cached_property
    def _table(self) -> Table:
        with diagnosing(self.file):
            return Table(self.file)

    def find(self, key: bytes) -> Block | None:
        """The only block that can hold the key. A block remembers that it was verified."""
        if (handle := self._table.find(key)) is None:
            return None
        made = self._made.get(handle)
        return made or self._made.setdefault(handle, Block(self.file, handle, self.opened))

    def __reduce__(self) -> tuple[Any, ...]:
        return Blocks, (self.file, self.opened)
