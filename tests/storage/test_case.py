"""Names that differ only in case: one file on Windows and macOS, two on Linux."""

import os
import shutil

import pytest

import tfckpt
from tests.helpers.faults import LAYOUTS, NEW, NEXT, OLD, contents, which
from tests.helpers.ignoring_case import ignore_case, ignores_case
from tests.helpers.support import FIXTURES
from tfckpt.storage.local import LocalFolder
from tfckpt.storage.staging import Staging

SHARDED_V1 = {"format": "v1", "max_shard_size": 16}


@pytest.fixture
def run(tmp_path, monkeypatch):
    ignore_case(tmp_path, monkeypatch)
    return tmp_path / "run"


def names(folder):
    return {name.lower() for name in os.listdir(folder)}


@pytest.mark.parametrize("old", ["v2", "v2x2", "v1"])
@pytest.mark.parametrize("new", ["v2", "v2x2", "v2x3", "v1", "npz"])
def test_a_save_replaces_all_files_of_another_spelling(run, old, new):
    tfckpt.save(run / "M", OLD, **LAYOUTS[old][0])
    tfckpt.save(run / "m", NEW, **LAYOUTS[new][0])
    assert names(run) == LAYOUTS[new][1]
    assert [which(tfckpt.load(path)) for path in (run / "m", run / "M", run)] == ["new"] * 3
    assert [entry.complete for entry in tfckpt.history(run)] == [True] * (new != "npz")


def test_sharded_v1_opens_and_is_kept_under_another_spelling(run):
    tfckpt.save(run / "M", OLD, **SHARDED_V1)
    with pytest.raises(tfckpt.CheckpointError, match="sharded V1"):
        tfckpt.save(run / "m", NEW)
    for name in "m", "m-00001-of-00003", "m-?????-of-00003":
        assert which(tfckpt.load(run / name)) == "old"


@pytest.mark.parametrize("options", [{}, {"max_shard_size": 32}, {"format": "v1"}], ids=str)
@pytest.mark.parametrize("first", ["run/Best", "RUN/best"])
def test_a_saver_takes_two_spellings_for_one_checkpoint(run, options, first):
    variables = dict(OLD)
    saver = tfckpt.Saver(variables, max_to_keep=1, **options)
    saver.save(run.parent / first)
    variables.update(NEW)
    path = saver.save(run / "best")
    assert saver.last_checkpoints == [path]
    assert which(tfckpt.load(path)) == which(tfckpt.load(run)) == "new"
    saver.save(run / "last")
    assert not any("best" in name for name in names(run))


def test_a_saver_recovers_a_series_of_another_spelling(run):
    tfckpt.Saver(OLD).save(run / "Model", 1)
    saver = tfckpt.Saver(NEW, max_to_keep=2)
    saver.recover_last_checkpoints(run / "model")
    saver.save(run / "MODEL", 2)
    assert len(saver.last_checkpoints) == 2
    saver.save(run / "model", 3)
    assert [entry.step for entry in tfckpt.history(run)] == [2, 3]


def test_the_state_file_does_not_replace_a_model_of_its_name(run):
    with pytest.raises(tfckpt.CheckpointError, match="holds a model"):
        tfckpt.Saver(OLD, format="v1").save(run / "Checkpoint")
    assert which(tfckpt.load(run / "Checkpoint")) == "old"


def test_a_repair_keeps_what_the_state_file_says_in_another_spelling(run):
    for name in "Best", "Last":
        tfckpt.save(run / name, OLD)
    lines = 'model_checkpoint_path: "best"', 'all_model_checkpoint_paths: "best"'
    state = "\n".join([*lines, "all_model_checkpoint_timestamps: 7.5"])
    (run / "checkpoint").write_text(state, encoding="utf-8")
    tfckpt.history(run, repair=True)
    state = (run / "checkpoint").read_text(encoding="utf-8")
    assert state.startswith('model_checkpoint_path: "Best"') and "7.5" in state


@pytest.mark.parametrize("name", ["M.INDEX", "CHECKPOINT"])
def test_one_file_does_not_replace_part_of_a_checkpoint(run, name):
    tfckpt.Saver(OLD).save(run / "m")
    before = contents(run)
    with pytest.raises(tfckpt.CheckpointError, match=r"one file of|a state file"):
        tfckpt.save(run / name, NEW, format="npz")
    assert contents(run) == before


def test_a_frozen_graph_does_not_replace_its_saved_model(run):
    shutil.copytree(FIXTURES / "graphs" / "saved_model_v1", run)
    before, [graph] = contents(run), run.glob("saved_model.*")
    with pytest.raises(tfckpt.CheckpointError, match="another kind of file"):
        tfckpt.freeze(run, run / graph.name.upper())
    assert contents(run) == before


def test_a_save_clears_what_a_killed_one_of_another_spelling_left(run):
    with Staging(LocalFolder(str(run)), "M", "M") as staging:
        left = staging.create().path
    open(left, "wb").close()
    tfckpt.save(run / "m", NEW)
    assert names(run) == LAYOUTS["v2"][1]


def test_the_command_replaces_its_input_only_with_force(run, cli):
    tfckpt.save(run / "M", OLD, max_shard_size=32)
    assert "--force" in cli("convert", run / "M", run / "m").err
    assert cli("convert", run / "M", run / "m", "--force").status == 0
    assert (names(run), which(tfckpt.load(run))) == (LAYOUTS["v2"][1], "old")


@pytest.mark.parametrize("first", ["run/Best", "RUN/best"])
def test_a_disk_that_tells_case_apart_has_two_checkpoints(tmp_path, first):
    if ignores_case(tmp_path):
        pytest.skip("needs a disk that tells case apart")
    variables = dict(OLD)
    saver = tfckpt.Saver(variables, max_to_keep=2, max_shard_size=32)
    paths = [saver.save(tmp_path / first)]
    variables.update(NEW)
    paths.append(saver.save(tmp_path / "run/best"))
    assert saver.last_checkpoints == paths
    tfckpt.save(paths[1], NEXT)
    assert [which(tfckpt.load(path)) for path in paths] == ["old", "next"]
