"""Write a table, with TensorFlow's choices of block size, restarts and index keys."""

import struct
from collections.abc import Callable, Iterable

from tfckpt.formats.sstable import FOOTER_SIZE, MAGIC, PLAIN, RESTART_INTERVAL, TRAILER_SIZE
from tfckpt.messages import varint
from tfckpt.util.crc import Bytes, crc32c, mask

BLOCK_SIZE = 256 << 10  # a data block is closed once it has this many bytes

Write = Callable[[Bytes], object]


class TableBuilder:
    """Call `add` for each key in ascending order, and then `finish`."""

    def __init__(self, write: Write) -> None:
        self._write, self._offset = write, 0
        self.block = BlockBuilder(write, RESTART_INTERVAL)  # the data block that is open
        self._closed: list[tuple[BlockBuilder, bytes]] = []  # each data block, and its handle

    def add(self, key: bytes, value: bytes, rest: Iterable[Bytes] = (), rest_size: int = 0) -> None:
        """Add an entry. Its value may go on in `rest`, which is written as it arrives."""
        value_size = len(value) + rest_size
        if len(key) + value_size >= 2 * BLOCK_SIZE:  # a large entry gets a block of its own
            self.close_block()
        self.block.add(key, value, value_size)
        for data in rest:
            self.block.stream(data)
        if self.block.size() >= BLOCK_SIZE:
            self.close_block()

    def close_block(self) -> None:
        if self.block.count:
            self._closed.append((self.block, self._finish_block(self.block)))
            self.block = BlockBuilder(self._write, RESTART_INTERVAL)

    def finish(self) -> None:
        """Write the last data block, the metaindex block, the index block and the footer."""
        self.close_block()
        metaindex_handle = self._finish_block(BlockBuilder(self._write, 1))

        index = BlockBuilder(self._write, 1)
        next_keys = [*(block.first_key for block, _ in self._closed[1:]), None]
        for (block, handle), next_key in zip(self._closed, next_keys, strict=False):
            index.add(_separator(block.last_key, next_key), handle, len(handle))
        index_handle = self._finish_block(index)

        handles = metaindex_handle + index_handle
        self._write(handles.ljust(FOOTER_SIZE - len(MAGIC), b"\0") + MAGIC)

    def _finish_block(self, block: "BlockBuilder") -> bytes:
        """Write the rest of a block, and return its handle."""
        offset, size = self._offset, block.size()
        block.finish()
        self._offset += size + TRAILER_SIZE
        return varint.encode(offset) + varint.encode(size)


class BlockBuilder:
    """One block. It can be written as it grows, so that a value of any size fits in memory."""

    def __init__(self, write: Write, restart_interval: int) -> None:
        self._write, self._restart_interval = write, restart_interval
        self.buffer = bytearray()  # the bytes that are not written yet
        self.written, self._crc = 0, 0  # the size and the CRC of the bytes written so far
        self.restarts = [0]
        self.count = 0  # of entries
        self.first_key = self.last_key = b""

    def add(self, key: bytes, value: bytes, value_size: int) -> None:
        """Add an entry. If `value` is shorter than `value_size`, `stream` must add the rest."""
        shared = 0
        if self.count == 0:
            self.first_key = key
        elif self.count % self._restart_interval == 0:
            self.restarts.append(self.written + len(self.buffer))
        else:
            shared = _common_prefix(self.last_key, key)

        sizes = shared, len(key) - shared, value_size
        is_short = len(key) | value_size < 0x80  # then each varint is one byte
        head = bytes(sizes) if is_short else b"".join(map(varint.encode, sizes))
        self.buffer += head + key[shared:] + value
        self.count += 1
        self.last_key = key

    def stream(self, data: Bytes) -> None:
        """Write the buffer, and then `data`."""
        for part in self.buffer, data:
            self._write(part)
            self.written += len(part)
            self._crc = crc32c(part, self._crc)
        self.buffer = bytearray()

    def size(self) -> int:
        """The size that the block would have if it ended here, without its trailer."""
        return self.written + len(self.buffer) + 4 * len(self.restarts) + 4

    def finish(self) -> None:
        """Write the restarts and the trailer."""
        count = len(self.restarts)
        self.stream(struct.pack(f"<{count}IIB", *self.restarts, count, PLAIN))
        self._write(struct.pack("<I", mask(self._crc)))


def _common_prefix(a: bytes, b: bytes) -> int:
    """How many leading bytes are equal: those that an XOR of the two turns into zeros."""
    size = min(len(a), len(b))
    difference = int.from_bytes(a[:size], "big") ^ int.from_bytes(b[:size], "big")
    return size - (difference.bit_length() + 7) // 8


def _separator(last: bytes, next_key: bytes | None) -> bytes:
    """A short key for a block in the index, such that `last <= key < next_key`."""
    if next_key is None:
        i = len(last) - len(last.lstrip(b"\xff"))
        can_shorten = i < len(last)
    else:
        i = _common_prefix(last, next_key)
        can_shorten = i < min(len(last), len(next_key)) and last[i] + 1 < next_key[i]
    return last[:i] + bytes([last[i] + 1]) if can_shorten else last
