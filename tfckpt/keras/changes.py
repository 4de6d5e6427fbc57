"""Where a layer of Keras 3 computes something else than Keras 2's layer with the same weights."""

from __future__ import annotations

import inspect
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

import keras
import numpy as np
from keras import layers

from tfckpt.keras import resizing
from tfckpt.keras.builtin import FixedMode
from tfckpt.keras.live import Weight, calls_in, graph_of, layers_in
from tfckpt.keras.metadata import Config, Version
from tfckpt.keras.stored import StoredWeight
from tfckpt.lazy.dtypes import Array
from tfckpt.util import text

LEAST_EPSILON = 1.001e-5  # of fused_batch_norm, in TensorFlow 1.15 and 2.8 but not in 2.21
_OLD_HARD_SIGMOID = "lambda x: keras.ops.clip(0.2 * x + 0.5, 0, 1)"
_CONV_LSTMS = layers.ConvLSTM1D, layers.ConvLSTM2D, layers.ConvLSTM3D
_LOOKUPS = layers.StringLookup, layers.IntegerLookup
# These take `training` only to ignore it, or to hand it to the layers inside them.
_IGNORE_MODE = (
    *(layers.Dense, layers.EinsumDense, layers.Resizing, layers.CenterCrop, keras.Model),
    *(layers.RNN, layers.StackedRNNCells, layers.Bidirectional, layers.TimeDistributed),
)
MERGES = (
    *(layers.Add, layers.Subtract, layers.Multiply, layers.Average),
    *(layers.Maximum, layers.Minimum, layers.Concatenate),
)
# These use a mask in both versions, but give different values at masked steps.
APPLY_MASK = layers.MultiHeadAttention, layers.Attention, layers.Softmax, layers.GroupNormalization
# These passed a mask on in Keras 2, and drop it in Keras 3.
KEPT_MASK = layers.RNN, layers.Bidirectional, layers.TimeDistributed


def is_builtin(layer: Any) -> bool:
    return type(layer).__module__.partition(".")[0] == "keras"


def makes_mask(layer: Any) -> bool:
    if isinstance(layer, layers.Embedding):
        return bool(layer.mask_zero)
    if isinstance(layer, layers.Lambda):
        return layer.mask is not None
    is_custom = type(layer).compute_mask.__module__.partition(".")[0] not in ("keras", "tfckpt")
    return is_custom or isinstance(layer, layers.Masking)


def ignored_mask(layer: Any, version: Version) -> bool:
    """Whether this version of Keras 2 neither used a mask here nor passed it on, unlike Keras 3."""
    if isinstance(layer, layers.MultiHeadAttention):
        return version < (2, 10)
    if isinstance(layer, layers.ReLU):
        return version < (2, 5)
    return isinstance(layer, layers.Normalization | layers.Rescaling | layers.Identity)


def kept_mask(layer: Any, version: Version) -> bool:
    """Whether a layer with one input gave that input's mask to its output in Keras 2."""
    if isinstance(layer, KEPT_MASK):
        return bool(getattr(layer, "return_sequences", True))
    if isinstance(layer, layers.GlobalAveragePooling1D) or ignored_mask(layer, version):
        return False
    return bool(layer.supports_masking)


def count_sequences(layer: Any) -> int:
    """How many outputs come before any states: two for `Bidirectional(merge_mode=None)`."""
    return 2 if isinstance(layer, layers.Bidirectional) and layer.merge_mode is None else 1


def repeats_initial_state(layer: Any, has_initial_state: bool) -> bool:
    """Whether an RNN on JAX outputs its initial state at leading masked steps, and not zeros."""
    if isinstance(layer, layers.Bidirectional):
        layer = layer.forward_layer
    if not isinstance(layer, layers.RNN) or layer.zero_output_for_mask or layer.unroll:
        return False
    return has_initial_state or bool(layer.stateful)


