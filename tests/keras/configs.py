"""The models that tf_keras saves whole, for `load_model`. Only `write.py` builds them.

Saving a SavedModel is slow, so a model here often has many layers side by side, each with an
output of its own name.
"""

import numpy as np
import tensorflow as tf
import tf_keras as keras
from tf_keras import layers

IMAGE, SERIES, VOLUME = (6, 7, 4), (5, 4), (3, 4, 3, 2)


def side_by_side(shape, functions, dtype="float32"):
    x = keras.Input(shape, dtype=dtype)
    return keras.Model(x, {f"{i} {type(f).__name__}": f(x) for i, f in enumerate(functions)})


def series_layers():
    twice = [layers.Add(), layers.Subtract(), layers.Multiply(), layers.Average(), layers.Maximum()]
    twice += [layers.Minimum(), layers.Concatenate(1), layers.Dot(2), layers.Dot((1, 1), True)]
    twice += [layers.Attention(use_scale=True), layers.AdditiveAttention(dropout=0.1)]
    names = (
        "elu exponential gelu linear mish relu selu sigmoid softmax softplus softsign swish tanh"
    )
    functions = tf.nn.leaky_relu, tf.nn.relu6, tf.nn.softmax, tf.nn.log_softmax, layers.PReLU()
    heads = layers.MultiHeadAttention(2, 3, 2, output_shape=5)
    return side_by_side(SERIES, [
        *(lambda x, merge=merge: merge([x, layers.Dense(4)(x)]) for merge in twice),
        *(layers.Activation(name) for name in names.split()),
        *(layers.Dense(3, function) for function in functions),
        lambda x: heads(x, x * 2, key=x + 1, use_causal_mask=True, return_attention_scores=True),
        lambda x: layers.Attention(score_mode="concat")([x, x], use_causal_mask=True),
        layers.ELU(0.5), layers.LeakyReLU(0.1), layers.ReLU(1, 0.1, 0.2), layers.Softmax(1),
        layers.Identity(), layers.ActivityRegularization(0.1), layers.Flatten(),
        layers.EinsumDense("abc,cd->abd", (5, 3), bias_axes="d"),
        layers.Conv1D(3, 2, padding="causal", dilation_rate=2), layers.Conv1D(4, 2, groups=2),
        layers.Conv1DTranspose(3, 3, 2), layers.DepthwiseConv1D(2, depth_multiplier=2),
        layers.SeparableConv1D(3, 2, 2, "same"),
        layers.MaxPooling1D(2, padding="same"), layers.AveragePooling1D(3, 2, "same"),
        layers.GlobalMaxPooling1D(), layers.GlobalAveragePooling1D(keepdims=True),
        layers.Cropping1D((1, 2)), layers.UpSampling1D(2), layers.ZeroPadding1D((1, 2)),
        layers.Permute((2, 1)), layers.Reshape((-1, 2)),
        lambda x: layers.RepeatVector(2)(x[:, 0]),
        layers.BatchNormalization(1, scale=False), layers.LayerNormalization([1, 2]),
        layers.GroupNormalization(2), layers.UnitNormalization(),
        layers.SpectralNormalization(layers.Dense(3)),
        layers.Normalization(), layers.Normalization(mean=[1, 2, 3, 4], variance=[4, 3, 2, 1]),
        layers.Normalization(None, mean=1, variance=2, invert=True),
        layers.Dropout(0.5, (None, 1, 4), seed=1), layers.AlphaDropout(0.5),
        layers.GaussianDropout(0.5), layers.GaussianNoise(1), layers.SpatialDropout1D(0.5),
        layers.Discretization([-0.5, 0.5]), adapted(layers.Discretization(num_bins=3)),
        layers.TimeDistributed(layers.Dense(2)),
    ])  # fmt: skip


def adapted(layer, dtype="float32"):
    layer.adapt(np.random.default_rng(0).normal(size=(50, *SERIES)).astype(dtype))
    return layer


