"""Train a small classifier the TF1 way and write examples/sample/. Needs TensorFlow 2."""

import shutil
from pathlib import Path

import numpy as np
import tensorflow.compat.v1 as tf

FOLDER = Path(__file__).parent / "sample"
CLASSES, FEATURES, BATCH = 10, 48, 64


def dense(inputs, units, scope):
    with tf.variable_scope(scope):
        kernel = tf.get_variable("kernel", [inputs.shape[-1], units])
        bias = tf.get_variable("bias", [units], initializer=tf.zeros_initializer())
    return inputs @ kernel + bias


def batch(random):
    """Noisy sine waves, labelled with their frequency."""
    labels = random.integers(CLASSES, size=BATCH)
    angles = np.outer(labels + 1, np.linspace(0, 2 * np.pi, FEATURES))
    phases = random.uniform(0, 2 * np.pi, (BATCH, 1))
    return np.sin(angles + phases) + random.normal(0, 0.5, angles.shape), labels


def main():
    tf.disable_eager_execution()
    tf.set_random_seed(0)
    waves = tf.placeholder(tf.float32, [None, FEATURES], "waves")
    labels = tf.placeholder(tf.int32, [None], "labels")
    with tf.variable_scope("encoder"):
        hidden = tf.nn.relu(dense(waves, 48, "dense"))
        hidden = tf.nn.relu(dense(hidden, 16, "dense_1"))
    logits = dense(hidden, CLASSES, "classifier")
    tf.nn.softmax(logits, name="probabilities")
    loss = tf.reduce_mean(
        tf.nn.sparse_softmax_cross_entropy_with_logits(labels=labels, logits=logits)
    )

    step = tf.train.get_or_create_global_step()
    with tf.control_dependencies([tf.train.AdamOptimizer(0.01).minimize(loss, step)]):
        train = tf.train.ExponentialMovingAverage(0.95).apply(tf.trainable_variables())
    saver = tf.train.Saver(save_relative_paths=True)

    shutil.rmtree(FOLDER, ignore_errors=True)
    FOLDER.mkdir()
    random = np.random.default_rng(0)
    with tf.Session() as session:
        session.run(tf.global_variables_initializer())
        for _ in range(3):
            for _ in range(100):
                feed = dict(zip([waves, labels], batch(random), strict=True))
                value, _ = session.run([loss, train], feed)
            path = saver.save(session, str(FOLDER / "model.ckpt"), step, write_meta_graph=False)
            print(f"{Path(path).name}: loss {value:.3f}")
    saver.export_meta_graph(f"{path}.meta")  # one graph serves all steps


if __name__ == "__main__":
    main()
