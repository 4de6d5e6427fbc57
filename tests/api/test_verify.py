import gzip
import os
import shutil
import tarfile
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest

import tfckpt
from tests.helpers import forge
from tests.helpers.runs import state
from tests.helpers.support import flip
from tests.helpers.trees import V, objects

DATA = "m.data-00000-of-00001"


@pytest.mark.parametrize("threads", [1, 3])
def test_goes_on_past_bad_tensors_of_every_size(tmp_path, threads):
    sizes = {"a": 8, "b": 8, "c": 9 << 20, "d": 5 << 20, "e": 8, "f": 8}
    path = forge.bundle(tmp_path / "m", {name: np.ones(n, "u1") for name, n in sizes.items()})
    for offset in 9, 5 << 20, -1:
        flip(tmp_path / DATA, offset)
    report = tfckpt.verify(path, threads=threads)
    assert (report.ok, report.tensors, report.nbytes) == (False, 6, sum(sizes.values()))
    assert [problem.tensor for problem in report.problems] == ["b", "c", "f"]
    assert all(f"'{p.tensor}': its checksum is wrong" in p.message for p in report.problems)


def test_a_damaged_index_is_reported_and_an_absent_one_raised(tmp_path):
    path = forge.bundle(tmp_path / "m", {"w": np.ones(3)})
    flip(tmp_path / "m.index", 12)
    [problem] = tfckpt.verify(path).problems
    assert problem.tensor is None and "m.index" in problem.message
    with pytest.raises(FileNotFoundError):
        tfckpt.verify(tmp_path / "absent" / "m")


def test_every_byte_of_a_variant_is_checked(tmp_path):
    data, crc = forge.stored_variant([b"state", b""])
    items = [(b"", forge.header()), (b"v", forge.entry(21, [2], size=len(data), crc=crc))]
    path = forge.write_bundle(tmp_path / "m", forge.table(items), [data])
    assert tfckpt.verify(path).ok
    for offset in range(len(data)):
        flip(tmp_path / DATA, offset, 7)
        assert [problem.tensor for problem in tfckpt.verify(path).problems] == ["v"]
        flip(tmp_path / DATA, offset, 7)


@pytest.mark.parametrize("dtype", ["f2", "f4", "c8", ml_dtypes.bfloat16])
def test_finite_says_where_the_first_nan_is(tmp_path, dtype):
    values = np.ones((3, 900_000), dtype)
    values[2, 899_999] = values[2, 700_000] = np.nan
    values[0, 5] = -np.inf
    others = {"fine": values[1, :9], "text": np.array(b"nan", object), "loss": np.array(np.nan)}
    path = forge.bundle(tmp_path / "m", {"w": values} | others)
    assert tfckpt.verify(path).ok
    w, loss = tfckpt.verify(path, finite=True).problems
    assert (w.tensor, loss.tensor) == ("w", "loss")
    assert "2 values are NaN, the first at [2, 700000]; 1 value is infinite, at [0, 5]" in w.message


def test_a_nan_that_damage_made_is_reported_as_damage(tmp_path):
    path = forge.bundle(tmp_path / "m", {"w": np.full(2 << 20, 1.5, "f4")})
    flip(tmp_path / DATA, 3, 6)
    [problem] = tfckpt.verify(path, finite=True).problems
    assert "checksum" in problem.message and "NaN" not in problem.message


@pytest.mark.parametrize("lost", [".index", ".data-00000-of-00001"])
@pytest.mark.parametrize("named", ["m-2", "/old/place/m-2"])
def test_no_older_step_stands_in_for_a_latest_that_lost_a_file(tmp_path, cli, lost, named):
    for step in 1, 2:
        tfckpt.save(tmp_path / f"m-{step}", {"w": step})
    state(tmp_path, named)
    (tmp_path / f"m-2{lost}").unlink()
    for path in tmp_path, tmp_path / "m":
        for command in ["verify", path], ["convert", path, tmp_path / "out.npz"]:
            result = cli(*command)
            assert result.status == 1 and f"m-2{lost}" in result.out + result.err
    assert tfckpt.verify(tmp_path, step=1).ok


def test_an_empty_index_is_a_problem(tmp_path):
    [problem] = tfckpt.verify(tfckpt.save(tmp_path / "m", {})).problems
    assert "holds no tensors" in problem.message


def test_a_folder_whose_weights_lie_elsewhere_is_a_problem(tmp_path):
    path = tfckpt.save(tmp_path / "original" / "m-1", {"w": 1})
    state(tmp_path / "copy", path.replace("\\", "/"))
    [problem] = tfckpt.verify(tmp_path / "copy").problems
    assert "no weights of its own" in problem.message
    assert tfckpt.load(tmp_path / "copy") == {"w": 1}


@pytest.mark.parametrize("compress", [bytes, gzip.compress])
def test_a_tar_that_was_cut_between_members_is_a_problem(tmp_path, compress):
    for step in 1, 2:
        tfckpt.save(tmp_path / "run" / f"m-{step}", {"w": step})
    path = Path(shutil.make_archive(tmp_path / "run", "tar", tmp_path / "run"))
    assert tfckpt.verify(path, step=1).ok
    with tarfile.open(path) as tar:
        cut = tar.getmember("./m-2.data-00000-of-00001").offset
    path.write_bytes(compress(path.read_bytes()[:cut]))
    [problem] = tfckpt.verify(path).problems
    assert "no end blocks" in problem.message and tfckpt.load(path) == {"w": 1}


def test_a_key_that_only_the_object_graph_has_is_a_problem(tmp_path):
    tensors = objects({"w": 1, "empty": 0}, tables=["t"])
    assert tfckpt.verify(tfckpt.save(tmp_path / "m", tensors)).ok
    del tensors["empty" + V]
    report = tfckpt.verify(tfckpt.save(tmp_path / "m", tensors))
    assert [problem.tensor for problem in report.problems] == ["empty" + V]


def test_many_checkpoints_of_a_folder_cost_one_listing(tmp_path, cli, monkeypatch):
    paths = [tfckpt.save(tmp_path / f"epoch{n}.ckpt", {"w": 1.0}) for n in range(20)]
    listed, scandir = [], os.scandir
    monkeypatch.setattr(os, "scandir", lambda path: listed.append(path) or scandir(path))
    assert cli("verify", *paths).status == 0 and len(listed) == 1
    assert tfckpt.average(paths).without_optimizer()["w"] == 1 and len(listed) < 6
