"""The bytes that a tensor claims are checked to the last one, whatever its checksum says."""

import struct

import numpy as np
import pytest

import tfckpt
from tests.helpers import forge
from tests.helpers.support import fingerprints

DATA = bytes(range(1, 17))


def bundle(path, **ranges):
    """Vectors of bytes, each given as (length, offset, size), with the right checksums."""
    items = [(b"", forge.header())]
    for name, (length, offset, size) in sorted(ranges.items()):
        crc = forge.checksum(DATA[offset : offset + size])
        entry = forge.entry(forge.DTYPES["uint8"], [length], 0, offset, size, crc)
        items.append((name.encode(), entry))
    return forge.write_bundle(path, forge.table(items), [DATA])


@pytest.mark.parametrize("size", [7, 9])
def test_a_size_that_is_off_by_one(tmp_path, size):
    with pytest.raises(tfckpt.CorruptCheckpointError, match="don't fit"):
        tfckpt.load(bundle(tmp_path / "m", a=(8, 0, size)))


def test_tensors_that_share_one_byte(tmp_path):
    with pytest.raises(tfckpt.CorruptCheckpointError, match="overlaps"):
        tfckpt.load(bundle(tmp_path / "m", a=(8, 0, 8), b=(8, 7, 8)))


def test_an_empty_tensor_overlaps_nothing_whatever_its_name(tmp_path):
    path = bundle(tmp_path / "m", a=(0, 0, 0), b=(16, 0, 16), c=(0, 0, 0))
    values = np.frombuffer(DATA, "u1")
    expected = {"a": values[:0], "b": values, "c": values[:0]}
    assert fingerprints(tfckpt.load(path)) == fingerprints(expected)


def test_a_zip_member_that_reaches_into_the_next(tmp_path):
    np.savez(path := tmp_path / "m.npz", a=np.zeros(4), b=np.zeros(100))
    data = bytearray(path.read_bytes())
    sizes_at = data.index(b"PK\1\2") + 20  # in the directory's first entry
    size = data.index(b"PK\3\4", 1) + 1
    struct.pack_into("<II", data, sizes_at, size, size)
    path.write_bytes(data)
    with pytest.raises(tfckpt.CorruptCheckpointError, match="members overlap"):
        tfckpt.load(path)
