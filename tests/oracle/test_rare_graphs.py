"""Rarer constructs freeze to what TensorFlow computes from the original, or say why they don't."""

import keras
import numpy as np
import pytest
import tensorflow as tf
from tensorflow.python.framework.function import Defun

import tfckpt
from tests.helpers import graphs
from tests.helpers.sessions import run
from tfckpt import CheckpointError

v1 = tf.compat.v1
X = np.float32([1, -2])


@pytest.fixture
def saved(tmp_path):
    """Save the graph `y = build(x, w)`, after running `prepare`. Returns TensorFlow's y."""

    def save(build, prepare=list, runs=True):
        with tf.Graph().as_default(), v1.Session() as session:
            x, w = v1.placeholder(tf.float32, [2], "x"), tf.Variable([2.0, 3.0], name="w")
            y = tf.identity(build(x, w), "y")
            session.run([v1.global_variables_initializer(), v1.tables_initializer()])
            session.run(prepare())
            v1.train.Saver().save(session, str(tmp_path / "model"))
            return session.run(y, {x: X}) if runs else None

    return save


def frozen_y(folder, **options):
    graphs.freeze(folder, folder / "frozen.pb", outputs="y", **options)
    return run(folder / "frozen.pb", ["y"], {"x:0": X})[0]


@pytest.mark.parametrize("has_saver", [False, True])
@pytest.mark.parametrize("resource", [False, True])
def test_a_warm_start_is_no_saver(has_saver, resource, tmp_path):
    old = tfckpt.save(tmp_path / "old" / "model", {"teacher/w": np.float32([1, 1])})
    with tf.Graph().as_default() as graph:
        v1.get_variable("teacher/w", [2], use_resource=resource)
        student = v1.get_variable("student/w", [2], use_resource=resource)
        tf.multiply(v1.placeholder(tf.float32, [2], "x"), student, "y")
        v1.train.init_from_checkpoint(old, {"teacher/": "student/"})
        if has_saver:
            v1.train.Saver()
        tf.io.write_graph(graph, str(tmp_path), "graph.pbtxt")
    trained = {"teacher/w": np.float32([7, 7]), "student/w": np.float32([20, 30])}
    tfckpt.save(tmp_path / "model", trained)
    assert frozen_y(tmp_path).tolist() == [20, -60]


def test_a_call_sees_the_writes_before_its_inputs(saved, tmp_path):
    def build(x, w):
        with tf.control_dependencies([w.assign([5.0, 5.0], read_value=False)]):
            later = tf.identity(x)
        return tf.function(lambda z: z * w, autograph=False)(later)

    assert saved(build).tolist() == [5, -10]
    with pytest.raises(CheckpointError, match="has written it"):
        frozen_y(tmp_path)


@pytest.mark.parametrize("is_nested", [False, True])
def test_a_custom_gradient_stays(is_nested, saved, tmp_path):
    straight = Defun(tf.float32, tf.float32)(lambda x, dy: dy)
    inner = Defun(tf.float32, grad_func=straight, func_name="inner")(lambda x: tf.nn.relu(x))
    outer = Defun(tf.float32, func_name="outer")(lambda x: inner(x) * 2) if is_nested else inner
    expected = saved(lambda x, w: tf.gradients(outer(x * w), x)[0])
    assert expected[1] != 0
    np.testing.assert_array_equal(frozen_y(tmp_path), expected)


def test_a_grouped_convolution_stays_with_xla(tmp_path):
    model = keras.Sequential([keras.Input((2, 2, 2, 4)), keras.layers.Conv3D(4, 1, groups=2)])
    model.export(tmp_path / "model", verbose=False)
    x, summary = np.ones((1, 2, 2, 2, 4), "float32"), tfckpt.read_graph(tmp_path / "model")
    path = tfckpt.freeze(tmp_path / "model", tmp_path / "frozen.pb")
    [got] = run(path, [summary.outputs[0].name], {f"{summary.inputs[0].name}:0": x})
    np.testing.assert_allclose(got, model(x), atol=1e-6)


def test_random_numbers_from_xla_get_a_warning(saved, tmp_path):
    noise = tf.function(lambda z: z + tf.random.stateless_normal([2], [1, 2]), jit_compile=True)
    saved(lambda x, w: noise(x * w))
    assert "XLA draws" in graphs.freeze(tmp_path, tmp_path / "frozen.pb", outputs="y")[1]


def test_keras_3_through_tf_saved_model_save(tmp_path):
    layers = keras.layers
    model = keras.Sequential([keras.Input((2,)), layers.Dense(2), layers.Dense(2)])
    model.compile("adam", "mse")
    model.fit(X[None], X[None], verbose=0)
    tf.saved_model.save(model, tmp_path / "model")
    summary = tfckpt.read_graph(tmp_path / "model")
    path = tfckpt.freeze(tmp_path / "model", tmp_path / "frozen.pb")
    [got] = run(path, [summary.outputs[0].name], {f"{summary.inputs[0].name}:0": X[None]})
    np.testing.assert_allclose(got, model(X[None]), atol=1e-6)
    roles = {v.role for v in summary.variables if "_trainable_variables" in v.key}
    assert roles == {"trainable"}


def mutable(**options):
    return tf.lookup.experimental.MutableHashTable(tf.int64, tf.float32, 0.0, **options)


