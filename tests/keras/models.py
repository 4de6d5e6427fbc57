"""Models that Keras 2 and Keras 3 both build. Each function takes the one or the other module."""

import numpy as np

SERIES, IMAGE, VOLUME = (5, 4), (5, 5, 4), (3, 3, 3, 2)


def old_hard_sigmoid(keras):
    if not hasattr(keras, "ops"):
        return "hard_sigmoid"
    return lambda x: keras.ops.clip(0.2 * x + 0.5, 0, 1)


def conv_lstm(name):
    return lambda k: getattr(k.layers, name)(2, 2, recurrent_activation=old_hard_sigmoid(k))


def discretization(keras):
    layer = keras.layers.Discretization(num_bins=4)
    if not hasattr(keras, "ops"):
        layer.adapt(np.random.default_rng(0).normal(size=(50, 4)).astype("float32"))
    return layer


# The shape of one input, and the layer. Those named *Attention take their input twice.
LAYERS = {
    "Dense": ((4,), lambda k: k.layers.Dense(4)),
    "Dense without bias": ((4,), lambda k: k.layers.Dense(4, use_bias=False)),
    "EinsumDense": (SERIES, lambda k: k.layers.EinsumDense("abc,cd->abd", (5, 4), bias_axes="d")),
    "Embedding": ((5,), lambda k: k.layers.Embedding(7, 3)),
    "PReLU": (SERIES, lambda k: k.layers.PReLU(shared_axes=[1])),
    "Conv1D": (SERIES, lambda k: k.layers.Conv1D(4, 2, padding="causal")),
    "Conv2D": (IMAGE, lambda k: k.layers.Conv2D(4, 2, strides=2, padding="same")),
    "Conv3D": (VOLUME, lambda k: k.layers.Conv3D(2, 2)),
    "Conv1DTranspose": (SERIES, lambda k: k.layers.Conv1DTranspose(4, 2)),
    "Conv2DTranspose": (IMAGE, lambda k: k.layers.Conv2DTranspose(4, 3, 2, padding="same")),
    "Conv3DTranspose": (VOLUME, lambda k: k.layers.Conv3DTranspose(2, 2)),
    "DepthwiseConv1D": (SERIES, lambda k: k.layers.DepthwiseConv1D(2, depth_multiplier=2)),
    "DepthwiseConv2D": (IMAGE, lambda k: k.layers.DepthwiseConv2D(2, depth_multiplier=2)),
    "SeparableConv1D": (SERIES, lambda k: k.layers.SeparableConv1D(4, 2)),
    "SeparableConv2D": (IMAGE, lambda k: k.layers.SeparableConv2D(4, 2, depth_multiplier=2)),
    "BatchNormalization": (SERIES, lambda k: k.layers.BatchNormalization()),
    "LayerNormalization": (SERIES, lambda k: k.layers.LayerNormalization(axis=[1, 2])),
    "GroupNormalization": (SERIES, lambda k: k.layers.GroupNormalization(2)),
    "SpectralNormalization": ((4,), lambda k: k.layers.SpectralNormalization(k.layers.Dense(4))),
    "Normalization": ((4,), lambda k: k.layers.Normalization()),
    "Discretization": ((4,), discretization),
    "Attention": (SERIES, lambda k: k.layers.Attention(use_scale=True, score_mode="concat")),
    "AdditiveAttention": (SERIES, lambda k: k.layers.AdditiveAttention()),
    "MultiHeadAttention": (SERIES, lambda k: k.layers.MultiHeadAttention(2, 2)),
    "SimpleRNN": (SERIES, lambda k: k.layers.SimpleRNN(4)),
    "GRU": (SERIES, lambda k: k.layers.GRU(4)),
    "GRU that resets first": (SERIES, lambda k: k.layers.GRU(4, reset_after=False)),
    "LSTM": (SERIES, lambda k: k.layers.LSTM(4, return_sequences=True)),
    "LSTM with state": (SERIES, lambda k: k.layers.LSTM(4, stateful=True)),
    "SimpleRNNCell": (SERIES, lambda k: k.layers.RNN(k.layers.SimpleRNNCell(4))),
    "GRUCell": (SERIES, lambda k: k.layers.RNN(k.layers.GRUCell(4))),
    "LSTMCell": (SERIES, lambda k: k.layers.RNN(k.layers.LSTMCell(4))),
    "StackedRNNCells": (SERIES, lambda k: k.layers.RNN([k.layers.GRUCell(4) for _ in range(3)])),
    "Bidirectional": (SERIES, lambda k: k.layers.Bidirectional(k.layers.LSTM(4))),
    "TimeDistributed": (SERIES, lambda k: k.layers.TimeDistributed(k.layers.Dense(4))),
    "ConvLSTM1D": ((2, 3, 2), conv_lstm("ConvLSTM1D")),
    "ConvLSTM2D": ((2, 3, 3, 2), conv_lstm("ConvLSTM2D")),
    "ConvLSTM3D": ((2, *VOLUME), conv_lstm("ConvLSTM3D")),
}


