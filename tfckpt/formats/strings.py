"""Strings as every format holds them: lengths in one place, contents in another."""

from collections.abc import Iterable, Iterator

import numpy as np

from tfckpt.errors import Malformed
from tfckpt.lazy import boxes
from tfckpt.lazy.array import STRINGS_AT_ONCE
from tfckpt.lazy.boxes import Box
from tfckpt.lazy.dtypes import Array, Shape
from tfckpt.messages import varint
from tfckpt.storage.source import Source
from tfckpt.util.crc import Bytes

_VARINT_BATCH = 192 << 10  # bytes whose decoding stays in the processor's cache


def cut(data: Bytes, starts: Array, lengths: Array) -> Array:
    """`data[start : start + length]` for each pair, as an object array of bytes.

    Strings of one length are gathered at once, as void items: unlike NumPy's own strings, those
    keep their trailing NULs.
    """
    out = np.empty(len(lengths), object)
    for first in range(0, len(lengths), STRINGS_AT_ONCE):
        batch = slice(first, first + STRINGS_AT_ONCE)
        sizes, offsets, target = lengths[batch].astype(np.int64), starts[batch], out[batch]
        order = np.argsort(sizes.astype(np.uint16) if sizes.max() < 2**16 else sizes, kind="stable")
        for group in np.split(order, np.flatnonzero(np.diff(sizes[order])) + 1):
            size = int(sizes[group[0]])
            if 0 < size < 1024 and len(group) > 8:
                items = np.ndarray(len(data) - size + 1, f"V{size}", data, strides=(1,))
                target[group] = items[offsets[group]].astype(object)
            else:
                for i, start in zip(group.tolist(), offsets[group].tolist(), strict=True):
                    target[i] = bytes(data[start : start + size])
    return out


def split(data: Bytes, lengths: Array, shape: Shape, box: Box | None) -> Array:
    """The strings in a box of a tensor whose strings lie end to end."""
    where = boxes.index(box or ())
    starts = (np.cumsum(lengths) - lengths).reshape(shape)[where]
    sizes = lengths.reshape(shape)[where]
    return cut(data, starts.reshape(-1), sizes.reshape(-1)).reshape(sizes.shape)


def varint_batches(source: Source, limit: int) -> Iterator[tuple[memoryview, int]]:
    """Cut the source's first `limit` varints into batches of whole varints, each with its count."""
    position = 0
    while limit and position < source.size:
        size = min(_VARINT_BATCH, source.size - position, varint.MAX_SIZE * limit)
        data = source.read(position, size)
        is_end = np.frombuffer(data, np.uint8) < 0x80
        count = int(np.count_nonzero(is_end))
        if count == 0:
            raise Malformed("a number runs past its end")
        if count > limit:
            count, size = limit, int(np.flatnonzero(is_end)[limit - 1]) + 1
        else:
            size -= int(is_end[::-1][: varint.MAX_SIZE].argmax())
        yield data[:size], count
        position, limit = position + size, limit - count


class ChunkReader:
    """Takes exact amounts from a stream of chunks."""

    def __init__(self, chunks: Iterable[Bytes]) -> None:
        self._chunks, self._rest = iter(chunks), memoryview(b"")

    def stream(self, size: int) -> Iterator[memoryview]:
        while size:
            if not self._rest:
                if (chunk := next(self._chunks, None)) is None:
                    raise Malformed("its data ends too soon")
                self._rest = memoryview(chunk)
            part, self._rest = self._rest[:size], self._rest[size:]
            size -= len(part)
            yield part

    def take(self, size: int) -> bytes:
        return b"".join(self.stream(size))

    def finish(self) -> None:
        """Read the stream to its end, because a stream compares its checksum there."""
        if self._rest or any(map(len, self._chunks)):
            raise Malformed("its data goes on past its end")
