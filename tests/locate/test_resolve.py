import errno
import os
import re
import shutil

import numpy as np
import pytest

import tfckpt
from tests.helpers.faults import needs_symlinks
from tests.helpers.runs import every_kind, fail_to_open, fails, make, opens, put, state
from tests.helpers.support import FIXTURES, ROOT
from tfckpt.errors import DeniedError, StorageError

GRAPH = b"\x0a\x04\x12\x02\x0a\x00"
SAVED_MODEL = b"\x08\x01\x12\x06" + GRAPH


@every_kind
def test_a_prefix_and_each_member_open_their_own_checkpoint(tmp_path, kind):
    members = make(tmp_path, "model.ckpt-1", kind=kind)
    make(tmp_path, "model.ckpt-10", "model.ckpt", kind=kind)
    state(tmp_path, "model.ckpt-10")
    meta = put(tmp_path, "model.ckpt-1.meta", GRAPH)
    assert len(members) == {"v2": 3, "v1": 1, "v1-sharded": 2}[kind]
    for path in tmp_path / "model.ckpt-1", meta, *members:
        assert opens(path) == ("model.ckpt-1", 0)


@pytest.mark.parametrize("glob", ["?????-of-00002", "?????-of-?????", "*-of-00002", "*-of-*", "*"])
def test_v1_patterns(tmp_path, glob):
    make(tmp_path, "m", "m-5", kind="v1-sharded")
    assert opens(f"{tmp_path}/m-{glob}") == ("m", 0)


def test_v1_shards_of_two_saves(tmp_path):
    make(tmp_path, "m", kind="v1-sharded")
    [single] = make(tmp_path, "other", kind="v1")
    stale = single.rename(tmp_path / "m-00000-of-00003")
    assert opens(tmp_path / "m") == opens(tmp_path) == ("m", 0)
    whole = stale.rename(tmp_path / "m-00000-of-00001")
    for path in tmp_path / "m", tmp_path:
        fails(path, r"m-\?{5}-of-0000[12], m-\?{5}-of-0000[12]", ValueError)
    assert opens(whole) == ("other", 0)


@pytest.mark.parametrize("old", ["v1", "v1-sharded"])
def test_v2_wins_at_a_prefix(tmp_path, old):
    make(tmp_path, "m", kind=old, mark="old")
    make(tmp_path, "m")
    assert opens(tmp_path / "m") == opens(tmp_path) == ("m", 0)


def test_spellings(tmp_path, monkeypatch):
    make(tmp_path / "run", "m")
    for variable in "HOME", "USERPROFILE":
        monkeypatch.setenv(variable, str(tmp_path))
    monkeypatch.chdir(tmp_path / "run")
    [entry] = os.scandir(os.fsencode(tmp_path))
    paths = ["m", b"m", "./m", ".", "./", "..", "../run/", "~", "~/run/m", b"~/run", entry]
    for path in *paths, (tmp_path / "run").as_uri():
        assert opens(path) == ("m", 0)


def test_the_path_outlives_the_working_directory_and_later_saves(tmp_path, monkeypatch):
    make(tmp_path / "run", "m-1")
    monkeypatch.chdir(tmp_path)
    path = tfckpt.open("run").path
    make(tmp_path / "run", "m-2")
    monkeypatch.chdir("run")
    assert opens(path) == ("m-1", 0)


ODD = ["a[1]", "cp-{epoch:04d}.ckpt", "a b (1)", "train.py_03-04 17:05:09", "模型é", "s3:x", "a*?"]
ODD += ["100%20#", "$HOME", "x.index.y", "x.meta", "x.zip", "a::b", "-5"]


@every_kind
@pytest.mark.parametrize("name", ODD)
def test_paths_are_literal(tmp_path, monkeypatch, name, kind):
    if os.name == "nt" and set(name) & set(":*?"):
        pytest.skip("needs file names with : * or ?")
    members = make(tmp_path / name, name, kind=kind)
    make(tmp_path / name, "a1", kind=kind)
    monkeypatch.chdir(tmp_path)
    for path in f"{name}/{name}", *members, state(tmp_path / name, name), name:
        assert opens(path) == (name, 0)


