"""Write a table, with TensorFlow's choices of block size, restarts and separators."""

import itertools
import struct
from collections.abc import Callable, Iterable

import numpy as np

from tfckpt.formats.sstable import FOOTER_SIZE, MAGIC, PLAIN, RESTART_INTERVAL, TRAILER_SIZE
from tfckpt.lazy.dtypes import Array
from tfckpt.messages import varint
from tfckpt.util.crc import Bytes, crc32c, mask

BLOCK_SIZE = 256 << 10
_BATCH = 2048  # entries


class _Block:
    """A block that goes to `write` as it grows, so a value of any size can pass through."""

    def __init__(self, write: Callable[[Bytes], object], restart_interval: int) -> None:
        self._write, self._interval = write, restart_interval
        self._buffer = bytearray()
        self._restarts = [0]
        self._written = self._crc = self.count = 0
        self.last_key = b""

    def add(self, key: bytes, value: bytes, size: int) -> int:
        """Start an entry whose value has `size` bytes; return the size that the block will have."""
        offset = self._written + len(self._buffer)
        shared = 0
        if self.count % self._interval:
            shared = _common_prefix(self.last_key, key)
        elif self.count:
            self._restarts.append(offset)
        sizes = shared, len(key) - shared, size
        head = bytes(sizes) if len(key) | size < 0x80 else b"".join(map(varint.encode, sizes))
        self._buffer += head + key[shared:] + value
        self.count += 1
        self.last_key = key
        return offset + len(head) + sizes[1] + size + 4 * len(self._restarts) + 4

    def add_short(self, keys: list[bytes], values: list[bytes]) -> tuple[int, int]:
        """Add short entries until the block is full. Returns their count and the block's size."""
        lengths, sizes = (
            np.fromiter(map(len, each), np.intp, len(keys)) for each in (keys, values)
        )
        numbers = self.count + np.arange(len(keys))
        is_restart = (numbers % self._interval == 0) & (numbers > 0)
        shared = _common_prefixes([self.last_key[:128], *keys]) * ~is_restart
        taken = 3 + lengths - shared + sizes
        stops = self._written + len(self._buffer) + taken.cumsum()
        totals = stops + 4 * (len(self._restarts) + is_restart.cumsum()) + 4
        count = min(int(np.searchsorted(totals, BLOCK_SIZE)) + 1, len(keys))

        heads = np.stack([shared, lengths - shared, sizes], 1)[:count].astype(np.uint8).view("V3")
        rests = [key[skip:] for key, skip in zip(keys[:count], shared.tolist(), strict=False)]
        parts = zip(heads.reshape(-1).tolist(), rests, values, strict=False)
        self._buffer += b"".join(itertools.chain.from_iterable(parts))
        self._restarts += (stops - taken)[:count][is_restart[:count]].tolist()
        self.count, self.last_key = self.count + count, keys[count - 1]
        return count, int(totals[count - 1])

    def extend(self, data: Bytes) -> None:
        for part in self._buffer, data:
            self._crc = crc32c(part, self._crc)
            self._written += len(part)
            self._write(part)
        self._buffer = bytearray()

    def finish(self) -> int:
        """Write the rest and the trailer; return the size without the trailer."""
        count = len(self._restarts)
        self.extend(struct.pack(f"<{count + 1}IB", *self._restarts, count, PLAIN))
        self._write(struct.pack("<I", mask(self._crc)))
        return self._written - 1


class TableBuilder:
    def __init__(self, write: Callable[[Bytes], object]) -> None:
        self._write = write
        self._block = _Block(write, RESTART_INTERVAL)
        self._offset = 0
        self._blocks: list[tuple[bytes, bytes]] = []  # the last key and the handle of each
        self._first_keys: list[bytes] = []

    def add(self, key: bytes, value: bytes, rest: Iterable[Bytes] = (), rest_size: int = 0) -> None:
        """Add the next key in order. The value may go on in `rest`, which is streamed."""
        size = len(value) + rest_size
        if len(key) + size >= 2 * BLOCK_SIZE:
            self._close_block()
        block = self._block
        if not block.count:
            self._first_keys.append(key)
        block_size = block.add(key, value, size)
        for data in rest:
            block.extend(data)
        if block_size >= BLOCK_SIZE:
            self._close_block()

    def add_all(self, keys: list[bytes], values: list[bytes]) -> None:
        """Like `add` for each. NumPy lays out those whose sizes fit one byte."""
        done = 0
        while done < len(keys):
            batch = keys[done : done + _BATCH], values[done : done + _BATCH]
            if max(max(map(len, each)) for each in batch) > 0x7F:
                for key, value in zip(*batch, strict=True):
                    self.add(key, value)
                done += _BATCH
                continue
            if not self._block.count:
                self._first_keys.append(keys[done])
            count, block_size = self._block.add_short(*batch)
            done += count
            if block_size >= BLOCK_SIZE:
                self._close_block()

    def finish(self) -> None:
        self._close_block()
        metaindex = self._place(_Block(self._write, 1))
        index = _Block(self._write, 1)
        for (last, handle), following in zip(
            self._blocks, [*self._first_keys[1:], None], strict=False
        ):
            index.add(_separator(last, following), handle, len(handle))
        handles = metaindex + self._place(index)
        self._write(handles.ljust(FOOTER_SIZE - len(MAGIC), b"\0") + MAGIC)

    def _close_block(self) -> None:
        if self._block.count:
            self._blocks.append((self._block.last_key, self._place(self._block)))
            self._block = _Block(self._write, RESTART_INTERVAL)

    def _place(self, block: _Block) -> bytes:
        """Finish a block and return its handle."""
        offset, size = self._offset, block.finish()
        self._offset += size + TRAILER_SIZE
        return varint.encode(offset) + varint.encode(size)


def _common_prefix(a: bytes, b: bytes) -> int:
    size = len(a) if len(a) < len(b) else len(b)
    difference = int.from_bytes(a[:size], "big") ^ int.from_bytes(b[:size], "big")
    return size - (difference.bit_length() + 7 >> 3)


def _common_prefixes(keys: list[bytes]) -> Array:
    """The `_common_prefix` of each key and the next."""
    lengths = np.fromiter(map(len, keys), np.intp, len(keys))
    rows = np.array(keys, f"S{lengths.max() + 1}").view(np.uint8).reshape(len(keys), -1)
    differs = rows[1:] != rows[:-1]
    differs[:, -1] = True
    shared: Array = np.minimum(differs.argmax(axis=1), lengths[:-1])
    return shared


def _separator(last: bytes, following: bytes | None) -> bytes:
    """A short key from `last` up to, but not including, `following`."""
    if following is None:
        i = len(last) - len(last.lstrip(b"\xff"))
        fits = i < len(last)
    else:
        i = _common_prefix(last, following)
        fits = i < min(len(last), len(following)) and last[i] + 1 < following[i]
    return last[:i] + bytes([last[i] + 1]) if fits else last
