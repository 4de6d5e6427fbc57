"""Saves whose parts TensorFlow wrote but did not merge."""

import os
import pickle
import shutil

import numpy as np
import pytest

import tfckpt
from tests.helpers.runs import fails, make, opens, put, state
from tests.helpers.support import FIXTURES
from tfckpt import CheckpointWarning

# Written by tests/fixtures/make_unfinished.py: `emb` is split between the two parts.
PARTS = FIXTURES / "unfinished"
EXPECTED = {"emb": np.arange(80.0).reshape(20, 4).tolist(), "a": [1.0, 2.0], "b": 7}
STARTS = ["m-2_temp/", f"m-2_temp_{'0f' * 16}/", "m-2."]
every_start = pytest.mark.parametrize("start", STARTS)


def lay_out(folder, start="m-2_temp/"):
    return [put(folder, start + file.name, file.read_bytes()) for file in sorted(PARTS.iterdir())]


def values(checkpoint):
    return {name: array.tolist() for name, array in checkpoint.items()}


@every_start
def test_a_complete_set_opens_as_one_checkpoint(tmp_path, start):
    run = tmp_path / "run"
    part = lay_out(run, start)[0]
    archive = shutil.make_archive(str(tmp_path / "packed"), "zip", run)
    ways = [(path, None) for path in (run, tmp_path, part.parent, run / "m-2", run / "m", archive)]
    for path, step in *ways, (run, 2), (run / "m", 2):
        with pytest.warns(CheckpointWarning, match="did not merge") as caught:
            checkpoint = tfckpt.open(path, step=step)
        assert len(caught) == 1 and checkpoint.format == "v2"
        assert values(checkpoint) == values(tfckpt.open(checkpoint.path)) == EXPECTED
    assert tfckpt.verify(checkpoint).ok
    assert values(tfckpt.open(tfckpt.save(tmp_path / "merged", checkpoint))) == EXPECTED
    assert pickle.loads(pickle.dumps(checkpoint.tensors["emb"]))[9:11, 0].tolist() == [36, 40]


def test_parts_that_were_gathered_in_another_folder(tmp_path):
    lay_out(tmp_path, "copy/")
    with pytest.warns(CheckpointWarning, match="did not merge"):
        assert values(tfckpt.open(tmp_path)) == EXPECTED


def test_an_only_part(tmp_path):
    make(tmp_path, "weights_temp/part-00000-of-00001", mark="it")
    assert opens(tmp_path) == opens(tmp_path / "weights") == ("it", 1)
    assert opens((tmp_path / "weights_temp").rename(tmp_path / "rescued")) == ("it", 0)


@every_start
@pytest.mark.parametrize(
    ("lost", "advice"),
    [([2, 3], "gather the parts"), ([3], "gather"), ([2], "PREFIX.data-00001-of-00002")],
)
def test_missing_parts_are_named(tmp_path, start, lost, advice):
    files = lay_out(tmp_path, start)
    for at in lost:
        files[at].unlink()
    for path in tmp_path, files[0].parent, tmp_path / "m-2":
        fails(path, f"1 of its 2 parts .*part-00001-of-00002. .*{advice}", FileNotFoundError)


def test_a_save_that_was_stopped_while_writing(tmp_path):
    put(tmp_path, "m_temp/part-00000-of-00001.data-00000-of-00001.tempstate77", b"half")
    fails(tmp_path, "did not finish this save.*part-00000-of-00001", FileNotFoundError)


def test_a_merge_that_stopped_halfway(tmp_path):
    lay_out(tmp_path)[0].rename(tmp_path / "m-2.data-00000-of-00002")
    for path in tmp_path, tmp_path / "m-2":
        fails(path, "'PREFIX.data-00000-of-00002': move that back")


@every_start
def test_one_part_by_name(tmp_path, start):
    for path in *lay_out(tmp_path, start)[:2], tmp_path / f"{start}part-00000-of-00002":
        with pytest.warns(CheckpointWarning, match=r"only one part.*part-\?{5}-of-00002"):
            checkpoint = tfckpt.open(path)
        assert sorted(checkpoint) == ["a", "emb"] and checkpoint["a"].tolist() == [1, 2]
        [problem] = tfckpt.verify(checkpoint).problems
        assert problem.tensor == "emb" and "Open all parts together" in problem.message


