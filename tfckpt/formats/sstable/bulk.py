"""Parse and write a block's entries with NumPy, all at once. You need not read this for the format.

The results are those of block.py and builder.py. Only short entries are handled here, whose three
varints take a byte each; anything else is left to those modules.
"""

import itertools
from typing import Any

import numpy as np

from tfckpt.formats.sstable import RESTART_INTERVAL, block
from tfckpt.formats.sstable.builder import BLOCK_SIZE, BlockBuilder, TableBuilder

Array = np.ndarray[Any, np.dtype[Any]]
BlockEntries = tuple[list[bytes], Array, Array]  # the keys, and where each value starts and stops

_SHORT = 0x7F  # the largest varint of one byte
_PADDING = _SHORT + 1
_AT_ONCE = 2048  # entries to write


def entries(data: bytes) -> BlockEntries:
    """Like `block.entries`, as columns."""
    if found := _short_entries(data):
        return found
    keys, starts, stops = [], [], []
    for key, value in block.entries(data):
        keys.append(key)
        starts.append(value.start)
        stops.append(value.stop)
    return keys, np.array(starts, np.int64), np.array(stops, np.int64)


def _short_entries(data: bytes) -> BlockEntries | None:
    """Step forward from all restarts together. None unless all entries are short and valid."""
    restarts = block.restart_count(data)
    end = len(data) - 4 - 4 * restarts
    padded = b"".join([bytes(_PADDING), data, bytes(2 * _PADDING)])
    octets = np.frombuffer(padded, np.uint8)[_PADDING:]

    # Row n has the offset of the nth entry after each restart.
    offsets = np.empty((RESTART_INTERVAL + 1, restarts), np.int64)
    offsets[0] = np.minimum(np.frombuffer(data, "<u4", restarts, end), end)
    for step in range(RESTART_INTERVAL):
        here = np.minimum(offsets[step], end)
        offsets[step + 1] = here + 3 + octets[here + 1] + octets[here + 2]
    heads = np.minimum(offsets[:-1].T.reshape(-1), end)
    count = int(np.count_nonzero(heads < end))

    shared, unshared, value_sizes = (octets[heads + at] * (heads < end) for at in range(3))
    key_sizes = shared.astype(np.int64) + unshared
    starts = heads + 3 + unshared
    stops = starts + value_sizes
    width = int(key_sizes.max())
    if (
        (shared | unshared | value_sizes).max() > _SHORT
        or shared[::RESTART_INTERVAL].any()
        or (shared[1:] > key_sizes[:-1]).any()
        or not np.array_equal(np.append(0, stops[:count]), np.append(heads[:count], end))
        or not width
    ):
        return None

    # Make a row for each key. First copy a window of the block, placed so that the key's unshared
    # bytes land in their columns. Then fill in its shared bytes from the row above.
    windows = np.ndarray((end + _PADDING + 4, width), np.uint8, padded, strides=(1, 1))
    rows = windows[heads + 3 + _PADDING - shared].reshape(restarts, RESTART_INTERVAL, width)
    is_shared = np.arange(width, dtype=np.uint8) < shared.reshape(restarts, RESTART_INTERVAL, 1)
    for step in range(1, RESTART_INTERVAL):
        np.copyto(rows[:, step], rows[:, step - 1], where=is_shared[:, step])

    keys = _trim(rows.reshape(-1, width)[:count], key_sizes[:count])
    if not (keys[:-1] < keys[1:]).all():
        return None
    return keys.tolist(), starts[:count], stops[:count]


def _trim(rows: Array, sizes: Array) -> Array:
    """The first `size` bytes of each row, as an object array of bytes."""
    keys = np.full(len(rows), b"", object)
    for size in filter(None, np.flatnonzero(np.bincount(sizes)).tolist()):
        chosen = np.flatnonzero(sizes == size)
        # Void items keep their trailing NULs, unlike NumPy's strings.
        keys[chosen] = np.ascontiguousarray(rows[chosen, :size]).view(f"V{size}")[:, 0]
    return keys


def add_all(builder: TableBuilder, keys: list[bytes], values: list[bytes]) -> None:
    """Like `builder.add` for each key and value."""
    done = 0
    while done < len(keys):
        some_keys, some_values = keys[done : done + _AT_ONCE], values[done : done + _AT_ONCE]
        if max(map(len, some_keys + some_values)) > _SHORT:
            for key, value in zip(some_keys, some_values, strict=True):
                builder.add(key, value)
            done += len(some_keys)
        else:
            done += _add_short(builder.block, some_keys, some_values)
            if builder.block.size() >= BLOCK_SIZE:
                builder.close_block()


def _add_short(builder: BlockBuilder, keys: list[bytes], values: list[bytes]) -> int:
    """Add short entries until the block is full, and return how many were added."""
    key_sizes, value_sizes = _sizes(keys), _sizes(values)
    numbers = builder.count + np.arange(len(keys))
    is_restart = (numbers % RESTART_INTERVAL == 0) & (numbers > 0)
    shared = _common_prefixes([builder.last_key[:_PADDING], *keys]) * ~is_restart
    entry_sizes = 3 + key_sizes - shared + value_sizes
    stops = builder.written + len(builder.buffer) + entry_sizes.cumsum()
    block_sizes = stops + 4 * (len(builder.restarts) + is_restart.cumsum()) + 4
    count = min(int(np.searchsorted(block_sizes, BLOCK_SIZE)) + 1, len(keys))

    heads = np.stack([shared, key_sizes - shared, value_sizes], 1)[:count].astype(np.uint8)
    unshared = [key[skip:] for key, skip in zip(keys[:count], shared.tolist(), strict=False)]
    parts = zip(heads.view("V3").reshape(-1).tolist(), unshared, values, strict=False)
    builder.buffer += b"".join(itertools.chain.from_iterable(parts))
    builder.restarts += (stops - entry_sizes)[:count][is_restart[:count]].tolist()
    if builder.count == 0:
        builder.first_key = keys[0]
    builder.count += count
    builder.last_key = keys[count - 1]
    return count


def _sizes(items: list[bytes]) -> Array:
    return np.fromiter(map(len, items), np.int64, len(items))


def _common_prefixes(keys: list[bytes]) -> Array:
    """How many leading bytes each key has in common with the next."""
    sizes = _sizes(keys)
    rows = np.array(keys, f"S{sizes.max() + 1}").view(np.uint8).reshape(len(keys), -1)
    differs = rows[1:] != rows[:-1]
    differs[:, -1] = True
    shared: Array = np.minimum(differs.argmax(axis=1), sizes[:-1])
    return shared