def single_layer(keras, name):
    shape, make = LAYERS[name]
    x = keras.Input(shape, batch_size=2, dtype="int32" if name == "Embedding" else "float32")
    layer = make(keras)
    if name == "MultiHeadAttention":
        return keras.Model(x, layer(x, x))
    return keras.Model(x, layer([x, x] if name.endswith("Attention") else x))


def inputs_of(model):
    shape = getattr(model, "sample_shape", None) or tuple(model.inputs[0].shape[1:])
    rng = np.random.default_rng(1)
    dtype = str(getattr(model, "inputs", None) and model.inputs[0].dtype)
    if "uint8" in dtype:
        return rng.integers(256, size=(2, *shape), dtype="uint8")
    if "int" in dtype:
        return np.array([[3, 1, 4, 0, 0], [2, 6, 5, 3, 1]], "int32")
    return rng.normal(size=(2, *shape)).astype("float32")


def sequential(keras, names=(None, None, None), widths=(4, 4, 4), **options):
    layers = [
        keras.layers.Dense(width, "tanh", name=name, **options)
        for name, width in zip(names, widths, strict=True)
    ]
    return keras.Sequential([keras.Input((4,)), *layers])


def branches(keras, names=(None, None), merged=False, created=(0, 1), towers=False, head=None):
    """Two parallel layers of one shape. Merging the first one's two activations reorders them."""
    layers, made = keras.layers, {}
    for i in created:
        made[i] = layers.Dense(4, name=names[i])
        if towers:
            made[i] = keras.Sequential([made[i], layers.Dense(4)])
    x = keras.Input((4,))
    a = made[0](x)
    a = layers.ReLU()(a) if merged else layers.ReLU()(layers.Activation("linear")(a))
    b = layers.Activation("tanh")(made[1](x))
    return keras.Model(x, (head or layers.Dense(2))(layers.Concatenate()([b, a])))


def attention_by_keywords(keras, names=(None, None, None)):
    x = keras.Input(SERIES)
    q, k, v = (keras.layers.Dense(4, name=name)(x) for name in names)
    return keras.Model(x, keras.layers.MultiHeadAttention(1, 2)(query=q, value=v, key=k))


def custom_layers(keras):
    """Layers that hold other layers, in a functional model's subclass."""
    layers = keras.layers

    class Block(layers.Layer):
        def __init__(self):
            super().__init__()
            self.attention = layers.MultiHeadAttention(2, 2)
            self.layers = [layers.LayerNormalization(), layers.Dense(4, name=f"{self.name}_out")]

        def call(self, x):
            return self.layers[1](self.layers[0](x + self.attention(x, x)))

    class Tied(layers.Layer):
        def __init__(self, dense):
            super().__init__()
            self.dense = dense

        def call(self, x):
            return x @ self.dense.kernel

    class Net(keras.Model):
        def __init__(self):
            x, a, b = keras.Input(SERIES), layers.Dense(4, name="a"), layers.Dense(4, name="b")
            y = layers.Subtract()([Tied(a)(Block()(a(x))), Tied(b)(Block()(b(x)))])
            super().__init__(x, y)
            self.first = a

    if hasattr(keras, "ops"):
        Block()  # shifts the automatic names
    return Net()


def nested(keras):
    """Nested, shared and frozen layers, and layers with random state."""
    layers = keras.layers
    shared = layers.Dense(4, name="shared")
    inner_input = keras.Input((4,))
    inner = keras.Model(inner_input, layers.BatchNormalization()(shared(inner_input)))
    frozen = keras.Sequential([layers.Dense(4), layers.Dropout(0.5), layers.Dense(4)])
    x = keras.Input((4,))
    y = frozen(inner(layers.Normalization()(layers.GaussianNoise(1)(x))))
    frozen.trainable = False
    y = layers.Dense(4, trainable=False)(shared(y) * 2 + shared(x))
    return keras.Model(x, layers.Dense(2)(y))


