"""Write examples/classifier/, a small TF1 training graph and its checkpoint. Needs TensorFlow 2."""

from pathlib import Path

import numpy as np
import tensorflow as tf

v1 = tf.compat.v1

with tf.Graph().as_default(), v1.Session() as session:
    v1.set_random_seed(0)
    features = v1.placeholder(tf.float32, [None, 4], "features")
    labels = v1.placeholder(tf.int64, [None], "labels")
    kernel = v1.get_variable("dense/kernel", [4, 3], use_resource=False)
    logits = tf.matmul(features, kernel, name="logits")
    tf.nn.softmax(logits, name="probabilities")
    loss = tf.reduce_mean(tf.nn.sparse_softmax_cross_entropy_with_logits(labels, logits))
    step = v1.train.MomentumOptimizer(0.1, 0.9).minimize(loss)
    session.run(v1.global_variables_initializer())
    session.run(step, {features: np.eye(4), labels: [0, 1, 2, 0]})
    prefix = Path(__file__).parent / "classifier" / "model.ckpt"
    v1.train.Saver().save(session, str(prefix), global_step=1, write_state=False)
