"""Our Saver beside TensorFlow's."""

import os
import shutil
import types

import numpy as np
import pytest
import tensorflow as tf
from tensorflow.python.training import saver as tf_saver_module

import tfckpt
from tests.helpers.faults import contents
from tests.helpers.support import fingerprints

tf1 = tf.compat.v1
VALUES = {
    "net/w": np.arange(6, dtype=np.float32).reshape(2, 3),
    "net/b": np.array([1.5, -2.0]),
    "Step": np.array(7, np.int64),
    "words": np.array([b"a", b""], object),
}
ZEROS = {name: np.full_like(v, b"" if v.dtype == object else 0) for name, v in VALUES.items()}


@pytest.fixture
def session():
    with tf.Graph().as_default(), tf1.Session() as session:
        yield session


def their_saver(session, values, format="v2", max_shard_size=None, **options):
    variables = {name: tf1.Variable(value, name=name) for name, value in values.items()}
    session.run([variable.initializer for variable in variables.values()])
    options.setdefault("save_relative_paths", True)
    version = {"v1": tf1.train.SaverDef.V1, "v2": tf1.train.SaverDef.V2}[format]
    sharded = max_shard_size is not None
    return tf1.train.Saver(variables, write_version=version, sharded=sharded, **options), variables


def files(root):
    found = {}
    for folder in [root, *(path for path in root.rglob("*") if path.is_dir())]:
        found |= {folder / n: c for n, c in contents(folder).items() if not n.endswith(".meta")}
    return found


STEPS = [("m", step) for step in range(7)]
RUNS = [
    ({}, STEPS),
    ({"max_to_keep": 2}, [("m", None), ("m", 1), ("m", None), ("n", 1), ("m", -1)]),
    ({"max_to_keep": 0}, STEPS[:3]),
    ({"max_to_keep": None}, STEPS[:3]),
    ({"max_to_keep": 1, "keep_checkpoint_every_n_hours": 2.5}, STEPS),
    ({"max_to_keep": 2, "keep_checkpoint_every_n_hours": 0.4}, STEPS),
    ({"max_to_keep": 1, "keep_checkpoint_every_n_hours": 0}, STEPS[:3]),
    ({"max_to_keep": 2, "pad_step_number": True}, STEPS[:3]),
    ({"max_to_keep": 2, "format": "v1"}, STEPS[:3]),
    ({"max_to_keep": 2, "max_shard_size": "1GB"}, STEPS[:3]),
    ({"max_to_keep": 2, "latest_filename": "latest"}, STEPS[:3]),
    ({"max_to_keep": 2, "save_relative_paths": False}, STEPS[:3]),
    ({"max_to_keep": 2}, [("a/m", 1), ("b/m", 2), ("b/m", 3), ("a/m", 4)]),
    ({"max_to_keep": 2}, [('né "it\'s"', 1), ("", 2), ("m", 3)]),
]


@pytest.mark.parametrize(("options", "saves"), RUNS, ids=[str(options) for options, _ in RUNS])
@pytest.mark.parametrize("absolute", [True, False])
def test_side_by_side(tmp_path, monkeypatch, session, options, saves, absolute):
    clock = types.SimpleNamespace(hours=0, time=lambda: 2e9 + 3600 * clock.hours)
    monkeypatch.setattr("tfckpt.api.saver.time", clock)
    monkeypatch.setattr(tf_saver_module, "time", clock)
    monkeypatch.chdir(tmp_path)
    root = tmp_path / "run"

    def trace(saver, save):
        for name in "ab":
            (root / name).mkdir(parents=True)
        for clock.hours, (name, step) in enumerate(saves, 1):
            path = save(f"{root if absolute else 'run'}/{name}", step)
            yield path, saver.last_checkpoints, files(root)
        shutil.rmtree(root)

    ours, options = tfckpt.Saver(VALUES, **options), dict(options)
    state_name = options.pop("latest_filename", None)
    theirs, _ = their_saver(session, VALUES, **options)
    expected = list(trace(theirs, lambda *where: theirs.save(session, *where, state_name)))
    assert list(trace(ours, ours.save)) == expected


