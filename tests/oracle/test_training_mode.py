"""Freezing warns exactly when TensorFlow's default run of the graph is not a prediction."""

import numpy as np
import pytest
import tensorflow as tf

from tests.helpers import graphs

v1 = tf.compat.v1


def batch_norm(x, training):
    stored = [] if training else [tf.zeros(1), tf.ones(1)]
    x = tf.reshape(x, [-1, 8, 8, 1])
    return v1.nn.fused_batch_norm(x, tf.ones(1), tf.zeros(1), *stored, is_training=training)[0]


def unfused(x, scope, axis):
    with tf.name_scope(scope):
        moments = tf.nn.moments(x, [axis], keepdims=True)
        return tf.nn.batch_normalization(x, *moments, None, None, 1e-3)


def switched(x, default, layer):
    flag = v1.placeholder_with_default(default, [], "flag")
    return tf.cond(flag, lambda: layer(x), lambda: x)


MODELS = {
    "dropout": lambda x: tf.nn.dropout(x, 0.5),
    "a fed rate": lambda x: tf.nn.dropout(x, v1.placeholder_with_default(0.0, [])),
    "batch statistics": lambda x: batch_norm(x, True),
    "moving statistics": lambda x: batch_norm(x, False),
    "unfused batch norm": lambda x: unfused(x, "batch_normalization", 0),
    "layer norm": lambda x: unfused(x, "layer_normalization", 1),
    "on by default": lambda x: switched(x, True, MODELS["dropout"]),
    "off by default": lambda x: switched(x, False, MODELS["dropout"]),
    "another flag": lambda x: switched(x, True, tf.nn.relu),
}


@pytest.fixture(params=["Switch", "If"])
def control_flow(request):
    (v1.disable_control_flow_v2 if request.param == "Switch" else v1.enable_control_flow_v2)()
    yield
    v1.enable_control_flow_v2()


@pytest.mark.parametrize("name", MODELS)
def test_the_warning(name, control_flow, tmp_path):
    batch = np.random.default_rng(0).random((4, 64), np.float32)
    with tf.Graph().as_default(), v1.Session() as session:
        x = v1.placeholder(tf.float32, [None, 64], "x")
        out = tf.identity(MODELS[name](x * v1.get_variable("w", [64])), "out")
        session.run(v1.global_variables_initializer())
        path = v1.train.Saver().save(session, str(tmp_path / "model"))
        together, alone = (session.run(out, {x: rows})[0] for rows in (batch, batch[:1]))
    _, said = graphs.freeze(path, tmp_path / "frozen.pb", outputs="out")
    assert ("or predictions" in said) == (not np.allclose(together, alone, atol=1e-5))
