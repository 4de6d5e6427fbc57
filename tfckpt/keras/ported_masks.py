"""Find where a mask makes the caller's model compute something else than it did in Keras 2.

In a functional model, this follows each mask to the layers that use it. The code of a subclass
can't be followed, so there any layer that could meet a mask counts.
"""

from __future__ import annotations

import inspect
from collections.abc import Hashable, Iterator
from typing import Any, NamedTuple

import keras
from keras import layers

from tfckpt.keras import changes
from tfckpt.keras.live import calls_in, graph_of, layers_in, unwrap_fixed_mode
from tfckpt.keras.metadata import Config, Version

# In Keras 3 these give other values at masked steps. MultiHeadAttention also takes the masks off
# its inputs, so a residual connection around it loses them.
_CHANGE_STEPS = (
    *(layers.MultiHeadAttention, layers.Softmax, layers.GroupNormalization),
    *(layers.Multiply, layers.Maximum, layers.Minimum),
)
_USE_MASK = layers.RNN, layers.Bidirectional, layers.GlobalAveragePooling1D, *changes.APPLY_MASK


class Mask(NamedTuple):
    """What is known of a tensor that has a mask in either version of Keras."""

    source: Hashable  # masks of one source are equal
    changed_by: Any = None  # the layer since which the two versions have different masks


def differences(model: Any, version: Version) -> Iterator[str]:
    """Each difference, with its cure."""
    walk = _Walk(version)
    walk.through(model, [], {})
    if found := changes.names_of(walk.change_masks):
        yield (
            f"{found}: Keras 3 drops, keeps or merges a mask otherwise than Keras 2 here. Pass "
            "mask= to the later layers, or remove an unwanted mask with keras.ops.copy."
        )
    if found := changes.names_of(walk.change_values):
        yield (
            f"{found}: Keras 3 treats masked steps otherwise than Keras 2 here. load_model() "
            "builds what Keras 2 computed, if you have the SavedModel."
        )


class _Walk:
    def __init__(self, version: Version) -> None:
        self.change_masks: list[Any] = []  # the layers whose change of a mask matters
        self.change_values: list[Any] = []  # the layers that treat masked steps differently
        self._version = version

    def through(self, layer: Any, inputs: list[Mask | None], options: Config) -> list[Mask | None]:
        """The masks of a call's first outputs."""
        if (graph := graph_of(layer)) is None:
            sequences = 2 if getattr(layer, "merge_mode", "") is None else 1
            return [self._through_layer(layer, inputs, options)] * sequences
        known = dict(zip(graph.inputs, inputs, strict=False))
        for call in calls_in(graph):
            operation = unwrap_fixed_mode(call.operation)
            if isinstance(operation, layers.Embedding) and operation.mask_zero:
                known[call.outputs[0]] = Mask(id(call.input_tensors[0]))
            elif _may_return_input(call) and (mask := known.get(call.input_tensors[0])):
                known[call.outputs[0]] = Mask(mask.source, operation)
            elif not call.is_input:
                masks = [known.get(tensor) for tensor in call.input_tensors]
                outputs = self.through(operation, masks, call.arguments.kwargs)
                known |= zip(call.outputs, outputs, strict=False)
        return [known.get(tensor) for tensor in graph.outputs]

    def _through_layer(self, layer: Any, inputs: list[Mask | None], options: Config) -> Mask | None:
        masks = [mask for mask in inputs if mask]
        changed_by = next((mask.changed_by for mask in masks if mask.changed_by), None)
        if not isinstance(layer, keras.Layer):  # an operation drops a mask in both versions
            return None
        has_state = len(inputs) > (1 if options.get("mask") is None else 2)
        if options.get("mask") is not None:
            masks, changed_by = [Mask(id(options["mask"]))], None
        elif isinstance(layer, changes.KEPT_MASK) and has_state:
            changed_by = layer  # Keras 3 gives no attached mask to a call with `initial_state`
        if (masks and isinstance(layer, _CHANGE_STEPS)) or _masks_rows(layer, inputs, options):
            self.change_values.append(layer)
        repeats_state = masks and changes.repeats_initial_state(layer, has_state)
        if repeats_state and layer.return_sequences and keras.backend.backend() == "jax":
            self.change_values.append(layer)

        is_wrapper = isinstance(layer, layers.TimeDistributed)
        makes_mask = any(map(changes.makes_mask, layers_in(layer)))
        if (masks or makes_mask) and (is_wrapper or not changes.is_builtin(layer)):
            self._check_inside(layer)
        if changed_by and masks and _uses_mask(layer.layer if is_wrapper else layer):
            self.change_masks.append(changed_by)
        if changes.makes_mask(layer) or (makes_mask and is_wrapper):
            return Mask(layer, layer if is_wrapper else None)
        if not masks:
            return None

        mixes_masks = len({mask and mask.source for mask in inputs}) > 1
        if self._changes_mask(layer) or (mixes_masks and isinstance(layer, changes.MERGES)):
            return Mask(masks[0].source, changed_by or layer)
        return (
            Mask(masks[0].source, changed_by) if changes.kept_mask(layer, self._version) else None
        )

    def _check_inside(self, layer: Any) -> None:
        """Check the layers inside another, which may be called in any order."""
        inner = layers_in(layer)[1:]
        both_ways = [each for each in inner if isinstance(each, layers.Bidirectional)]
        halves = {half for each in both_ways for half in layers_in(each)[1:]}
        users = {each for each in inner if _uses_mask(each)} - halves
        for each in inner:
            if isinstance(each, _CHANGE_STEPS):
                self.change_values.append(each)
            changes_mask = isinstance(each, changes.MERGES) or self._changes_mask(each)
            has_other_user = len(users) > (each in users)
            if changes_mask and has_other_user and each not in halves:
                self.change_masks.append(each)

    def _changes_mask(self, layer: Any) -> bool:
        if layer.supports_masking:
            return changes.ignored_mask(layer, self._version)
        return changes.kept_mask(layer, self._version)


def _may_return_input(call: Any) -> bool:
    """On JAX, a reshape or slice that changes nothing returns its input, with the mask."""
    name = type(call.operation).__name__
    if name not in ("Reshape", "Permute", "Transpose", "Cropping1D", "GetItem"):
        return False
    keeps_shape = call.input_tensors[0].shape == call.outputs[0].shape
    return bool(keeps_shape and keras.backend.backend() == "jax")


def _uses_mask(layer: Any) -> bool:
    """Whether a layer's predictions depend on a mask. Batch norm uses one only in training."""
    if changes.is_builtin(layer):
        return isinstance(layer, _USE_MASK)
    return any(name.endswith("mask") for name in inspect.signature(layer.call).parameters)


def _masks_rows(layer: Any, inputs: list[Mask | None], options: Config) -> bool:
    """Whether attention may find all steps masked for a step of the query that is not padding."""
    is_causal = bool(options.get("use_causal_mask"))
    if isinstance(layer, layers.Attention):
        return is_causal and inputs[1] is not None and inputs[1] != inputs[0]
    mask = options.get("attention_mask") if isinstance(layer, layers.MultiHeadAttention) else None
    return isinstance(mask, keras.KerasTensor) and (is_causal or mask.shape[-2] != 1)
