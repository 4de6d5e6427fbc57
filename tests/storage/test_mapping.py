"""Memory maps."""

import mmap

import numpy as np

import tfckpt


def test_saving_maps_nothing(tmp_path, monkeypatch):
    """A mapped file that is truncated meanwhile would kill the process."""
    tensors = {"odd": np.ones(3, "u1"), "w": np.arange(3_000_000, dtype="f4")}
    source = tfckpt.save(tmp_path / "a", tensors)
    monkeypatch.setattr(mmap, "mmap", None)
    with np.load(tfckpt.save(tmp_path / "b.npz", tfckpt.open(source))) as result:
        np.testing.assert_array_equal(result["w"], tensors["w"])
