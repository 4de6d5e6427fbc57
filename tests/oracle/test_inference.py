"""A graph frozen for inference computes what the same model does when built with training=False."""

import random
import re

import keras
import numpy as np
import pytest
import tensorflow as tf
import tf_keras

import tfckpt
from tests.fixtures.training import models
from tests.fixtures.training.models import FLAGS, IMAGES, STYLES
from tests.helpers import graphs
from tests.helpers.sessions import run
from tfckpt.graphdef.nodes import Ref
from tfckpt.graphs import guess

v1 = tf.compat.v1


@pytest.fixture(params=["Switch", "If"])
def resource(request):
    """TF1's control flow with ref variables, or TF2's with resource variables."""
    (v1.disable_control_flow_v2 if request.param == "Switch" else v1.enable_control_flow_v2)()
    yield request.param == "If"
    v1.enable_control_flow_v2()


def predicts(folder, expected, feed="x", output="y"):
    graph, warned = graphs.freeze(folder, folder / "frozen.pb", outputs=output)
    assert warned == ""
    assert [node.name for node in graph.node if node.op.startswith("Placeholder")] == [feed]
    [got] = run(folder / "frozen.pb", [output], {f"{feed}:0": IMAGES}, optimize=False)
    np.testing.assert_allclose(got, expected, rtol=1e-4, atol=1e-5)


@pytest.mark.parametrize("flag", ["always", "placeholder"])
@pytest.mark.parametrize("style", STYLES)
def test_each_style(style, flag, resource, tmp_path):
    predicts(tmp_path, models.write(str(tmp_path), [style], flag, resource))


@pytest.mark.parametrize("seed", range(20))
def test_random_mixes(seed, resource, tmp_path):
    chance = random.Random(seed)
    styles, flag = chance.choices(list(STYLES), k=4), chance.choice(list(FLAGS))
    resource = resource or chance.random() < 0.5
    predicts(tmp_path, models.write(str(tmp_path), styles, flag, resource, optimizer=seed % 2))


@pytest.mark.parametrize("style", ["dropout", "fused_batch_norm", "dropout_in_a_loop"])
@pytest.mark.parametrize("flag", ["placeholder", "default"])
def test_a_flag_that_is_named_stays_an_input(style, flag, resource, tmp_path):
    expected, path = models.write(str(tmp_path), [style], flag, resource), tmp_path / "frozen.pb"
    tfckpt.freeze(tmp_path, path, outputs="y", inputs="flag")
    off, on = (run(path, ["y"], {"x:0": IMAGES, "flag:0": value})[0] for value in (False, True))
    np.testing.assert_allclose(off, expected, rtol=1e-4, atol=1e-5)
    assert not np.allclose(on, expected, atol=0.01)


def test_a_keep_prob_that_is_named_or_set_keeps_only_its_own_dropout(tmp_path):
    styles, path = ["fed_keep_prob", "dropout", "fused_batch_norm"], tmp_path / "frozen.pb"
    expected, keep = models.write(str(tmp_path), styles, "always"), "layer0/keep_prob"
    tfckpt.freeze(tmp_path, path, outputs="y", inputs=keep)
    off, on = (run(path, ["y"], {"x:0": IMAGES, f"{keep}:0": value})[0] for value in (1, 0.5))
    np.testing.assert_allclose(off, expected, rtol=1e-4, atol=1e-5)
    tfckpt.freeze(tmp_path, path, outputs="y", values={keep: 0.5})
    for got in on, run(path, ["y"], {"x:0": IMAGES})[0]:
        assert not np.allclose(got, expected, atol=0.01)


def keras_model(library):
    layers = library.layers
    library.utils.set_random_seed(0)
    model = library.Sequential(
        [
            layers.Input(IMAGES.shape[1:]),
            layers.Conv2D(4, 1),
            layers.BatchNormalization(name="a"),
            layers.SpatialDropout2D(0.3),
            layers.Reshape([4, 16]),
            layers.LayerNormalization(name="b"),
            layers.GRU(3, dropout=0.2, recurrent_dropout=0.2),
            layers.BatchNormalization(name="c"),
            layers.Dropout(0.5, name="d"),
            layers.Dense(2),
        ]
    )
    numbers = np.random.default_rng(0)
    model.set_weights([numbers.uniform(0.1, 0.5, w.shape) for w in model.get_weights()])
    return model


