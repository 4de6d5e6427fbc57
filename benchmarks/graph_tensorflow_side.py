"""The jobs on graphs, as a TensorFlow user would script them."""

import os

import tensorflow as tf
from tensorflow.python.tools import freeze_graph

v1 = tf.compat.v1


def save_perceptron(prefix, layers, width):
    """A TF1 graph and checkpoint of square dense layers, from `x` to `logits`."""
    with tf.Graph().as_default(), v1.Session() as session:
        v1.set_random_seed(0)
        x = v1.placeholder(tf.float32, [None, width], "x")
        for layer in range(layers):
            kernel = v1.get_variable(f"layer{layer}/kernel", [width, width], use_resource=False)
            bias = v1.get_variable(f"layer{layer}/bias", [width], use_resource=False)
            x = tf.nn.relu(x @ kernel + bias)
        tf.identity(x, "logits")
        session.run(v1.global_variables_initializer())
        v1.train.Saver().save(session, prefix, write_state=False)


def freeze(prefix, out):
    with tf.Graph().as_default():
        freeze_graph.freeze_graph(
            input_graph="",
            input_saver="",
            input_binary=True,
            input_checkpoint=prefix,
            output_node_names="logits",
            restore_op_name="",
            filename_tensor_name="",
            output_graph=out,
            clear_devices=True,
            initializer_nodes="",
            input_meta_graph=prefix + ".meta",
        )
    assert os.path.exists(out), "freeze_graph reports some failures only by printing them"
    return out


def constants(path):
    with open(path, "rb") as file:
        graph = v1.GraphDef.FromString(file.read())
    return {n.name: tf.make_ndarray(n.attr["value"].tensor) for n in graph.node if n.op == "Const"}