def recurrent(keras):
    layers = keras.layers
    x = keras.Input(SERIES, batch_size=2)
    y = layers.Bidirectional(layers.SimpleRNN(2, return_sequences=True, stateful=True))(x)
    y = layers.MultiHeadAttention(2, 2)(y, y)
    return keras.Model(x, layers.Dense(2)(layers.LSTM(4)(y)))


def images(keras):
    layers = keras.layers
    front = [keras.Input(IMAGE), layers.RandomFlip(), layers.DepthwiseConv2D(2)]
    return keras.Sequential([*front, layers.BatchNormalization(), layers.Flatten()])


def subclassed(keras, attribute="first", names=("a", "b"), gap=True, tracker=True, built=True):
    layers = keras.layers

    class Scale(layers.Layer):
        def build(self, shape):
            self.factor = self.add_weight(name="gain", shape=(4,))
            self.terms = [self.add_weight(name="term", shape=(4,)) for _ in range(2)]
            self.add_weight(name="offset", shape=(4,), trainable=False)

        def call(self, x):
            x = (x + self.terms[0]) * self.factor * self.terms[1]
            return x + self.non_trainable_weights[0]

    class Net(keras.Model):
        sample_shape = (4,)

        def __init__(self):
            super().__init__()
            setattr(self, attribute, layers.Dense(4, name=names[0]))
            self.second = layers.Dense(4, name=names[1])
            between = [layers.Activation("linear")] if gap else []
            self.blocks = [layers.Dense(4), *between, layers.Dense(4), layers.Dense(4)]
            self.heads = {"z": layers.Dense(4), "a/b.c": (layers.Dense(4), Scale())}
            self.body = keras.Sequential([layers.Dense(4), layers.Dense(4)])
            if tracker:
                self.loss_tracker = keras.metrics.Mean()

        def call(self, x):
            first = getattr(self, attribute)
            for layer in first, self.second, *self.blocks, self.heads["z"], *self.heads["a/b.c"]:
                x = layer(x)
            return self.body(x)

    model = Net()
    if built:
        model(inputs_of(model))
    return model


def masked(make):
    """The mean of the steps that are not padding, if the mask survives the layer `make` gives."""

    def build(keras):
        layers = keras.layers
        x = keras.Input((5,), dtype="int32")
        y = make(layers, layers.Embedding(7, 4, mask_zero=True)(x), layers.Embedding(7, 4)(x))
        return keras.Model(x, layers.GlobalAveragePooling1D()(y))

    return build


def explicit_mask(keras):
    x = keras.Input((5,), dtype="int32")
    steps = keras.layers.Embedding(7, 4)(x)
    mask = keras.layers.Lambda(lambda x: x > 0, name="positive")(x)
    steps = keras.layers.SimpleRNN(3, return_sequences=True)(steps, mask=mask)
    return keras.Model(x, keras.layers.SimpleRNN(3)(steps))


def masked_with_state(keras):
    x = keras.Input((5,), dtype="int32")
    steps = keras.layers.Embedding(7, 4, mask_zero=True)(x)
    state = keras.layers.GlobalAveragePooling1D()(steps)
    return keras.Model(x, keras.layers.GRU(4)(steps, initial_state=state))


def backwards_from_a_state(keras):
    x = keras.Input((5,), dtype="int32")
    steps = keras.layers.Embedding(7, 4)(x)
    rnn = keras.layers.GRU(4, return_sequences=True, go_backwards=True)
    return keras.Model(x, rnn(steps, initial_state=steps[:, 0], mask=x > 0))


def always_training(keras):
    x = keras.Input((4,))
    y = keras.layers.BatchNormalization()(x, training=True)
    return keras.Model(x, keras.layers.BatchNormalization()(y))


def frozen_base(keras, fixed=False):
    base = keras.Sequential([keras.layers.Dense(4), keras.layers.BatchNormalization()])
    x = keras.Input((4,))
    y = fixed(base, training=False)(x) if fixed else base(x, training=False)
    return keras.Model(x, keras.layers.Dense(2)(keras.layers.Dropout(0.5)(y)))


