"""The classes and functions that both versions of Keras have, and how their arguments differ.

Only a name that is listed here is looked up in Keras 3. Any other name is of the old program's own
code, even if Keras 3 has since taken that name, as it has `RMSNormalization`.

Importing this module lets Keras load a .keras file that uses `keras2_hard_sigmoid` or `FixedMode`.
"""

from __future__ import annotations

import inspect
import re
from typing import Any

import keras

from tfckpt.keras.metadata import Config, Unsupported

_CLASSES = {
    "layers": r"""
        Activation | ActivityRegularization | (Leaky|P)?ReLU | ELU | Softmax | Identity | Masking
        | (Einsum)?Dense | Embedding | (Additive|MultiHead)?Attention
        | Conv[123]D(Transpose)? | (Depthwise|Separable)Conv[12]D
        | (Global)?(Average|Max)Pooling[123]D
        | Add | Subtract | Multiply | Average | Maximum | Minimum | Concatenate | Dot
        | (Batch|Group|Layer|Spectral|Unit)?Normalization
        | (Alpha|Gaussian)?Dropout | SpatialDropout[123]D | GaussianNoise
        | Flatten | Permute | RepeatVector | Reshape | (Cropping|UpSampling|ZeroPadding)[123]D
        | (SimpleRNN|GRU|LSTM)(Cell)? | RNN | StackedRNNCells | ConvLSTM[123]D
        | Bidirectional | TimeDistributed
        | Rescaling | Resizing | CenterCrop
        | Random(Brightness|Contrast|Crop|Flip|Rotation|Translation|Zoom)
        | CategoryEncoding | Discretization | Hashing | HashedCrossing
        | (Integer|String)Lookup | TextVectorization
    """,
    "initializers": r"""
        Zeros | Ones | Constant | Identity | Orthogonal | Random(Normal|Uniform) | TruncatedNormal
        | VarianceScaling | (Glorot|He|Lecun)(Normal|Uniform)
    """,
    "regularizers": "L1 | L2 | L1L2 | OrthogonalRegularizer",
    "constraints": "MaxNorm | MinMaxNorm | NonNeg | UnitNorm",
}
_ACTIVATIONS = {
    *("linear", "relu", "relu6", "leaky_relu", "elu", "selu", "gelu", "silu", "swish", "mish"),
    *("sigmoid", "tanh", "softplus", "softsign", "exponential", "softmax", "log_softmax"),
}
# Keras 3 takes these through **kwargs.
_OF_ANY_LAYER = {"name", "dtype", "activity_regularizer", "autocast", "zero_output_for_mask"}

# Where a class of Keras 3 lacks one of these arguments, its value changes no result.
_IRRELEVANT = {
    *("batch_input_shape", "input_length", "query_shape", "key_shape", "value_shape"),
    *("implementation", "enable_caching_device", "fused", "unroll", "rng_type", "dynamic"),
    *("trainable", "has_input_vocabulary", "vocabulary_size"),
    "causal",  # it becomes an argument of each call
    *("robust_masking", "softmax_robust_masking"),
    # Subclasses inherited these, and never read them.
    *("kernel_initializer", "kernel_regularizer", "kernel_constraint", "score_mode"),
}
# These arguments change no result at these values. Nor does any argument that is None or False.
_DEFAULTS = {"groups": 1, "renorm_momentum": 0.99}


def keras2_hard_sigmoid(x: Any) -> Any:
    """Keras 3's hard_sigmoid has the slope 1/6."""
    return keras.ops.clip(0.2 * x + 0.5, 0.0, 1.0)


class FixedMode(keras.Layer):  # type: ignore[misc]
    """Calls a layer with a fixed `training`, and leaves the later layers in the model's own mode.

    Keras 3 keeps the last `training` that any call was given for all the calls that follow.
    """

    def __init__(self, layer: Any, training: bool, **options: Any) -> None:
        super().__init__(**options | {"autocast": False})
        self.layer, self.fixed_training = layer, training
        self.restore = keras.layers.Identity(name="restore")
        self.supports_masking = self.built = True

    @property
    def trainable(self) -> bool:
        return bool(self.layer.trainable)

    @trainable.setter
    def trainable(self, value: bool) -> None:
        self.layer.trainable = value

    def call(self, inputs: Any, training: bool | None = None, **options: Any) -> Any:
        outputs = self.layer(inputs, training=self.fixed_training, **options)
        self.restore(keras.ops.zeros(()), training=training)
        return outputs

    def compute_output_spec(self, inputs: Any, training: bool | None = None, **options: Any) -> Any:
        return self.layer(inputs, **options)

    def compute_mask(self, inputs: Any, mask: Any) -> None:
        """The inner layer has already attached any mask to its outputs."""

    def get_config(self) -> Config:
        layer = keras.saving.serialize_keras_object(self.layer)
        return {**super().get_config(), "layer": layer, "training": self.fixed_training}

    @classmethod
    def from_config(cls, config: Config) -> FixedMode:
        return cls(**config | {"layer": keras.saving.deserialize_keras_object(config["layer"])})


keras.saving.register_keras_serializable("tfckpt")(keras2_hard_sigmoid)
keras.saving.register_keras_serializable("tfckpt")(FixedMode)


def find_class(kind: str, entry: Config) -> Any:
    """The class in `keras.<kind>` that an entry describes, or None."""
    name, config = entry["class_name"], entry["config"]
    if not re.fullmatch(_CLASSES[kind], name, re.VERBOSE):
        return None
    found = getattr(getattr(keras, kind), name)
    # A built-in layer records its arguments. If the config has none of them, the entry is of the
    # program's own class.
    own = _parameters(found) - _parameters(keras.Layer) if kind == "layers" else set()
    return None if own and own.isdisjoint([*config, *_rename_arguments(name, config)]) else found


def find_activation(name: str) -> Any:
    name = name.removesuffix("_v2")  # as in tf.nn.softmax's own name
    if name == "hard_sigmoid":
        return keras2_hard_sigmoid
    return getattr(keras.activations, name) if name in _ACTIVATIONS else None


def arguments(cls: Any, config: Config) -> Config:
    """A layer's config as the arguments of Keras 3's class."""
    known = _parameters(cls) | _OF_ANY_LAYER
    config = _rename_arguments(cls.__name__, config)
    lacking = [
        f"{name}={value!r}"
        for name, value in config.items()
        if name not in known | _IRRELEVANT
        if value is not None and value is not False and value != _DEFAULTS.get(name)
    ]
    if lacking:
        raise Unsupported(f"has {', '.join(lacking)}, which Keras 3's class doesn't take")
    return {name: value for name, value in config.items() if name in known}


def _rename_arguments(class_name: str, config: Config) -> Config:
    config = dict(config)
    if class_name == "LeakyReLU" and "alpha" in config:
        config["negative_slope"] = config.pop("alpha")
    if class_name == "BatchNormalization" and isinstance(config.get("axis"), list | tuple):
        if len(config["axis"]) != 1:
            raise Unsupported("has several axes, and Keras 3's class takes one")
        [config["axis"]] = config["axis"]
    return config


def _parameters(cls: Any) -> set[str]:
    return set(inspect.signature(cls.__init__).parameters) - {"self", "args", "kwargs"}
