"""A checkpoint that doesn't fit is reported in full, and changes nothing."""

import shutil

import keras
import numpy as np
import pytest

import tfckpt
from tests.keras import models
from tests.keras.checks import assert_refused
from tfckpt.keras import load_weights

KEY = "layer_with_weights-{}/{}/.ATTRIBUTES/VARIABLE_VALUE".format


def test_one_error_lists_everything():
    model = models.sequential(keras, ("a", "b", "new", "newer"), (4, 3, 2, 2))
    message = assert_refused(model, "named", "6 weights missing, 4 unused")
    assert "b/kernel' is float32[4, 3] but " + f"'{KEY(1, 'kernel')}' (b/kernel)" in message
    for part in "new/kernel' [3, 2]", "newer/bias' [2]", KEY(2, "bias"), "strict=False":
        assert part in message


@pytest.mark.parametrize("names", ["abc", ("a", "b", "head"), (None, None, None)])
def test_a_new_head(names):
    path = "named" if names[0] else "sequential"
    model = models.sequential(keras, names, (4, 4, 2))
    before = model.get_weights()
    result = load_weights(model, path, strict=False)
    paths = [weight.path for weight in model.weights]
    assert (result.restored, result.missing) == (paths[:4], paths[4:])
    assert result.unused == [KEY(2, "kernel"), KEY(2, "bias")]
    stored = tfckpt.open(path)
    expected = [stored[KEY(i, name)] for i in (0, 1) for name in ("kernel", "bias")] + before[4:]
    assert all(map(np.array_equal, model.get_weights(), expected))


def test_a_head_that_is_excluded_from_a_saved_model():
    stored = tfckpt.open("whole/named").select(exclude="layer_with_weights-2/*")
    result = load_weights(models.sequential(keras, "abc"), stored, strict=False)
    assert (len(result.restored), len(result.missing)) == (4, 2)


def test_a_model_without_its_head():
    model = models.sequential(keras, (None, None), (5, 3))
    assert_refused(model, "tapered", "0 weights missing, 2 unused")
    assert len(load_weights(model, "tapered", strict=False).restored) == 4


def test_half_a_layer_is_not_loaded():
    layers = [keras.layers.Dense(4, name=name) for name in "abc"]
    result = load_weights(keras.Sequential([keras.Input((7,)), *layers]), "named", strict=False)
    assert result.missing == [weight.path for weight in layers[0].weights]


def test_a_missing_bias():
    model = models.single_layer(keras, "Dense")
    assert_refused(model, "layer Dense without bias", "Missing: 'dense/bias'")


def test_a_renamed_attribute_with_an_automatic_name():
    model = models.subclassed(keras, attribute="other", names=(None, "b"))
    assert_refused(model, "subclassed", "Missing: .*dense/kernel.* Unused: 'first/kernel")


@pytest.mark.parametrize(("name", "shape"), models.LIKE_METRICS)
def test_a_forgotten_layer_is_not_taken_for_a_metric(name, shape):
    assert_refused(models.scaled(keras), f"weight {name} {shape}", f"Unused: 'scale/{name}")


def test_another_model_altogether():
    model = models.images(keras)
    assert_refused(model, "recurrent", "does not fit")
    with pytest.warns(tfckpt.CheckpointWarning, match="nothing was loaded"):
        assert load_weights(model, "recurrent", strict=False).restored == []


@pytest.mark.parametrize("strict", [True, False])
def test_unbuilt_models(strict):
    model = keras.Sequential([keras.layers.Dense(4) for _ in range(3)])
    assert_refused(model, "sequential", "not built. Call it", strict=strict)
    model = models.subclassed(keras, built=False)
    assert_refused(model, "subclassed", "not built. Call it", strict=strict)
    model.first.build((None, 4))
    assert_refused(model, "subclassed", "not built. Call it", strict=strict)


def test_a_model_that_is_marked_as_built_although_its_layers_are_not():
    model = models.subclassed(keras, built=False)
    model.first.build((None, 4))
    model.built = True
    assert_refused(model, "subclassed", "Never called, and so without weights: 'b'")


def test_a_damaged_last_weight(tmp_path):
    shutil.copytree("named", tmp_path / "named")
    [shard] = (tmp_path / "named").glob("*.data-*")
    data = bytearray(shard.read_bytes())
    data[data.index(tfckpt.open("named")[KEY(2, "bias")].tobytes())] ^= 1
    shard.write_bytes(data)
    assert_refused(models.sequential(keras, "abc"), tmp_path / "named", "checksum", strict=False)


def test_a_value_that_overflows_the_weight():
    stored = tfckpt.open("named") | {KEY(2, "bias"): np.full(4, 1e6, "float32")}
    assert_refused(models.sequential(keras, "abc", dtype="float16"), stored, "overflows float16")


def test_a_warning_that_is_made_an_error():
    model = models.CHANGED["hard_sigmoid"](keras)
    before = model.get_weights()
    with pytest.raises(tfckpt.CheckpointWarning):  # as this project's pytest settings have it
        load_weights(model, "hard_sigmoid", strict=False)
    assert all(map(np.array_equal, before, model.get_weights()))


def test_checkpoints_without_layers():
    model = models.sequential(keras, "abc")
    assert_refused(model, tfckpt.open("named").with_variable_names(), "no object graph")
    assert_refused(model, "exported", r"model\.export\(\) wrote it")


def test_swapped_arguments():
    with pytest.raises(tfckpt.CheckpointError, match="Keras 3 model or layer as the first"):
        load_weights("named", "named")
