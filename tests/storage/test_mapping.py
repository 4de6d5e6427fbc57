"""Memory maps."""

import ctypes
import errno
import json
import mmap
import os
import sys

import numpy as np
import pytest

import tfckpt
from tests.helpers.samples import FORMATS, is_mapped


def test_saving_maps_nothing(tmp_path, monkeypatch):
    """A mapped file that is truncated meanwhile would kill the process."""
    tensors = {"odd": np.ones(3, "u1"), "w": np.arange(3_000_000, dtype="f4")}
    source = tfckpt.save(tmp_path / "a", tensors)
    monkeypatch.setattr(mmap, "mmap", None)
    with np.load(tfckpt.save(tmp_path / "b.npz", tfckpt.open(source))) as result:
        np.testing.assert_array_equal(result["w"], tensors["w"])


@pytest.mark.parametrize("format", FORMATS)
def test_a_write_through_a_view_harms_nothing_else(tmp_path, format):
    """As `torch.from_numpy(array).mul_(2)` does, which ignores the read-only flag."""
    path = tfckpt.save(tmp_path / "m", {"w": np.ones(5000, "f4")}, format=format)
    checkpoint = tfckpt.open(path, mmap=True)
    for view in checkpoint["w"], tfckpt.load(checkpoint, copy=False)["w"]:
        assert is_mapped(view) and not view.flags.writeable
        ctypes.memset(view.ctypes.data, 0, 400)
        assert not view[0] and tfckpt.verify(checkpoint).ok
        for source in path, checkpoint, tfckpt.save(tmp_path / "copy", checkpoint):
            assert tfckpt.load(source)["w"].all() and tfckpt.load(source, copy=False)["w"].all()
    assert checkpoint.tensors["w"].__array__(copy=True).all()  # as `np.array` asks, from NumPy 2


def test_a_file_too_large_for_a_private_map_is_mapped_read_only(tmp_path, monkeypatch):
    """Windows reserves memory for all of a private map, and refuses if it has too little."""

    def only_read_only(number, size, real=mmap.mmap, **options):
        if options != {"access": mmap.ACCESS_READ}:
            raise OSError(errno.EINVAL, "The paging file is too small")
        return real(number, size, **options)

    path = tfckpt.save(tmp_path / "m", {"w": np.arange(5000)})
    monkeypatch.setattr(mmap, "mmap", only_read_only)
    view = tfckpt.open(path)["w"]
    assert is_mapped(view) and view.tolist() == list(range(5000))


@pytest.mark.skipif(sys.platform != "linux", reason="needs files that are sparse by default")
def test_a_file_larger_than_memory_is_mapped(tmp_path):
    size = 4 * os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    header = json.dumps({"w": {"dtype": "U8", "shape": [size], "data_offsets": [0, size]}}).encode()
    (path := tmp_path / "m.safetensors").write_bytes(len(header).to_bytes(8, "little") + header)
    os.truncate(path, 8 + len(header) + size)
    try:
        assert is_mapped(tfckpt.open(path, mmap=True).tensors["w"][-5:])
    finally:
        path.unlink()


def test_an_npz_can_be_saved_back_over_itself(tmp_path):
    np.savez(path := tmp_path / "w.npz", a=np.arange(100_000.0))
    weights = dict(tfckpt.open(path))
    assert not is_mapped(weights["a"])  # else the next line would kill the process
    np.savez(path, **weights)
    assert np.array_equal(tfckpt.load(path)["a"], np.arange(100_000.0))
