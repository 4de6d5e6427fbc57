"""After a change of an input's shape, a frozen graph equals the model built at that shape."""

import random

import numpy as np
import pytest
import tensorflow as tf
import tf_keras

import tfckpt
from tests.helpers import sized_models
from tests.helpers.sessions import run
from tests.helpers.sized_models import BATCH_FREE, IMAGE_FREE, LAYERS, SEQUENCE_FREE
from tfckpt import CheckpointError

v1 = tf.compat.v1


@pytest.fixture(params=["Switch", "While"])
def control_flow(request):
    (v1.disable_control_flow_v2 if request.param == "Switch" else v1.enable_control_flow_v2)()
    yield
    v1.enable_control_flow_v2()


def outcome(folder, layers, old, new, **options):
    """The refusal, or "equal" once that is checked."""
    sized_models.save(layers, old, str(folder / "model"))
    try:
        tfckpt.freeze(folder, folder / "frozen.pb", outputs="y", input_shapes={"x": new}, **options)
    except CheckpointError as error:
        assert "can't have that shape" in str(error)
        return f"refused: {error}"
    data, expected = sized_models.predict(layers, new)
    [got] = run(folder / "frozen.pb", ["y"], {"x:0": data})
    assert got.shape == expected.shape
    np.testing.assert_allclose(got, expected, rtol=1e-3, atol=1e-4)
    return "equal"


@pytest.mark.parametrize("seed", range(40))
def test_a_random_model_is_equal_or_refused(seed, control_flow, tmp_path):
    outcome(tmp_path, *sized_models.draw(random.Random(seed)))


@pytest.mark.parametrize("name", BATCH_FREE)
def test_a_fixed_batch_is_freed(name, control_flow, tmp_path):
    rest = [8, 8, 3] if name in LAYERS[4] else [6, 3]
    assert outcome(tmp_path, [name], [5, *rest], [None, *rest]) == "equal"


@pytest.mark.parametrize("name", IMAGE_FREE)
def test_these_take_another_image(name, tmp_path):
    assert outcome(tmp_path, [name], [None, 8, 8, 3], [None, 12, 16, 3]) == "equal"


@pytest.mark.parametrize("name", SEQUENCE_FREE)
def test_these_take_another_length(name, control_flow, tmp_path):
    assert outcome(tmp_path, [name], [None, 6, 3], [None, 9, 3]) == "equal"


@pytest.mark.parametrize("name", sorted(LAYERS[4].keys() - IMAGE_FREE))
def test_these_hold_the_size_of_the_image(name, tmp_path):
    outcome(tmp_path, [name], [2, 8, 8, 3], [2, 12, 12, 3])


@pytest.mark.parametrize("name", sorted(LAYERS[3].keys() - SEQUENCE_FREE))
def test_these_hold_the_length(name, control_flow, tmp_path):
    outcome(tmp_path, [name], [2, 6, 3], [2, 9, 3])


@pytest.mark.parametrize("name", sized_models.MIX_ROWS)
def test_mixing_the_rows_is_refused(name, tmp_path):
    assert "mixes the rows" in outcome(tmp_path, [name], [4, 6, 3], [None, 6, 3])


def test_a_division_by_the_batch_size_is_refused(tmp_path):
    assert "old size (5)" in outcome(tmp_path, ["scale by batch"], [5, 6, 3], [None, 6, 3])


def peak(x):
    """The index of the largest value of each image's first channel, counted row by row."""
    return tf.argmax(tf.reshape(x[..., 0], [tf.shape(x)[0], -1]), 1, output_type="int32")


@pytest.mark.parametrize(
    "layer",
    [
        lambda x: peak(x) // x.shape[2],
        lambda x: peak(x) % x.shape[2],
        lambda x: tf.one_hot(peak(x), x.shape[1] * x.shape[2]),
        lambda x: tf.reduce_mean(x, [1, 2]) * [float(size) for size in x.shape[1:]],
    ],
    ids=["row", "column", "one hot", "vector"],
)
def test_an_old_size_is_refused_after_its_axis_is_gone(layer, tmp_path, monkeypatch):
    monkeypatch.setitem(LAYERS[4], "layer", layer)
    assert "old size" in outcome(tmp_path, ["layer"], [None, 8, 8, 3], [None, 12, 12, 3])


def test_an_output_that_keeps_the_old_length_is_refused(tmp_path, monkeypatch):
    def repeat(x):
        return tf.reduce_max(x, 1, keepdims=True) + tf.zeros([x.shape[1], 1])

    monkeypatch.setitem(LAYERS[3], "repeat", repeat)
    assert "old size (6)" in outcome(tmp_path, ["repeat"], [None, 6, 3], [None, 9, 3])


def test_a_size_that_another_axis_has_too_is_refused(tmp_path):
    assert "'Reshape/shape'" in outcome(tmp_path, ["swap by reshape"], [4, 4, 3], [2, 4, 3])


@pytest.mark.parametrize(
    ("name", "values"),
    [("resize to twice", {"size": [24, 24]}), ("sum over area", {"truediv/y": 144})],
)
def test_the_constant_that_is_named_can_be_set(name, values, tmp_path):
    shapes = [None, 8, 8, 3], [None, 12, 12, 3]
    assert f"'{next(iter(values))}'" in outcome(tmp_path, [name], *shapes)
    assert outcome(tmp_path, [name], *shapes, values=values) == "equal"


def test_an_rnn_may_stop_at_the_longest_sequence(control_flow, tmp_path, monkeypatch):
    def lengths(x):
        return tf.reduce_sum(tf.cast(x[:, :, 0] > 0, "int32"), 1)

    def rnn(x):
        cell = tf_keras.layers.GRUCell(3)
        return v1.nn.dynamic_rnn(cell, x, lengths(x), dtype=tf.float32)[0]

    monkeypatch.setitem(LAYERS[3], "rnn", rnn)
    monkeypatch.setitem(LAYERS[3], "cut", lambda x: x[:, : tf.reduce_max(lengths(x))])
    assert outcome(tmp_path, ["rnn"], [5, 6, 3], [None, 6, 3]) == "equal"
    assert "mixes the rows" in outcome(tmp_path, ["cut"], [5, 6, 3], [None, 6, 3])


def test_a_size_for_an_open_axis_is_no_change(tmp_path):
    assert outcome(tmp_path, ["batch mean"], [None, 6, 3], [4, 6, 3]) == "equal"


@pytest.mark.parametrize("shape", [[None, 6, 3], [2, 6, 3]])
def test_a_signature_with_a_fixed_batch(shape, tmp_path):
    layers = tf_keras.layers
    stack = [layers.LSTM(4, return_sequences=True), layers.LayerNormalization(), layers.Dense(2)]
    model = tf_keras.Sequential([tf_keras.Input([6, 3]), *stack, layers.Flatten()])
    serve = tf.function(lambda x: model(x), input_signature=[tf.TensorSpec([5, 6, 3], name="x")])
    tf.saved_model.save(model, tmp_path / "old", serve)
    tfckpt.freeze(
        tmp_path / "old", tmp_path / "new", input_shapes={"x": shape}, format="saved_model"
    )
    data, loaded = (
        tf.random.stateless_normal([2, 6, 3], [0, 0]),
        tf.saved_model.load(tmp_path / "new"),
    )
    [got] = loaded.signatures["serving_default"](x=data).values()
    np.testing.assert_allclose(got, model(data), atol=1e-4)
