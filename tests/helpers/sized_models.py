"""Models that can be built at any size, with the same weights, in TensorFlow 1.15 and 2.

Many of the layers compute with `x.shape`, as model code does, and so leave the size in a constant.
"""

import numpy as np
import tensorflow

tf = tensorflow.compat.v1
if tensorflow.__version__.startswith("1."):
    keras = tf.keras.layers
else:
    from tf_keras import layers as keras


def size(x, axis):
    """As model code does it: a number if it is known, or else a tensor."""
    return x.shape.as_list()[axis] or tf.shape(x)[axis]


def weight(*shape):
    return tf.Variable(tf.zeros(shape))


def dense(x):
    return tf.tanh(tf.matmul(x, weight(size(x, -1), 3)))


def deconvolve(x):
    shape = [size(x, 0), 2 * size(x, 1), 2 * size(x, 2), 3]
    return tf.nn.conv2d_transpose(x, weight(3, 3, 3, size(x, 3)), shape, [1, 2, 2, 1])


def global_pool(x):
    return tf.nn.avg_pool(x, [1, size(x, 1), size(x, 2), 1], [1] * 4, "VALID")


def attend(x):
    scores = tf.nn.softmax(tf.matmul(x, x, transpose_b=True) / np.sqrt(3.5).astype("float32"))
    return keras.Dense(3)(tf.matmul(scores, x))


def recur(x):
    """A loop over the steps, with a state that starts at zero."""
    steps, kernel = tf.transpose(x, [1, 0, 2]), weight(size(x, 2) + 3, 3)
    items = tf.TensorArray(tf.float32, size(x, 1)).unstack(steps)

    def step(i, state, results):
        state = tf.tanh(tf.matmul(tf.concat([items.read(i), state], 1), kernel))
        return i + 1, state, results.write(i, state)

    start = 0, tf.zeros([size(x, 0), 3]), tf.TensorArray(tf.float32, size(x, 1))
    results = tf.while_loop(lambda i, *_: i < size(x, 1), step, start)[2].stack()
    return tf.ensure_shape(tf.transpose(results, [1, 0, 2]), [*x.shape.as_list()[:2], 3])


def unroll(x):
    state, kernel, results = tf.zeros([size(x, 0), 3]), weight(size(x, 2) + 3, 3), []
    for item in tf.unstack(x, axis=1):
        state = tf.tanh(tf.matmul(tf.concat([item, state], 1), kernel))
        results.append(state)
    return tf.stack(results, 1)


def time_major(x):
    rows = dense(tf.reshape(tf.transpose(x, [1, 0, 2]), [-1, size(x, 2)]))
    return tf.stack(tf.split(rows, size(x, 1)), 1)


def positions(x):
    return x + tf.cast(tf.range(size(x, 1)), "float32")[:, None]