def save_module(folder, model, function, *specs):
    module = tf.Module()
    module.weights = [getattr(variable, "_value", variable) for variable in model.variables]
    specs = [tf.TensorSpec(IMAGES.shape, name="x"), *specs]
    tf.saved_model.save(module, folder, tf.function(function, input_signature=specs))


@pytest.mark.parametrize("library", [tf_keras, keras], ids=["keras2", "keras3"])
def test_keras_in_a_function(library, tmp_path):
    model = keras_model(library)
    save_module(tmp_path, model, lambda x: model(x, training=True))
    if library is keras:  # its dropout reads the seed that it has just written
        with pytest.raises(tfckpt.CheckpointError, match="--inference"):
            graphs.freeze(tmp_path, tmp_path / "plain.pb")
    else:
        assert "--inference" in graphs.freeze(tmp_path, tmp_path / "plain.pb")[1]
    predicts(tmp_path, model(IMAGES), "serving_default_x", "StatefulPartitionedCall")


@pytest.mark.parametrize("library", [tf_keras, keras], ids=["keras2", "keras3"])
def test_a_flag_in_a_signature(library, tmp_path):
    model = keras_model(library)

    def serve(x, mode):
        if library is tf_keras:
            return model(x, training=mode)
        return tf.cond(mode, lambda: model(x, training=True), lambda: model(x, training=False))

    save_module(tmp_path, model, serve, tf.TensorSpec([], tf.bool, "mode"))
    predicts(tmp_path, model(IMAGES), "serving_default_x", "StatefulPartitionedCall")


def frozen_from(folder, layer, **options):
    with tf.Graph().as_default(), v1.Session() as session:
        x = v1.placeholder(tf.float32, [None, 4, 4, 3], "x")
        tf.identity(layer(x * v1.get_variable("w", [3])), "y")
        numbers = np.random.default_rng(0)
        session.run(v1.global_variables_initializer())
        for variable in v1.global_variables():  # as if the moving averages had been updated
            if "kernel" not in variable.name:
                session.run(variable.assign(numbers.uniform(0.5, 1.5, variable.shape)))
        v1.train.Saver().save(session, str(folder / "model"))
    return graphs.freeze(folder, folder / "frozen.pb", outputs="y", **options)


def with_a_sum_for_an_average(x):
    measured = tf.nn.moments(x, [0, 1, 2])
    for variable, value in zip(models.averages(), measured, strict=True):
        v1.assign(variable, variable + value * 5)
    return models.normalized(x, *measured)


def with_another_mean_kept(x):
    measured = tf.nn.moments(x, [0, 1, 2])
    for variable, value in zip(models.averages(), measured, strict=True):
        v1.assign_sub(variable, (variable - value) * 0.1)
    return models.normalized(x, tf.reduce_mean(x, [0, 1, 2]), measured[1])


def with_only_the_variance_kept(x):
    (mean, variance), kept = tf.nn.moments(x, [0, 1, 2]), models.averages()[1]
    v1.assign_sub(kept, (kept - variance) * 0.1)
    return models.normalized(x, mean, variance)


def mask(x):
    return tf.floor(0.6 + tf.random.uniform(tf.shape(x)))


def in_a_loop(step, x):
    body = lambda i, h: (i + 1, tf.ensure_shape(step(h), x.shape))  # noqa: E731
    return tf.while_loop(lambda i, h: i < 2, body, [0, x])[1]


def drawn_once(x):
    drawn = mask(x)
    return in_a_loop(lambda h: h / 0.6 * drawn, x)


def scaled_once(x):
    drawn = mask(x) / 0.6
    return in_a_loop(lambda h: drawn * h, x)


def with_a_fed_rate(x):
    keep = v1.placeholder(tf.float32, [], "keep")
    drawn = keep + tf.random.uniform(tf.shape(x))
    return in_a_loop(lambda h: h * tf.floor(drawn) / keep, x)


@pytest.mark.parametrize(
    "layer",
    [
        lambda x: x * mask(x) / 0.6,
        lambda x: x * (mask(x) / 0.6),
        lambda x: (1 / 0.6) * (tf.cast(tf.greater(0.6, tf.random.uniform([3])), "float32") * x),
        drawn_once,
        scaled_once,
        with_a_fed_rate,
    ],
)
def test_other_forms_of_dropout(layer, resource, tmp_path):
    _, warned = frozen_from(tmp_path, layer)
    [got] = run(tmp_path / "frozen.pb", ["y"], {"x:0": IMAGES})
    np.testing.assert_allclose(got, IMAGES * tfckpt.load(tmp_path / "model")["w"], rtol=1e-6)
    assert warned == ""


