"""Keras 3 gives the outputs that Keras 2 gave, however the model was built and saved."""

import json
import re
import shutil
from pathlib import Path

import keras
import numpy as np
import pytest

import tfckpt
from tests.helpers.support import ROOT
from tests.keras import models
from tests.keras.checks import OLDER, assert_loads, assert_refused, error_of, error_of_older
from tfckpt.keras import load_weights
from tfckpt.messages import TrackableObject, TrackableObjectGraph
from tfckpt.objectgraph.keys import GRAPH


@pytest.mark.parametrize("name", models.LAYERS)
def test_layer(name):
    assert_loads(models.single_layer(keras, name), f"layer {name}")


def test_every_layer_with_weights_is_covered():
    old = json.loads(Path("layers.json").read_text(encoding="utf-8"))
    in_both = {name for name in old if hasattr(keras.layers, name)}
    assert len(in_both) > 30
    assert in_both - models.LAYERS.keys() == {"RNN", "Wrapper"}  # in the cases of cells and others


@pytest.mark.filterwarnings("ignore:Explicitly requested dtype float64")
@pytest.mark.parametrize("name", models.MODELS)
def test_model(name):
    assert_loads(models.MODELS[name](keras), name)


@pytest.mark.parametrize("name", models.SAVED_MODELS)
def test_saved_model(name):
    assert_loads(models.MODELS[name](keras), f"saved {name}", tolerance=2e-4)


def test_saved_model_of_a_module_that_holds_the_model():
    assert_loads(models.nested(keras), "module")


@pytest.mark.parametrize("policy", models.HALF_PRECISION)
def test_half_precision(policy):
    assert_loads(models.HALF_PRECISION[policy](keras), policy, tolerance=0.02)
    assert_loads(models.sequential(keras), policy, tolerance=0.02)
    assert_loads(models.HALF_PRECISION[policy](keras), "sequential", tolerance=0.02)


@pytest.mark.parametrize("optimizer", ["adam", "legacy", "scaled"])
def test_optimizer_and_metrics_are_left_out(optimizer):
    model = models.nested(keras)
    model.compile("adam", "mse", metrics=["mae"])
    model.optimizer.build(model.trainable_variables)
    assert_loads(model, f"trained {optimizer}")


@pytest.mark.parametrize("place", ["attribute", "deep", "twice", "root"])
def test_training_checkpoint(place):
    assert_loads(models.subclassed(keras), f"checkpoint {place}", "checkpoint", 2e-4)


def test_model_without_the_metric_that_was_saved():
    assert_loads(models.subclassed(keras, tracker=False), "subclassed")


def test_metrics_of_each_kind_are_left_out():
    assert_loads(models.scaled(keras), "metrics")


@pytest.mark.parametrize("optimizer", ["adam", "sgd"])
def test_a_wrapped_optimizer_of_tf1_is_left_out(optimizer):
    model = keras.Sequential([keras.Input((2,)), keras.layers.Dense(1)])
    assert load_weights(model, OLDER / "1.15" / optimizer).unused == []
    assert error_of_older(model, f"1.15/{optimizer}") < 1e-5


def test_two_models_that_fit_are_refused_until_one_is_chosen():
    model = models.sequential(keras)
    assert_refused(model, "twins", r"'model', 'ema'|'ema', 'model'.*select\(", strict=False)
    assert_loads(model, tfckpt.open("twins").select("ema/*"), "twins")


def test_names_choose_between_two_models():
    assert_loads(models.sequential(keras, "xyz"), "named twins")


def test_old_checkpoints_number_the_layers_only_once(tmp_path):
    """Some published checkpoints have `layer-N` but no `layer_with_weights-N`."""
    stored = tfckpt.open("sequential")
    graph = TrackableObjectGraph.FromString(stored[GRAPH].item())
    kept = [edge for edge in graph.nodes[0].children if "with_weights" not in edge.local_name]
    graph.nodes[0].CopyFrom(TrackableObject(children=kept))
    old = tfckpt.save(tmp_path / "old", {**stored, GRAPH: graph.SerializeToString()})
    assert tfckpt.open(old)[GRAPH].item() == graph.SerializeToString()
    assert_loads(models.sequential(keras), old, "sequential")


def test_sequential_model_rewritten_as_a_functional_one():
    x = y = keras.Input((4,))
    for _ in range(3):
        y = keras.layers.Dense(4, "tanh")(y)
    assert_loads(keras.Model(x, y), "sequential")


def test_normalization_after_the_model_was_compiled_with_its_old_mean():
    model = models.single_layer(keras, "Normalization")
    x, expected = models.inputs_of(model), np.load("layer Normalization.npy")
    model.compile(loss="mae")
    assert model.evaluate(x, expected, verbose=0) > 0.1
    assert np.abs(model.predict(x, verbose=0) - expected).max() > 0.1
    load_weights(model, "layer Normalization")
    assert np.abs(model.predict(x, verbose=0) - expected).max() < 1e-5
    assert model.evaluate(x, expected, verbose=0) < 1e-5


def test_normalization_of_more_values_than_32_bits_count():
    assert_loads(models.single_layer(keras, "Normalization"), "large count")


def test_lookup_layer_is_no_weight():
    model = keras.Sequential([keras.Input((4,)), keras.layers.Dense(2)])
    assert load_weights(model, "lookup").unused == []
    assert np.array_equal(model.get_weights()[0], np.load("lookup.npy"))


