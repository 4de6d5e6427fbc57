"""NumPy's way through a table gives what the plain loop gives, or leaves the table to it."""

import random

import pytest

from tfckpt.errors import Malformed
from tfckpt.formats.sstable import block
from tfckpt.formats.sstable.builder import TableBuilder
from tfckpt.formats.sstable.reader import Table
from tfckpt.storage.source import Memory


def items(rng, count, longest):
    words = (bytes(rng.choices(b"\0ab\xff", k=rng.randint(0, longest))) for _ in range(count))
    keys = sorted(set(words))
    return keys, [rng.randbytes(rng.randint(0, 40)) for _ in keys]


def table(keys, values, at_once):
    builder = TableBuilder((out := bytearray()).extend)
    builder.add_all(keys, values) if at_once else list(map(builder.add, keys, values))
    builder.finish()
    return bytes(out)


def outcome(parse):
    try:
        return [list(column) for column in parse()]
    except Malformed:
        return None


@pytest.mark.parametrize(
    ("count", "longest"), [(0, 1), (1, 0), (30_000, 20), (9000, 127), (5000, 128)]
)
def test_both_ways_write_and_read_the_same(count, longest):
    keys, values = items(random.Random(count), count, longest)
    data = table(keys, values, True)
    assert data == table(keys, values, False)
    blocks = Table(Memory(data, "table")).contents()
    read = [(key, each[a:b]) for each, found in blocks for key, a, b in zip(*found, strict=True)]
    assert read == list(zip(keys, values, strict=True))


def test_both_ways_agree_on_damaged_blocks():
    rng, accepted = random.Random(0), 0
    keys, _ = items(rng, 700, 12)
    [(data, _)] = Table(Memory(table(keys, [b"v"] * len(keys), False), "table")).contents()
    for _ in range(1500):
        damaged = bytearray(data)
        damaged[rng.randrange(len(data) - 4)] = rng.choice([0, 1, 2, 5, 12, 127, 128, 255])
        restarts = int.from_bytes(data[-4:], "little")
        limit = len(data) - 4 - 4 * restarts
        if found := block._all_at_once(bytes(damaged), limit, restarts):
            accepted += 1
            assert outcome(found.__iter__) == outcome(
                lambda d=damaged, n=limit: block._one_by_one(bytes(d), n)
            )
    assert 100 < accepted < 1400