@pytest.mark.parametrize("format", ["v2", "v1"])
@pytest.mark.parametrize("max_to_keep", [2, None])
def test_both_go_on_alike_after_a_restart(tmp_path, session, format, max_to_keep):
    root, options = tmp_path / "run", {"format": format, "max_to_keep": max_to_keep}
    root.mkdir()
    first, _ = their_saver(session, VALUES, format)
    paths = [first.save(session, f"{root}/m", step) for step in (9, 10, 11)]
    shutil.copytree(root, tmp_path / "copy")

    theirs, _ = their_saver(session, VALUES, **options)
    theirs.recover_last_checkpoints(paths)
    theirs.save(session, f"{root}/m", 12, write_meta_graph=False)
    expected = contents(root), theirs.last_checkpoints
    shutil.rmtree(root)
    os.rename(tmp_path / "copy", root)

    ours = tfckpt.Saver(VALUES, **options)
    ours.recover_last_checkpoints(root / "m")
    ours.save(root / "m", 12)
    assert (contents(root), ours.last_checkpoints) == expected


@pytest.mark.parametrize("format", ["v2", "v1"])
@pytest.mark.parametrize("max_shard_size", [None, 16])
def test_tensorflow_restores_from_our_folder_after_a_move(
    tmp_path, session, format, max_shard_size
):
    ours = tfckpt.Saver(VALUES, format=format, max_shard_size=max_shard_size)
    name = [os.path.basename(ours.save(tmp_path / "run/m", step)) for step in (1, 2)][-1]
    moved = (tmp_path / "run").rename(tmp_path / "moved")
    latest = tf.train.latest_checkpoint(str(moved))
    assert latest == str(moved / name)
    theirs, variables = their_saver(session, ZEROS, format)
    theirs.restore(session, latest)
    assert fingerprints(session.run(variables)) == fingerprints(VALUES)


@pytest.mark.parametrize("format", ["v2", "v1"])
@pytest.mark.parametrize("max_shard_size", [None, "1GB"])
def test_both_restore_from_theirs_and_reshape(tmp_path, session, format, max_shard_size):
    path = their_saver(session, VALUES, format, max_shard_size)[0].save(session, f"{tmp_path}/m", 1)
    targets = {name: value.copy() for name, value in ZEROS.items()} | {
        "net/w": np.zeros((3, 2), "f4")
    }
    theirs, variables = their_saver(session, targets, format, reshape=True)
    theirs.restore(session, path)
    tfckpt.Saver(targets, reshape=True).restore(tmp_path)
    assert fingerprints(targets) == fingerprints(session.run(variables))
    assert targets["net/w"].any()


def test_no_variables(tmp_path, session):
    theirs = tf1.train.Saver(allow_empty=True)
    assert theirs.save(session, f"{tmp_path}/m") is None
    assert tfckpt.Saver({}, allow_empty=True).save(tmp_path / "m") is None
    assert files(tmp_path) == {}


def test_a_checkpoint_manager_resumes_from_our_folder(tmp_path):
    ours = tfckpt.Saver({"w": VALUES["net/w"]})
    paths = [ours.save(tmp_path / "m", step) for step in (1, 2)]
    variable = tf.Variable(ZEROS["net/w"], name="w")
    manager = tf.train.CheckpointManager(tf.train.Checkpoint(w=variable), str(tmp_path), 1)
    assert manager.restore_or_initialize() == paths[-1]
    np.testing.assert_array_equal(variable, VALUES["net/w"])


def test_tensorflow_resumes_a_repaired_folder_and_keeps_what_was_kept_for_good(tmp_path):
    def manager(folder, **options):
        checkpoint = tf.train.Checkpoint(w=tf.Variable(1.0))
        return tf.train.CheckpointManager(checkpoint, str(folder), 2, **options)

    first = manager(tmp_path / "run", keep_checkpoint_every_n_hours=1e-12)
    for step in range(1, 6):
        first.save(step)
    kept = {entry.step for entry in tfckpt.history(tmp_path / "run")} - {4, 5}
    moved = (tmp_path / "run").rename(tmp_path / "moved")
    tfckpt.history(moved, repair=True)
    resumed = manager(moved)
    assert kept and resumed.checkpoints == [str(moved / "ckpt-4"), str(moved / "ckpt-5")]
    for step in range(6, 12):
        resumed.save(step)
    assert {entry.step for entry in tfckpt.history(moved)} == kept | {10, 11}
