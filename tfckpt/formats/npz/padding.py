"""Between strings end to end and the fixed-width rows of an `S` array, in bounded memory."""

from collections.abc import Iterator

import numpy as np

from tfckpt.formats.strings import ChunkReader
from tfckpt.lazy.dtypes import Array
from tfckpt.storage.source import CHUNK
from tfckpt.util.crc import Bytes

_WIDE = 1 << 14  # rows from this width on go one at a time


def _masks(lengths: Array, width: int) -> Iterator[Array]:
    """For groups of rows, which of their bytes are contents."""
    for start in range(0, len(lengths), CHUNK // width):
        yield np.arange(width, dtype=np.uint64) < lengths[start : start + CHUNK // width, None]


def pad(contents: ChunkReader, lengths: Array, width: int) -> Iterator[Bytes]:
    if width >= _WIDE:
        for length in lengths.tolist():
            yield from contents.stream(length)
            yield from (bytes(min(CHUNK, width - at)) for at in range(length, width, CHUNK))
        return
    for mask in _masks(lengths, width):
        rows = np.zeros(mask.shape, np.uint8)
        rows[mask] = np.frombuffer(contents.take(int(np.count_nonzero(mask))), np.uint8)
        yield rows.reshape(-1).data


def strip(rows: ChunkReader, lengths: Array, width: int) -> Iterator[Bytes]:
    if width >= _WIDE:
        for length in lengths.tolist():
            yield from rows.stream(length)
            for _ in rows.stream(width - length):
                pass
        return
    for mask in _masks(lengths, width):
        yield np.frombuffer(rows.take(mask.size), np.uint8)[mask.reshape(-1)].data
