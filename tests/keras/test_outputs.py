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


@pytest.mark.filterwarnings("ignore:.*does not support masking")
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


def test_a_step():
    model = models.subclassed(keras)
    assert_refused(model, "checkpoint attribute", "step 2", step=2)
    load_weights(model, "checkpoint attribute", step=1)
    assert error_of(model, "checkpoint") < 2e-4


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