@pytest.mark.parametrize("is_an_initializer", [False, True])
def test_a_table_that_an_insert_fills(is_an_initializer, saved, tmp_path):
    inserts = []

    def build(x, w):
        table = mutable(checkpoint=False)
        inserts.append(table.insert(np.int64([1, -2]), [5.0, 6.0]))
        if is_an_initializer:
            v1.add_to_collection(v1.GraphKeys.TABLE_INITIALIZERS, inserts[0])
        return table.lookup(tf.cast(x, tf.int64)) * w

    expected = saved(build, lambda: inserts)
    if is_an_initializer:
        assert frozen_y(tmp_path).tolist() == expected.tolist() == [10, 18]
    else:
        with pytest.raises(CheckpointError, match="fills it, but no initializer runs that"):
            frozen_y(tmp_path)


def test_an_anonymous_table_is_refused(tmp_path):
    module = tf.Module()
    module.table = mutable(experimental_is_anonymous=True)
    serve = tf.function(lambda keys: module.table.lookup(keys), [tf.TensorSpec([3], tf.int64)])
    tf.saved_model.save(module, tmp_path / "model", serve)
    with pytest.raises(CheckpointError, match="anonymous table"):
        tfckpt.freeze(tmp_path / "model", tmp_path / "frozen.pb")


@pytest.mark.parametrize("resource", [False, True])
@pytest.mark.parametrize("is_local", [False, True])
@pytest.mark.parametrize("write", [v1.assign_add, lambda w, x: v1.scatter_update(w, [0, 1], x)])
def test_any_write_by_the_init_op_counts(write, is_local, resource, tmp_path):
    with tf.Graph().as_default(), v1.Session() as session:
        where = {"collections": [v1.GraphKeys.LOCAL_VARIABLES]} if is_local else {}
        x, other = v1.placeholder(tf.float32, [2], "x"), v1.Variable(1.0)
        w = v1.Variable([1.0, 1.0], name="w", use_resource=resource, **where)
        y = x * w * other
        with tf.control_dependencies([w.initializer] if is_local else []):
            init = tf.group(write(w, [4.0, 4.0]))
        session.run([w.initializer, other.initializer])
        v1.saved_model.simple_save(session, str(tmp_path / "m"), {"x": x}, {"y": y}, init)
    if is_local:
        with pytest.raises(CheckpointError, match="the init op computes it"):
            graphs.freeze(tmp_path / "m", tmp_path / "frozen.pb")
    else:
        with pytest.raises(CheckpointError, match="init op computes a new value"):
            graphs.freeze(tmp_path / "m", tmp_path / "frozen.pb")
        _, warned = graphs.freeze(tmp_path / "m", tmp_path / "frozen.pb", inference=False)
        assert "init op sets 'w'" in warned


def test_a_variable_in_a_dataset_is_refused_for_that_reason(saved, tmp_path):
    saved(lambda x, w: tf.data.Dataset.from_tensors(x).map(lambda z: z * w).get_single_element())
    with pytest.raises(CheckpointError, match=r"MapDataset.*function captures the variable 'w'"):
        frozen_y(tmp_path)


def test_a_mutable_table_fails_until_it_is_filled(saved, tmp_path):
    inserts = []

    def build(x, w):
        table = mutable()
        inserts.append(table.insert(np.int64([1, -2]), [5.0, 6.0]))
        return table.lookup(tf.cast(x, tf.int64)) * w

    assert saved(build, lambda: inserts).tolist() == frozen_y(tmp_path).tolist() == [10, 18]
    with tf.Graph().as_default(), v1.Session() as session:
        tf.import_graph_def(v1.GraphDef.FromString((tmp_path / "frozen.pb").read_bytes()), name="")
        with pytest.raises(tf.errors.InvalidArgumentError, match="init_all_tables first"):
            session.run("y:0", {"x:0": X})


@pytest.mark.parametrize("inference", [False, True])
def test_what_tensorflows_freezer_broke_is_repaired(inference, tmp_path):
    v1.disable_control_flow_v2()
    try:
        with tf.Graph().as_default(), v1.Session() as session:
            x, on = v1.placeholder(tf.float32, [2], "x"), v1.placeholder(tf.bool, [], "training")
            mean = v1.Variable([1.0, 2.0], name="mean", use_resource=False)

            def update():
                with tf.control_dependencies([v1.assign_sub(mean, x)]):
                    return tf.identity(x)

            y = tf.subtract(x, tf.cond(on, update, lambda: tf.identity(mean)), "y")
            session.run(mean.initializer)
            expected = session.run(y, {x: X, on: False})
            broken = v1.graph_util.convert_variables_to_constants(session, session.graph_def, ["y"])
    finally:
        v1.enable_control_flow_v2()
    with tf.Graph().as_default(), pytest.raises(ValueError, match="float_ref"):
        tf.import_graph_def(broken)
    path = graphs.written(tmp_path / "broken.pb", broken)
    graphs.freeze(path, tmp_path / "frozen.pb", outputs="y", inference=inference)
    feed = {"x:0": X} if inference else {"x:0": X, "training:0": False}
    np.testing.assert_array_equal(run(tmp_path / "frozen.pb", ["y"], feed)[0], expected)