@pytest.mark.parametrize(
    "layer",
    [
        lambda x: tf_keras.layers.BatchNormalization(renorm=True)(x, training=True),
        lambda x: tf_keras.layers.BatchNormalization(virtual_batch_size=1)(x, training=True),
        with_a_sum_for_an_average,
        with_another_mean_kept,
        with_only_the_variance_kept,
        lambda x: tf_keras.layers.AlphaDropout(0.3, name="a")(x, training=True),
        lambda x: tf_keras.layers.GaussianDropout(0.3, name="a")(x, training=True),
        lambda x: tf_keras.layers.GaussianNoise(0.3)(x, training=True),
        lambda x: x * mask(x),
        lambda x: x * tf.round(tf.random.uniform([3], name="my_dropout")) * 2,
        lambda x: x * 3 * tf.cast(tf.random.uniform(tf.shape(x)) >= 0.5, "float32"),
    ],
)
def test_training_that_cannot_be_switched_is_refused(layer, tmp_path):
    with pytest.raises(tfckpt.CheckpointError, match=r"the node '.+' is .* --no-inference"):
        frozen_from(tmp_path, layer)
    tfckpt.freeze(tmp_path, tmp_path / "frozen.pb", outputs="y", inference=False)


@pytest.mark.parametrize(
    "layer",
    [
        lambda x: x + tf.exp(x) * tf.random.normal(tf.shape(x)),
        lambda x: x * tf.cast(tf.random.uniform(tf.shape(x)) < tf.sigmoid(x), "float32"),
    ],
)
def test_sampling_stays_and_is_named(layer, tmp_path):
    (tmp_path / "plain").mkdir()
    plain, _ = frozen_from(tmp_path / "plain", layer, inference=False)
    graph, warned = frozen_from(tmp_path, layer)
    assert [(n.op, n.input) for n in graph.node] == [(n.op, n.input) for n in plain.node]
    assert "depend on the random numbers" in warned


@pytest.mark.parametrize(
    "layer",
    [
        lambda x: models.normalized(x, *tf.nn.moments(x, [0, 1, 2])),
        lambda x: (x - tf.reduce_mean(x, 0)) / tf.math.reduce_std(x, 0),
        lambda x: v1.nn.fused_batch_norm(x, tf.ones(3), tf.zeros(3))[0],
    ],
)
def test_batch_norm_without_averages_stays(layer, tmp_path):
    (tmp_path / "plain").mkdir()
    plain, _ = frozen_from(tmp_path / "plain", layer, inference=False)
    graph, warned = frozen_from(tmp_path, layer)
    assert [(n.op, n.input) for n in graph.node] == [(n.op, n.input) for n in plain.node]
    assert "keeps using each batch's own statistics" in warned


@pytest.mark.parametrize("fused", [False, True])
@pytest.mark.parametrize(
    ("flag", "is_saved", "on_batch"),
    [
        (lambda: True, True, True),
        (lambda: True, False, True),
        (lambda: v1.placeholder(tf.bool, [], "flag"), True, True),
        (lambda: v1.placeholder(tf.bool, [], "flag"), False, True),
        (lambda: v1.placeholder_with_default(True, []), True, True),
        (lambda: v1.placeholder_with_default(False, []), True, False),
    ],
)
def test_averages_that_were_never_updated(flag, is_saved, on_batch, fused, resource, tmp_path):
    with tf.Graph().as_default(), v1.Session() as session:
        x, training = v1.placeholder(tf.float32, [None, 4, 4, 3], "x"), flag()
        norm = tf_keras.layers.BatchNormalization(fused=fused)
        tf.identity(tf_keras.layers.Dropout(0.5)(norm(x * 5, training), training), "y")
        session.run(v1.global_variables_initializer())
        saver = v1.train.Saver(None if is_saved else v1.trainable_variables())
        saver.save(session, str(tmp_path / "model"))
        expected = session.run(norm(x * 5, on_batch), {x: IMAGES})
    _, warned = graphs.freeze(tmp_path, tmp_path / "frozen.pb", outputs="y")
    [got] = run(tmp_path / "frozen.pb", ["y"], {"x:0": IMAGES})
    np.testing.assert_allclose(got, expected, rtol=1e-4, atol=1e-5)
    assert ("never saved or never updated" in warned) == on_batch


