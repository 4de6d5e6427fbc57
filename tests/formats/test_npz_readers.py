"""Readers in other languages are stricter than NumPy's."""

import io
import struct
import tracemalloc
import zipfile

import numpy as np
import pytest

import tfckpt
from tests.helpers.support import fingerprints


@pytest.mark.parametrize("shape", [(), (0,), (768,), (48, 768), (1,) * 20])
@pytest.mark.parametrize("dtype", ["f4", "?", "i8", "c16", [("a", "f4"), ("b", "i2", 3)]], ids=str)
def test_a_member_is_what_np_save_writes(tmp_path, shape, dtype):
    np.save(expected := io.BytesIO(), values := np.zeros(shape, dtype))
    with zipfile.ZipFile(tfckpt.save(tmp_path / "m.npz", {"w": values})) as archive:
        assert archive.read("w.npy") == expected.getvalue()


def walk(file):
    """As cnpy does: it expects the next zip header right after each array."""
    while (head := file.read(30))[2:4] == b"\3\4":
        name_size, extra_size = struct.unpack("<HH", head[26:])
        name = file.read(name_size + extra_size)[: name_size - 4].decode()
        yield name, np.lib.format.read_array(file)


def test_a_walk_from_front_to_back_gets_every_number(tmp_path):
    words = np.array([b"", b"x\0", b"the", b"that"] * 20, object)
    tensors = {"words": words, "a": np.ones(3), "graph": np.array(b"g", object), "b": np.arange(2)}
    path = tfckpt.save(tmp_path / "m.npz", tensors)
    with open(path, "rb") as file, np.load(path) as numpys:
        assert list(dict(walk(file))) == ["a", "b", "words"]
        assert list(numpys) == list(tfckpt.open(path)) == list(tensors)
    assert fingerprints(tfckpt.load(path)) == fingerprints(tensors)


def test_a_header_that_could_not_be_read_is_not_written(tmp_path):
    with pytest.raises(ValueError, match="npz can't hold"):
        tfckpt.save(tmp_path / "m.npz", {"w": np.zeros(1, [("x" * 300_000, "u1")])})


def test_numpys_strings_are_streamed(tmp_path):
    np.savez_compressed(tmp_path / "m.npz", w=np.full(600_000, b"x" * 100))
    tracemalloc.start()
    try:
        assert tfckpt.verify(tfckpt.convert(tmp_path / "m.npz", tmp_path / "m")).ok
        assert tracemalloc.get_traced_memory()[1] < 55e6  # the strings alone take 60 MB
    finally:
        tracemalloc.stop()
