"""Call one layer of Keras 3 so that it computes what Keras 2's layer computed.

Where the two differ, operations are added around the layer. Those are saved with the model, so
that Keras alone can load it.
"""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import keras
from keras import layers, ops

from tfckpt.keras import changes, resizing
from tfckpt.keras.metadata import Config, Unsupported, Version
from tfckpt.keras.rebuild import operators
from tfckpt.keras.rebuild.masks import MaskTracker


def call(
    layer: Any, run: Callable[..., Any], inputs: Any, options: Config, masks: MaskTracker
) -> list[Any]:
    """The outputs of one call. `run` is the layer itself, or a wrapper that fixes its mode."""
    if not isinstance(layer, changes.MERGES):
        inputs = unwrap_single(inputs)
    if isinstance(layer, layers.RNN | layers.Bidirectional) and isinstance(inputs, list | tuple):
        inputs, *state = keras.tree.flatten(inputs)
        options = options | {"initial_state": state}
    elif isinstance(layer, layers.Resizing | layers.CenterCrop | layers.RandomCrop):
        inputs = _prepare_images(layer, inputs, masks.version)
    if isinstance(layer, layers.RandomCrop):
        run = functools.partial(_crop_and_resize, layer, run)
    elif isinstance(layer, layers.UnitNormalization):
        run = functools.partial(_unit_length, layer, axis=layer.axis)
    elif isinstance(layer, layers.UpSampling2D) and changes.resizes_differently(layer):
        raise operators.resizing_error(layer.interpolation)
    elif isinstance(layer, layers.TimeDistributed) and not needs_no_correction(layer.layer):
        raise Unsupported("wraps a layer that needs other operations around it in Keras 3")
    outputs = masks.call(layer, run, inputs, options)
    # A layer that serves as an activation, such as PReLU, has not made its weights yet.
    activation = getattr(layer, "activation", None)
    if isinstance(activation, keras.Layer) and not activation.built:
        activation(outputs[0])
    return outputs


def needs_no_correction(layer: Any) -> bool:
    """Whether a layer needs none of the operations that `call` adds, and so can be nested."""
    if isinstance(layer, keras.Sequential) and not layer.built:
        return all(
            needs_no_correction(each) and not changes.makes_mask(each) for each in layer.layers
        )
    if isinstance(layer, layers.TimeDistributed):
        return needs_no_correction(layer.layer)
    if isinstance(layer, layers.RandomCrop | layers.UnitNormalization):
        return False
    return not changes.resizes_differently(layer)


def unwrap_single(tensors: Any) -> Any:
    """Keras 2 took a list of one tensor for that tensor."""
    return tensors[0] if isinstance(tensors, list) and len(tensors) == 1 else tensors


def normalized_pair(dot: Any, inputs: Any) -> list[Any]:
    """The inputs of `Dot(normalize=True)`. Keras 3's own normalizing has a smaller epsilon."""
    axes = [dot.axes] * 2 if isinstance(dot.axes, int) else dot.axes
    return [_unit_length(dot, x, axis) for x, axis in zip(inputs, axes, strict=True)]


def _unit_length(layer: Any, x: Any, axis: Any) -> Any:
    return operators.l2_normalize(ops.cast(x, layer.compute_dtype), axis)


def _prepare_images(layer: Any, images: Any, version: Version) -> Any:
    """The images, in a form that the layer resizes as Keras 2 did."""
    if "int" in images.dtype:  # Keras 3 would round the result
        images = ops.cast(images, layer.compute_dtype)
    old, new = images.shape[-3:-1], (layer.height, layer.width)
    if isinstance(layer, layers.RandomCrop) and version < (2, 7):
        if None in old or old[0] * new[1] != old[1] * new[0]:
            raise Unsupported("changes the aspect ratio, which early versions did in another way")
    elif isinstance(layer, layers.Resizing):
        if not layer.crop_to_aspect_ratio:
            return operators.prepare_resizing(images, new, layer.interpolation)
        if not resizing.is_exact(layer.interpolation, (None, None), new):
            raise operators.resizing_error(layer.interpolation)
    return images


def _crop_and_resize(layer: Any, run: Callable[..., Any], images: Any, **options: Any) -> Any:
    """Resize after RandomCrop. Outside training, Keras 2 resized, and Keras 3 does nothing."""
    size = layer.height, layer.width
    resize = layers.Resizing(*size, crop_to_aspect_ratio=True, dtype=layer.dtype_policy)
    return resize(run(images, **options))