@pytest.mark.parametrize(
    ("is_trained", "rate", "advice"),
    [(True, 0.5, ["feed False"]), (False, 0, ["feed True"]), (False, 0.5, [])],
)
def test_the_summary_advises_no_untrained_averages(is_trained, rate, advice, cli, tmp_path):
    with tf.Graph().as_default(), v1.Session() as session:
        x, flag = v1.placeholder(tf.float32, [None, 4, 4, 3], "x"), v1.placeholder(tf.bool, [])
        norm = tf_keras.layers.BatchNormalization()
        y = tf.nn.softmax(tf_keras.layers.Dropout(rate)(norm(x, flag), flag))
        session.run(v1.global_variables_initializer())
        if is_trained:
            session.run([each.assign(each + 2) for each in norm.non_trainable_weights])
        v1.train.Saver().save(session, str(tmp_path / "run/model"))
        v1.saved_model.simple_save(session, str(tmp_path / "served"), {"x": x, "f": flag}, {"y": y})
    assert re.findall(r"feed \w+", cli("graph", tmp_path / "run").out) == advice
    frozen = cli("freeze", tmp_path / "served", tmp_path / "frozen.pb")
    assert re.findall(r"feed \w+", frozen.out) == advice


def test_a_second_guess_does_not_change_the_first_ones_flag(cli, tmp_path, monkeypatch):
    """Only the second guess has untrained averages, which would set the flag to training."""
    with tf.Graph().as_default(), v1.Session() as session:
        x, flag = v1.placeholder(tf.float32, [None, 4, 4, 3], "x"), v1.placeholder(tf.bool, [])
        trained, untrained = (tf_keras.layers.BatchNormalization() for _ in range(2))
        first = tf.identity(trained(x, flag), "first")
        tf.identity(untrained(x, flag), "second")
        session.run(v1.global_variables_initializer())
        session.run([each.assign(each + 2) for each in trained.non_trainable_weights])
        v1.train.Saver().save(session, str(tmp_path / "model"))
        expected = session.run(first, {x: IMAGES, flag: False})
    monkeypatch.setattr(guess, "outputs", lambda _: [Ref("first"), Ref("second")])
    assert cli("freeze", tmp_path, tmp_path / "frozen.pb").status == 0
    [got] = run(tmp_path / "frozen.pb", ["first"], {"x:0": IMAGES})
    np.testing.assert_allclose(got, expected, rtol=1e-4, atol=1e-5)


def test_debiased_averages_that_were_never_updated(resource, tmp_path):
    with (
        tf.Graph().as_default(),
        v1.variable_scope("", use_resource=resource),
        v1.Session() as session,
    ):
        y = models.build(["debiased_batch_norm"], True)
        session.run(v1.global_variables_initializer())
        session.run(
            [v.assign(v * 0) for v in v1.global_variables() if v not in v1.trainable_variables()]
        )
        v1.train.Saver().save(session, str(tmp_path / "model"))
        expected = session.run(y, {"x:0": IMAGES})
    graphs.freeze(tmp_path, tmp_path / "frozen.pb", outputs="y")
    np.testing.assert_allclose(
        run(tmp_path / "frozen.pb", ["y"], {"x:0": IMAGES})[0], expected, atol=1e-4
    )


def ema_beside_a_cond(x):
    measured, ema = [*tf.nn.moments(x, [0, 1, 2])], tf.train.ExponentialMovingAverage(0.5)
    update, flag = ema.apply(measured), v1.placeholder_with_default(True, [])
    stored = [ema.average(each) for each in measured]
    chosen = tf.cond(
        flag, lambda: models.after([update], measured), lambda: models.after([], stored)
    )
    return chosen, stored, update


def with_kept_axes(x):
    measured, stored = tf.nn.moments(x, [0, 1, 2], keepdims=True), models.averages()
    pairs = zip(stored, measured, strict=True)
    return measured, stored, [v1.assign_sub(v, (v - tf.squeeze(s)) * 0.5) for v, s in pairs]


