"""Each array is verified and mapped as its own checkpoint was opened."""

import numpy as np
import pytest

import tfckpt
from tests.helpers.samples import FORMATS, is_mapped
from tests.helpers.support import flip
from tfckpt.lazy.context import ByteRange, OpenOptions, ReadContext, ReadOptions
from tfckpt.storage.source import Memory
from tfckpt.util.crc import crc32c

ONES = np.ones(150_000, "f4")


def damaged(folder, format):
    path = tfckpt.save(folder / "m", {"w": ONES}, format=format)
    file = max(folder.iterdir(), key=lambda file: file.stat().st_size)
    flip(file, file.read_bytes().index(ONES[:4].tobytes()) + 3, 6)
    return path


@pytest.mark.parametrize("format", ["v1", "v2", "npz"])
def test_a_merge_keeps_each_sides_checking(tmp_path, format):
    bad, good = damaged(tmp_path / "a", format), tfckpt.save(tmp_path / "good", {"w": ONES})
    lax = tfckpt.open(good, verify=False)
    for view in (
        tfckpt.average([bad, lax]),
        tfckpt.average([lax, bad]),
        lax | tfckpt.open(bad),
        lax | {"w": tfckpt.open(bad).tensors["w"]},
    ):
        for index in ..., slice(5, 6):
            with pytest.raises(tfckpt.CorruptCheckpointError, match="checksum"):
                view.tensors["w"][index]
    assert (tfckpt.open(good) | tfckpt.open(bad, verify=False))["w"][0] == np.inf


@pytest.mark.parametrize("format", FORMATS)
def test_a_merge_keeps_each_sides_mapping(tmp_path, format):
    path = tfckpt.save(tmp_path / "m", {"a": ONES, "b": ONES}, format=format)
    mapped, unmapped = (
        tfckpt.open(path, mmap=True).select("a"),
        tfckpt.open(path, mmap=False).select("b"),
    )
    for view in mapped | unmapped, unmapped | mapped, mapped | {"b": unmapped.tensors["b"]}:
        for arrays in view, tfckpt.load(view, copy=False):
            assert is_mapped(arrays["a"]) and not is_mapped(arrays["b"])


def test_verifying_cannot_be_forgotten():
    range = ByteRange(Memory(b"abcX", "file"), 0, 4, crc32c(b"abcd", 0), OpenOptions())
    with pytest.raises(RuntimeError, match="with ReadContext"):
        ReadContext(ReadOptions()).read(range, 0, 1)
    mismatch = pytest.raises(tfckpt.CorruptCheckpointError, match="checksum")
    with mismatch, ReadContext(ReadOptions()) as context:
        context.read(range, 0, 1)