def image_layers():
    first = {"data_format": "channels_first"}
    return side_by_side(IMAGE, [
        layers.Conv2D(3, 3, 2, "same"), layers.Conv2D(3, 2, dilation_rate=2, padding="same"),
        layers.Conv2DTranspose(3, 3, 2, "same"), layers.Conv2DTranspose(3, 4, 2, "same"),
        layers.Conv2DTranspose(3, 2, 3), layers.Conv2DTranspose(3, 3, 2, output_padding=1),
        layers.Conv2DTranspose(3, 3, 2, "same", output_padding=1),
        layers.Conv2DTranspose(3, 3, 2, "same", output_padding=0),
        layers.Conv2DTranspose(3, 3, dilation_rate=2, padding="same"),
        layers.DepthwiseConv2D(3, 2, "same"), layers.SeparableConv2D(3, 2, depth_multiplier=2),
        layers.MaxPooling2D(3, 2, "same"), layers.AveragePooling2D(2),
        layers.AveragePooling2D(3, 1, "same"), layers.AveragePooling2D(3, 2, "same"),
        layers.GlobalMaxPooling2D(), layers.GlobalAveragePooling2D(**first),
        layers.Flatten(**first),
        layers.Cropping2D(((1, 0), (2, 1))), layers.ZeroPadding2D(((1, 0), (2, 1)), **first),
        layers.UpSampling2D((2, 3)), layers.UpSampling2D(interpolation="bilinear"),
        layers.BatchNormalization(), layers.SpatialDropout2D(0.5),
        layers.Rescaling(2, 1), layers.Rescaling([1.0, 2, 3, 4]),
        layers.Resizing(4, 5), layers.Resizing(9, 10), layers.Resizing(4, 9, "nearest"),
        layers.Resizing(3, 5, crop_to_aspect_ratio=True),
        layers.CenterCrop(3, 4), layers.CenterCrop(8, 8),
        layers.RandomBrightness(0.5), layers.RandomContrast(0.5), layers.RandomFlip(),
        layers.RandomRotation(0.5), layers.RandomTranslation(0.5, 0.5), layers.RandomZoom(0.5),
    ])  # fmt: skip


def volume_layers():
    return side_by_side(VOLUME, [
        layers.Conv3D(2, 2), layers.Conv3DTranspose(2, 2, 2), layers.SpatialDropout3D(0.5),
        layers.MaxPooling3D(padding="same"), layers.AveragePooling3D(padding="same"),
        layers.GlobalMaxPooling3D(), layers.GlobalAveragePooling3D(),
        layers.Cropping3D(1), layers.UpSampling3D(), layers.ZeroPadding3D(),
        layers.TimeDistributed(keras.Sequential([layers.Conv2D(2, 2), layers.Flatten()])),
    ])  # fmt: skip


def recurrent_layers():
    def decoded(x):
        _, *state = layers.LSTM(3, return_state=True)(x)
        return layers.LSTM(3, return_sequences=True)(x, initial_state=state)

    def both_ways(x):
        state = [layers.Dense(3)(x[:, i]) for i in (0, 1)]
        return layers.Bidirectional(layers.GRU(3, return_state=True))(x, initial_state=state)

    backward = layers.SimpleRNN(2, return_sequences=True, go_backwards=True)
    return side_by_side(SERIES, [
        decoded, both_ways,
        layers.GRU(3, reset_after=False, implementation=1, go_backwards=True, unroll=True),
        layers.RNN([layers.LSTMCell(3), layers.GRUCell(2), layers.SimpleRNNCell(2)]),
        layers.Bidirectional(layers.SimpleRNN(3, return_sequences=True), None, None, backward),
    ])  # fmt: skip


def hard_sigmoids():
    gates = layers.Bidirectional(layers.LSTM(2, recurrent_activation="hard_sigmoid"))
    return side_by_side(VOLUME, [
        layers.Activation("hard_sigmoid"), layers.ConvLSTM2D(2, 2),
        lambda x: layers.ConvLSTM1D(2, 2, return_sequences=True)(x[:, 0]),
        lambda x: layers.ConvLSTM3D(2, 2)(x[..., None]), lambda x: gates(x[:, 0, 0]),
    ])  # fmt: skip