@pytest.mark.parametrize("statistics", [ema_beside_a_cond, with_kept_axes])
def test_other_forms_of_batch_norm(statistics, resource, tmp_path):
    with tf.Graph().as_default(), v1.Session() as session:
        x = v1.placeholder(tf.float32, [None, 4, 4, 3], "x")
        used, stored, update = statistics(x)
        tf.identity(tf.nn.batch_normalization(x, *used, None, None, 10.0), "y")
        session.run(v1.global_variables_initializer())
        session.run(update, {x: IMAGES + 3})
        v1.train.Saver().save(session, str(tmp_path / "model"))
        expected = session.run(tf.nn.batch_normalization(x, *stored, None, None, 10.0), {x: IMAGES})
    predicts(tmp_path, expected)


def averaged_loss(x):
    loss, smooth = tf.reduce_mean(tf.reduce_sum(x, [1, 2, 3]), 0), v1.get_variable("smooth", [])
    v1.assign_sub(smooth, (smooth - loss) * 0.1)
    return loss


def weight_norm(x):
    w = v1.get_variable("v", [5, 3])
    return x * tf.reduce_sum(models.normalized(w, *tf.nn.moments(w, [0])), 0)


def another_choice(x):
    return tf.cond(v1.placeholder(tf.bool, [], "use_relu"), lambda: tf.nn.relu(x), lambda: x * 2)


def data_named_train(x):
    return tf.where(tf.equal(v1.placeholder(tf.int32, name="ids_train"), 0), x * 0, x * 2)


@pytest.mark.parametrize("layer", [averaged_loss, weight_norm, another_choice, data_named_train])
def test_what_only_looks_like_training_stays(layer, resource, tmp_path):
    (tmp_path / "plain").mkdir()
    plain, unwarned = frozen_from(tmp_path / "plain", layer, inference=False)
    graph, warned = frozen_from(tmp_path, layer)
    assert [node.name for node in graph.node] == [node.name for node in plain.node]
    assert unwarned == warned == ""


def test_a_choice_between_two_networks_is_no_training_flag(resource, tmp_path):
    def layer(x):
        big = v1.placeholder(tf.bool, [], "big")
        twice = lambda: tf.nn.dropout(tf.nn.dropout(x, 0.5) + 1, 0.5)  # noqa: E731
        return tf.cond(big, twice, lambda: tf.nn.dropout(x, 0.5))

    frozen_from(tmp_path, layer, inference=True)
    big, small = (run(tmp_path / "frozen.pb", ["y"], {"x:0": IMAGES, "big:0": b}) for b in (1, 0))
    np.testing.assert_allclose(big[0], small[0] + 1, rtol=1e-5, atol=1e-6)


def test_an_input_that_skips_a_layer_is_no_training_flag(resource, tmp_path):
    def layer(x):
        kernel = v1.get_variable("kernel", initializer=2 * np.eye(3, dtype="float32"))
        deep = v1.placeholder(tf.bool, [], "deep")
        return tf.cond(deep, lambda: tf.nn.dropout(x @ kernel, 0.5), lambda: x * 1)

    frozen_from(tmp_path, layer, inference=True)
    deep, flat = (run(tmp_path / "frozen.pb", ["y"], {"x:0": IMAGES, "deep:0": b}) for b in (1, 0))
    np.testing.assert_allclose(deep[0], 2 * flat[0], rtol=1e-5, atol=1e-6)


@pytest.mark.parametrize("mode", ["add", "negate"])
@pytest.mark.parametrize("index", [0, 1, 7])
def test_pinned_values_fold_conds_cases_and_loops(mode, index, resource, tmp_path):
    def layer(x):
        how, which = v1.placeholder(tf.string, [], "mode"), v1.placeholder(tf.int32, [], "index")

        def body(i, h):
            h = tf.cond(tf.equal(how, "add"), lambda: h + 1, lambda: -h)
            return i + 1, tf.cond(i < 1, lambda: h * 3, lambda: h)  # this one must stay

        h = tf.while_loop(lambda i, h: i < 3, body, [0, x])[1]
        return tf.switch_case(which, [lambda: h * 2, lambda: tf.tanh(h), lambda: h - 1])

    graph, _ = frozen_from(tmp_path, layer, values={"mode": mode, "index": index})
    assert "Equal" not in {node.op for node in graphs.all_nodes(graph)} or not resource
    graphs.freeze(tmp_path, tmp_path / "plain.pb", outputs="y")
    expected = run(tmp_path / "plain.pb", ["y"], {"x:0": IMAGES, "mode:0": mode, "index:0": index})
    np.testing.assert_allclose(run(tmp_path / "frozen.pb", ["y"], {"x:0": IMAGES}), expected)
