"""Roles from the graph beside a checkpoint, against what TensorFlow's optimizers say they own."""

import numpy as np
import pytest
import tensorflow as tf

import tfckpt

v1 = tf.compat.v1
OPTIMIZERS = {
    "adam": v1.train.AdamOptimizer,
    "adagrad": v1.train.AdagradOptimizer,
    "ftrl": v1.train.FtrlOptimizer,
    "rmsprop": lambda rate, name: v1.train.RMSPropOptimizer(rate, centered=True, name=name),
}


@pytest.mark.parametrize("graph_file", ["m.meta", "graph.pbtxt"])
@pytest.mark.parametrize("resource", [False, True])
@pytest.mark.parametrize("optimizer", OPTIMIZERS)
def test_an_optimizer_and_averages_with_custom_names(tmp_path, optimizer, resource, graph_file):
    with tf.Graph().as_default() as graph, v1.Session() as session:
        with v1.variable_scope("net", use_resource=resource):
            table, kernel = v1.get_variable("table", [5, 3]), v1.get_variable("kernel", [3, 2])
        step = v1.train.create_global_step()
        # Sparse Adam has no update op of its own, and only a .meta lists what is trainable.
        is_sparse = optimizer != "adam" or graph_file == "m.meta"
        loss = tf.reduce_sum((tf.gather(table, [1, 3]) if is_sparse else table) @ kernel)
        train = OPTIMIZERS[optimizer](0.1, name="mine").minimize(loss, step)
        ema = v1.train.ExponentialMovingAverage(0.5, name="smooth")
        update = ema.apply([table, kernel])
        for op in *(variable.initializer for variable in v1.global_variables()), train, update:
            session.run(op)
        expected = {v.op.name: session.run(ema.average(v)) for v in (table, kernel)}
        v1.train.Saver().save(session, str(tmp_path / "m"), write_meta_graph=graph_file == "m.meta")
        if graph_file == "graph.pbtxt":
            tf.io.write_graph(graph, str(tmp_path), graph_file)
    final = tfckpt.open(tmp_path).with_ema().without_optimizer()
    np.testing.assert_equal(dict(final), expected | {"global_step": 1})