def integer_layers():
    return side_by_side((5,), dtype="int32", functions=[
        layers.Embedding(7, 3, input_length=5), layers.Rescaling(0.5), layers.Flatten(),
        *(layers.CategoryEncoding(7, mode) for mode in ("multi_hot", "count")),
        lambda x: layers.CategoryEncoding(7, "one_hot")(x[:, :1]),
        lambda x: tf.cast(x // 2 + x % 3, "float32"), lambda x: x / 2,
    ])  # fmt: skip


def operators():
    math, nn, row = tf.math, tf.nn, np.array([1, 2, 3, 4], "float32")
    unary = [tf.abs, tf.square, tf.exp, math.expm1, tf.sin, tf.cos, tf.tan, tf.tanh, math.erf]
    unary += [tf.sign, tf.floor, math.ceil, tf.round, tf.sigmoid, tf.identity, tf.stop_gradient]
    unary += [nn.relu, nn.relu6, nn.elu, nn.selu, nn.silu, nn.softplus, nn.softsign, nn.gelu]
    unary += [nn.softmax, nn.log_softmax, nn.leaky_relu, tf.zeros_like, tf.ones_like, tf.negative]
    of_positive = tf.sqrt, math.rsqrt, math.log, math.log1p, math.reciprocal
    binary = [tf.add, tf.subtract, tf.multiply, tf.divide, tf.maximum, tf.minimum, tf.less]
    binary += [math.squared_difference, math.divide_no_nan, tf.greater_equal, tf.not_equal]
    reductions = tf.reduce_sum, tf.reduce_mean, tf.reduce_prod, tf.reduce_max, tf.reduce_min
    reductions += math.reduce_std, math.reduce_variance, tf.reduce_logsumexp
    backend, activations = keras.backend, keras.activations
    return side_by_side(IMAGE, [
        *unary, *(lambda x, f=f: f(x * x + 1) for f in of_positive),
        *(lambda x, f=f: f(x, row) for f in binary),
        *(lambda x, f=f: f(x, [1, -1], keepdims=True) for f in reductions),
        lambda x: layers.Add(name="add")([1 - x, -x]) / (2 + x**2) + 3 / (1 + abs(x)),
        lambda x: x // 0.5 + x % 0.7, lambda x: tf.add_n([x, x, x * x]),
        lambda x: tf.reduce_any((x > 0) & ~(x >= 1) | tf.equal(x, 0), 1), tf.reduce_sum,
        lambda x: tf.reduce_mean(tf.cast(x * 5, tf.int32), 1), lambda x: tf.argmin(x, 1),
        lambda x: tf.slice(x, [0, 1, 0, 0], [-1, 2, -1, 3]), lambda x: tf.reverse(x, [1, 3]),
        lambda x: tf.clip_by_value(x, x[:, :1], 0.5), math.log_sigmoid, tf.sinh, tf.cosh,
        lambda x: tf.where(x <= 0, x, 0.5), lambda x: tf.argmax(x, -1),
        lambda x: x @ np.ones((4, 2), "float32"), lambda x: tf.matmul(x, x, transpose_b=True),
        lambda x: tf.clip_by_value(x, -0.5, 0.5), lambda x: math.l2_normalize(x, -1),
        lambda x: nn.bias_add(x, row), lambda x: nn.softmax(x, 1), lambda x: nn.gelu(x, True),
        lambda x: nn.leaky_relu(x, 0.3), lambda x: tf.cast(x * 3, tf.int32),
        lambda x: x[:, 1], lambda x: x[..., 1:3, None, ::2], lambda x: x[0],
        lambda x: x[:, ::-1, -1], lambda x: x[:, -1:0:-2],
        lambda x: tf.concat([x, x * 2], -1), lambda x: tf.stack([x, -x], axis=2),
        lambda x: tf.split(x, 2, -1), lambda x: tf.split(x, [2, -1, 1], axis=2),
        lambda x: tf.unstack(x, axis=3), lambda x: tf.gather(x, [2, 0], axis=1),
        lambda x: tf.transpose(x, [0, 3, 1, 2]), lambda x: tf.tile(x, [1, 2, 1, 1]),
        lambda x: tf.squeeze(tf.expand_dims(x, 1), [1]), lambda x: nn.depth_to_space(x, 2),
        lambda x: tf.pad(x, [[0, 0], [1, 2], [0, 1], [0, 0]], constant_values=2),
        lambda x: tf.pad(x, [[0, 0], [1, 2], [0, 1], [0, 0]], "REFLECT"),
        lambda x: tf.image.resize(x, (9, 5)), lambda x: tf.image.resize(x, (12, 14), "nearest"),
        lambda x: tf.reshape(x, (-1, 42, 4)), lambda x: tf.reshape(x, [tf.shape(x)[0], -1, 2]),
        lambda x: tf.reshape(x, tf.stack([tf.shape(x)[0], tf.shape(x)[1] * tf.shape(x)[2], 4])),
        lambda x: x / tf.sqrt(tf.cast(tf.shape(x)[-1], "float32")),
        lambda x: backend.mean(backend.square(x), axis=1), lambda x: backend.sum(x, -1),
        lambda x: backend.concatenate([x, backend.clip(x, 0, 1)]),
        activations.relu, activations.sigmoid, activations.softmax, activations.tanh,
        activations.swish, activations.hard_sigmoid, lambda x: activations.relu(x, 0.1, 1),
    ])  # fmt: skip


def masks():
    x = keras.Input((5,), dtype="int32")
    masked, plain = layers.Embedding(7, 4, mask_zero=True)(x), layers.Embedding(7, 4)(x)
    other = layers.Embedding(7, 4, mask_zero=True)(x % 3)
    sequence = layers.SimpleRNN(4, return_sequences=True)(masked)
    steps = {
        "rnn": layers.LayerNormalization()(layers.Dense(4)(sequence)),
        "both ways": layers.Bidirectional(layers.GRU(2, return_sequences=True))(masked),
        "given": layers.SimpleRNN(4, return_sequences=True)(plain, mask=x > 2),
        "with state": layers.LSTM(4, return_sequences=True)(masked, [plain[:, 0], plain[:, 1]]),
        "state first": layers.GRU(4, return_sequences=True)(other, plain[:, 0]),
        "state last": layers.GRU(4, return_sequences=True, go_backwards=True)(masked, plain[:, 0]),
        "wrapper": layers.TimeDistributed(layers.Dense(4))(masked),
        "batch norm": layers.BatchNormalization()(sequence),
        "masking": layers.Masking()(plain * tf.cast(x > 1, "float32")[..., None]),
        "rescaling": layers.Rescaling(2)(masked),
        "identity": layers.Identity()(masked),
        "convolution": layers.Conv1D(4, 1)(masked),
        "operator": masked * 2 + masked,
        "same shape": layers.Reshape((5, 4))(masked),
        "whole slice": masked[:, :],
        "same dtype": tf.cast(masked, "float32"),
        "sum": layers.Add()([masked, plain]),
        "product": layers.Multiply()([masked, other]),
        "maximum": layers.Maximum()([sequence, other]),
        "wider": layers.Concatenate()([masked, plain, other]),
        "longer": layers.Concatenate(1)([masked, other]),
    }
    means = {name: layers.GlobalAveragePooling1D()(each) for name, each in steps.items()}
    return keras.Model(x, {"steps": steps, "means": means})


def stacked_rnns():
    first = layers.Bidirectional(layers.LSTM(3, return_sequences=True))
    embedding = layers.Embedding(7, 4, mask_zero=True, input_length=5)
    return keras.Sequential([embedding, first, layers.Dropout(0.5), layers.GRU(3), layers.Dense(2)])


def nested_masks():
    """Masks that enter and leave nested models and TimeDistributed."""
    x = keras.Input((5,), dtype="int32")
    embed = layers.Embedding(7, 4, mask_zero=True)
    encoder = keras.Sequential([embed, layers.GRU(3, return_sequences=True), layers.Dense(3)])
    stack = keras.Sequential([layers.SimpleRNN(3, return_sequences=True), layers.SimpleRNN(2)])
    letters = layers.TimeDistributed(layers.Embedding(7, 2, mask_zero=True))(
        tf.stack([x, x % 2, x // 3], -1)
    )
    words = layers.TimeDistributed(layers.SimpleRNN(2))(letters)
    mean = layers.GlobalAveragePooling1D()
    return keras.Model(x, [mean(encoder(x)), mean(encoder(x % 3)), stack(embed(x)), mean(words)])


def mask_out_of_a_wrapped_model():
    inner = keras.Sequential([layers.Embedding(7, 2, mask_zero=True)])
    x = keras.Input((5,), dtype="int32")
    return keras.Model(x, layers.TimeDistributed(inner)(x[..., None]))


def masked_attention():
    x = keras.Input((5,), dtype="int32")
    plain = layers.Embedding(7, 4)(x)
    steps = layers.Add()([layers.Embedding(7, 4, mask_zero=True)(x), plain])
    gaps = layers.Embedding(7, 4, mask_zero=True)(x % 3)  # the first step is masked
    causal = {"use_causal_mask": True, "return_attention_scores": True}
    attended = [
        layers.MultiHeadAttention(2, 2)(steps, steps),
        layers.MultiHeadAttention(2, 2, dropout=0.1)(steps, gaps, key=plain),
        layers.Attention()([steps, steps]),
    ]
    return keras.Model(x, [
        attended, [layers.GlobalAveragePooling1D()(each) for each in attended],
        layers.MultiHeadAttention(2, 2)(plain, gaps, **causal),
        layers.AdditiveAttention()([steps, gaps], **causal),
        layers.MultiHeadAttention(2, 2)(plain, plain, attention_mask=(x > 4)[:, None, None]),
        layers.Softmax()(plain[..., 0], mask=x > 4),
    ])  # fmt: skip


def corrected_layers():
    """Layers whose class in Keras 3 gives other outputs, or takes other inputs."""
    return side_by_side((160, 6, 2), [
        layers.RandomCrop(4, 5), layers.Resizing(200, 4, "nearest"),
        lambda x: tf.image.resize(x, (200, 9), "nearest"),
        lambda x: layers.UnitNormalization()(x * 1e-7),
        lambda x: layers.Dot(-1, normalize=True)([x[:, 0] * 1e-7, x[:, 1]]),
        lambda x: layers.Concatenate()([x]), lambda x: layers.Add()([x]),
        lambda x: layers.Attention(causal=True)([x[:, 0], x[:, 1]]),
    ])  # fmt: skip


def transfer_learning(rate):
    base = keras.Sequential([layers.Dense(64), layers.BatchNormalization()], name="base")
    x = keras.Input((4,))
    return keras.Model(x, layers.Dropout(rate)(base(x, training=False)))


def own_activations():
    """Each function has the name of one of Keras's, and only `swish` computes the same.

    The last two layers are Keras's own.
    """

    def softmax(x):
        return tf.nn.softmax(x, axis=1)

    def leaky_relu(x):
        return tf.nn.leaky_relu(x, 0.1)

    def hard_sigmoid(x):
        return tf.clip_by_value(x / 6 + 0.5, 0, 1)

    def swish(x):
        return x * tf.sigmoid(x)

    class Conv1D(layers.Conv1D):
        def call(self, inputs):
            return super().call(tf.pad(inputs, [[0, 0], [1, 0], [0, 0]]))

    return side_by_side(SERIES, [
        layers.Dense(2, softmax), layers.TimeDistributed(layers.Activation(leaky_relu)),
        layers.GRU(2, recurrent_activation=hard_sigmoid), layers.Dense(2, swish), Conv1D(2, 2),
        layers.Dense(2, "softmax"), layers.Conv1D(2, 2),
    ])  # fmt: skip


def own_activation_in_training():
    def tanh(x):
        return 2 * tf.tanh(x)

    inputs, base = keras.Input([3]), keras.Sequential([layers.Dense(2, tanh)])
    return keras.Model(inputs, base(inputs, training=True))


def repeated_activations():
    """Each function has only ops that Keras's layer has with the activation of that name."""

    def tanh(x):
        return tf.tanh(tf.tanh(x))

    def swish(x):
        return tf.nn.silu(tf.nn.silu(x))

    def sigmoid(x):
        return 2 * tf.sigmoid(x)

    return side_by_side(SERIES, [
        layers.Dense(2, tanh), layers.Dense(2, swish), layers.SimpleRNN(2, tanh),
        layers.SimpleRNN(2, sigmoid),
    ])  # fmt: skip


def used_twice():
    """Rescaling has no function of its own in the trace, and a Cast precedes the last call."""
    leaky, dense, scale = layers.LeakyReLU(0.1), layers.Dense(4), layers.Rescaling(2)
    last = layers.Dense(2, kernel_regularizer="l2", activity_regularizer="l1", dtype="float64")
    inner = keras.Sequential([dense, leaky, dense, dense, leaky])
    return keras.Sequential([keras.Input((4,)), scale, inner, scale, last])


def stateful():
    both_ways = layers.Bidirectional(layers.SimpleRNN(2, return_sequences=True, stateful=True))
    cells = layers.RNN([layers.LSTMCell(2), layers.SimpleRNNCell(2)], stateful=True)
    model = keras.Sequential([keras.Input((3, 2), batch_size=2), both_ways, cells])
    model(np.ones((2, 3, 2), "float32"))
    return model


def normalization_first():
    normalize = layers.Normalization()
    normalize.adapt(np.random.default_rng(0).normal(5, 2, (9, 2)))
    return keras.Sequential([normalize, layers.Dense(2)])


def structure():
    """Inputs and outputs in dicts, lists and tuples, and models that are shared and nested."""
    shared = layers.Dense(4, "tanh", name="block/dense")
    a, b = keras.Input((4,)), keras.Input((4,))
    inner = keras.Model([a, b], {"y": shared(a), "x": layers.Dense(4)(b)}, name="inner")
    unbuilt = keras.Sequential([layers.Dense(4), layers.BatchNormalization()], name="frozen")
    inputs = {"right": keras.Input((4,), name="right"), "left": keras.Input((4,), name="left")}
    first = inner([inputs["left"], unbuilt(inputs["right"], training=False)])
    second = inner([shared(first["x"]), unbuilt(first["y"])])
    unbuilt.trainable = False
    head = layers.Dense(2, name="head", trainable=False)
    return keras.Model(
        inputs, {"b": [second["x"], head(second["y"])], "a": (first["y"], first["x"])}
    )


def for_training():
    dense = layers.Dense(
        3,
        kernel_initializer=keras.initializers.TruncatedNormal(0, 0.5, seed=3),
        bias_initializer=lambda shape, dtype: tf.ones(shape, dtype),
        kernel_regularizer=keras.regularizers.L1L2(0.1, 0.2),
        bias_regularizer="l2",
        activity_regularizer="l1",
        kernel_constraint=keras.constraints.MaxNorm(0.5),
        bias_constraint="non_neg",
        name="dense",
    )
    model = keras.Sequential([dense, layers.BatchNormalization(), layers.Dense(2)], name="net")
    model.build((None, 4))
    return model


def added_loss():
    x = keras.Input((4,))
    model = keras.Model(x, layers.Dense(2)(x))
    model.add_loss(tf.reduce_mean(layers.Dense(1, name="critic")(x)))
    return model


@keras.saving.register_keras_serializable("mine")
class Scale(layers.Layer):
    def __init__(self, power, **options):
        super().__init__(**options)
        self.power, self.dense = power, layers.Dense(4)

    def build(self, shape):
        self.factor = self.add_weight(name="factor", shape=shape[-1:])

    def call(self, x):
        return self.dense(x) * self.factor**self.power

    def get_config(self):
        return super().get_config() | {"power": self.power}


class Normalization(layers.Layer):
    """It has the name of a built-in class."""

    def call(self, x):
        return x / 2


def custom():
    def cube(x):
        return x**3

    x = keras.Input((4,))
    y = layers.Lambda(lambda x, by: x + by, arguments={"by": 2}, name="shift")(x)
    y = layers.Dense(4, cube, name="cubed")(Scale(2, name="scale")(y) / 8)
    return keras.Model(x, tf.math.cumsum(Normalization(name="half")(y), axis=1))


def single(layer, shape=SERIES, **options):
    return lambda: keras.Sequential([keras.Input(shape, **options), layer()])


def open_sizes():
    x = keras.Input((None, 4))
    return keras.Model(x, x[:, : tf.shape(x)[1]] / 2)


def application(name):
    build = getattr(keras.applications, name)
    return build(input_shape=(32, 32, 3), weights=None, classes=3, classifier_activation=None)


APPLICATIONS = "MobileNetV3Small", "EfficientNetB0", "ResNet50"
# These need the trace of each layer, which takes long to save.
FULLY_TRACED = used_twice, stateful

MODELS = {
    **{
        build.__name__: build
        for build in (
            *(series_layers, image_layers, volume_layers, recurrent_layers, integer_layers),
            *(hard_sigmoids, operators, masks, stacked_rnns, nested_masks, masked_attention),
            *(structure, for_training, added_loss, custom, open_sizes, corrected_layers),
            *(
                mask_out_of_a_wrapped_model,
                own_activations,
                own_activation_in_training,
                repeated_activations,
                normalization_first,
            ),
        )
    },
    "transfer": lambda: transfer_learning(0.5),
    "transfer without dropout": lambda: transfer_learning(0),
    "area": single(lambda: layers.Resizing(3, 3, "area"), IMAGE),
    "bicubic upsampling": single(lambda: layers.UpSampling2D(interpolation="bicubic"), IMAGE),
    "wrapped crop": single(lambda: layers.TimeDistributed(layers.RandomCrop(2, 2)), VOLUME),
    "time_major": single(lambda: layers.SimpleRNN(2, time_major=True)),
    "two_axes": single(lambda: layers.BatchNormalization([1, 2])),
    "local": single(lambda: layers.LocallyConnected1D(2, 2)),
    "vocabulary": single(lambda: adapted(layers.IntegerLookup(), "int64"), dtype="int64"),
}
