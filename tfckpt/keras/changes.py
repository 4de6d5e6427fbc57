"""Where a Keras 3 model gives other outputs than Keras 2 gave with the same weights."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import keras
from keras import layers

from tfckpt.util import text

_OLD_HARD_SIGMOID = "lambda x: keras.ops.clip(0.2 * x + 0.5, 0, 1)"
_CONV_LSTMS = layers.ConvLSTM1D, layers.ConvLSTM2D, layers.ConvLSTM3D
_LOOKUPS = layers.StringLookup, layers.IntegerLookup
_MERGES = (
    *(layers.Add, layers.Subtract, layers.Multiply, layers.Average),
    *(layers.Maximum, layers.Minimum, layers.Concatenate),
)
_ATTENTIONS = layers.MultiHeadAttention, layers.Attention, layers.Softmax
# The layers that kept a mask in Keras 2, and those that dropped it. Versions of Keras 3 differ on
# these layers, so `_changes_mask` reads each layer's `supports_masking`.
_KEPT_MASK = layers.RNN, layers.Bidirectional, layers.TimeDistributed
_DROPPED_MASK = layers.Normalization, layers.Rescaling, layers.Identity


def differences(every_layer: Sequence[Any]) -> Iterator[str]:
    """A warning for each kind of difference that concerns these layers."""
    conv_lstms = [layer for layer in every_layer if isinstance(layer, _CONV_LSTMS)]
    if found := _names(filter(_uses_hard_sigmoid, every_layer)):
        yield (
            f"hard_sigmoid, used in {found}, has the slope 1/6 in Keras 3 and had 0.2 in Keras 2. "
            f"For the old outputs, use {_OLD_HARD_SIGMOID} in its place."
        )
    sigmoid = keras.activations.sigmoid
    if found := _names(layer for layer in conv_lstms if layer.recurrent_activation is sigmoid):
        yield (
            f"{found}: ConvLSTM's default recurrent_activation is sigmoid in Keras 3 and was "
            "hard_sigmoid in Keras 2. If the old model had the default, pass "
            f"recurrent_activation={_OLD_HARD_SIGMOID}."
        )
    if any(map(_makes_mask, every_layer)) and (found := _names(filter(_changes_mask, every_layer))):
        yield (
            f"{found}: Keras 3 passes on, merges or applies a mask differently from Keras 2 here. "
            "If a mask reaches this far, compare the outputs for padded inputs."
        )
    if found := _names(layer for layer in every_layer if isinstance(layer, layers.RandomCrop)):
        yield (
            f"{found}: outside training, RandomCrop cropped and resized in Keras 2, and may pass "
            "the image on unchanged in Keras 3. Use Resizing(crop_to_aspect_ratio=True) there."
        )
    if keras.backend.backend() != "tensorflow" and (
        found := _names(filter(_is_cubic, every_layer))
    ):
        yield f"{found}: this backend's bicubic interpolation differs from TensorFlow's."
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


def _makes_mask(layer: Any) -> bool:
    return isinstance(layer, layers.Masking) or (
        isinstance(layer, layers.Embedding) and layer.mask_zero
    )


def _changes_mask(layer: Any) -> bool:
    changed = _DROPPED_MASK if layer.supports_masking else _KEPT_MASK
    if not isinstance(layer, changed + _MERGES + _ATTENTIONS):
        return False
    if not getattr(layer, "return_sequences", True):
        return False
    # Only a layer of a functional model has a known output. One with no time axis has no mask.
    outputs = keras.tree.flatten(getattr(layer, "output", []))
    return not outputs or len(outputs[0].shape) > 2


def _is_cubic(layer: Any) -> bool:
    resizes = isinstance(layer, layers.Resizing | layers.UpSampling2D)
    return resizes and layer.interpolation == "bicubic"


def _lacks_vocabulary(layer: Any) -> bool:
    return isinstance(layer, _LOOKUPS) and not len(
        layer.get_vocabulary(include_special_tokens=False)
    )
