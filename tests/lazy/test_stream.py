"""Tensors large enough to be read in slabs (over 4 MB) and by all threads at once (over 32 MB)."""

import contextlib
import gc
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import tfckpt
from tests.helpers import forge
from tests.helpers.samples import FORMATS, sample
from tests.helpers.support import fingerprints
from tfckpt.util.progress import Progress

MB = 1 << 20
SHAPES = {"slabs": (3, 3 * MB // 4 + 1), "threads": (2, 17, MB // 4 + 1)}
GUARDED = ["v2 slabs", "v1 slabs", "npz slabs", "v2 threads", "v1 threads"]

READS = {
    "mapped": lambda path: tfckpt.open(path)["w"],
    "unmapped": lambda path: tfckpt.open(path, mmap=False)["w"],
    "copies": lambda path: tfckpt.load(path, threads=3)["w"],
    "copies on one thread": lambda path: tfckpt.load(path, threads=1)["w"],
    "views": lambda path: tfckpt.load(path, copy=False, threads=3)["w"],
    "converted": lambda path: tfckpt.open(tfckpt.convert(path, Path(path).with_name("b.npz")))["w"],
}


@pytest.fixture(scope="module")
def large(request, tmp_path_factory):
    format, shape = request.param.split()
    folder, values = tmp_path_factory.mktemp("large"), sample("float32", SHAPES[shape])
    path = tfckpt.save(folder / "a", {"v": 1, "w": values, "x": 2}, format=format, threads=3)
    yield path, values.view(np.uint32)
    gc.collect()  # the tests never close their checkpoints, and Windows can't delete an open file
    for file in folder.iterdir():
        file.unlink()


@contextlib.contextmanager
def damaged(path, values, fraction):
    file = max(Path(path).parent.glob("a*"), key=os.path.getsize)
    with open(file, "r+b", buffering=0) as data:
        offset = data.read(4096).index(values.flat[:4].tobytes())
        offset += round(fraction * (values.nbytes - 1))
        data.seek(offset)
        [byte] = data.read(1)
        try:
            data.seek(offset)
            data.write(bytes([byte ^ 1]))
            yield
        finally:
            data.seek(offset)
            data.write(bytes([byte]))


@pytest.mark.parametrize("large", [*GUARDED, "safetensors slabs"], indirect=True)
def test_values(large):
    path, values = large
    for way, read in READS.items():
        assert np.array_equal(read(path).view(np.uint32), values), way


@pytest.mark.parametrize("large", GUARDED, indirect=True)
@pytest.mark.parametrize("fraction", [0, 0.5, 1])
def test_damage_in_any_slab_is_found_by_every_way_of_reading(large, fraction):
    path, values = large
    slices = [
        lambda path, mmap=mmap, index=index: tfckpt.open(path, mmap=mmap).tensors["w"][index]
        for mmap in (True, False)
        for index in (np.s_[1, 2], np.s_[..., 1:])
    ]
    with damaged(path, values, fraction):
        for read in *READS.values(), *slices:
            with pytest.raises(tfckpt.CorruptCheckpointError, match="tensor 'w'"):
                read(path)
        assert [problem.tensor for problem in tfckpt.verify(path, threads=3).problems] == ["w"]
        assert tfckpt.load(path, ["v", "x"]) == {"v": 1, "x": 2}


@pytest.mark.parametrize(("dtype", "format"), [("int64", "v1"), ("bfloat16", "npz")])
def test_encoded_values_in_slabs(tmp_path, dtype, format):
    tensors = {"w": sample(dtype, (3, 400_001))}
    path = tfckpt.save(tmp_path / "a", tensors, format=format, threads=3)
    back = tfckpt.convert(path, tmp_path / "back", threads=3)
    assert (
        fingerprints(tfckpt.load(path)) == fingerprints(tfckpt.load(back)) == fingerprints(tensors)
    )
    assert tfckpt.open(path).tensors["w"][2, 9:].tobytes() == tensors["w"][2, 9:].tobytes()


@pytest.mark.parametrize("format", FORMATS)
def test_progress_adds_up_though_values_are_widened(tmp_path, monkeypatch, format):
    steps = []
    monkeypatch.setattr(Progress, "advance", lambda bar, n: bar._total and steps.append(n))
    narrow = sample("int8" if format == "v1" else "float8_e5m2", (1000,))
    tfckpt.save(tmp_path / "a", {"narrow": narrow, "w": np.zeros(100)}, format=format)
    assert sum(steps) == 1800


@pytest.mark.parametrize("axis", [0, 1])
def test_slabs_cross_partitions(tmp_path, axis):
    values = sample("int32", (2100, 2100))
    boxes = [((a, n), None)[:: 1 - 2 * axis] for a, n in [(1300, 800), (0, 1), (1, 1299)]]
    path = forge.bundle(tmp_path / "a", {"w": values}, {"w": boxes}, shards=3)
    for read in READS.values():
        assert np.array_equal(read(path), values)
    with open(f"{path}.data-00002-of-00003", "r+b") as file:
        file.write(b"damage")
    for read in READS.values():
        with pytest.raises(tfckpt.CorruptCheckpointError, match=r"00002-of-00003: tensor 'w'"):
            read(path)


@pytest.mark.parametrize("format", ["v1", "v2", "npz"])
def test_strings_in_several_runs(tmp_path, format):
    words = np.array([b"%d\0" % i for i in range(70_000)], object)
    path = tfckpt.save(tmp_path / "a", {"w": words}, format=format)
    assert np.array_equal(tfckpt.load(tfckpt.convert(path, tmp_path / "b"))["w"], words)


BOUND = 150 * MB
CONVERT = """
import re, sys, tfckpt
for suffix in ".npz", ".v2":
    tfckpt.convert(sys.argv[1], sys.argv[1] + suffix, threads=4)
print(re.search(r"VmHWM:\\s*(\\d+) kB", open("/proc/self/status").read())[1])
"""


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_memory_stays_bounded_when_one_tensor_is_larger(tmp_path):
    tensors = {
        "numbers": np.broadcast_to(np.uint8(1), (BOUND + MB,)),
        "strings": [bytes(BOUND // 1000 + 1)] * 1000,
    }
    try:
        command = [sys.executable, "-c", CONVERT, tfckpt.save(tmp_path / "a", tensors)]
        assert int(subprocess.check_output(command)) << 10 < BOUND
        assert (tmp_path / "a.npz").stat().st_size > 2 * BOUND
    finally:
        for file in tmp_path.iterdir():
            file.unlink()
