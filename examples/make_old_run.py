"""Train a TF1 classifier and write examples/old_run/. Needs TensorFlow 2.

As in many old folders, the only graph is the one for training: its batch size is fixed, its dropout
is fed, and its batch norm takes each batch's own statistics.
"""

import shutil
from pathlib import Path

import numpy as np
import tensorflow.compat.v1 as tf
from make_sample import BATCH, CLASSES, FEATURES, batch, dense

FOLDER = Path(__file__).parent / "old_run"


def batch_norm(x):
    mean, variance = tf.nn.moments(x, [0])
    for name, statistic, start in ("mean", mean, tf.zeros), ("variance", variance, tf.ones):
        average = tf.Variable(start(statistic.shape), trainable=False, name=f"moving_{name}")
        tf.add_to_collection("update_ops", average.assign_sub((average - statistic) * 0.05))
    return tf.nn.batch_normalization(x, mean, variance, None, None, 1e-3)


def main():
    tf.disable_v2_behavior()
    tf.set_random_seed(0)
    waves = tf.placeholder(tf.float32, [BATCH, FEATURES], "waves")
    labels = tf.placeholder(tf.int32, [BATCH], "labels")
    keep_prob = tf.placeholder(tf.float32, [], "keep_prob")
    hidden = dense(waves, 64, "hidden")
    with tf.name_scope("norm"):
        hidden = batch_norm(hidden)
    hidden = tf.nn.dropout(tf.nn.relu(hidden), rate=1 - keep_prob)
    logits = tf.identity(dense(hidden, CLASSES, "classifier"), "logits")
    loss = tf.nn.sparse_softmax_cross_entropy_with_logits(labels=labels, logits=logits)
    with tf.control_dependencies(tf.get_collection("update_ops")):
        train = tf.train.GradientDescentOptimizer(0.5).minimize(tf.reduce_mean(loss))

    shutil.rmtree(FOLDER, ignore_errors=True)
    random = np.random.default_rng(0)
    with tf.Session() as session:
        session.run(tf.global_variables_initializer())
        for _ in range(500):
            feed = dict(zip([waves, labels], batch(random), strict=True))
            session.run(train, feed | {keep_prob: 0.8})
        tf.train.Saver(save_relative_paths=True).save(session, str(FOLDER / "model.ckpt"), 500)


if __name__ == "__main__":
    main()
