"""No command maps its input, as a mapped file that is truncated kills the process with SIGBUS."""

import mmap

import numpy as np
import pytest

import tfckpt


@pytest.mark.parametrize("format", ["v2", "v1", "npz", "safetensors"])
def test_no_command_maps_a_file(cli, tmp_path, monkeypatch, format):
    monkeypatch.chdir(tmp_path)
    path = tfckpt.save("m-1", {"w": np.ones(1 << 19, np.float32)}, format=format)
    mapped = []

    def refuse(*arguments, **_):
        mapped.append(arguments)
        raise OSError("this test allows no map")

    monkeypatch.setattr(mmap, "mmap", refuse)
    for line in [
        f"ls {path} --stats",
        f"show {path} w",
        f"show {path} w --slice 0:2",
        f"verify {path} --finite",
        f"convert {path} a.npz",
        f"convert {path} b.npz --skip-damaged",
        f"diff {path} a.npz",
        f"average {path} {path} -o c.npz",
    ]:
        assert (line, cli(*line.split()).status, mapped) == (line, 0, [])