def test_a_tensor_in_two_parts_is_not_guessed(tmp_path):
    for part in range(2):
        tfckpt.save(tmp_path / f"part-0000{part}-of-00002", {"w": part, f"own{part}": part})
    checkpoint = tfckpt.open(tmp_path / "part-?????-of-00002")
    assert checkpoint["own1"] == 1
    with pytest.raises(tfckpt.CorruptCheckpointError, match="several parts hold it"):
        checkpoint["w"]


@every_start
@pytest.mark.parametrize("named", [None, "m-1", "m-2"])
def test_a_later_step_is_mentioned(tmp_path, start, named):
    files = lay_out(tmp_path, start)
    make(tmp_path, "m-1")
    if named:
        state(tmp_path, named)
    for said in "all its parts are there", "it lacks parts":
        with pytest.warns(CheckpointWarning, match=f"not finished .*m-2.*{said}.*opening .*m-1$"):
            assert tfckpt.open(tmp_path)["mark"] == b"m-1"
        assert opens(tmp_path, step=1) == opens(tmp_path / "m-1") == ("m-1", 0)
        files.pop().unlink()


@pytest.mark.parametrize("step", [2, 3])
def test_an_earlier_attempt_is_not_mentioned(tmp_path, step):
    for file in lay_out(tmp_path):
        os.utime(file, (1000, 1000))
    make(tmp_path, f"m-{step}")
    (tmp_path / "m-9_temp").mkdir()
    assert opens(tmp_path) == opens(tmp_path, step=step) == (f"m-{step}", 0)


@every_start
def test_a_failed_replacement_is_mentioned_also_by_name(tmp_path, start):
    for file in make(tmp_path, "m"):
        os.utime(file, (1000, 1000))
    lay_out(tmp_path, start.replace("m-2", "m"))
    for path in tmp_path, tmp_path / "m":
        with pytest.warns(CheckpointWarning, match="not finished"):
            assert tfckpt.open(path)["mark"] == b"m"


def test_of_several_saves_the_latest_complete_one_opens(tmp_path):
    for step in 1, 2, 3:
        last = lay_out(tmp_path, f"m-{step}_temp/")[-1]
    last.unlink()
    with pytest.warns(CheckpointWarning, match="m-3_temp.*lacks parts.*opening .*m-2_temp"):
        tfckpt.open(tmp_path)


def test_history(tmp_path):
    make(tmp_path, "m-1")
    folder = lay_out(tmp_path)[0].parent
    with pytest.warns(CheckpointWarning, match="not finished .*m-2_temp"):
        assert [entry.step for entry in tfckpt.history(tmp_path)] == [1]
    [entry] = tfckpt.history(folder)
    assert (entry.step, entry.complete) == (2, True) and values(tfckpt.open(entry.path)) == EXPECTED
    with pytest.raises(FileNotFoundError, match="no complete checkpoint"):
        tfckpt.history(folder, repair=True)


def test_the_command_never_replaces_data_that_a_merge_moved(tmp_path, cli):
    files, moved = lay_out(tmp_path), tmp_path / "m-2.data-00001-of-00002"
    files[2].rename(moved)
    other = tfckpt.save(tmp_path / "other", {"w": 1})
    status, _, err = cli("convert", other, tmp_path / "m-2", "--force")
    assert (status, moved.exists()) == (2, True)
    assert f"Move it back to {files[2]}," in err


def test_recovering_a_save_beside_an_older_one(tmp_path, cli):
    make(tmp_path, "m-1")
    state(tmp_path, "m-1")
    temp = lay_out(tmp_path, STARTS[1])[0].parent
    fails(tmp_path / "m-2_temp", f"Did you mean the folder {temp.name}", FileNotFoundError)
    with pytest.warns(CheckpointWarning, match="did not merge"):
        assert values(tfckpt.open(tmp_path, step=2)) == EXPECTED
    assert "state file is unchanged" in cli("convert", temp, tmp_path / "m-2").err
    shutil.rmtree(temp)
    assert "still names m-1" in cli("history", tmp_path, "--repair").err
    (tmp_path / "checkpoint").unlink()
    assert "still names" not in cli("history", tmp_path, "--repair").err
    assert values(tfckpt.open(tmp_path)) == EXPECTED
