"""`load_weights` refuses a port that computes something else than Keras 2 did."""

import keras
import pytest

import tfckpt
from tests.keras import models
from tests.keras.checks import (
    OLDER,
    assert_equal_outputs,
    assert_loads,
    assert_refused,
    error_of,
    error_of_older,
)
from tfckpt.keras import load_weights
from tfckpt.keras.builtin import FixedMode

pytestmark = pytest.mark.filterwarnings("ignore:.*does not support masking")

MASK = "Keras 3 drops, keeps or merges a mask"
CAUSES = {
    "hard_sigmoid": "'dense': hard_sigmoid has",
    "hard gates": "'gru_cell': hard_sigmoid has",
    "default gates": "'conv_lstm1d': recurrent_activation",
    "masked sum": f"'add': {MASK}",
    "masked wrapper": f"'time_distributed': {MASK}",
    "masked rnn": f"'simple_rnn': {MASK}",
    "masked rescaling": f"'rescaling': {MASK}",
    "explicit mask": f"'simple_rnn': {MASK}",
    "masked with state": f"'gru': {MASK}",
    "mask of a model": f"'gru': {MASK}",
    "attention pooled": "'multi_head_attention': Keras 3 treats masked steps",
    "attention flattened": "'multi_head_attention': Keras 3 treats masked steps",
    "masked product": "'multiply': Keras 3 treats masked steps",
    "bicubic": "'resizing': this backend resizes",
    "crop": "'random_crop': outside training",
    "bytes resized": "'resizing': Keras 3 rounds an image",
    "always training": "'batch_normalization': Keras 2 applied training=",
}


def load_despite(model, path, cause):
    assert_refused(model, path, f"{cause}.*strict=False")
    with pytest.warns(tfckpt.CheckpointWarning, match=cause):
        load_weights(model, path, strict=False)


@pytest.mark.parametrize("name", models.CHANGED)
def test_changed_arithmetic(name):
    model = models.CHANGED[name](keras)
    load_despite(model, name, CAUSES[name])
    assert error_of(model, name) > 2e-4


@pytest.mark.parametrize(("kind", "options"), [("LSTM", {}), ("GRU", {"reset_after": False})])
def test_the_gates_of_tf1(kind, options):
    def build(gates):
        layer = getattr(keras.layers, kind)(2, recurrent_activation=gates, name="rnn", **options)
        return keras.Sequential([keras.Input((3, 2)), layer])

    load_despite(model := build("sigmoid"), OLDER / "1.15" / kind, "'rnn': .* was hard_sigmoid")
    assert error_of_older(model, f"1.15/{kind}") > 2e-4
    load_weights(model := build(models.old_hard_sigmoid(keras)), OLDER / "1.15" / kind)
    assert error_of_older(model, f"1.15/{kind}") < 1e-5


def test_a_stored_config_settles_the_gates():
    model = models.PORTS["sigmoid gates"](keras)
    assert_loads(model, "whole/sigmoid gates", "sigmoid gates")
    assert_refused(model, "whole/default gates", "was hard_sigmoid")


def test_a_small_epsilon():
    def build(epsilon):
        layer = keras.layers.BatchNormalization(epsilon=epsilon)
        return keras.Sequential([keras.Input((1, 1, 2)), layer])

    load_despite(model := build(1e-6), OLDER / "1.15" / "small_epsilon", "epsilon to 1.001e-05")
    assert error_of_older(model, "1.15/small_epsilon") > 1
    load_weights(model := build(1.001e-5), OLDER / "1.15" / "small_epsilon")
    assert error_of_older(model, "1.15/small_epsilon") < 1e-3


def test_the_masks_of_a_subclass():
    assert_loads(models.masked_subclass(keras, 1), "masked subclass 1")
    load_despite(model := models.masked_subclass(keras, 2), "masked subclass 2", MASK)
    assert error_of(model, "masked subclass 2") > 2e-4


def test_nearest_resizing_where_jax_takes_other_pixels():
    x = keras.Input((160, 6, 2))
    model = keras.Model(x, keras.ops.image.resize(x, (200, 4), "nearest"))
    if keras.backend.backend() == "jax":
        assert_refused(model, "whole/area", "this backend resizes")
    else:
        load_weights(model, "whole/area")


@pytest.mark.parametrize(
    ("name", "cause"),
    [("from a state", "'gru': Keras 3 treats masked steps"), ("same shape", f"'reshape': {MASK}")],
)
def test_masks_that_differ_only_on_jax(name, cause):
    model = models.PORTS[name](keras)
    if keras.backend.backend() == "jax":
        load_despite(model, name, cause)
        assert error_of(model, name) > 2e-4
    else:
        assert_loads(model, name)


def test_the_cure_for_training():
    assert_refused(models.frozen_base(keras), "frozen base", "applied training=.*FixedMode")
    model = models.frozen_base(keras, FixedMode)
    assert_loads(model, "frozen base")
    load_weights(model, "whole/frozen base")
    assert_equal_outputs(model, "frozen base")


def test_the_cure_for_hard_sigmoid():
    layer = keras.layers.Dense(4, models.old_hard_sigmoid(keras))
    assert_loads(keras.Sequential([keras.Input((4,)), layer]), "hard_sigmoid")


def test_the_cure_for_random_crop():
    crop, *rest = models.CHANGED["crop"](keras).layers
    resize = keras.layers.Resizing(3, 3, crop_to_aspect_ratio=True)
    assert_loads(keras.Sequential([keras.Input(models.IMAGE), crop, resize, *rest]), "crop")


def test_the_cures_for_masks():
    x, embedding, rnn, mean = models.CHANGED["masked rnn"](keras).layers
    outputs = mean(rnn(embedding(x.output)), mask=keras.ops.not_equal(x.output, 0))
    assert_loads(keras.Model(x.output, outputs), "masked rnn")

    x, embedding, rescale, mean = models.CHANGED["masked rescaling"](keras).layers
    outputs = mean(rescale(keras.ops.copy(embedding(x.output))))
    assert_loads(keras.Model(x.output, outputs), "masked rescaling")
