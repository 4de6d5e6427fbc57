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


class MaskOrigin(NamedTuple):
    """Where a tensor's mask comes from. The tensor has one in Keras 2, Keras 3 or both."""

    source: Hashable  # such as the tokens that an Embedding made the mask from
    changed_by: Any = None  # the first layer after which Keras 2's and Keras 3's masks differ


def find_differences(model: Any, version: Version) -> Iterator[str]:
    """Each difference, with its cure."""
    follower = _MaskFollower(version)
    follower.follow(model, [], {})
    if found := changes.quote_names(follower.change_masks):
        yield (
            f"{found}: Keras 3 drops, keeps or merges a mask otherwise than Keras 2 here. Pass "
            "mask= to the later layers, or remove an unwanted mask with keras.ops.copy."
        )
    if found := changes.quote_names(follower.change_values):
        yield (
            f"{found}: Keras 3 treats masked steps otherwise than Keras 2 here. load_model() "
            "builds what Keras 2 computed, if you have the SavedModel."
        )


class _MaskFollower:
    def __init__(self, version: Version) -> None:
        self.change_masks: list[Any] = []  # the layers that change a mask which is used later
        self.change_values: list[Any] = []  # the layers that treat masked steps differently
        self._version = version

    def follow(
        self, layer: Any, inputs: list[MaskOrigin | None], options: Config
    ) -> list[MaskOrigin | None]:
        """Follow the masks through one call, and return one for each of its outputs in order."""
        if (graph := graph_of(layer)) is None:
            return [self._follow_layer(layer, inputs, options)] * changes.count_sequences(layer)
        known = dict(zip(graph.inputs, inputs, strict=False))
        for call in calls_in(graph):
            operation = unwrap_fixed_mode(call.operation)
            if isinstance(operation, layers.Embedding) and operation.mask_zero:
                known[call.outputs[0]] = MaskOrigin(id(call.input_tensors[0]))
            elif _may_return_input(call) and (mask := known.get(call.input_tensors[0])):
                known[call.outputs[0]] = MaskOrigin(mask.source, operation)
            elif not call.is_input:
                masks = [known.get(tensor) for tensor in call.input_tensors]
                outputs = self.follow(operation, masks, call.arguments.kwargs)
                known |= zip(call.outputs, outputs, strict=False)
        return [known.get(tensor) for tensor in graph.outputs]

    def _follow_layer(
        self, layer: Any, inputs: list[MaskOrigin | None], options: Config
    ) -> MaskOrigin | None:
        masks = [mask for mask in inputs if mask]
        changed_by = next((mask.changed_by for mask in masks if mask.changed_by), None)
        if not isinstance(layer, keras.Layer):  # an operation drops a mask in both versions
            return None
        has_state = len(inputs) > (1 if options.get("mask") is None else 2)
        if options.get("mask") is not None:
            masks, changed_by = [MaskOrigin(id(options["mask"]))], None
        elif isinstance(layer, changes.KEPT_MASK) and has_state:
            changed_by = layer  # Keras 3 gives no attached mask to a call with `initial_state`
        if (masks and isinstance(layer, _CHANGE_STEPS)) or _may_mask_whole_rows(
            layer, inputs, options
        ):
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
            return MaskOrigin(layer, layer if is_wrapper else None)
        if not masks:
            return None

        mixes_masks = len({mask and mask.source for mask in inputs}) > 1
        if self._changes_mask(layer) or (mixes_masks and isinstance(layer, changes.MERGES)):
            return MaskOrigin(masks[0].source, changed_by or layer)
        return (
            MaskOrigin(masks[0].source, changed_by)
            if changes.kept_mask(layer, self._version)
            else None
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


def _may_mask_whole_rows(layer: Any, inputs: list[MaskOrigin | None], options: Config) -> bool:
    """Whether an unmasked step of the query may be left with no step to attend to."""
    is_causal = bool(options.get("use_causal_mask"))
    if isinstance(layer, layers.Attention):
        return is_causal and inputs[1] is not None and inputs[1] != inputs[0]
    mask = options.get("attention_mask") if isinstance(layer, layers.MultiHeadAttention) else None
    return isinstance(mask, keras.KerasTensor) and (is_causal or mask.shape[-2] != 1)
