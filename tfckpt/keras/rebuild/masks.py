"""Call layers so that each gets the mask that it got in Keras 2.

Keras attaches a mask to a tensor, and Keras 3 drops or keeps it at other layers than Keras 2 did.
So `MaskTracker` records the mask that each tensor had in Keras 2. Where Keras 3's differs, it
passes the right one as an argument or removes the wrong one. Both changes are saved with the model.
"""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable
from typing import Any

import keras
from keras import layers, ops, tree

from tfckpt.keras import changes
from tfckpt.keras.live import layers_in
from tfckpt.keras.metadata import Config, Unsupported, Version
from tfckpt.keras.rebuild import attention

# The attached mask is removed from the inputs of these layers. Merges and attention would apply
# it differently than Keras 2. On JAX, the last three may return their input, still with its mask.
_UNMASKED = (
    *(*changes.MERGES, layers.MultiHeadAttention, layers.Softmax),
    *(layers.Reshape, layers.Permute, layers.Cropping1D),
)
# Inside TimeDistributed, these can't be made to handle a mask as in Keras 2, so they are refused.
_NOT_IN_WRAPPER = keras.Model, layers.TimeDistributed, layers.Lambda, *changes.APPLY_MASK


class MaskTracker:
    def __init__(self, version: Version) -> None:
        self.version = version
        self.masking_models: set[Any] = set()  # the nested models whose outputs have a mask
        self._masks: dict[Any, Any] = {}

    def any_in(self, tensors: Any) -> bool:
        return any(each in self._masks for each in tree.flatten(tensors) if is_tensor(each))

    def call(self, layer: Any, run: Callable[..., Any], inputs: Any, options: Config) -> list[Any]:
        """Call `run`, which is the layer or its wrapper, and record the masks of its outputs."""
        mask = options.get("mask", tree.map_structure(self._masks.get, inputs))
        if changes.ignored_mask(layer, self.version):
            inputs, options = tree.map_structure(without_mask, (inputs, options))
            if isinstance(layer, layers.MultiHeadAttention):
                return attention.multi_head(run, inputs, options, [None] * 3)
            return list(tree.flatten(run(inputs, **options)))
        masks = [each for each in tree.flatten(mask) if each is not None]
        if isinstance(layer, layers.GroupNormalization) and masks:
            raise Unsupported("gets a mask, which Keras 3's class ignores")
        if isinstance(layer, layers.TimeDistributed):
            return [self._call_time_distributed(layer, run, inputs, mask)]

        masks_of_arguments = [self._masks.get(options.get(key)) for key in ("value", "key")]
        if isinstance(layer, _UNMASKED):
            inputs, options = tree.map_structure(without_mask, (inputs, options))
            options.pop("mask", None)
        elif masks and "mask" in inspect.signature(layer.call).parameters:
            attached = tree.flatten(tree.map_structure(_attached_mask, inputs))
            # Keras 3 passes an attached mask only to a call with no other tensor argument.
            if options or list(map(id, attached)) != list(map(id, tree.flatten(mask))):
                options = {**options, "mask": mask}

        if isinstance(layer, layers.MultiHeadAttention):
            outputs = attention.multi_head(run, inputs, options, [mask, *masks_of_arguments])
        elif isinstance(layer, layers.Attention) and masks:
            outputs = attention.dot_product(run, inputs, options, mask)
        elif isinstance(layer, layers.Softmax) and masks:
            outputs = attention.softmax(run, inputs, mask)
        else:
            outputs = list(tree.flatten(run(inputs, **options)))
        if masks and changes.repeats_initial_state(layer, "initial_state" in options):
            count = changes.count_sequences(layer)
            outputs[:count] = [_zero_leading_steps(layer, y, masks[0]) for y in outputs[:count]]

        output_masks = _output_masks(layer, inputs, mask, outputs[0].ndim) if masks else []
        self._masks |= {t: m for t, m in zip(outputs, output_masks, strict=False) if m is not None}
        self._masks |= {t: _attached_mask(t) for t in outputs if _attached_mask(t) is not None}
        if isinstance(layer, layers.Masking | layers.Embedding) and changes.makes_mask(layer):
            # Read the private attribute directly, so that this raises if Keras has renamed it.
            self._masks[outputs[0]] = outputs[0]._keras_mask  # noqa: SLF001
        return outputs

    def _call_time_distributed(
        self, wrapper: Any, run: Callable[..., Any], inputs: Any, mask: Any
    ) -> Any:
        """Call TimeDistributed. It passes a mask to its layer only if that has over two axes."""
        inner, inputs = wrapper.layer, without_mask(inputs)
        enters = mask is not None and mask.ndim > 2
        makes_one = inner in self.masking_models or changes.makes_mask(inner)
        is_simple = changes.is_builtin(inner) and not isinstance(inner, _NOT_IN_WRAPPER)
        if isinstance(inner, layers.TimeDistributed):
            makes_one = any(map(changes.makes_mask, layers_in(inner)))
        if (enters or makes_one) and not is_simple:
            raise Unsupported(f"passes a mask into or out of its {type(inner).__name__}")
        output = run(inputs, mask=mask) if enters else run(inputs)
        if makes_one:
            mask = inner.compute_mask(inputs)
        elif enters and not changes.kept_mask(inner, self.version):
            mask = ops.any(mask, tuple(range(2, mask.ndim)))
        if mask is not None:
            self._masks[output] = mask
        return output


def _zero_leading_steps(rnn: Any, output: Any, mask: Any) -> Any:
    """An RNN's output, with zeros until it has seen a step that is not masked."""
    if rnn.return_sequences:
        steps = ops.flip(mask, 1) if rnn.go_backwards else mask
        has_started = ops.cumsum(ops.cast(steps, "int32"), 1) > 0
    else:
        has_started = ops.any(mask, 1)
    while has_started.ndim < output.ndim:
        has_started = ops.expand_dims(has_started, -1)
    return ops.where(has_started, output, 0)


def is_tensor(value: Any) -> bool:
    return isinstance(value, keras.KerasTensor)


def without_mask(value: Any) -> Any:
    return value if _attached_mask(value) is None else ops.copy(value)


def _attached_mask(value: Any) -> Any:
    return getattr(value, "_keras_mask", None)


def _output_masks(layer: Any, inputs: Any, mask: Any, rank: int) -> list[Any]:
    """The masks that Keras 2 gave to a layer's outputs. RNN states come last, and get none."""
    masks = tree.flatten(mask)
    if isinstance(layer, layers.Concatenate) and layer.axis % rank != rank - 1:
        return [layers.Concatenate(layer.axis % rank, name=f"{inputs[0].name}_mask")(masks)]
    if isinstance(layer, changes.MERGES):
        return [functools.reduce(ops.logical_and, [each for each in masks if each is not None])]
    if isinstance(layer, changes.KEPT_MASK):
        return [masks[0]] * changes.count_sequences(layer) if layer.return_sequences else []
    if isinstance(layer, layers.Attention):
        return [masks[0]]
    if not layer.supports_masking:
        return []
    return list(tree.flatten(layer.compute_mask(inputs, mask)))
