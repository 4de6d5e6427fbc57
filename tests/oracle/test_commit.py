"""Unmodified TensorFlow finds the old or the new checkpoint after a kill at any step."""

import itertools

import pytest
import tensorflow as tf

import tfckpt
from tests.helpers.faults import NEW, OLD, kills, prepare, save, which

PAIRS = [
    *itertools.product(["v2", "v2x2", "v1"], repeat=2),
    ("v2x3", "v2x3"),
    ("v2 bridge", "v2"),
    ("v2 bridge", "v2x2"),
    ("v2 bridge", "v1"),
    ("v2x2 bridge", "v2"),
]


def read(prefix):
    """By the reader, and by the op that every restore runs."""
    reader = tf.train.load_checkpoint(prefix)
    names = list(reader.get_variable_to_shape_map())
    values = tf.raw_ops.RestoreV2(
        prefix=prefix, tensor_names=names, shape_and_slices=[""] * 3, dtypes=[tf.float32] * 3
    )
    found = which({name: reader.get_tensor(name) for name in names})
    assert which(dict(zip(names, values, strict=True))) == found
    return found


def assert_old_then_new(seen, record_property):
    record_property("kills", len(seen) - 1)
    assert [name for name, _ in itertools.groupby(seen)] == ["old", "new"]


@pytest.mark.parametrize(("old", "new"), PAIRS)
def test_a_killed_save(tmp_path, record_property, old, new):
    folder = tmp_path / "run"
    prefix = prepare(folder, old)
    seen = [read(prefix) for _ in kills(folder, lambda: save(folder, NEW, new))]
    assert_old_then_new(seen, record_property)


@pytest.mark.parametrize("step", [1, 2])
def test_a_killed_saver(tmp_path, record_property, step):
    folder, variables = tmp_path / "run", dict(OLD)
    saver = tfckpt.Saver(variables, max_to_keep=1)
    saver.save(folder / "m", 1)
    variables.update(NEW)
    killed = kills(folder, lambda: saver.save(folder / "m", step, threads=1))
    seen = [read(tf.train.latest_checkpoint(str(folder))) for _ in killed]
    assert_old_then_new(seen, record_property)
