"""What the tests ask of a model."""

import pickle
from pathlib import Path

import keras
import numpy as np
import pytest

import tfckpt
from tests.helpers.support import ROOT
from tests.keras.models import inputs_of
from tfckpt.keras import load_weights

OLDER = ROOT / "tests" / "fixtures" / "keras"  # what older versions of TensorFlow saved


def error_of(model, name):
    """The largest difference from the outputs that Keras 2 recorded under this name."""
    outputs = keras.ops.cast(model(inputs_of(model), training=False), "float32")
    return np.abs(keras.ops.convert_to_numpy(outputs) - np.load(f"{name}.npy")).max()


def error_of_older(model, path):
    recorded = np.load(OLDER / f"{path}.npz")
    outputs = keras.ops.convert_to_numpy(model(recorded["inputs"], training=False))
    return np.abs(outputs - recorded["outputs"]).max()


def recorded(name):
    """What `write.py` recorded of a whole model in tf_keras."""
    return pickle.loads(Path(f"whole/{name}.pickle").read_bytes())


def assert_equal_outputs(model, name, tolerance=1e-4):
    old = recorded(name)
    outputs = keras.tree.flatten_with_path(model(old["inputs"], training=False))
    for (path, found), expected in zip(outputs, keras.tree.flatten(old["outputs"]), strict=True):
        found = keras.ops.convert_to_numpy(keras.ops.cast(found, "float32"))
        assert found.shape == expected.shape, path
        np.testing.assert_allclose(found, expected, tolerance, tolerance, err_msg=str(path))


def assert_loads(model, path, name=None, tolerance=2e-5):
    result = load_weights(model, path)
    assert result.missing == result.unused == []
    assert result.restored[: len(model.weights)] == [weight.path for weight in model.weights]
    assert error_of(model, name or path) < tolerance


def assert_refused(model, path, match, **options):
    """The load fails and changes nothing. Returns the message."""
    before = model.get_weights()
    with pytest.raises(tfckpt.CheckpointError, match=match) as caught:
        load_weights(model, path, **options)
    assert all(map(np.array_equal, before, model.get_weights()))
    return str(caught.value)
