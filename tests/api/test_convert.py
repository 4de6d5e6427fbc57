import json
import struct
import subprocess
import sys

import numpy as np
import pytest

import tfckpt
from tests.helpers import forge
from tests.helpers.support import fingerprints, flip

TENSORS = {name: np.full(100, number + 1.1) for number, name in enumerate("abcd")}
WRITERS = {
    "v2": lambda path: forge.bundle(path, TENSORS),
    "v1": lambda path: forge.v1(path, TENSORS, per_block=1),
    "npz": lambda path: tfckpt.save(path, TENSORS, format="npz"),
}


def spoil(folder, names):
    for file in folder.glob("m*"):
        for name in names:
            if (offset := file.read_bytes().find(TENSORS[name].tobytes())) >= 0:
                flip(file, offset)


def only(names):
    return fingerprints({name: TENSORS[name] for name in names})


@pytest.mark.parametrize("write", WRITERS.values(), ids=WRITERS)
def test_skip_damaged_rescues_every_intact_tensor(tmp_path, cli, write):
    path, out = write(tmp_path / "m"), tmp_path / "out.npz"
    assert cli("convert", path, tmp_path / "whole.npz", "--skip-damaged").status == 0
    spoil(tmp_path, "ac")
    with pytest.raises(tfckpt.CorruptCheckpointError):
        tfckpt.convert(path, out)
    assert not out.exists()
    with pytest.warns(tfckpt.CheckpointWarning, match="2 damaged tensors: 'a', 'c'"):
        assert fingerprints(np.load(tfckpt.convert(path, out, skip_damaged=True))) == only("bd")

    result = cli("convert", path, tmp_path / "cli.npz", "--skip-damaged", "--json")
    assert (result.status, [lost["tensor"] for lost in result.json["lost"]]) == (1, ["a", "c"])
    assert fingerprints(np.load(tmp_path / "cli.npz")) == only("bd")


def test_rescue_from_a_missing_and_a_truncated_shard(tmp_path, cli):
    path = forge.bundle(tmp_path / "m", TENSORS, shards=3)
    (tmp_path / "m.data-00001-of-00003").unlink()
    (tmp_path / "m.data-00000-of-00003").write_bytes(TENSORS["a"].tobytes() + b"cut")
    result = cli("convert", path, tmp_path / "out", "--skip-damaged")
    assert result.status == 1 and "lost 2" in result.out
    assert fingerprints(tfckpt.load(tmp_path / "out")) == only("ac")


@pytest.mark.parametrize("compress", [False, True])
@pytest.mark.parametrize("part", ["header", "array"])
def test_rescue_from_an_npz_with_a_wrecked_member(tmp_path, compress, part):
    path = tmp_path / "m.npz"
    tfckpt.save(path, TENSORS, compress=compress)
    data = bytearray(path.read_bytes())
    start = data.index(b"b.npy") - 30
    start += 30 + sum(struct.unpack_from("<HH", data, start + 26)) if part == "array" else 0
    data[start : start + 50] = b"\xff" * 50
    path.write_bytes(data)
    with pytest.warns(tfckpt.CheckpointWarning, match="1 damaged tensor: 'b'"):
        rescued = tfckpt.convert(path, tmp_path / "out", skip_damaged=True)
    assert fingerprints(tfckpt.load(rescued)) == only("acd")


def test_with_nothing_intact_nothing_is_written(tmp_path):
    path = WRITERS["v2"](tmp_path / "m")
    spoil(tmp_path, "abcd")
    with pytest.raises(tfckpt.CorruptCheckpointError, match="no tensor is intact"):
        tfckpt.convert(path, tmp_path / "out.npz", skip_damaged=True)
    assert not (tmp_path / "out.npz").exists()


@pytest.mark.parametrize("graph", [b"", b"\xff not a graph"])
def test_rescue_does_not_depend_on_the_object_graph(tmp_path, graph):
    tensors = TENSORS | {"_CHECKPOINTABLE_OBJECT_GRAPH": np.array(graph, object)}
    path = forge.bundle(tmp_path / "m", tensors)
    spoil(tmp_path, "a")
    with pytest.warns(tfckpt.CheckpointWarning):
        rescued = tfckpt.convert(path, tmp_path / "out", skip_damaged=True)
    assert fingerprints(tfckpt.load(rescued, list("bcd"))) == only("bcd")


UNDER_A_LIMIT = """
import resource, sys, tfckpt
resource.setrlimit(resource.RLIMIT_NOFILE, (256, 256))
path, out = sys.argv[1:]
assert tfckpt.verify(path).ok
copies = tfckpt.load(path), tfckpt.load(path, copy=False), tfckpt.load(tfckpt.convert(path, out))
print([[int(copy[str(number)][-1]) for number in range(2000)] for copy in copies])
"""


@pytest.mark.skipif(sys.platform == "win32", reason="needs setrlimit")
@pytest.mark.parametrize("format", ["v1", "v2"])
def test_2000_shards_under_a_limit_of_256_open_files(tmp_path, format):
    tensors = {str(number): np.full(1100, number, "f4") for number in range(2000)}
    if format == "v2":
        path = forge.bundle(tmp_path / "m", tensors, shards=2000)
    else:
        path = tmp_path / "m"
        for name, values in tensors.items():
            edit = forge.v1_slice(name, [None], forge.field(5, values.tobytes()))
            listed = forge.v1_listing(name, 1, values.shape, [[None]])
            edits = {forge.slice_key(name, [None]): edit}
            forge.v1(f"{path}-{int(name):05}-of-02000", {}, edits, listed=listed)
    command = [sys.executable, "-c", UNDER_A_LIMIT, path, tmp_path / "out.npz"]
    assert json.loads(subprocess.check_output(command)) == [list(range(2000))] * 3


@pytest.mark.parametrize("keep", [None, 30], ids=["missing", "truncated"])
def test_the_other_v1_shards_are_rescued(tmp_path, cli, keep):
    tensors = {name: np.full(4, i, "f4") for i, name in enumerate("abc")}
    path = tfckpt.save(tmp_path / "m", tensors, format="v1", max_shard_size=16)
    shard = tmp_path / "m-00001-of-00003"
    shard.unlink() if keep is None else shard.write_bytes(shard.read_bytes()[:keep])

    assert cli("convert", path, tmp_path / "a.npz").status == 1
    result = cli("convert", path, tmp_path / "a.npz", "--skip-damaged")
    assert result.status == 1
    assert shard.name in result.out
    with pytest.warns(tfckpt.CheckpointWarning, match=shard.name):
        tfckpt.convert(path, tmp_path / "b.npz", skip_damaged=True)
    for output in "a.npz", "b.npz":
        with np.load(tmp_path / output) as rescued:
            assert {k: v.tolist() for k, v in rescued.items()} == {"a": [0] * 4, "c": [2] * 4}
