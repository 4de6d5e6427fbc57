"""TensorFlow finds the checkpoints of a folder once its state file is repaired."""

import os

import pytest
import tensorflow as tf

import tfckpt
from tests.helpers.runs import every_kind, make, state


def mark(path):
    return tf.train.load_variable(str(path), "mark").decode()


@every_kind
@pytest.mark.parametrize("stem", ["model.ckpt", "模型 'a'", ""])
def test_a_stale_state_file(tmp_path, kind, stem):
    names = [f"{stem}-9", f"{stem}-10"]
    make(tmp_path, *names, kind=kind)
    state(tmp_path, "/gone/run/model.ckpt-11")
    assert tf.train.latest_checkpoint(str(tmp_path)) is None
    tfckpt.history(tmp_path, repair=True)
    assert mark(tmp_path) == names[-1]
    assert not tf.train.get_checkpoint_state(str(tmp_path)).all_model_checkpoint_paths


@pytest.mark.parametrize("prefix", ["", ".", "checkpoint"])
def test_odd_prefixes(tmp_path, prefix):
    make(tmp_path, prefix, mark="it")
    tfckpt.history(tmp_path, repair=True)
    assert mark(tmp_path) == "it"


def test_a_manager_carries_on_after_a_lost_save(tmp_path):
    weight = tf.Variable(0)
    model = tf.train.Checkpoint(weight=weight)
    manager = tf.train.CheckpointManager(model, str(tmp_path), max_to_keep=3)
    for value in 1, 2, 3:
        weight.assign(value)
        manager.save()
    os.remove(tmp_path / "ckpt-3.index")
    tfckpt.history(tmp_path, repair=True)
    manager = tf.train.CheckpointManager(model, str(tmp_path), max_to_keep=3)
    assert list(map(os.path.basename, manager.checkpoints)) == ["ckpt-1", "ckpt-2"]
    manager.restore_or_initialize()
    assert weight.numpy() == 2
