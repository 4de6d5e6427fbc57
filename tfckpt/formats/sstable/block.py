"""The entries of one block.

    block  entry ... | u32 offset of each restart | u32 number of restarts
    entry  varint bytes shared with the previous key | varint other key bytes |
           varint value size | those key bytes | value

A restart is an entry that shares nothing, so parsing can begin there. TensorFlow makes every 16th
entry one.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from tfckpt.errors import Malformed
from tfckpt.formats import strings
from tfckpt.formats.sstable import RESTART_INTERVAL
from tfckpt.lazy.dtypes import Array
from tfckpt.messages import varint
from tfckpt.messages.varint import Sliceable

# Shared prefixes let a small block claim huge keys. TensorFlow's keys expand 16 times at most.
_MAX_KEY_EXPANSION = 64
_PADDING = 128  # more than any size that fits one byte


class Entries(NamedTuple):
    keys: list[bytes]  # ascending
    starts: Sequence[int] | Array  # of the values
    stops: Sequence[int] | Array


def entries(block: Sliceable) -> Entries:
    restarts = int.from_bytes(block[-4:], "little")
    limit = len(block) - 4 - 4 * restarts
    if limit < 0 or restarts == 0:
        raise Malformed("a block's restart count doesn't fit its size")
    is_long = restarts >= 16 and isinstance(block, bytes)
    return (is_long and _all_at_once(block[:], limit, restarts)) or _one_by_one(block, limit)


def _one_by_one(block: Sliceable, limit: int) -> Entries:
    keys, starts, stops = list[bytes](), list[int](), list[int]()
    allowance = _MAX_KEY_EXPANSION * limit + (1 << 20)
    position, key = 0, b""
    while position < limit:
        shared, fresh, size = block[position], block[position + 1], block[position + 2]
        if shared < 0x80 and fresh < 0x80 and size < 0x80:
            position += 3
        else:
            shared, position = varint.decode(block, position)
            fresh, position = varint.decode(block, position)
            size, position = varint.decode(block, position)
            if (allowance := allowance - shared) < 0 or fresh > limit:
                raise Malformed("an entry doesn't fit its block")
        if shared > len(key):
            raise Malformed("an entry doesn't fit its block")
        start = position + fresh
        previous, key = key, key[:shared] + block[position:start]
        if key <= previous and keys:
            raise Malformed("its keys are duplicated or out of order")
        position = start + size
        keys.append(key)
        starts.append(start)
        stops.append(position)
    if position > limit:
        raise Malformed("an entry doesn't fit its block")
    return Entries(keys, starts, stops)


def _all_at_once(block: bytes, limit: int, restarts: int) -> Entries | None:
    """Step forward from all restarts together. None unless the block is sound and as usual."""
    padded = b"".join([bytes(_PADDING), block, bytes(2 * _PADDING)])
    data = np.frombuffer(padded, np.uint8)[_PADDING:]
    places = np.empty((RESTART_INTERVAL + 1, restarts), np.intp)
    places[0] = np.minimum(np.frombuffer(block, "<u4", restarts, limit), limit)
    for step in range(RESTART_INTERVAL):
        here = np.minimum(places[step], limit)
        places[step + 1] = here + 3 + data[here + 1] + data[here + 2]
    heads = np.minimum(places[:-1].T.reshape(-1), limit)
    count = int(np.count_nonzero(heads < limit))
    shared, fresh, sizes = (data[heads + at] * (heads < limit) for at in range(3))
    lengths, starts = shared.astype(np.intp) + fresh, heads + 3 + fresh
    stops = starts + sizes
    if (
        (shared | fresh | sizes).max() > 0x7F  # a varint of several bytes
        or shared[::RESTART_INTERVAL].any()
        or (shared[1:] > lengths[:-1]).any()
        or not np.array_equal(np.append(0, stops[:count]), np.append(heads[:count], limit))
        or not (width := int(lengths.max()))
    ):
        return None

    # A row for each key. It starts as the bytes that end with the key's own, and then takes the
    # shared ones from the row before.
    windows = np.ndarray((limit + _PADDING + 4, width), np.uint8, padded, strides=(1, 1))
    rows = windows[heads + 3 + _PADDING - shared].reshape(restarts, RESTART_INTERVAL, width)
    is_shared = np.arange(width, dtype=np.uint8) < shared.reshape(restarts, RESTART_INTERVAL, 1)
    for step in range(1, RESTART_INTERVAL):
        np.copyto(rows[:, step], rows[:, step - 1], where=is_shared[:, step])
    keys = strings.cut(rows.reshape(-1).data, np.arange(count) * width, lengths[:count])
    return (
        Entries(keys.tolist(), starts[:count], stops[:count])
        if (keys[:-1] < keys[1:]).all()
        else None
    )
