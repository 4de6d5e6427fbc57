"""The entries of one block.

    block  entry ... | u32 offset of each restart | u32 number of restarts
    entry  varint bytes shared with the previous key | varint other key bytes |
           varint value size | those key bytes | value

A restart is an entry that shares nothing. It serves binary search, which we have no use for.
"""

from typing import NamedTuple

from tfckpt.errors import Malformed
from tfckpt.messages import varint
from tfckpt.messages.varint import Sliceable

# Shared prefixes let a small block claim huge keys. TensorFlow's keys expand 16 times at most.
_MAX_KEY_EXPANSION = 64


class Entries(NamedTuple):
    keys: list[bytes]  # ascending
    starts: list[int]  # of the values
    stops: list[int]


def entries(block: Sliceable) -> Entries:
    restarts = int.from_bytes(block[-4:], "little")
    limit = len(block) - 4 - 4 * restarts
    if limit < 0 or restarts == 0:
        raise Malformed("a block's restart count doesn't fit its size")
    keys, starts, stops = found = Entries([], [], [])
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
    return found