def depends_on_mode(layer: Any) -> bool:
    """Whether `training` may change what a layer computes, now or once it is unfrozen."""
    return isinstance(layer, keras.Layer) and any(map(_reads_mode, layers_in(layer)))


def _reads_mode(layer: Any) -> bool:
    if "training" not in inspect.signature(layer.call).parameters:
        return False
    if not is_builtin(layer):
        return True
    rates = [getattr(layer, name, None) for name in ("rate", "dropout", "recurrent_dropout")]
    return any(rates) or not (isinstance(layer, _IGNORE_MODE) or 0 in rates)


def resizes_differently(operation: Any) -> bool:
    """Whether this is a layer or operation that resizes, and not as TensorFlow does."""
    if isinstance(operation, layers.UpSampling2D):  # whole factors leave nothing to round
        method = operation.interpolation
        return method != "nearest" and not resizing.is_exact(method, (), ())
    if isinstance(operation, layers.Resizing):
        new_size = operation.height, operation.width
    elif type(operation).__name__ == "Resize" and not isinstance(operation, keras.Layer):
        new_size = operation.size
    else:
        return False
    is_known = hasattr(operation, "input") and not operation.crop_to_aspect_ratio
    old_size = operation.input.shape[-3:-1] if is_known else (None, None)
    return not resizing.is_exact(operation.interpolation, old_size, new_size)


def find_differences(
    every_layer: Sequence[Any],
    sources: Mapping[Weight, StoredWeight],
    values: Mapping[Weight, Array],
    configs: Mapping[Any, Config],
) -> Iterator[str]:
    """Each way in which the caller's model differs from Keras 2's, with the cure.

    `every_layer` starts with the model. `configs` has the stored config of each layer for
    which a SavedModel gives one.
    """
    calls = [call for layer in every_layer for call in calls_in(layer)]
    operations = [*every_layer, *(call.operation for call in calls)]
    if found := quote_names(filter(_uses_hard_sigmoid, operations)):
        yield (
            f"{found}: hard_sigmoid has the slope 1/6 in Keras 3, and had 0.2 in Keras 2. "
            f"Use {_OLD_HARD_SIGMOID} in its place."
        )
    early_cells = {
        weight.layer for weight, stored in sources.items() if _is_named_as_in_tf1(weight, stored)
    }
    if found := quote_names(
        each for each in every_layer if _had_hard_gates(each, early_cells, configs)
    ):
        yield (
            f"{found}: recurrent_activation is sigmoid here, and its default was hard_sigmoid, for "
            "ConvLSTM and for the LSTM and GRU of TensorFlow 1. Unless the old model had sigmoid, "
            f"pass recurrent_activation={_OLD_HARD_SIGMOID}."
        )
    if found := quote_names(w.layer for w, value in values.items() if _has_tiny_epsilon(w, value)):
        yield (
            f"{found}: older TensorFlow, such as 2.8, raised batch norm's epsilon to "
            f"{LEAST_EPSILON} for images, and Keras 3 does not. Set the layer's epsilon to that."
        )
    resized = {id(call.input_tensors[0]) for call in calls if _crops_and_resizes(call.operation)}
    cured = {call.operation for call in calls if id(call.outputs[0]) in resized}
    if found := quote_names(
        c for c in every_layer if isinstance(c, layers.RandomCrop) and c not in cured
    ):
        yield (
            f"{found}: outside training, RandomCrop cropped and resized in Keras 2, and does "
            "nothing in Keras 3. Put Resizing(height, width, crop_to_aspect_ratio=True) after it."
        )
    if found := quote_names(filter(resizes_differently, operations)):
        yield f"{found}: this backend resizes in another way. Set KERAS_BACKEND=tensorflow."
    if found := quote_names(filter(_rounds_pixels, every_layer)):
        yield (
            f"{found}: Keras 3 rounds an image of integers after resizing it, and Keras 2 did not. "
            "Cast the image to a float first."
        )
    if found := quote_names(_find_leaking_modes(every_layer[0])):
        yield (
            f"{found}: Keras 2 applied training= to this call alone, and Keras 3 applies it to "
            "later dropout and batch norm too. In place of layer(x, training=False), write "
            "tfckpt.keras.builtin.FixedMode(layer, training=False)(x)."
        )
    if found := quote_names(filter(_lacks_vocabulary, every_layer)):
        yield (
            f"{found}: a vocabulary is not among the weights, and this one is empty. First call "
            "set_vocabulary() with the old vocabulary, which load_model() reads from a SavedModel."
        )


