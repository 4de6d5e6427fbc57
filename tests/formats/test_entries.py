"""Decoding all of an index's entries at once gives what protobuf gives for each alone."""

import itertools
import random

import numpy as np
import pytest
from google.protobuf.message import DecodeError

from tests.helpers.forge import extents, field, shape
from tfckpt.errors import Malformed
from tfckpt.formats.bundle import entries
from tfckpt.formats.sstable import block
from tfckpt.messages import BundleEntryProto
from tfckpt.util.crc import unmask

# Both sides of each change in a varint's length, and of the range of an int32.
EDGES = [2**bits + step for bits in (0, 7, 14, 21, 28, 31, 32, 35, 42, 49, 56) for step in (-1, 0)]
SHARDS = [number for number in EDGES if number < 2**31]
UNKNOWN = [field(9, 300), field(15, b"\x20\x01"), field(1000, 1), field(4, b"of another type")]


def usual(rng):
    """The fields of an entry, in the order that writers use."""
    dims = rng.choices(EDGES, k=rng.choice([0, 1, 2, 40]))
    return [
        field(1, rng.choice([1, 7, 101, 300])),
        field(2, shape(dims)),
        field(3, rng.choice(SHARDS)),
        field(4, rng.choice([*EDGES, 2**63 - 1])),
        field(5, rng.choice([*EDGES, 2**63 - 1])),
        b"\x35" + rng.randbytes(4),
    ]


def absent(rng):
    return [each for each in usual(rng) if rng.random() < 0.6]


def reordered(rng):
    return rng.sample(usual(rng), 6)


def among(rng, fields, extra):
    fields.insert(rng.randint(0, len(fields)), extra)
    return fields


def repeated(rng):
    return among(rng, usual(rng), rng.choice(usual(rng)))


def unknown(rng):
    return among(rng, absent(rng), rng.choice(UNKNOWN))


def negative(rng):
    fields, number = usual(rng), rng.choice([1, 3, 4, 5])
    fields[number - 1] = field(number, -rng.choice([1, 128, 2**31]))
    return fields


def sliced(rng):
    return among(rng, absent(rng), field(7, extents([(rng.choice(EDGES), 2), None])))


def mixed(rng):
    return rng.choice(KINDS)(rng)


KINDS = [usual, absent, reordered, repeated, unknown, negative, sliced]


def decode(messages, rng):
    """In an index other bytes follow each entry, and they may look like more of its fields."""
    data, starts, stops = b"", [], []
    for message in messages.values():
        starts.append(len(data))
        stops.append(len(data) + len(message))
        data += message + rng.choice([b"", b"\xff" * 9, *usual(rng)])
    return entries.decode([(data, block.Entries(list(messages), starts, stops))])


def assert_agrees(messages, rng):
    parsed = {key: BundleEntryProto.FromString(message) for key, message in messages.items()}
    decoded = decode(messages, rng)
    rows, found_sliced = decoded.rows, decoded.sliced
    assert found_sliced == {key: entry for key, entry in parsed.items() if entry.slices}

    found = []
    for key, encoded, shard, offset, size, crc in rows:
        layout = BundleEntryProto.FromString(encoded)
        masked = ((crc >> 15 | crc << 17) + 0xA282EAD8) % 2**32
        found.append((shard, offset, size, key, layout.dtype, layout.shape, masked))
    assert found == sorted(
        (entry.shard_id, entry.offset, entry.size, key, entry.dtype, entry.shape, entry.crc32c)
        for key, entry in parsed.items()
        if not entry.slices
    )


@pytest.mark.parametrize("kind", [*KINDS, mixed])
def test_entries_agree_with_protobuf_and_come_in_the_order_of_their_data(kind):
    rng = random.Random(kind.__name__)
    assert_agrees({b"%03d" % i: b"".join(kind(rng)) for i in range(300)}, rng)


def test_a_truncated_entry_is_refused_exactly_when_protobuf_refuses_it():
    rng, accepted, refused = random.Random(0), {}, 0
    for _ in range(20):
        whole = b"".join(mixed(rng))
        for size in {*range(min(len(whole), 8)), *range(max(len(whole) - 30, 0), len(whole))}:
            try:
                BundleEntryProto.FromString(whole[:size])
            except DecodeError:
                refused += 1
                with pytest.raises(Malformed):
                    decode({b"cut": whole[:size], b"next": whole}, rng)
            else:
                accepted[b"%03d" % len(accepted)] = whole[:size]
    assert min(refused, len(accepted)) > 50
    assert_agrees(accepted, rng)


def test_no_entries():
    assert_agrees({}, random.Random(0))


@pytest.mark.parametrize("shard", [0, 1, 300])
def test_entries_are_encoded_as_protobuf_would(shard):
    places = list(itertools.product([*EDGES, 2**63 - 1], [0, 1, 2**40], [0, 1, 0xA282EAD8]))
    offsets, sizes, masked = np.array(places).T
    layout = BundleEntryProto(dtype=1, shape=b"").SerializeToString()
    assert entries.encode([layout] * len(places), shard, offsets, sizes, unmask(masked)) == [
        BundleEntryProto(
            dtype=1, shape=b"", shard_id=shard, offset=o, size=s, crc32c=c
        ).SerializeToString()
        for o, s, c in places
    ]
