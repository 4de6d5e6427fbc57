"""Write examples/saved_model/, a small untrained SavedModel. Needs TensorFlow 2."""

from pathlib import Path

import tensorflow as tf


class Dense(tf.Module):
    def __init__(self, inputs, units, name):
        super().__init__(name)
        with self.name_scope:
            self.w = tf.Variable(tf.random.normal([inputs, units]), name="kernel")
            self.b = tf.Variable(tf.zeros([units]), name="bias")

    def __call__(self, x):
        return x @ self.w + self.b


@tf.function(input_signature=[tf.TensorSpec([None, 4], tf.float32, "features")])
def serve(features):
    hidden, logits = model.layers
    return {"logits": logits(tf.nn.relu(hidden(features)))}


tf.random.set_seed(0)
model = tf.Module()
model.layers = [Dense(4, 8, "hidden"), Dense(8, 2, "logits")]
tf.saved_model.save(model, str(Path(__file__).parent / "saved_model"), signatures=serve)