@pytest.mark.parametrize("prefix", ["", ".", "checkpoint", "x.index"])
def test_prefixes_that_look_like_something_else(tmp_path, prefix):
    members = make(tmp_path, prefix, mark="it")
    assert opens(tmp_path) == ("it", 0)
    make(tmp_path, "other")
    for path in tmp_path, state(tmp_path, prefix or "."), *members:
        assert opens(path) == ("it", 0)


def test_v1_named_checkpoint(tmp_path):
    [file] = make(tmp_path, "checkpoint", kind="v1")
    assert opens(file) == opens(tmp_path) == ("checkpoint", 0)


def test_a_trailing_slash_picks_the_folder_over_the_prefix(tmp_path):
    make(tmp_path, "m", "m/inner")
    assert opens(f"{tmp_path}/m") == ("m", 0)
    assert opens(f"{tmp_path}/m/") == ("m/inner", 0)


@pytest.mark.parametrize("graph", ["saved_model.pb", "saved_model.pbtxt", "tfhub_module.pb"])
def test_saved_models_and_hub_modules(tmp_path, graph):
    make(tmp_path / "1", "variables/variables", "assets/helper")
    for path in put(tmp_path / "1", graph, SAVED_MODEL), tmp_path / "1", tmp_path / "1/variables":
        assert opens(path) == ("variables/variables", 0)
    fails(tmp_path / "1" / graph, "no checkpoint has step 3", step=3)


@every_kind
def test_session_bundles(tmp_path, kind):
    make(tmp_path / "00000001", "export", kind=kind)
    for path in put(tmp_path, "00000001/export.meta", GRAPH), tmp_path / "00000001", tmp_path:
        assert opens(path) == ("export", 0)


@every_kind
@pytest.mark.parametrize(
    ("prefixes", "expected"),
    [
        (["any"], ("any", 0)),
        (["m-7"], ("m-7", 0)),
        (["a/b/c/m"], ("a/b/c/m", 0)),
        (["m-9", "m-10", "m-2"], ("m-10", 1)),
        (["m-00000009", "m-10"], ("m-10", 1)),
        (["-1", "-20"], ("-20", 1)),
        (["a/m-1", "a/m-2"], ("a/m-2", 1)),
        (["m", "a/other"], ("m", 0)),
        (["a/m", ".ipynb_checkpoints/m", "__MACOSX/a/m"], ("a/m", 0)),
        (["my_temp/m"], ("my_temp/m", 0)),
    ],
)
def test_a_folder_without_a_state_file(tmp_path, kind, prefixes, expected):
    make(tmp_path, *prefixes, kind=kind)
    assert opens(tmp_path) == expected


@every_kind
@pytest.mark.parametrize(
    "prefixes",
    [["a", "b"], ["a-1", "b-2"], ["m", "m-1"], ["m-01", "m-1"], ["m_1", "m_2"], ["a/m-1", "b/m-2"]],
)
def test_never_guesses_between_unrelated_checkpoints(tmp_path, kind, prefixes):
    make(tmp_path, *prefixes, kind=kind)
    state(tmp_path, "gone")
    listed = str(fails(tmp_path, "holds 2 checkpoints", ValueError)).split("one of: ")[1]
    assert [opens(tmp_path / name)[0] for name in listed.split(", ")] == prefixes


def test_lists_twenty_candidates(tmp_path):
    make(tmp_path, *(f"net{i:02}" for i in range(23)), kind="v1", mark="x")
    error = fails(tmp_path, "holds 23 checkpoints.* net19 and 3 more")
    assert len(re.findall(r"net\d\d", str(error))) == 20


@every_kind
@pytest.mark.parametrize("name", ["m.ckpt", "m.ckpt-", "m.ckpt.index", "m.ckpt.meta"])
def test_the_step_left_out(tmp_path, kind, name):
    make(tmp_path, "m.ckpt-9", "m.ckpt-10", "other-11", kind=kind)
    put(tmp_path, "m.ckpt.meta", GRAPH)
    assert opens(tmp_path / name) == ("m.ckpt-10", 1)
    assert opens(tmp_path / name, step=9) == ("m.ckpt-9", 0)


