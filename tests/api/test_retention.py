"""A repair and a restart never make retention delete what the state file didn't list."""

import os
import shutil

import numpy as np
import pytest

import tfckpt
from tests.helpers.runs import every_kind, make, put
from tfckpt.compat.train import get_checkpoint_state

STATE = {"w": np.ones(3)}


def write_state(folder, latest, listed, more=""):
    lines = [f'model_checkpoint_path: "{latest}"']
    lines += [f'all_model_checkpoint_paths: "{path}"' for path in listed]
    put(folder, "checkpoint", "\n".join([*lines, more]))


def repaired(folder):
    """The latest checkpoint and the list, after a repair that a second one leaves as it is."""
    tfckpt.history(folder, repair=True)
    first = (folder / "checkpoint").read_text(encoding="utf-8")
    tfckpt.history(folder, repair=True)
    assert (folder / "checkpoint").read_text(encoding="utf-8") == first
    latest, *listed = (line.split('"')[1] for line in first.splitlines() if '"' in line)
    return latest, " ".join(listed)


@pytest.mark.parametrize(
    ("latest", "listed", "expected"),
    [
        ("m-9", "m-5 m-9", ("m-9", "m-5 m-9")),
        ("m-2", "m-9 m-2", ("m-2", "m-9 m-2")),  # after a rollback
        ("m-1", "m-5 m-9", ("m-1", "m-5 m-9")),  # named by hand, and still kept for good
        ("m-5", "m-3 best m-5", ("m-5", "best m-5")),
        ("m-10", "m-9 m-2 m-10", ("m-2", "m-9 m-2")),
        ("m-11", "m-10 m-11", None),
        ("m-7", "m-5 m-7", ("m-9", "m-5")),  # the state file is behind
        ("m-2", "", ("m-2", "")),
    ],
)
@pytest.mark.parametrize("old_place", ["/old/run/", "C:\\\\old\\\\"])
def test_repair_keeps_the_list_and_its_order(tmp_path, old_place, latest, listed, expected):
    make(tmp_path, "m-1", "m-2", "m-5", "m-9", *(["best"] if expected else []))
    write_state(tmp_path, old_place + latest, [old_place + name for name in listed.split()])
    assert repaired(tmp_path) == (expected or ("m-9", ""))


@every_kind
def test_repair_without_a_state_file_lists_only_the_latest(tmp_path, kind):
    make(tmp_path, "m-1", "m-2", kind=kind)
    latest, listed = repaired(tmp_path)
    assert latest == listed and latest.startswith("m-2")


def test_the_repair_of_a_copy_lists_nothing_of_the_original(tmp_path):
    saver = tfckpt.Saver(STATE, save_relative_paths=False)
    for step in 1, 2:
        saver.save(tmp_path / "run" / "m", step)
    shutil.copytree(tmp_path / "run", tmp_path / "copy", ignore=shutil.ignore_patterns("m-1.*"))
    assert repaired(tmp_path / "copy") == ("m-2", "m-2")


def test_repair_keeps_timestamps(tmp_path):
    make(tmp_path, "m-1", "m-3", "m-4")
    times = [f"all_model_checkpoint_timestamps: {time}" for time in (20.5, 30.5, 40.5)]
    more = "\n".join([*times, "last_preserved_timestamp: 10.5"])
    write_state(tmp_path, "/a/m-4", ["/a/m-2", "/a/m-3", "/a/m-4"], more)
    assert repaired(tmp_path) == ("m-4", "m-3 m-4")
    state = get_checkpoint_state(tmp_path)
    assert (state.all_model_checkpoint_timestamps, state.last_preserved_timestamp) == (
        [30.5, 40.5],
        10.5,
    )


def test_repair_lets_no_manager_delete_a_checkpoint_that_was_not_listed(tmp_path):
    make(tmp_path, "m-1", "m-3")
    times = "all_model_checkpoint_timestamps: 20\nall_model_checkpoint_timestamps: 30\n"
    write_state(tmp_path, "m-2", ["m-1", "m-2"], times + "last_preserved_timestamp: 10")
    assert repaired(tmp_path) == ("m-3", "m-1")
    state = get_checkpoint_state(tmp_path)
    assert (state.all_model_checkpoint_timestamps, state.last_preserved_timestamp) == ([20], 10)


def test_repair_does_not_return_to_a_step_from_before_a_rollback(tmp_path):
    make(tmp_path, "m-9", "m-2")
    for file in tmp_path.glob("m-9*"):
        os.utime(file, (1, 1))
    write_state(tmp_path, "m-3", ["m-2", "m-3"])
    assert repaired(tmp_path) == ("m-2", "m-2")


def recovered(folder, **options):
    saver = tfckpt.Saver(STATE, **options)
    saver.recover_last_checkpoints(folder / "m")
    return saver


def steps(folder):
    return [entry.step for entry in tfckpt.history(folder)]


def test_a_restart_keeps_what_was_kept_for_good(tmp_path):
    saver = tfckpt.Saver(STATE, max_to_keep=2, keep_checkpoint_every_n_hours=0)
    for step in range(1, 6):
        saver.save(tmp_path / "m", step)
    saver = recovered(tmp_path, max_to_keep=2)
    for step in range(6, 10):
        saver.save(tmp_path / "m", step)
    assert steps(tmp_path) == [1, 2, 3, 8, 9]


def test_after_a_rollback_the_oldest_save_goes_first(tmp_path):
    for step in 700, 800, 900, 200, 300:
        recovered(tmp_path, max_to_keep=3).save(tmp_path / "m", step)
    assert steps(tmp_path) == [200, 300, 900]


def test_without_a_state_file_nothing_is_taken_over(tmp_path):
    make(tmp_path, "m-1", "m-2")
    assert recovered(tmp_path).last_checkpoints == []


def test_what_a_manager_has_preserved_is_not_taken_over(tmp_path):
    make(tmp_path, "m-1", "m-2")
    times = "all_model_checkpoint_timestamps: 10\nall_model_checkpoint_timestamps: 20\n"
    write_state(tmp_path, "m-2", ["m-1", "m-2"], times + "last_preserved_timestamp: 10")
    assert list(map(os.path.basename, recovered(tmp_path).last_checkpoints)) == ["m-2"]


def test_restore_takes_no_other_series_in_place_of_the_latest(tmp_path):
    tfckpt.save(tmp_path / "pretrained-1", {"w": np.zeros(3)})
    saver = tfckpt.Saver(state := {"w": np.ones(3)})
    write_state(tmp_path, "finetuned-9", [])
    with pytest.warns(tfckpt.CheckpointWarning), pytest.raises(ValueError, match="another model"):
        saver.restore(tmp_path)
    assert state["w"].all()
    write_state(tmp_path, "pretrained-9", [])
    with pytest.warns(tfckpt.CheckpointWarning, match="not there"):
        assert saver.restore(tmp_path).restored == ["w"]
