"""Many tiny tensors take a quicker way, which must give the same results."""

import pickle

import numpy as np
import pytest

import tfckpt
from tests.helpers.samples import FORMATS, reads, sample
from tests.helpers.support import fingerprints, flip
from tfckpt.lazy import runs

KINDS = [("float32", (2, 3)), ("int64", ()), ("bool", (0, 2)), ("float16", (5,)), ("uint8", (1,))]
TENSORS = {f"net/{n:05}/w": sample(*KINDS[n % 5]) + np.bool_(n % 2) for n in range(2500)}
TENSORS |= {"net/00700/w": np.array([b"a", b""], object), "net/01000/w": np.arange(5000.0)}
OPTIONS = [{}, {"alignment": 64}, {"max_shard_size": 9000}, {"format": "npz", "compress": True}]


def files(folder):
    return {file.name: file.read_bytes() for file in folder.iterdir()}


@pytest.mark.parametrize("options", [*OPTIONS, {"format": "npz"}, {"format": "v1"}], ids=str)
def test_runs_write_and_read_what_single_arrays_do(tmp_path, monkeypatch, options):
    path = tfckpt.save(tmp_path / "runs/m", TENSORS, **options)
    loaded = tfckpt.load(path)
    assert list(loaded) == list(TENSORS) and fingerprints(loaded) == fingerprints(TENSORS)
    tfckpt.convert(tfckpt.save(tmp_path / "v2", TENSORS), tmp_path / "copy/m", **options)
    monkeypatch.setattr(runs, "_FEWEST", 10**9)
    tfckpt.save(tmp_path / "singly/m", TENSORS, **options)
    assert files(tmp_path / "copy") == files(tmp_path / "runs")
    assert "compress" in options or files(tmp_path / "runs") == files(tmp_path / "singly")


def test_a_run_is_one_read_and_its_arrays_own_their_memory(tmp_path):
    path = tfckpt.save(tmp_path / "m", TENSORS)
    with reads() as log:
        loaded = tfckpt.load(path)
    assert len([file for file, _, _ in log if ".data" in file]) <= 5
    assert all(a.base is None and a.flags.writeable for a in loaded.values() if a.dtype != object)
    for array in tfckpt.load(tfckpt.open(path, mmap=False), copy=False).values():
        assert array.base is None or array.nbytes > 4096
    assert len(pickle.dumps(tfckpt.open(path).tensors["net/00001/w"])) < 3000


@pytest.mark.parametrize("fault", ["flip", "cut"])
@pytest.mark.parametrize("format", [*FORMATS[:3], None])
def test_damage_inside_a_run_names_its_tensor(tmp_path, fault, format):
    path = tfckpt.save(tmp_path / "m", {f"w{n:03}": np.int64(n) for n in range(200)})
    data = tmp_path / "m.data-00000-of-00001"
    flip(data, 8 * 150) if fault == "flip" else data.write_bytes(data.read_bytes()[: 8 * 150 + 1])
    for source in tfckpt.open(path, verify=False), tfckpt.open(path).select("w*"):
        with pytest.raises(tfckpt.CorruptCheckpointError, match="'w150'"):
            tfckpt.save(tmp_path / "out", source, format=format) if format else tfckpt.load(source)