@pytest.mark.parametrize("name", ["m-1.", "m-1.data", "m-1.data-"])
def test_a_name_cut_short(tmp_path, name):
    make(tmp_path, "m-1", "m-2")
    assert opens(f"{tmp_path}/{name}") == ("m-1", 1)


@every_kind
@pytest.mark.parametrize("step", [0, 5, np.int64(20)])
def test_step(tmp_path, kind, step):
    names = {0: "m-0", 5: "m-00000005", 20: "m-20"}
    run = tmp_path / "run"
    members = make(run, *names.values(), kind=kind)
    for path in tmp_path, run, state(run, "/gone/m-20"), run / "m", run / "m-20", members[-1]:
        assert opens(path, step=step) == (names[step], 0)
        fails(path, "no checkpoint has step 7. .*: 0, 5, 20$", FileNotFoundError, step=7)


def test_a_step_in_two_series(tmp_path):
    make(tmp_path, "a-1", "a-2", "b-1", "b-3")
    fails(tmp_path, "at step 1, .*: a-1, b-1", step=1)
    assert opens(tmp_path, step=2) == ("a-2", 0)
    state(tmp_path, "b-3")
    assert opens(tmp_path, step=1) == ("b-1", 0)


@pytest.mark.parametrize("step", ["1", 1.0])
def test_a_step_is_a_whole_number(tmp_path, step):
    make(tmp_path, "m-1")
    fails(tmp_path / "m", "whole number", ValueError, step=step)


def test_a_warning_names_both_and_points_at_the_caller(tmp_path):
    make(tmp_path, "m-1")
    state(tmp_path, "m-2")
    with pytest.warns(tfckpt.CheckpointWarning, match="names m-2.*; opening .*m-1$") as caught:
        tfckpt.open(tmp_path)
    assert [warning.filename for warning in caught] == [__file__]


def test_two_stale_state_files_give_one_warning(tmp_path):
    make(tmp_path / "inner", "m-1", "m-2")
    state(tmp_path, "gone")
    state(tmp_path / "inner", "/old/m-1")
    assert opens(tmp_path) == ("m-1", 1)


def test_an_unfinished_later_step_is_passed_over_aloud(tmp_path):
    make(tmp_path, "m-1", "m-2")[-1].unlink()
    with pytest.warns(tfckpt.CheckpointWarning, match="step 2 .* is incomplete"):
        assert tfckpt.open(tmp_path)["mark"] == b"m-1"
    for path in tmp_path, tmp_path / "m":
        fails(path, "m-2.index: this index is missing", step=2)


@pytest.mark.parametrize("error", [StorageError, DeniedError])
@pytest.mark.parametrize("steps", [["m-2"], ["m-1", "m-2"]])
def test_a_step_that_cannot_be_read_is_not_passed_over(tmp_path, monkeypatch, error, steps):
    make(tmp_path, *steps, kind="v1")
    fail_to_open(monkeypatch, "m-2", error)
    for path in tmp_path, tmp_path / "m":
        fails(path, "not now", error)


def test_a_denied_file_of_any_name_may_be_the_checkpoint(tmp_path, monkeypatch):
    make(tmp_path, "m", kind="v1")
    fail_to_open(monkeypatch, "m", PermissionError)
    fails(tmp_path, "not now", PermissionError)


# Folders as they are published.


@pytest.mark.parametrize("packing", [None, "zip", "tar"])
@pytest.mark.parametrize("export", ["saved_model", "export/best/1571234567"])
def test_training_checkpoints_come_before_an_export_below_them(tmp_path, export, packing):
    run = tmp_path / "download" / "ssd"
    make(run, "model.ckpt", f"{export}/variables/variables")
    state(run, "model.ckpt")
    for name in f"{export}/saved_model.pb", "eval/events.out.tfevents.1", "data.pkl":
        put(run, name, SAVED_MODEL)
    for top in run, run.parent:
        path = shutil.make_archive(str(tmp_path / top.name), packing, top) if packing else top
        assert opens(path) == ("model.ckpt", 0)