@pytest.mark.parametrize(
    ("name", "warning"),
    [
        ("hard_sigmoid", "hard_sigmoid, used in 'dense'"),
        ("hard gates", "hard_sigmoid, used in 'gru"),
        ("default gates", "'conv_lstm1d': ConvLSTM's default"),
        ("masked sum", "'add': Keras 3 passes on, merges or applies a mask"),
        ("masked wrapper", "'time_distributed': Keras 3 passes on"),
        ("masked rnn", "'simple_rnn': Keras 3 passes on"),
        ("masked rescaling", "'rescaling': Keras 3 passes on"),
        ("explicit mask", "'simple_rnn': Keras 3 passes on"),
        ("masked with state", "'gru': Keras 3 passes on"),
        ("bicubic", "'resizing': this backend's bicubic"),
        ("crop", "'random_crop': outside training"),
        ("bytes resized", "'resizing': Keras 3 rounds an image"),
        ("always training", "'batch_normalization': Keras 2 applied training=True"),
    ],
)
@pytest.mark.filterwarnings("ignore:.*does not support masking")
def test_changed_arithmetic_is_warned_of(name, warning):
    model = models.CHANGED[name](keras)
    with pytest.warns(tfckpt.CheckpointWarning, match=warning):
        load_weights(model, name)
    assert error_of(model, name) > 2e-4


@pytest.mark.parametrize(("kind", "options"), [("LSTM", {}), ("GRU", {"reset_after": False})])
def test_the_gates_of_tf1_are_warned_of_until_the_advice_is_taken(kind, options):
    def error_with(gates):
        layer = getattr(keras.layers, kind)(2, recurrent_activation=gates, name="rnn", **options)
        model = keras.Sequential([keras.Input((3, 2)), layer])
        load_weights(model, OLDER / "1.15" / kind)
        return error_of_older(model, f"1.15/{kind}")

    with pytest.warns(tfckpt.CheckpointWarning, match="'rnn': .* was hard_sigmoid"):
        assert error_with("sigmoid") > 2e-4
    assert error_with(models.old_hard_sigmoid(keras)) < 1e-5


def test_a_small_epsilon_is_warned_of_until_the_advice_is_taken():
    def error_with(epsilon):
        layer = keras.layers.BatchNormalization(epsilon=epsilon)
        model = keras.Sequential([keras.Input((1, 1, 2)), layer])
        load_weights(model, OLDER / "1.15" / "small_epsilon")
        return error_of_older(model, "1.15/small_epsilon")

    with pytest.warns(tfckpt.CheckpointWarning, match="epsilon to 1.001e-05"):
        assert error_with(1e-6) > 1
    assert error_with(1.001e-5) < 1e-3


@pytest.mark.skipif(keras.backend.backend() != "torch", reason="only that backend had the fault")
def test_the_padding_of_an_older_keras_is_warned_of(monkeypatch):
    monkeypatch.setattr(keras, "__version__", "3.15.0")
    with pytest.warns(tfckpt.CheckpointWarning, match="'conv2d_transpose': .* Upgrade Keras"):
        load_weights(models.single_layer(keras, "Conv2DTranspose"), "layer Conv2DTranspose")


def test_the_masks_of_an_older_keras_are_warned_of(monkeypatch):
    monkeypatch.setattr(keras, "__version__", "3.8.0")
    with pytest.warns(tfckpt.CheckpointWarning, match="'embedding': .* Upgrade Keras"):
        load_weights(models.MODELS["masked"](keras), "masked")


def test_the_advice_on_hard_sigmoid_gives_the_old_outputs():
    layer = keras.layers.Dense(4, models.old_hard_sigmoid(keras))
    assert_loads(keras.Sequential([keras.Input((4,)), layer]), "hard_sigmoid")


def test_the_advice_on_random_crop_gives_the_old_outputs():
    build = models.pooled(lambda k: k.layers.Resizing(3, 3, crop_to_aspect_ratio=True))
    assert_loads(build(keras), "crop")


@pytest.mark.filterwarnings("ignore:.*does not support masking")
def test_the_examples_of_the_manual(tmp_path, monkeypatch):
    page = (ROOT / "docs" / "keras.md").read_text(encoding="utf-8")
    rebuilding, supplying, filling = re.findall(r"^```python\n(.*?)^```$", page, re.M | re.S)
    for name, copy in ("whole/sequential", "old_model"), ("whole/explicit mask", "with_lambda"):
        shutil.copytree(name, tmp_path / copy)
    shutil.copytree("sequential", tmp_path / "weights")
    for example, name in (
        (rebuilding, "sequential"),
        (supplying, "explicit mask"),
        (filling, "sequential"),
    ):
        with monkeypatch.context() as patch:
            patch.chdir(tmp_path)
            exec(example, names := {"keras": keras, "tfckpt": tfckpt})
        assert error_of(names["model"], name) < 1e-5


@pytest.mark.filterwarnings("ignore:.*does not support masking")
def test_the_advice_on_masks_gives_the_old_outputs():
    model = models.CHANGED["masked rnn"](keras)
    with pytest.warns(tfckpt.CheckpointWarning):
        load_weights(model, "masked rnn")
    _, embedding, rnn, mean = model.layers
    x = models.inputs_of(model)
    outputs = mean(rnn(embedding(x)), mask=keras.ops.not_equal(x, 0))
    assert np.abs(keras.ops.convert_to_numpy(outputs) - np.load("masked rnn.npy")).max() < 1e-5

    model = models.CHANGED["masked rescaling"](keras)
    model.get_layer("rescaling").supports_masking = False
    assert_loads(model, "masked rescaling")
