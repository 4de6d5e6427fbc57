"""Whether Keras 3's backend resizes an image as TensorFlow does."""

from __future__ import annotations

from collections.abc import Sequence

import keras
import numpy as np

from tfckpt.lazy.dtypes import Array


def nearest_indices(old_size: int, new_size: int) -> Array:
    """The pixels that TensorFlow's nearest resizing takes along one axis, with its rounding."""
    scale = np.float32(old_size) / np.float32(new_size)
    centers = np.arange(new_size, dtype=np.float32) + np.float32(0.5)
    indices: Array = np.minimum((centers * scale).astype(np.int32), old_size - 1)
    return indices


def is_exact(method: str, old_sizes: Sequence[int | None], new_sizes: Sequence[int]) -> bool:
    """An old size is None if only a call decides it."""
    backend = keras.backend.backend()
    if method == "bilinear" or backend == "tensorflow":
        return True
    if method != "nearest":
        return False
    # Where a pixel's center lies on the border of two, JAX may round to the other side.
    return backend == "torch" or all(map(_takes_same_pixels, old_sizes, new_sizes))


def _takes_same_pixels(old_size: int | None, new_size: int) -> bool:
    if old_size is None:
        return False
    ramp = np.arange(old_size, dtype=np.float32).reshape(-1, 1, 1)
    taken = keras.ops.image.resize(ramp, (new_size, 1), "nearest", data_format="channels_last")
    return np.array_equal(np.ravel(taken), nearest_indices(old_size, new_size))