def test_a_zoo_with_two_models_side_by_side(tmp_path):
    make(tmp_path, "checkpoint/ckpt-0", "saved_model/variables/variables")
    fails(tmp_path, "checkpoint.ckpt-0, saved_model.variables.variables")
    assert opens(tmp_path / "checkpoint") == ("checkpoint/ckpt-0", 0)


@every_kind
def test_clutter_is_no_candidate(tmp_path, kind):
    index = make(tmp_path / ".git", "x")[-1].read_bytes()
    for member in make(tmp_path, "m.ckpt", kind=kind):
        put(tmp_path, "._" + member.name, b"\0\5\x16\7" + bytes(100))
        put(tmp_path, member.name + ".tempstate123", member.read_bytes())
    put(tmp_path, "m.ckpt.index.bak", index)
    put(tmp_path, "passages.index", b"IxF2" + bytes(100))
    put(tmp_path, "train-00000-of-00001", b"records")
    put(tmp_path, ".DS_Store", b"\0\0\0\1Bud1")
    np.savez(tmp_path / "mnist.npz", x=np.ones(3))
    assert opens(tmp_path) == ("m.ckpt", 0)


def test_a_lone_npz_opens_unless_a_checkpoint_belongs_there(tmp_path):
    np.savez(tmp_path / "a.npz", mark=np.array(b"npz"), w=np.arange(10))
    assert opens(tmp_path) == ("npz", 0)
    put(tmp_path, "model.ckpt", "version https://git-lfs.github.com/spec/v1\n")
    fails(tmp_path, "git lfs pull")


@needs_symlinks
def test_links_and_pipes(tmp_path):
    make(tmp_path, "run/m")
    (tmp_path / "latest").symlink_to("run")
    (tmp_path / "up").symlink_to(".")
    (tmp_path / "loop").symlink_to("loop")
    os.mkfifo(tmp_path / "fifo.ckpt")
    assert opens(tmp_path) == ("run/m", 0)
    (tmp_path / "x.index").symlink_to("gone")
    fails(tmp_path / "x", "x.index: this is a broken link")


# Failures.


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("run/modle.ckpt", "no checkpoint of this name. The folder holds: model.ckpt, best"),
        ("run/best-00000-of-00002", "no checkpoint of this name"),
        ("gone/model.ckpt", "gone: there is no such folder"),
        ("gone/", "there is no such folder"),
        ("empty", "no checkpoint in this folder"),
        ("stale", "its state file names 'm-3', which is not there"),
        ("stale/checkpoint", "its state file names 'm-3'"),
        ("packed", "Try the archive 'run.zip'"),
    ],
)
def test_nothing_there(tmp_path, name, message):
    make(tmp_path / "run", "model.ckpt", "best")
    (tmp_path / "empty").mkdir()
    state(tmp_path / "stale", "m-3")
    shutil.make_archive(str(tmp_path / "packed/run"), "zip", tmp_path / "run")
    fails(f"{tmp_path}/{name}", message, FileNotFoundError)


@pytest.mark.parametrize("path", ["", "a\0b"])
def test_no_path(path):
    fails(path, "is not a path", ValueError)


@pytest.mark.parametrize("prefix", ["m-1", "variables/variables"])
def test_a_missing_index(tmp_path, prefix):
    *shards, index = make(tmp_path, prefix)
    index.unlink()
    graph = put(tmp_path, "saved_model.pb" if "/" in prefix else "m-1.meta", SAVED_MODEL)
    for path in tmp_path / prefix, index, *shards, graph, tmp_path, state(tmp_path, prefix):
        assert fails(path, "this index is missing", FileNotFoundError).file == str(index)


@pytest.mark.parametrize(
    "name", ["m.ckpt (1).index", "m.ckpt.index.txt", "m.ckpt.index.tempstate7"]
)
def test_a_renamed_index_is_pointed_out(tmp_path, name):
    make(tmp_path, "m.ckpt")[-1].rename(tmp_path / name)
    fails(tmp_path / "m.ckpt", re.escape(f"If '{name}' is that index"))


@pytest.mark.parametrize("kind", ["v2", "v1-sharded"])
@pytest.mark.parametrize("lost", [0, 1])
def test_a_missing_shard_is_named(tmp_path, kind, lost):
    members = make(tmp_path, "m", kind=kind)
    members[lost].unlink()
    for path in tmp_path, tmp_path / "m", *members:
        assert members[lost].name in str(fails(path, "missing", FileNotFoundError))


