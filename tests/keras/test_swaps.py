"""Layers of equal shapes get their own weights or an error, never each other's."""

import contextlib
import re
import warnings

import keras
import numpy as np
import pytest

import tfckpt
from tests.keras import models
from tests.keras.checks import assert_equal_outputs, assert_loads, assert_refused, error_of
from tfckpt.keras import load_weights


def shift_automatic_names():
    for _ in range(9):  # so that the numbers go from one digit to two
        keras.layers.Dense(1)


def test_merging_weightless_layers_reorders_the_branches():
    """The premise of the tests below."""
    for merged, order in (False, ["a", "b"]), (True, ["b", "a"]):
        layers = models.branches(keras, "ab", merged).layers
        assert [layer.name for layer in layers if layer.name in order] == order


@pytest.mark.parametrize("kind", ["branches", "towers"])
@pytest.mark.parametrize("created", [(0, 1), (1, 0)])
def test_chosen_names_settle_it(kind, created):
    model = models.branches(keras, "ab", True, created, towers=kind == "towers")
    assert_loads(model, f"named {kind}")


def offered_names(model, path):
    message = assert_refused(model, path, "are parallel and have equal shapes", strict=False)
    return re.findall(r"'(keras2_\w+)'", message)


@pytest.mark.parametrize("kind", ["branches", "towers"])
def test_position_and_creation_disagree_until_the_offered_names_are_given(kind):
    shift_automatic_names()
    options = {"merged": True, "towers": kind == "towers"}
    names = offered_names(models.branches(keras, **options), kind)
    assert_loads(models.branches(keras, names, **options), kind)


def test_names_that_had_slashes():
    assert_loads(models.branches(keras, ("x_a", "x_b"), merged=True), "slashes")


def test_keyword_arguments_reorder_the_layers_of_unchanged_code():
    names = offered_names(models.attention_by_keywords(keras), "keywords")
    assert_loads(models.attention_by_keywords(keras, names), "keywords")


@pytest.mark.parametrize("strict", [True, False])
def test_automatic_names_against_an_unchanged_graph(strict):
    model = models.branches(keras, created=(1, 0))
    assert_refused(model, "branches", "'dense_1', 'dense' are parallel", strict=strict)


@pytest.mark.parametrize("created", [(0, 1), (1, 0)])
def test_a_changed_graph_whose_layers_are_evidently_created_in_another_order(created):
    model = models.branches(keras, merged=True, created=created, head=keras.layers.Dense(2))
    assert_refused(model, "branches", "could be mixed up", strict=False)


def test_a_longer_head_after_parallel_layers():
    def head(size):
        return lambda x: keras.layers.Dense(size)(keras.layers.Dropout(0.5)(x))

    whole, model = models.branches(keras), models.branches(keras, head=head(5))
    assert_loads(whole, "branches")
    assert len(load_weights(model, "branches", strict=False).restored) == 4
    assert all(map(np.array_equal, model.get_weights()[:4], whole.get_weights()))
    assert_refused(models.branches(keras, head=head(2)), "branches", "could be mixed up")


@pytest.mark.parametrize("merged", [False, True])
def test_renamed_branches(merged):
    names = offered_names(models.branches(keras, "xy", merged), "named branches")
    assert_loads(models.branches(keras, names, merged), "named branches")


@pytest.mark.parametrize(
    ("name", "activations"), [("two inputs", None), ("two activations", ("relu", "tanh"))]
)
def test_a_stored_config_must_connect_the_layers_alike(name, activations):
    def build(order, names=(None, None)):
        return models.two_sources(keras, order, names, activations)

    message = assert_refused(build((1, 0)), f"whole/{name}", "connects in another", strict=False)
    for model in build((0, 1)), build((1, 0), re.findall(r"'(keras2_\w+)'", message)):
        load_weights(model, f"whole/{name}")
        assert_equal_outputs(model, name)