ANY_RANK = {
    "activation": lambda x: tf.nn.leaky_relu(x) * 0.7 + 0.1,
    "dense": lambda x: keras.Dense(3)(x),
    "softmax": lambda x: tf.nn.softmax(x),
    "layer norm": lambda x: keras.LayerNormalization()(x),
    "batch norm": lambda x: keras.BatchNormalization(epsilon=2.0)(x, training=False),
    "dropout": lambda x: tf.nn.dropout(x, keep_prob=tf.placeholder_with_default(1.0, [])),
    "zeros": lambda x: tf.concat([x, tf.zeros([size(x, a) for a in range(len(x.shape))])], -1),
    "zeros like": lambda x: tf.concat([x, tf.zeros_like(x)], -1),
    "scale by size": lambda x: x / tf.cast(size(x, 1), "float32"),
}
LAYERS = {
    4: {
        "conv": lambda x: keras.Conv2D(3, 3, padding="same")(x),
        "strided conv": lambda x: keras.Conv2D(4, 3, strides=2, padding="same")(x),
        "separable conv": lambda x: keras.SeparableConv2D(3, 2, padding="same")(x),
        "dilated conv": lambda x: tf.nn.atrous_conv2d(x, weight(3, 3, size(x, 3), 3), 2, "SAME"),
        "pool": lambda x: keras.MaxPool2D(padding="same")(x),
        "pad": lambda x: keras.ZeroPadding2D(1)(x),
        "pixel shuffle": lambda x: tf.depth_to_space(keras.Conv2D(8, 1)(x), 2),
        "gate": lambda x: x * tf.sigmoid(tf.reduce_mean(x, [1, 2], keepdims=True)),
        "global mean": lambda x: keras.GlobalAveragePooling2D()(x),
        "margin": lambda x: tf.pad(x, [[0, 0], [1, 1], [1, 1], [0, 0]])[:, 1:-1, 1:-1],
        "upsample": lambda x: keras.UpSampling2D()(x),
        "resize to twice": lambda x: tf.image.resize_bilinear(
            x, tf.constant([2 * size(x, 1), 2 * size(x, 2)], name="size")
        ),
        "resize back": lambda x: tf.image.resize_bilinear(x[:, ::2, ::2], tf.shape(x)[1:3]),
        "deconvolve": deconvolve,
        "keras deconvolve": lambda x: keras.Conv2DTranspose(3, 2, strides=2)(x),
        "global pool": global_pool,
        "sum over area": lambda x: tf.reduce_sum(x, [1, 2]) / (size(x, 1) * size(x, 2)),
        "crop": lambda x: x[:, : size(x, 1) // 2 + 1, size(x, 2) // 2 :],
        "centre": lambda x: x[:, size(x, 1) // 3 : size(x, 1) - size(x, 1) // 3],
        "mirror": lambda x: tf.pad(x, [[0, 0], [size(x, 1) // 2] * 2, [0, 0], [0, 0]], "SYMMETRIC"),
        "padded conv": lambda x: keras.Conv2D(3, 5)(keras.ZeroPadding2D(2)(x)),
        "flatten": lambda x: keras.Flatten()(x),
        "rows": lambda x: tf.reshape(x, [size(x, 0), size(x, 1), size(x, 2) * size(x, 3)]),
        "pixels": lambda x: tf.reshape(x, [size(x, 0), -1, size(x, 3)]),
    },
    3: {
        "conv 1d": lambda x: keras.Conv1D(3, 3, padding="causal")(x),
        "attend": attend,
        "einsum": lambda x: tf.einsum("btc,cd->btd", x, weight(size(x, 2), 3)),
        "last step": lambda x: x[:, -1],
        "max over time": lambda x: tf.reduce_max(x, 1),
        "GRU": lambda x: keras.GRU(3, return_sequences=True)(x),
        "both ways": lambda x: keras.Bidirectional(keras.LSTM(2, return_sequences=True))(x),
        "recur": recur,
        "unroll": unroll,
        "time major": time_major,
        "positions": positions,
        "step by size": lambda x: x[:, size(x, 1) - 1],
        "last half": lambda x: x[:, -((size(x, 1) + 1) // 2) :],
        "scale by batch": lambda x: x / tf.cast(size(x, 0), "float32"),
        "repeat": lambda x: tf.tile(tf.reduce_max(x, 1, keepdims=True), [1, size(x, 1), 1]),
        "fill up": lambda x: tf.pad(x, [[0, 0], [0, 600 - size(x, 1)], [0, 0]]),
        "each step": lambda x: tf.reshape(
            dense(tf.reshape(x, [size(x, 0) * size(x, 1), size(x, 2)])), [-1, size(x, 1), 3]
        ),
        "batch mean": lambda x: x - tf.reduce_mean(x, 0),
        "pairs": lambda x: tf.matmul(x[:, 0], x[:, 0], transpose_b=True)[:, :1],
        "swap by reshape": lambda x: tf.reshape(x, [size(x, 1), size(x, 0), size(x, 2)]),
    },
    2: {
        "column": lambda x: tf.reshape(x, [tf.shape(x)[0], size(x, 1)]),
        "flat": lambda x: tf.reshape(x, [size(x, 0), -1]),
        "learnt state": lambda x: tf.concat([x, tf.tile(weight(1, 2), [size(x, 0), 1])], 1),
    },
}
LAYERS = {rank: {**layers, **ANY_RANK} for rank, layers in LAYERS.items()}

MIX_ROWS = ["batch mean", "pairs", "swap by reshape"]
BATCH_FREE = sorted({*LAYERS[4], *LAYERS[3]} - {*MIX_ROWS, "scale by batch"})
IMAGE_FREE = ["conv", "strided conv", "separable conv", "pool", "pad", "pixel shuffle", "gate"]
IMAGE_FREE += ["padded conv"]
IMAGE_FREE += ["global mean", "margin", "resize back", "pixels", "dense", "layer norm", "dropout"]
SEQUENCE_FREE = ["conv 1d", "attend", "einsum", "last step", "max over time", "GRU", "both ways"]


def draw(chance):
    """Some layers, an old shape of their input, and a new one."""
    old = [chance.choice([None, 1, 3, 4, 5, 8]), chance.choice([4, 6, 8])]
    old += chance.choice([[3], [4], [8, 3], [old[1], 2]])
    new, layers = list(old), []
    changes = chance.choice(["batch", "size", "both"]) if old[0] else "size"
    if changes != "size":
        new[0] = chance.choice([None, 1, 2, 7])
    if changes != "batch":
        new[1:-1] = [chance.choice([5, 12, 16]) for _ in old[1:-1]]
    with tf.Graph().as_default():
        x = tf.placeholder(tf.float32, old)
        for _ in range(chance.randint(1, 4)):
            name = chance.choice(sorted(LAYERS[len(x.shape)]))
            if None not in x.shape.as_list()[1:] and "fill up" not in layers:
                x = LAYERS[len(x.shape)][name](x)
                layers.append(name)
    return layers, old, new


def _build(layers, shape, session):
    x = tf.placeholder(tf.float32, shape, "x") * weight(shape[-1])
    for name in layers:
        x = LAYERS[len(x.shape)][name](x)
    y, numbers = tf.identity(x, "y"), np.random.RandomState(0)
    for variable in tf.global_variables():
        value = numbers.uniform(-1, 1, variable.shape.as_list())
        session.run(variable.initializer, {variable.initializer.inputs[1]: value})
    return y


def save(layers, shape, prefix):
    with tf.Graph().as_default(), tf.Session() as session:
        _build(layers, shape, session)
        tf.train.Saver().save(session, prefix)


def predict(layers, shape):
    """Some data, and the result of the model that is built for its shape."""
    data = np.random.RandomState(1).randn(*[each or 2 for each in shape]).astype("float32")
    with tf.Graph().as_default(), tf.Session() as session:
        return data, session.run(_build(layers, data.shape, session), {"x:0": data})
