"""Where a Keras 3 model gives other outputs than Keras 2 gave with the same weights."""

from __future__ import annotations

import inspect
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

import keras
from keras import layers

from tfckpt.keras.live import Weight, calls_in
from tfckpt.keras.stored import StoredWeight
from tfckpt.util import text

Warnings = Iterator[str]

_LEAST_EPSILON = 1.001e-5  # of fused_batch_norm, in TensorFlow 1.15 and 2.8 but not in 2.21
_OLD_HARD_SIGMOID = "lambda x: keras.ops.clip(0.2 * x + 0.5, 0, 1)"
_CONV_LSTMS = layers.ConvLSTM1D, layers.ConvLSTM2D, layers.ConvLSTM3D
_LOOKUPS = layers.StringLookup, layers.IntegerLookup
MERGES = (
    *(layers.Add, layers.Subtract, layers.Multiply, layers.Average),
    *(layers.Maximum, layers.Minimum, layers.Concatenate),
)
APPLY_MASK = layers.MultiHeadAttention, layers.Attention, layers.Softmax, layers.GroupNormalization
# The layers that kept a mask in Keras 2, and those that dropped it. Versions of Keras 3 differ on
# these layers, so `_changes_mask` reads each layer's `supports_masking`.
KEPT_MASK = layers.RNN, layers.Bidirectional, layers.TimeDistributed
DROPPED_MASK = layers.Normalization, layers.Rescaling, layers.Identity


def of_ported_code(every_layer: Sequence[Any], sources: Mapping[Weight, StoredWeight]) -> Warnings:
    """The differences that a stored config would settle, but that weights alone don't."""
    conv_lstms = [layer for layer in every_layer if isinstance(layer, _CONV_LSTMS)]
    if found := _names(filter(_has_sigmoid_gates, conv_lstms)):
        yield (
            f"{found}: ConvLSTM's default recurrent_activation is sigmoid in Keras 3 and was "
            "hard_sigmoid in Keras 2. If the old model had the default, pass "
            f"recurrent_activation={_OLD_HARD_SIGMOID}."
        )
    cells = {weight.layer for weight, stored in sources.items() if _may_be_tf1(weight, stored)}
    if found := _names(
        rnn for rnn in every_layer if isinstance(rnn, layers.RNN) and _cells(rnn) & cells
    ):
        yield (
            f"{found}: TensorFlow 2.1 or older saved these weights. In TensorFlow 1, the default "
            "recurrent_activation was hard_sigmoid, and it is sigmoid now. If the old model is of "
            f"that version and had the default, pass recurrent_activation={_OLD_HARD_SIGMOID}."
        )
    on_masks = list(of_masks(every_layer))
    if on_masks and (any(map(makes_mask, every_layer)) or any(map(_passes_mask, every_layer))):
        yield from on_masks


def of_masks(candidates: Sequence[Any]) -> Warnings:
    """The difference that concerns these layers if a mask reaches them."""
    if found := _names(filter(_changes_mask, candidates)):
        yield (
            f"{found}: Keras 3 passes on, merges or applies a mask differently from Keras 2 here. "
            "If a mask reaches this far, compare the outputs for padded inputs."
        )


def of_layers(every_layer: Sequence[Any]) -> Warnings:
    """The differences that lie in the layers themselves."""
    if found := _names(filter(_uses_hard_sigmoid, every_layer)):
        yield (
            f"hard_sigmoid, used in {found}, has the slope 1/6 in Keras 3 and had 0.2 in Keras 2. "
            f"For the old outputs, use {_OLD_HARD_SIGMOID} in its place."
        )
    if found := _names(filter(_has_small_epsilon, every_layer)):
        yield (
            f"{found}: older TensorFlow raised batch norm's epsilon to {_LEAST_EPSILON} for "
            "images, and Keras 3 does not. If the outputs differ, set the layer's epsilon to that."
        )
    if found := _names(layer for layer in every_layer if isinstance(layer, layers.RandomCrop)):
        yield (
            f"{found}: outside training, RandomCrop cropped and resized in Keras 2, and may pass "
            "the image on unchanged in Keras 3. Use Resizing(crop_to_aspect_ratio=True) there."
        )
    if keras.backend.backend() != "tensorflow" and (
        found := _names(filter(_resizes_differently, every_layer))
    ):
        yield f"{found}: this backend's bicubic and Lanczos resizing differ from TensorFlow's."
    if found := _names(filter(_meets_old_fault, every_layer)):
        yield f"{found}: Keras before 3.16 may pad or mask wrongly here. Upgrade Keras."
    if found := _names(filter(_rounds_pixels, every_layer)):
        yield (
            f"{found}: Keras 3 rounds an image of integers after resizing it, and Keras 2 did not. "
            "Cast the image to a float first."
        )
    calls = (call for layer in every_layer for call in calls_in(layer))
    if found := _names(call.operation for call in calls if _forces_training(call)):
        yield (
            f"{found}: Keras 2 applied training=True to these calls alone. Keras 3 may apply it to "
            "the later layers too, or override it. Check the mode of dropout and batch norm."
        )
    if found := _names(filter(_lacks_vocabulary, every_layer)):
        yield (
            f"{found}: a lookup layer's vocabulary is not among the weights, and this one is "
            "empty. Call set_vocabulary() with the old model's get_vocabulary()."
        )


