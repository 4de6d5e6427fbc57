"""The entries of one block.

    block  entry ... | u32 offset of each restart | u32 number of restarts
    entry  varint bytes shared with the previous key | varint other key bytes |
           varint value size | those key bytes | value

A restart is an entry that shares nothing. It serves binary search, which we have no use for.
"""

from collections.abc import Iterator

from tfckpt import varint
from tfckpt.varint import Malformed, Sliceable

# Sharing lets a few bytes stand for a long key. TensorFlow's keys expand 16 times at most.
_MAX_KEY_EXPANSION = 64


def entries(block: Sliceable) -> Iterator[tuple[bytes, int, int]]:
    """Each key, in ascending order, with the start and the end of its value."""
    restarts = int.from_bytes(block[-4:], "little")
    limit = len(block) - 4 - 4 * restarts
    if limit < 0 or restarts == 0:
        raise Malformed("a block's restart count doesn't fit its size")
    allowance = _MAX_KEY_EXPANSION * limit + (1 << 20)
    position, key = 0, b""
    while position < limit:
        shared, fresh, size = block[position : position + 3]
        if shared | fresh | size < 0x80:
            start = position + 3 + fresh
        else:
            shared, start = varint.decode(block, position)
            fresh, start = varint.decode(block, start)
            size, start = varint.decode(block, start)
            start += fresh
        allowance -= shared
        if start + size > limit or shared > len(key) or allowance < 0:
            raise Malformed("an entry doesn't fit its block")
        previous, key = key, key[:shared] + block[start - fresh : start]
        if key <= previous and position:
            raise Malformed("its keys are duplicated or out of order")
        position = start + size
        yield key, start, position
