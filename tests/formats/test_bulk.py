"""The modules named `bulk` give the same results as the plain loops."""

import contextlib
import math
import pickle
import random
import subprocess
import sys
from unittest import mock

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import tfckpt
from tests.helpers import forge
from tests.helpers.samples import FORMATS, reads
from tests.helpers.support import fingerprints, flip
from tfckpt.checkpoint import contents_of
from tfckpt.errors import Malformed
from tfckpt.formats.sstable import block, bulk
from tfckpt.formats.sstable.builder import TableBuilder
from tfckpt.formats.sstable.reader import Table
from tfckpt.lazy.array import ArrayTable

PLAIN, BULK = math.inf, 0


def threshold(count):
    return mock.patch("tfckpt.lazy.array.BULK_THRESHOLD", count)


@pytest.fixture(autouse=True)
def in_bulk():
    with threshold(BULK):
        yield


def random_tensors(rng, count):
    """Mostly tiny numbers, under names of all lengths, in no order."""
    longest, tensors = rng.choice([4, 100, 140]), {}
    for number in range(count):
        name = "".join(rng.choices("ab/\né", k=rng.randint(0, longest // 2))) + str(number)
        shape = rng.choice([(), (0, 2), (3,), (2, 3)])
        tensors[name] = np.full(shape, number % 100, rng.choice(["f4", "i8", "?", "f2", "u1"]))
        if rng.random() < 0.01:
            tensors[name] = rng.choice([np.array([b"a", b""], object), np.arange(3000.0)])
    return tensors


def respelled(rng, entry):
    """An entry as another writer might have written it, or a faulty one."""
    number = rng.choice([0, 1, 2, 3, 7, 21, 128, 2**31, 2**56, 2**63 - 1, -1])
    return rng.choice(
        [
            entry[2:] + entry[:2],  # the dtype comes last
            entry + forge.field(9, 300),  # an unknown field
            forge.field(4, number) + entry,  # a field twice, of which the last counts
            *(entry + forge.field(field, number) for field in (1, 3, 4, 5)),
            entry + forge.field(2, forge.shape([number])),
            entry[: rng.randrange(len(entry))],
        ]
    )


def outcome(path, out, options):
    """All that a user can learn from a checkpoint, and the bytes of its copies."""
    seen = []
    with contextlib.ExitStack() as stack:
        try:
            checkpoint = stack.enter_context(tfckpt.open(path))
            seen += [checkpoint.records(), tfckpt.verify(checkpoint).problems]
            loaded = tfckpt.load(checkpoint)
            seen += [list(loaded), fingerprints(loaded)]
            tfckpt.save(out / "from_file", checkpoint, **options)
            tfckpt.save(out / "from_memory", loaded, **options)
            seen.append({file.name: file.read_bytes() for file in out.iterdir()})
        except tfckpt.CheckpointError as error:
            seen.append(str(error).replace(str(out), ""))
    return seen


OPTIONS = [
    {},
    {"alignment": 64},
    {"max_shard_size": 9000},
    {"format": "npz"},
    {"format": "npz", "compress": True},
]


@pytest.mark.filterwarnings("ignore:left out what only")  # a changed dtype may be variant
@settings(max_examples=300)
@given(st.integers(0, 2**32))
def test_bulk_and_plain_agree(tmp_path_factory, seed):
    rng, folder = random.Random(seed), tmp_path_factory.mktemp("bulk")
    tensors = random_tensors(rng, rng.choice([0, 1, 70, 200, *[8] * 12]))
    boxes = {}
    if rng.random() < 0.2:
        tensors["sliced"], boxes = np.arange(4.0), {"sliced": [[(0, 1)], [(1, 3)]]}
    items, data = forge.bundle_parts(tensors, boxes, shards=rng.choice([1, 1, 1, 3]))
    keys = sorted(items)
    changed = rng.sample(keys[1:], min(len(tensors), rng.choice([0, 1, 1, 2])))
    for key in changed:
        items[key] = respelled(rng, items[key])
    pairs = [(key, items[key]) for key in keys]
    index = table(pairs) if rng.random() < 0.7 else forge.table(pairs, per_block=50)
    path, options = forge.write_bundle(folder / "m", index, data), rng.choice(OPTIONS)

    with threshold(PLAIN):
        expected = outcome(path, folder / "plain", options)
    assert outcome(path, folder / "bulk", options) == expected
    if tensors and not boxes and not changed:  # bulk did the work, and didn't hand it back
        assert isinstance(contents_of(tfckpt.open(path)).arrays, ArrayTable)


def table(pairs):
    builder = TableBuilder((out := bytearray()).extend)
    for key, value in pairs:
        builder.add(key, value)
    builder.finish()
    return bytes(out)


def random_pairs(rng, count, longest):
    words = (bytes(rng.choices(b"\0ab\xff", k=rng.randint(0, longest))) for _ in range(count))
    return [(key, rng.randbytes(rng.randint(0, 40))) for key in sorted(set(words))]


def in_rows(data):
    keys, starts, stops = bulk.entries(data)
    return list(zip(keys, map(slice, starts, stops), strict=True))


@pytest.mark.parametrize(("count", "longest"), [(1, 0), (30_000, 20), (9000, 127), (5000, 128)])
def test_tables_of_several_blocks(count, longest):
    pairs = random_pairs(random.Random(count), count, longest)
    builder = TableBuilder((out := bytearray()).extend)
    bulk.add_all(builder, [key for key, _ in pairs], [value for _, value in pairs])
    builder.finish()
    assert out == table(pairs)
    blocks = Table(bytes(out)).blocks()
    assert [(key, data[value]) for data in blocks for key, value in in_rows(data)] == pairs


def test_damaged_blocks():
    rng, refused = random.Random(0), 0
    [data] = Table(table([(key, b"v") for key, _ in random_pairs(rng, 200, 12)])).blocks()
    for _ in range(1000):
        damaged = bytearray(data)
        damaged[rng.randrange(len(data))] = rng.choice([0, 1, 2, 5, 12, 127, 128, 255])
        try:
            expected = list(block.entries(bytes(damaged)))
        except Malformed:
            refused += 1
            with pytest.raises(Malformed):
                in_rows(bytes(damaged))
        else:
            assert in_rows(bytes(damaged)) == expected
    assert 100 < refused < 900


def test_offsets_and_sizes_of_every_width(tmp_path):
    """No data file is needed to list such an index, and its error gives the last tensor's end."""
    sizes = [2**bits + step for bits in (0, 7, 14, 21, 28, 32, 35, 42, 49, 56) for step in (-1, 0)]
    pairs, offset = [(b"", forge.header())], 0
    for number, size in enumerate(sizes):
        pairs.append((b"%02d" % number, forge.entry(4, [size], 0, offset, size)))
        offset += size
    checkpoint = tfckpt.open(forge.write_bundle(tmp_path / "m", table(pairs), [b"\1\2\3"]))
    assert [tensor.shape for tensor in checkpoint.tensors.values()] == [(n,) for n in sizes]
    with pytest.raises(tfckpt.CorruptCheckpointError, match=f"of the {offset:,} that"):
        checkpoint["05"]


def test_a_checksum_of_zero_is_left_out_as_protobuf_does(tmp_path):
    data = bytes.fromhex("45a3e71f")
    assert forge.checksum(data) == bytes(4)
    tensors = {f"w{n}": np.frombuffer(data, "u1") for n in range(100)}
    tfckpt.save(tmp_path / "bulk", tensors)
    with threshold(PLAIN):
        tfckpt.save(tmp_path / "plain", tensors)
    assert (tmp_path / "bulk.index").read_bytes() == (tmp_path / "plain.index").read_bytes()
    assert tfckpt.verify(tmp_path / "bulk").ok


@pytest.mark.parametrize(("count", "modules"), [(900, 0), (1100, 3)])
def test_bulk_is_imported_only_for_many_tensors(tmp_path, count, modules):
    script = f"""
import sys, tfckpt
tfckpt.save("m", {{f"w{{n}}": n for n in range({count})}})
tfckpt.load(tfckpt.convert("m", "m.npz"))
print(sum(name.endswith(".bulk") for name in sys.modules))
"""
    assert int(subprocess.check_output([sys.executable, "-c", script], cwd=tmp_path)) == modules


def test_a_group_is_one_read_and_its_arrays_own_their_memory(tmp_path):
    path = tfckpt.save(tmp_path / "m", {f"w{n}": np.full(3, n) for n in range(2500)})
    with reads() as log:
        loaded = tfckpt.load(path)
    assert len([file for file, _, _ in log if ".data" in file]) == 2
    assert all(array.base is None and array.flags.writeable for array in loaded.values())
    for array in tfckpt.load(tfckpt.open(path, mmap=False), copy=False).values():
        assert array.base is None
    assert len(pickle.dumps(tfckpt.open(path).tensors["w1"])) < 3000


@pytest.mark.parametrize("fault", ["flip", "cut"])
@pytest.mark.parametrize("format", [*FORMATS[:3], None])
def test_damage_inside_a_group_names_its_tensor(tmp_path, fault, format):
    path = tfckpt.save(tmp_path / "m", {f"w{n:03}": np.int64(n) for n in range(200)})
    data = tmp_path / "m.data-00000-of-00001"
    flip(data, 8 * 150) if fault == "flip" else data.write_bytes(data.read_bytes()[: 8 * 150 + 1])
    for source in tfckpt.open(path, verify=False), tfckpt.open(path).select("w*"):
        with pytest.raises(tfckpt.CorruptCheckpointError, match="'w150'"):
            tfckpt.save(tmp_path / "out", source, format=format) if format else tfckpt.load(source)


def test_a_group_hands_out_nothing_before_it_is_verified(tmp_path):
    """A cast hides a variable's partitions, so a group reads it and verifies it late."""
    values, halves = np.arange(8, dtype="f4"), [[(0, 4)], [(4, 4)]]
    tensors = {f"w{n:03}": values + n for n in range(100)}
    # The halves alternate between two files, so each is read by itself and straight into place.
    forge.bundle(tmp_path / "m", tensors, dict.fromkeys(tensors, halves), shards=2)
    assert tfckpt.load(tfckpt.open(tmp_path / "m").cast("float64"))["w099"][-1] == 106
    flip(tmp_path / "m.data-00001-of-00002", -1)
    with pytest.raises(tfckpt.CorruptCheckpointError, match=r"'w099'.*checksum"):
        tfckpt.load(tfckpt.open(tmp_path / "m").cast("float64"))