@pytest.mark.parametrize(
    ("content", "cause"), [(bytes(99), "zero-filled"), (b"\7" * 99, "none of the formats")]
)
def test_a_file_that_nothing_recognises(tmp_path, content, cause):
    make(tmp_path, "m-1", kind="v1")
    state(tmp_path, "m-2")
    for path in put(tmp_path, "m-2", content), tmp_path:
        fails(path, f"m-2: this .*{cause}", ValueError)


@pytest.mark.parametrize("name", ["notes.bin", "model.ckpt", "passages.index", "BZh.txt"])
def test_an_unknown_file_is_not_called_damaged(tmp_path, name):
    file = put(tmp_path, name, b"BZh is how this one starts. " * 9)
    assert "damaged" not in fails(file, "none of the formats", ValueError).args[0]


def test_an_index_with_data_beside_it_is_called_damaged(tmp_path):
    make(tmp_path, "m")[-1].write_bytes(b"\7" * 99)
    fails(tmp_path / "m", "m.index", tfckpt.CorruptCheckpointError)


def test_an_emptied_saved_model(tmp_path):
    model = tmp_path / "tfhub_modules" / "0a1b"
    for name in "variables", "assets":
        (model / name).mkdir(parents=True)
    put(model.parent, "0a1b.descriptor.txt", "Module: https://example.com/m/1")
    for path in model, model.parent, model / "saved_model.pb":
        assert fails(path, "an emptied SavedModel", FileNotFoundError).file == str(model)
    fails(model / "variables/variables", "this folder is empty", FileNotFoundError)


@pytest.mark.parametrize("name", ["keras_metadata.pb", "fingerprint.pb"])
def test_the_other_files_of_a_saved_model_open_it(tmp_path, name):
    export = shutil.copytree(ROOT / "examples" / "saved_model", tmp_path / "export")
    (export / name).write_bytes(b"\x0a\x06\x12\x04root")
    assert tfckpt.open(export / name).path == str(export / "variables" / "variables")


def test_a_frozen_graph_that_is_named_like_a_saved_model(tmp_path):
    shutil.copy(FIXTURES / "frozen" / "frozen.pb", tmp_path / "saved_model.pb")
    for path in tmp_path, tmp_path / "saved_model.pb":
        with pytest.warns(tfckpt.CheckpointWarning, match="bare GraphDef and no SavedModel"):
            assert tfckpt.verify(path).ok


def test_a_prefix_without_its_step_follows_the_state_file(tmp_path):
    make(tmp_path, "m-200", "m-900", "other-1", "other-2")
    state(tmp_path, "m-200")
    assert (opens(tmp_path / "m"), opens(tmp_path / "other")) == (("m-200", 1), ("other-2", 1))


def test_a_lone_meta_file_is_no_part_of_the_latest_checkpoint(tmp_path):
    make(tmp_path, "m-1")
    put(tmp_path, "m-2.meta", GRAPH)
    state(tmp_path, "m-2")
    assert opens(tmp_path) == ("m-1", 1)


@pytest.mark.parametrize("number", [errno.EIO, errno.EACCES, errno.EMFILE])
@pytest.mark.parametrize("failing", ["", "run"])
def test_a_folder_that_cannot_be_listed_is_not_empty(tmp_path, monkeypatch, number, failing):
    make(tmp_path, "run/m-1")
    scandir, folder = os.scandir, tmp_path / failing

    def fail(path):
        if os.path.exists(path) and os.path.samefile(path, folder):
            raise OSError(number, "not now")
        return scandir(path)

    monkeypatch.setattr(os, "scandir", fail)
    saver = tfckpt.Saver({"w": np.ones(1)})
    for call, path in [
        (tfckpt.open, tmp_path),
        (tfckpt.open, folder / "m"),
        (tfckpt.history, folder),
        (saver.recover_last_checkpoints, folder / "m"),
    ]:
        with pytest.raises(StorageError, match="cannot list it: not now"):
            call(path)
