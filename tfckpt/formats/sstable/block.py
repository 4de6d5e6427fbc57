"""The entries of one block.

    block  entry ... | u32 offset of each restart | u32 number of restarts
    entry  varint shared | varint unshared | varint value size | unshared bytes of the key | value

A key is the first `shared` bytes of the previous key, followed by the `unshared` bytes that are
stored. A restart is an entry that shares nothing, so that a search can begin there. We read a block
from its start, and need the restarts only to know where the entries end.
"""

from collections.abc import Iterator

from tfckpt.errors import Malformed
from tfckpt.messages import varint
from tfckpt.messages.varint import Sliceable

# Shared prefixes let a small block claim huge keys. TensorFlow's keys expand 16 times at most.
_MAX_KEY_EXPANSION = 64


def restart_count(block: Sliceable) -> int:
    count = int.from_bytes(block[-4:], "little")
    if not 0 < count < len(block) // 4:
        raise Malformed("a block's restart count doesn't fit its size")
    return count


def entries(block: Sliceable) -> Iterator[tuple[bytes, slice]]:
    """Each key, and where in the block its value lies. The values themselves are not read."""
    end = len(block) - 4 - 4 * restart_count(block)
    sharing_left = _MAX_KEY_EXPANSION * end + (1 << 20)
    position, previous = 0, b""
    while position < end:
        is_first = position == 0
        shared, unshared, value_size = block[position : position + 3]
        if shared | unshared | value_size < 0x80:  # nearly always, each varint is one byte
            position += 3
        else:
            shared, position = varint.decode(block, position)
            unshared, position = varint.decode(block, position)
            value_size, position = varint.decode(block, position)
            sharing_left -= shared

        value_start = position + unshared
        value_stop = value_start + value_size
        if value_stop > end or shared > len(previous) or sharing_left < 0:
            raise Malformed("an entry doesn't fit its block")
        key = previous[:shared] + block[position:value_start]
        if key <= previous and not is_first:
            raise Malformed("its keys are duplicated or out of order")
        yield key, slice(value_start, value_stop)
        position, previous = value_stop, key