def stacked_rnns(keras, passed=False, nested=False):
    layers, x = keras.layers, keras.Input((5,), dtype="int32")
    first = [layers.Embedding(7, 4, mask_zero=True), layers.GRU(3, return_sequences=True)]
    steps = keras.Sequential(first)(x) if nested else first[1](first[0](x))
    return keras.Model(x, layers.GRU(2)(steps, mask=x > 0) if passed else layers.GRU(2)(steps))


def masked_subclass(keras, depth):
    class Net(keras.Model):
        sample_shape = (5,)

        def __init__(self):
            super().__init__()
            self.embed = keras.layers.Embedding(7, 4, mask_zero=True)
            rnns = (keras.layers.GRU(2, return_sequences=True) for _ in range(depth))
            self.rnns = [keras.layers.Bidirectional(rnn) for rnn in rnns]

        def call(self, x):
            x = self.embed(x**2 // 1 % 7)  # the inputs are floats
            for rnn in self.rnns:
                x = rnn(x)
            return x

    model = Net()
    model(inputs_of(model))
    return model


def attended(keras, pool):
    x = keras.Input((5,), dtype="int32")
    steps = keras.layers.Embedding(7, 4, mask_zero=True)(x)
    mixed = keras.layers.MultiHeadAttention(2, 2, dropout=0.1)(steps, steps)
    return keras.Model(x, getattr(keras.layers, pool)()(keras.layers.Add()([steps, mixed])))


def two_sources(keras, order=(0, 1), names=(None, None), activations=None):
    """A sum of two branches, which differ in their inputs or else in their activations."""
    layers = keras.layers
    inputs = [keras.Input((4,), name=name) for name in ("user", "item")[: 1 if activations else 2]]
    ends = [
        layers.Activation(activations[i])(layers.Dense(3, name=names[i])(inputs[0]))
        if activations
        else layers.Dense(3, name=names[i])(inputs[i])
        for i in order
    ]
    return keras.Model(inputs[0] if activations else inputs, layers.Add()(ends))


def bytes_resized(keras):
    return keras.Sequential([keras.Input(IMAGE, dtype="uint8"), keras.layers.Resizing(3, 4)])


def scaled(keras, name=None, shape=(), metrics=()):
    """A subclassed model, with a layer whose only weight has this name."""

    class Scale(keras.layers.Layer):
        def build(self, _):
            setattr(self, name, self.add_weight(name=name, shape=shape))

        def call(self, x):
            return x * getattr(self, name)

    class Net(keras.Model):
        sample_shape = (4,)

        def __init__(self):
            super().__init__()
            self.dense, self.scale = keras.layers.Dense(4), Scale() if name else None
            self.trackers = list(metrics)

        def call(self, x):
            return self.scale(self.dense(x)) if name else self.dense(x)

    model = Net()
    model(inputs_of(model))
    return model


# Weights that are named like a metric's variables.
LIKE_METRICS = [(name, shape) for name in ("sum", "total", "residual") for shape in [(), (4,)]]


def one_layer(shape, make):
    return lambda keras: keras.Sequential([keras.Input(shape), make(keras)])


def pooled(make):
    return lambda keras: keras.Sequential(
        [keras.Input(IMAGE), make(keras), keras.layers.GlobalMaxPooling2D(), keras.layers.Dense(4)]
    )


def random_graph(keras, seed, *changes):
    """Layers of one width, so that any two of a class could be swapped.

    A change alters the code, but not what it computes: "depths" moves the layers that do
    nothing, "creation" creates the layers in another order, and "names" renames them.
    """
    layers, rng = keras.layers, np.random.default_rng(seed)
    makers = [
        lambda name: layers.Dense(4, "tanh", name=name),
        lambda name: layers.Dense(4, "tanh", name=name, trainable=False),
        lambda name: layers.Dense(4, "tanh", name=name),
        lambda name: layers.BatchNormalization(name=name),
        lambda name: layers.LayerNormalization(name=name),
        lambda name: keras.Sequential([layers.Dense(4, name=name), layers.PReLU()]),
    ]
    count = rng.integers(4, 9)
    kinds = rng.integers(len(makers), size=count)
    is_named = rng.random(count) < named_share(seed)
    shuffled = np.random.default_rng(seed).permutation(count)
    order = shuffled if "creation" in changes else range(count)
    prefix = "other" if "names" in changes else "part"
    made = {i: makers[kinds[i]](f"{prefix}{i}" if is_named[i] else None) for i in order}

    padding = np.random.default_rng([seed, "depths" in changes])
    tensors, ends = [keras.Input((4,))], []
    for i in [*range(count), rng.integers(count)]:  # the last one is shared
        sources = sorted(set(rng.integers(len(tensors), size=rng.integers(1, 3)).tolist()))
        inputs = [tensors[source] for source in sources]
        y = made[i](inputs[0] if len(inputs) == 1 else layers.Subtract()(inputs))
        for _ in range(padding.integers(3)):
            y = layers.Activation("linear")(y)
        ends = [end for end in ends if end not in sources] + [len(tensors)]
        tensors.append(y)
    return keras.Model(tensors[0], layers.Concatenate()([tensors[i] for i in [*ends, 0]]))


def named_share(seed):
    return (1, 0, 0.5)[seed % 3]


SEEDS = range(45)

# Each is saved with `save_weights`. Their outputs are the same in Keras 2 and 3.
MODELS = {
    "sequential": sequential,
    "named": lambda k: sequential(k, "abc"),
    "tapered": lambda k: sequential(k, widths=(5, 3, 2)),
    "branches": branches,
    "named branches": lambda k: branches(k, "ab"),
    "towers": lambda k: branches(k, towers=True),
    "named towers": lambda k: branches(k, "ab", towers=True),
    "slashes": lambda k: branches(k, ("x_a", "x_b") if hasattr(k, "ops") else ("x/a", "x/b")),
    "named keywords": lambda k: attention_by_keywords(k, "qkv"),
    "custom layers": custom_layers,
    "nested": nested,
    "recurrent": recurrent,
    "images": images,
    "masked": masked(lambda k, x, _: k.Dense(2)(x)),
    "masked last rnn": masked(lambda k, x, _: k.RepeatVector(2)(k.GRU(2)(x))),
    "mask passed": lambda k: stacked_rnns(k, passed=True),
    "usual epsilon": one_layer(IMAGE, lambda k: k.layers.BatchNormalization(epsilon=1e-5)),
    "harmless epsilon": one_layer(IMAGE, lambda k: k.layers.BatchNormalization(epsilon=1e-6)),
    "subclassed": subclassed,
    "float64": lambda k: sequential(k, dtype="float64"),
}
HALF_PRECISION = {
    policy: lambda k, policy=policy: sequential(k, dtype=policy)
    for policy in ("mixed_float16", "mixed_bfloat16", "float16", "bfloat16")
}
# Their outputs differ.
CHANGED = {
    "hard_sigmoid": one_layer((4,), lambda k: k.layers.Dense(4, "hard_sigmoid")),
    "hard gates": one_layer(SERIES, lambda k: k.layers.GRU(4, recurrent_activation="hard_sigmoid")),
    "default gates": one_layer((2, 3, 2), lambda k: k.layers.ConvLSTM1D(2, 2)),
    "masked sum": masked(lambda k, x, unmasked: k.Add()([x, unmasked])),
    "masked wrapper": masked(lambda k, x, _: k.TimeDistributed(k.Dense(4))(x)),
    "masked rnn": masked(lambda k, x, _: k.SimpleRNN(2, return_sequences=True)(x)),
    "masked rescaling": masked(lambda k, x, _: k.Rescaling(2)(x)),
    "explicit mask": explicit_mask,
    "masked with state": masked_with_state,
    "mask of a model": lambda k: stacked_rnns(k, nested=True),
    "attention pooled": lambda k: attended(k, "GlobalAveragePooling1D"),
    "attention flattened": lambda k: attended(k, "Flatten"),
    "masked product": masked(lambda k, x, _: k.Conv1D(2, 2)(k.Multiply()([x, x]))),
    "bicubic": pooled(lambda k: k.layers.Resizing(3, 4, "bicubic")),
    "bytes resized": bytes_resized,
    "always training": always_training,
    "crop": pooled(lambda k: k.layers.RandomCrop(3, 3)),
}
# The tests port these with changes.
PORTS = {
    "frozen base": frozen_base,
    "same shape": masked(lambda k, x, _: k.Reshape((5, 4))(x)),
    "from a state": backwards_from_a_state,
    "sigmoid gates": one_layer(
        (2, 3, 2), lambda k: k.layers.ConvLSTM1D(2, 2, recurrent_activation="sigmoid")
    ),
    "two activations": lambda k: two_sources(k, activations=("relu", "tanh")),
}
SAVED_MODELS = "nested", "recurrent", "images", "subclassed"
