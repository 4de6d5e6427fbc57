"""A conversion maps its input a window at a time, unless told not to map."""

import mmap

import numpy as np
import pytest

import tfckpt


@pytest.mark.parametrize("use_maps", [True, False])
def test_saving_maps_only_windows_and_only_if_allowed(use_maps, tmp_path, monkeypatch):
    tensors = {"odd": np.ones(3, "u1"), "w": np.arange(3_000_000, dtype="f4")}
    source = tfckpt.save(tmp_path / "a", tensors)
    sizes, real = [], mmap.mmap
    monkeypatch.setattr(mmap, "mmap", lambda fd, n, **rest: sizes.append(n) or real(fd, n, **rest))

    merged = tfckpt.open(source).select("odd") | tfckpt.open(source, mmap=use_maps).select("w")
    with np.load(tfckpt.save(tmp_path / "b.npz", merged)) as result:
        np.testing.assert_array_equal(result["w"], tensors["w"])
    assert len(sizes) == (3 if use_maps else 0)
    assert all(0 < size < 5 << 20 for size in sizes)
