"""The guessed output and the forward pass of training graphs that TensorFlow builds.

Each model returns its prediction and its loss. No name gives the prediction away.
"""

import pytest
import tensorflow as tf

import tfckpt

v1 = tf.compat.v1


def feed(*shape, dtype=tf.float32):
    return v1.placeholder(dtype, [None, *shape])


def dense(x, scope):
    with v1.variable_scope(scope, reuse=v1.AUTO_REUSE):
        return x @ v1.get_variable("w", [3, 3]) + v1.get_variable("b", [3])


def squared_error(a, b):
    return tf.reduce_mean(tf.square(a - b))


def classifier(x):
    """The loss reshapes the logits, and an accuracy takes their ArgMax."""
    net, labels = dense(tf.nn.relu(dense(x, "a")), "b"), feed(3)
    tf.equal(tf.argmax(net, 1), tf.argmax(labels, 1))
    return net, tf.reduce_mean(tf.nn.softmax_cross_entropy_with_logits(labels, net))


def clipped_probabilities(x):
    net = tf.nn.softmax(dense(x, "a"))
    return net, -tf.reduce_sum(feed(3) * tf.math.log(tf.clip_by_value(net, 1e-9, 1)))


def sigmoid_cross_entropy(x):
    net = dense(x, "a")
    return net, tf.reduce_mean(tf.nn.sigmoid_cross_entropy_with_logits(feed(3), net))


def rounded_for_a_metric(x):
    net, labels = tf.sigmoid(dense(x, "a")), feed(3)
    tf.equal(tf.floor(net + 0.5), labels)
    return net, squared_error(net, labels)


def autoencoder_with_a_penalty(x):
    net = dense(tf.tanh(dense(x, "a")), "b")
    return net, squared_error(x, net) + tf.add_n([*map(tf.nn.l2_loss, v1.trainable_variables())])


def residual_from_a_second_input(x):
    net = dense(x, "a") + feed(3)
    return net, squared_error(net, feed(3))


def gan(x):
    net = tf.tanh(dense(tf.random.normal([2, 3]), "g"))
    real, fake = (tf.sigmoid(dense(tf.nn.relu(dense(each, "c")), "d")) for each in (x, net))
    return net, -tf.reduce_mean(tf.math.log(real)) - tf.reduce_mean(tf.math.log(1 - fake))


def unrolled_rnn(x):
    """It also applies one weight to an input and to a computed tensor, but is no GAN."""
    net = dense(tf.tanh(dense(tf.tanh(dense(x, "cell")), "cell")), "b")
    return net, squared_error(net, feed(3))


def q_learning(x):
    net = dense(x, "a")
    chosen = tf.reduce_sum(net * tf.one_hot(feed(dtype=tf.int32), 3), 1)
    return net, squared_error(chosen, feed())


def assignment_on_the_way(x):
    weight = v1.get_variable("w", [3, 3])
    low = v1.assign(v1.get_variable("low", [], trainable=False), tf.reduce_min(weight))
    net = x @ tf.quantization.fake_quant_with_min_max_vars(weight, low, 6.0)
    return net, squared_error(net, feed(3))


def annealed_by_a_step(x):
    """A step counter is listed as trainable unless its author says otherwise."""
    net = dense(x, "a")
    return net, squared_error(net, feed(3)) * tf.cast(v1.Variable(0), tf.float32)


def tensorboard(x):
    hidden = dense(x, "a")
    net = dense(hidden, "b")
    for tensor in hidden, net:
        with tf.name_scope("output"):
            v1.summary.scalar("deviation", tf.math.reduce_std(tensor))
    loss = squared_error(net, feed(3))
    v1.summary.scalar("loss", loss)
    return net, loss


def trained(model, path):
    with tf.Graph().as_default():
        net, loss = model(feed(3))
        v1.train.AdamOptimizer(v1.placeholder(tf.float32, [], "rate")).minimize(loss)
        v1.global_variables_initializer()
        v1.train.Saver().export_meta_graph(str(path / "model.meta"))
    return tfckpt.read_graph(path / "model.meta"), net, loss


@pytest.mark.parametrize(
    "model",
    [
        classifier,
        clipped_probabilities,
        sigmoid_cross_entropy,
        rounded_for_a_metric,
        autoencoder_with_a_penalty,
        residual_from_a_second_input,
        gan,
        unrolled_rnn,
        q_learning,
        assignment_on_the_way,
        annealed_by_a_step,
        tensorboard,
    ],
)
def test_the_prediction_is_the_first_guess(model, tmp_path):
    graph, net, _ = trained(model, tmp_path)
    assert graph.outputs[0].name == net.op.name


def test_a_named_branch_before_the_last_layer_is_offered(tmp_path):
    def face_recognition(x):
        features = dense(x, "a")
        net = tf.nn.l2_normalize(features, 1, name="embeddings")
        return net, squared_error(dense(features, "b"), feed(3))

    assert "embeddings" in [
        tensor.name for tensor in trained(face_recognition, tmp_path)[0].outputs
    ]


def test_the_forward_pass_has_the_model_and_its_loss(tmp_path):
    graph, _, loss = trained(tensorboard, tmp_path)
    ops = ["Placeholder", *["MatMul", "AddV2"] * 2, "Placeholder", "Sub", "Square", "Mean"]
    assert [node.op for node in graph.nodes] == ops
    for node in graph.nodes:
        op = loss.graph.get_operation_by_name(node.name)
        assert node.inputs == tuple(tensor.op.name for tensor in op.inputs)
        assert (node.dtype, node.shape) == (op.outputs[0].dtype.name, tuple(op.outputs[0].shape))


def test_an_input_that_sets_dropout_is_marked(cli, tmp_path):
    def with_dropout(x):
        keep = v1.placeholder(tf.float32, [], "keep")
        net = dense(v1.nn.dropout(dense(x, "a"), keep_prob=keep), "b")
        return net, squared_error(net, feed(3))

    assert "dropout: feed 1.0" in trained(with_dropout, tmp_path)[0]._repr_html_()
    assert cli("graph", tmp_path, "--json").json["training_inputs"] == {"keep": 1.0}


def test_parameters_are_counted_as_keras_counts_them(cli, tmp_path):
    layers = tf.keras.layers
    model = tf.keras.Sequential(
        [layers.Input([5, 2]), layers.LSTM(3), layers.BatchNormalization(), layers.Dense(2)]
    )
    model.export(tmp_path / "model", verbose=False)
    assert f"({model.count_params()} parameters)" in cli("graph", tmp_path / "model").out