def quote_names(found: Iterable[Any]) -> str:
    return text.quoted(dict.fromkeys(layer.name for layer in found))


def _uses_hard_sigmoid(operation: Any) -> bool:
    if not isinstance(operation, keras.Layer):
        return type(operation).__name__ == "HardSigmoid"
    functions = keras.activations.hard_sigmoid, keras.ops.hard_sigmoid
    return any(value is each for value in vars(operation).values() for each in functions)


def _had_hard_gates(layer: Any, early_cells: set[Any], configs: Mapping[Any, Config]) -> bool:
    """Whether an RNN uses sigmoid where the old one used hard_sigmoid, or had it as its default."""
    if not isinstance(layer, layers.RNN):
        return False
    cells = getattr(layer.cell, "cells", [layer.cell])
    gates = [getattr(cell, "recurrent_activation", None) for cell in cells]
    if keras.activations.sigmoid not in gates:
        return False
    if stored := configs.get(layer, {}).get("recurrent_activation"):
        return bool(stored == "hard_sigmoid")
    return isinstance(layer, _CONV_LSTMS) or not early_cells.isdisjoint(cells)


def _is_named_as_in_tf1(weight: Weight, stored: StoredWeight) -> bool:
    """Whether a cell's weight is named as in TF 1: `lstm/kernel`, not `lstm/lstm_cell/kernel`."""
    cell = weight.layer
    if not isinstance(cell, layers.LSTMCell | layers.GRUCell):
        return False
    if getattr(cell, "reset_after", False):  # a default that came with TF 2, as sigmoid did
        return False
    scopes = stored.full_name.split("/")[:-1]
    return bool(scopes) and "_cell" not in scopes[-1] and scopes[-1] != cell.name


def _has_tiny_epsilon(weight: Weight, value: Array) -> bool:
    """Whether raising batch norm's epsilon would change an output by more than 1 in 10,000."""
    layer = weight.layer
    if not isinstance(layer, layers.BatchNormalization) or "moving_variance" not in weight.names:
        return False
    if layer.input_spec.ndim not in (4, 5) or layer.epsilon >= 1e-5:
        return False
    least = float(np.min(value, initial=np.inf))
    return bool(LEAST_EPSILON - layer.epsilon > 2e-4 * (least + layer.epsilon))


def _crops_and_resizes(operation: Any) -> bool:
    return isinstance(operation, layers.Resizing) and operation.crop_to_aspect_ratio


def _rounds_pixels(layer: Any) -> bool:
    is_smooth = isinstance(layer, layers.Resizing) and layer.interpolation != "nearest"
    return is_smooth and "int" in getattr(getattr(layer, "input", None), "dtype", "")


def _find_leaking_modes(model: Any) -> list[Any]:
    """Find calls such as `base(x, training=False)` that would also turn off a later Dropout."""
    leaking, last_fixed = [], None

    def run(operation: Any, training: Any) -> None:
        nonlocal last_fixed
        if training is not None:
            last_fixed = operation
        elif graph_of(operation):
            for call in calls_in(operation):
                run(call.operation, call.arguments.kwargs.get("training"))
        elif last_fixed and not isinstance(operation, FixedMode) and depends_on_mode(operation):
            leaking.append(last_fixed)

    run(model, None)
    return leaking


def _lacks_vocabulary(layer: Any) -> bool:
    return isinstance(layer, _LOOKUPS) and not len(
        layer.get_vocabulary(include_special_tokens=False)
    )
