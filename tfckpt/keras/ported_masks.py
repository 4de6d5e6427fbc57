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
from tfckpt.keras.live import calls_in, graph_of, layers_in, unwrapped_layer
from tfckpt.keras.metadata import Config, Version

# These leave the masked steps out, so the values at those steps don't matter after them.
_SKIP_STEPS = layers.RNN, layers.Bidirectional, layers.GlobalAveragePooling1D
# In Keras 3 these give other values at masked steps.
_CHANGE_STEPS = (
    *(layers.MultiHeadAttention, layers.Softmax, layers.GroupNormalization),
    *(layers.Multiply, layers.Maximum, layers.Minimum),
)


class Mask(NamedTuple):
    """What is known of a tensor that has a mask in either version of Keras."""

    source: Hashable  # masks of one source are equal
    changed_by: Any = None  # the layer since which the two versions have different masks
    values_changed_by: Any = None  # the layer that gave other values at the masked steps


def differences(model: Any, version: Version) -> Iterator[str]:
    """Each difference, with its cure."""
    walk = _Walk(version)
    for mask in filter(None, walk.through(model, [], {})):
        walk.change_values.append(mask.values_changed_by)
    if found := changes.names_of(filter(None, walk.change_masks)):
        yield (
            f"{found}: Keras 3 drops, keeps or merges a mask otherwise than Keras 2 here. Pass "
            "mask= to the later layers, or remove an unwanted mask with keras.ops.copy."
        )
    if found := changes.names_of(filter(None, walk.change_values)):
        yield (
            f"{found}: Keras 3 gives other values at masked steps here, and they can reach the "
            "outputs. Leave those steps out, or use load_model(), which builds the old values."
        )


class _Walk:
    def __init__(self, version: Version) -> None:
        self.change_masks: list[Any] = []  # the layers whose change of a mask matters
        self.change_values: list[Any] = []  # the layers whose values at masked steps matter
        self._version = version

    def through(self, layer: Any, inputs: list[Mask | None], options: Config) -> list[Mask | None]:
        """The masks of a call's first outputs."""
        if (graph := graph_of(layer)) is None:
            sequences = 2 if getattr(layer, "merge_mode", "") is None else 1
            return [self._through_layer(layer, inputs, options)] * sequences
        known = dict(zip(graph.inputs, inputs, strict=False))
        for call in calls_in(graph):
            operation = unwrapped_layer(call.operation)
            if isinstance(operation, layers.Embedding) and operation.mask_zero:
                known[call.outputs[0]] = Mask(id(call.input_tensors[0]))
            elif not call.is_input:
                masks = [known.get(tensor) for tensor in call.input_tensors]
                outputs = self.through(operation, masks, call.arguments.kwargs)
                known |= zip(call.outputs, outputs, strict=False)
        return [known.get(tensor) for tensor in graph.outputs]

    def _through_layer(self, layer: Any, inputs: list[Mask | None], options: Config) -> Mask | None:
        masks = [mask for mask in inputs if mask]
        changed_by = next((mask.changed_by for mask in masks if mask.changed_by), None)
        values_changed_by = next((m.values_changed_by for m in masks if m.values_changed_by), None)
        if not isinstance(layer, keras.Layer):  # an operation drops a mask in both versions
            self.change_values.append(values_changed_by)
            return None
        if options.get("mask") is not None:
            masks, changed_by = [Mask(id(options["mask"]))], None
        elif isinstance(layer, changes.KEPT_MASK) and len(inputs) > 1:
            changed_by = layer  # Keras 3 gives no attached mask to a call with `initial_state`
        if _may_mask_whole_rows(layer, options):
            self.change_values.append(layer)

        is_wrapper = isinstance(layer, layers.TimeDistributed)
        makes_mask = any(map(changes.makes_mask, layers_in(layer)))
        if (masks or makes_mask) and (is_wrapper or not changes.is_builtin(layer)):
            self._check_inside(layer)
        if masks and _uses_mask(layer.layer if is_wrapper else layer):
            self.change_masks.append(layer if self._ignored_mask(layer) else changed_by)
        if changes.makes_mask(layer) or (makes_mask and is_wrapper):
            return Mask(layer, layer if is_wrapper else None, values_changed_by)
        if not masks:
            return None

        if isinstance(layer, _SKIP_STEPS):
            values_changed_by = None
        elif isinstance(layer, _CHANGE_STEPS):
            values_changed_by = layer
        mixes_masks = len({mask and mask.source for mask in inputs}) > 1
        if self._changes_mask(layer) or (mixes_masks and isinstance(layer, changes.MERGES)):
            changed_by = changed_by or layer
        elif not changes.kept_mask(layer, self._version):
            self.change_values.append(values_changed_by)
            return None
        return Mask(masks[0].source, changed_by, values_changed_by)

    def _check_inside(self, layer: Any) -> None:
        """Check the layers inside another, which may be called in any order."""
        inner = layers_in(layer)[1:]
        both_ways = [each for each in inner if isinstance(each, layers.Bidirectional)]
        halves = {half for each in both_ways for half in layers_in(each)[1:]}
        users = {each for each in inner if _uses_mask(each)} - halves
        for each in inner:
            if isinstance(each, _CHANGE_STEPS):
                self.change_values.append(each)
            elif isinstance(each, changes.MERGES) or self._changes_mask(each):
                has_other_user = len(users) > (each in users)
                self.change_masks.append(each if has_other_user and each not in halves else None)

    def _ignored_mask(self, layer: Any) -> bool:
        return changes.ignored_mask(layer, self._version) and layer.supports_masking

    def _changes_mask(self, layer: Any) -> bool:
        drops_it_now = changes.kept_mask(layer, self._version) and not layer.supports_masking
        return drops_it_now or self._ignored_mask(layer)


def _uses_mask(layer: Any) -> bool:
    """Whether a layer's predictions depend on a mask. Batch norm uses one only in training."""
    if changes.is_builtin(layer):
        return isinstance(layer, (*_SKIP_STEPS, *changes.APPLY_MASK))
    return any(name.endswith("mask") for name in inspect.signature(layer.call).parameters)


def _may_mask_whole_rows(layer: Any, options: Config) -> bool:
    """Whether attention is given a mask that can differ for each step of the query."""
    mask = options.get("attention_mask") if isinstance(layer, layers.MultiHeadAttention) else None
    if not isinstance(mask, keras.KerasTensor):
        return False
    return bool(mask.shape[-2] != 1 or options.get("use_causal_mask"))