def test_a_chain_needs_no_names():
    assert_loads(models.sequential(keras, "xyz"), "named")
    assert_loads(models.sequential(keras, "xyz"), "sequential")
    assert_loads(models.sequential(keras), "named")
    layers = [keras.layers.Dense(4, "tanh") for _ in range(3)]
    assert_loads(keras.Sequential([keras.Input((4,)), *reversed(layers)]), "sequential")


def test_one_renamed_layer_among_kept_names():
    with pytest.warns(tfckpt.CheckpointWarning, match="'x' from the layer of 'c/kernel'"):
        assert_loads(models.sequential(keras, "abx"), "named")


def test_names_against_the_flow():
    model = models.sequential(keras, "bac")
    assert_refused(model, "named", "'b' feeds 'a', but is stored after it", strict=False)


def test_names_against_attributes():
    model = models.subclassed(keras, names="ba")
    assert_refused(model, "subclassed", "'b' has the name of .* another attribute", strict=False)


def test_a_renamed_attribute_is_found_by_its_layers_name():
    assert_loads(models.subclassed(keras, attribute="other"), "subclassed")


def test_renamed_layers_are_found_by_their_attributes():
    assert_loads(models.subclassed(keras, names="xy"), "subclassed")


def test_a_list_without_one_of_its_weightless_layers():
    assert_loads(models.subclassed(keras, gap=False), "subclassed")


@pytest.mark.filterwarnings("ignore:.*was called on layer 'net'")
def test_one_layer_in_place_of_two():
    model = models.subclassed(keras, names="xy", built=False)
    model.second = model.first
    model(models.inputs_of(model))
    assert_refused(model, "subclassed", "is shared, but the checkpoint has both", strict=False)


def test_one_layer_fewer_among_equal_ones():
    model = models.sequential(keras, (None, None), (4, 4))
    assert_refused(model, "sequential", "don't confirm a match")
    with pytest.warns(tfckpt.CheckpointWarning) as caught:
        assert load_weights(model, "sequential", strict=False).restored == []
    assert "don't confirm a match" in str(caught[0].message)


def test_a_new_layer_with_a_name_of_its_own_among_equal_ones():
    model = models.sequential(keras, (None, "new", None, None), (4, 4, 4, 4))
    result = load_weights(model, "sequential", strict=False)
    assert [path.split("/")[-2] for path in result.missing] == ["new", "new"]
    without = keras.Sequential([keras.Input((4,)), *(model.layers[i] for i in (0, 2, 3))])
    assert error_of(without, "sequential") < 1e-5


@pytest.mark.parametrize("seed", models.SEEDS)
def test_random_graph(seed):
    shift_automatic_names()
    assert_loads(models.random_graph(keras, seed), f"random {seed}")
    assert_loads(models.random_graph(keras, seed), f"whole/random {seed}", f"random {seed}")


@pytest.mark.parametrize("change", ["depths", "creation", "names"])
def test_random_graphs_from_changed_code(change):
    refused = []
    for seed in models.SEEDS:
        model = models.random_graph(keras, seed, change)
        try:
            with warnings.catch_warnings():
                warnings.simplefilter("ignore", tfckpt.CheckpointWarning)
                load_weights(model, f"random {seed}")
        except tfckpt.CheckpointError:
            refused.append(seed)
        else:
            assert error_of(model, f"random {seed}") < 2e-5, seed
    if change != "names":
        assert all(models.named_share(seed) < 1 for seed in refused)
    assert len(refused) <= len(models.SEEDS) // 2


@pytest.mark.parametrize("folder", ["", "whole/"])
def test_changing_the_graph_and_the_order_of_creation(folder):
    """Positions and the order of creation may then agree, and both be wrong."""
    loaded = 0
    for seed in models.SEEDS:
        model = models.random_graph(keras, seed, "creation", "depths")
        with contextlib.suppress(tfckpt.CheckpointError):
            load_weights(model, f"{folder}random {seed}")
            assert error_of(model, f"random {seed}") < 2e-5, seed
            loaded += 1
    assert loaded > len(models.SEEDS) // 3