def _names(found: Iterable[Any]) -> str:
    return text.quoted(dict.fromkeys(layer.name for layer in found))


def _uses_hard_sigmoid(layer: Any) -> bool:
    functions = keras.activations.hard_sigmoid, keras.ops.hard_sigmoid
    operations = layer.operations if isinstance(layer, keras.Function) else []
    return any(value is each for value in vars(layer).values() for each in functions) or any(
        type(operation).__name__ == "HardSigmoid" and not isinstance(operation, keras.Layer)
        for operation in operations
    )


def _has_sigmoid_gates(layer: Any) -> bool:
    return layer.recurrent_activation is keras.activations.sigmoid


def _cells(rnn: Any) -> set[Any]:
    return set(getattr(rnn.cell, "cells", [rnn.cell]))


def _may_be_tf1(weight: Weight, stored: StoredWeight) -> bool:
    """Whether a cell's weight is named as in TF 1: `lstm/kernel`, not `lstm/lstm_cell/kernel`."""
    cell = weight.layer
    if not isinstance(cell, layers.LSTMCell | layers.GRUCell) or not _has_sigmoid_gates(cell):
        return False
    if getattr(cell, "reset_after", False):  # a default that came with TF 2, as sigmoid did
        return False
    scopes = stored.full_name.split("/")[:-1]
    return bool(scopes) and "_cell" not in scopes[-1] and scopes[-1] != cell.name


def _has_small_epsilon(layer: Any) -> bool:
    if not isinstance(layer, layers.BatchNormalization) or layer.epsilon >= _LEAST_EPSILON:
        return False
    return getattr(layer.input_spec, "ndim", None) in (4, 5)


def makes_mask(layer: Any) -> bool:
    if isinstance(layer, layers.Embedding):
        return bool(layer.mask_zero)
    if isinstance(layer, layers.Lambda):
        return layer.mask is not None
    is_custom = type(layer).compute_mask.__module__.partition(".")[0] != "keras"
    return is_custom or isinstance(layer, layers.Masking)


def _passes_mask(model: Any) -> bool:
    """Whether a functional model calls a layer with `mask=`, `attention_mask=` or the like."""
    return any(
        name.endswith("mask") and isinstance(each, keras.KerasTensor)
        for call in calls_in(model)
        for name, value in call.arguments.kwargs.items()
        for each in keras.tree.flatten(value)
    )


def _changes_mask(layer: Any) -> bool:
    # Keras 3 gives no mask to an RNN that is called with an initial state.
    is_recurrent = isinstance(layer, layers.RNN | layers.Bidirectional)
    inputs = keras.tree.flatten(getattr(layer, "input", []))
    if is_recurrent and sum(each.dtype != "bool" for each in inputs) > 1:
        return True
    changed = DROPPED_MASK if layer.supports_masking else KEPT_MASK
    if not isinstance(layer, changed + MERGES + APPLY_MASK):
        return False
    if not getattr(layer, "return_sequences", True):
        return False
    # Only a layer of a functional model has a known output. One with no time axis has no mask.
    outputs = keras.tree.flatten(getattr(layer, "output", []))
    return not outputs or len(outputs[0].shape) > 2


def _resizes_differently(layer: Any) -> bool:
    resizes = isinstance(layer, layers.Resizing | layers.UpSampling2D)
    return resizes and layer.interpolation not in ("nearest", "bilinear")


def _meets_old_fault(layer: Any) -> bool:
    if int(keras.__version__.split(".")[1]) >= 16:
        return False
    if re.fullmatch("AveragePooling.D|Conv.DTranspose", type(layer).__name__):
        return bool(layer.padding == "same" and keras.backend.backend() == "torch")
    return makes_mask(layer)


def _forces_training(call: Any) -> bool:
    """Older Keras 3 records a layer's default among the arguments of its call."""
    parameter = inspect.signature(call.operation.call).parameters.get("training")
    is_default = parameter is not None and parameter.default is True
    return call.arguments.kwargs.get("training") is True and not is_default


def _rounds_pixels(layer: Any) -> bool:
    is_smooth = isinstance(layer, layers.Resizing) and layer.interpolation != "nearest"
    return is_smooth and "int" in getattr(getattr(layer, "input", None), "dtype", "")


def _lacks_vocabulary(layer: Any) -> bool:
    return isinstance(layer, _LOOKUPS) and not len(
        layer.get_vocabulary(include_special_tokens=False)
    )
