"""With its state carried by the caller, a frozen graph gives what TensorFlow gives in each run."""

import keras
import numpy as np
import pytest
import tensorflow as tf
import tf_keras

import tfckpt
from tests.helpers.sessions import run

v1 = tf.compat.v1
STEPS = np.random.default_rng(0).normal(size=(3, 2, 4, 3)).astype("float32")


def carried(cli, source, folder, *flags):
    """The first output in each run, with each state passed on as the command says."""
    frozen = cli("freeze", source, folder / "frozen.pb", "--json", *flags).json
    keys = {variable.name: variable.key for variable in tfckpt.read_graph(source).variables}
    state = {f"{name}:0": tfckpt.load(source)[keys[name]] for name in frozen["state"]}
    [x] = [tensor["name"] for tensor in frozen["inputs"] if tensor["name"] not in frozen["state"]]
    outputs, results = [frozen["outputs"][0]["name"], *frozen["state"].values()], []
    for step in STEPS:
        result, *new = run(folder / "frozen.pb", outputs, {f"{x}:0": step} | state)
        state = dict(zip(state, new, strict=True))
        results.append(result)
    return results


@pytest.mark.parametrize("library", [tf_keras, keras], ids=["keras2", "keras3"])
def test_a_stateful_rnn_in_a_signature(library, cli, tmp_path):
    layers = library.layers
    model = library.Sequential([layers.Input(batch_shape=[2, 4, 3]), layers.LSTM(3, stateful=True)])
    module = tf.Module()
    variables = *model.variables, *model.layers[0].states
    module.weights = [getattr(variable, "_value", variable) for variable in variables]
    serve = tf.function(lambda x: model(x), input_signature=[tf.TensorSpec([2, 4, 3])])
    tf.saved_model.save(module, tmp_path / "model", serve)
    expected = [serve(step) for step in STEPS]
    np.testing.assert_allclose(carried(cli, tmp_path / "model", tmp_path), expected, atol=1e-5)


def keras_lstm(x):
    layer = tf_keras.layers.LSTM(3, stateful=True)
    return layer(x), layer.updates


def running_total(x):
    total = v1.get_variable("total", [2, 4, 3])
    return v1.assign_add(total, x) * 2, []


@pytest.mark.parametrize("resource", [False, True])
@pytest.mark.parametrize("build", [keras_lstm, running_total])
def test_state_in_a_training_folder(build, resource, cli, tmp_path):
    with (
        tf.Graph().as_default(),
        v1.variable_scope("", use_resource=resource),
        v1.Session() as session,
    ):
        x = v1.placeholder(tf.float32, [2, 4, 3], "x")
        y, updates = build(x)
        y = tf.identity(y, "y")
        session.run(v1.global_variables_initializer())
        v1.train.Saver().save(session, str(tmp_path / "model"))
        expected = [session.run([y, updates], {x: step})[0] for step in STEPS]
    if build is running_total and resource:  # That reads the variable again, after the write.
        assert (
            "has written it" in cli("freeze", tmp_path, tmp_path / "y.pb", "--output-node", "y").err
        )
    else:
        got = carried(cli, tmp_path / "model", tmp_path, "--output-node", "y")
        np.testing.assert_allclose(got, expected, atol=1e-5)


def test_state_that_a_branch_writes_is_refused(tmp_path):
    module = tf.Module()
    module.last = tf.Variable(0.0)

    @tf.function(input_signature=[tf.TensorSpec([])], autograph=False)
    def serve(x):
        change = x - module.last
        tf.cond(change > 0, lambda: module.last.assign(x, read_value=False), tf.no_op)
        return change

    tf.saved_model.save(module, tmp_path / "model", serve)
    with pytest.raises(tfckpt.CheckpointError, match=r"carries state .* --no-inference"):
        tfckpt.freeze(tmp_path / "model", tmp_path / "frozen.pb")
    with pytest.warns(tfckpt.CheckpointWarning, match="dropped the updates"):
        tfckpt.freeze(tmp_path / "model", tmp_path / "frozen.pb", inference=False)
