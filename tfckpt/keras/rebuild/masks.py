"""Call layers so that each gets the mask that it got in Keras 2.

Keras attaches a mask to a tensor, and Keras 3 drops or keeps it at other layers than Keras 2 did.
So `Masks` tracks Keras 2's mask of each tensor. Where the attached mask is another, it passes the
right one as an argument or removes the wrong one. Both changes are saved with the model.
"""

from __future__ import annotations

import functools
import inspect
import re
from typing import Any

import keras
from keras import layers, ops, tree

from tfckpt.keras import changes
from tfckpt.keras.metadata import Config

# These must see no attached mask. On JAX, the last three may return their input, with its mask.
_UNMASKED = (
    *(*changes.MERGES, *changes.DROPPED_MASK, layers.MultiHeadAttention),
    *(layers.Reshape, layers.Permute, layers.Cropping1D),
)


class Masks:
    def __init__(self, keras_version: str) -> None:
        # Before Keras 2.10, MultiHeadAttention neither applied its inputs' masks nor passed one on.
        self._attention_takes_masks = not re.match(r"2\.[0-9]\.", keras_version)
        self.applied_by: list[Any] = []  # the layers that get a mask, and apply it differently
        self.cross_models = False  # whether a mask enters or leaves a nested model
        self._masks: dict[Any, Any] = {}

    def call(self, layer: Any, inputs: Any, options: Config) -> list[Any]:
        mask = options.get("mask", tree.map_structure(self._masks.get, inputs))
        if isinstance(layer, layers.MultiHeadAttention):
            if self._attention_takes_masks:
                options = {**options, "attention_mask": self._attention_mask(inputs, options)}
            else:
                mask = None
        masks = [each for each in tree.flatten(mask) if each is not None]
        # A mask of whole steps only passes through TimeDistributed.
        is_wrapper = isinstance(layer, layers.TimeDistributed)
        passes_through = is_wrapper and bool(masks) and masks[0].ndim < 3
        if passes_through or isinstance(layer, _UNMASKED):
            inputs, options = tree.map_structure(without_mask, (inputs, options))
            options.pop("mask", None)
        elif masks and "mask" in inspect.signature(layer.call).parameters:
            attached = tree.flatten(tree.map_structure(_attached, inputs))
            # Keras 3 passes an attached mask only to a call with no other tensor argument.
            if options or list(map(id, attached)) != list(map(id, tree.flatten(mask))):
                options = {**options, "mask": mask}
        outputs = list(tree.flatten(layer(inputs, **options)))

        is_masked = masks or options.get("attention_mask") is not None
        if is_masked and isinstance(layer, changes.APPLY_MASK):
            self.applied_by.append(layer)
        if isinstance(layer, keras.Model) or (is_wrapper and not passes_through):
            self.cross_models |= bool(masks) or (_makes_mask(layer) and outputs[0].ndim > 2)
        output_masks = _output_masks(layer, inputs, mask, outputs[0].ndim) if masks else []
        self._masks |= {t: m for t, m in zip(outputs, output_masks, strict=False) if m is not None}
        self._masks |= {t: _attached(t) for t in outputs if _attached(t) is not None}
        return outputs

    def _attention_mask(self, query: Any, options: Config) -> Any:
        """The steps that may attend to each other. Keras 3 ignores a `query_mask` argument."""
        axes = (query, 2), (options.get("value"), 1), (options.get("key"), 1)
        parts = [ops.expand_dims(self._masks[t], axis) for t, axis in axes if t in self._masks]
        if "attention_mask" in options:
            parts.append(options["attention_mask"])
        return functools.reduce(ops.logical_and, parts) if parts else None


def without_mask(value: Any) -> Any:
    return value if _attached(value) is None else ops.copy(value)


def _attached(value: Any) -> Any:
    return getattr(value, "_keras_mask", None)


def _output_masks(layer: Any, inputs: Any, mask: Any, rank: int) -> list[Any]:
    """The masks of a layer's first outputs in Keras 2, if its inputs had a mask."""
    masks = tree.flatten(mask)
    if isinstance(layer, layers.Concatenate) and layer.axis % rank != rank - 1:
        return [layers.Concatenate(layer.axis % rank, name=f"{inputs[0].name}_mask")(masks)]
    if isinstance(layer, changes.MERGES):
        return [functools.reduce(ops.logical_and, [each for each in masks if each is not None])]
    if isinstance(layer, layers.TimeDistributed) and masks[0].ndim == rank > 2:
        return [ops.any(masks[0], tuple(range(2, rank)))]  # the inner layer consumed its steps
    if isinstance(layer, changes.KEPT_MASK):
        sequences = 2 if getattr(layer, "merge_mode", "") is None else 1
        return masks[:1] * sequences if getattr(layer, "return_sequences", True) else []
    if isinstance(layer, (*changes.DROPPED_MASK, keras.Model)) or not layer.supports_masking:
        return []
    return list(tree.flatten(layer.compute_mask(inputs, mask)))


def _makes_mask(layer: Any) -> bool:
    if isinstance(layer, keras.Model):
        return any(map(_makes_mask, layer.layers))
    is_wrapper = isinstance(layer, layers.TimeDistributed)
    return _makes_mask(layer.layer) if is_wrapper else changes.makes_mask(layer)
