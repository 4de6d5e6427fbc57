"""Load the weights that Keras 2 saved in TensorFlow's format into a Keras 3 model."""

from __future__ import annotations

from typing import Any

from tfckpt import storage
from tfckpt.checkpoint import Checkpoint, contents_of
from tfckpt.ops.restore import RestoreResult

__all__ = ["load_weights"]


@storage.closes_files
def load_weights(
    model: Any,
    path: storage.Path | Checkpoint,
    *,
    strict: bool = True,
    threads: int | None = None,
    progress: bool | None = None,
    storage_options: storage.Options = None,
) -> RestoreResult:
    """Fill a built Keras 3 model from `save_weights`, a SavedModel or a `tf.train.Checkpoint`.

    Names, shapes and checksums are checked first, so an error leaves the model as it was. A
    weight that is missing, unused or of another shape is an error; with `strict=False` the rest
    is loaded. Layers that could be mixed up are always an error. Optimizer state and metrics are
    left out. The result lists the weights that are `restored` and `missing`, by their paths in
    the model, and the stored tensors of the model that are `unused`.
    """
    from tfckpt.keras.fill import fill

    return fill(model, contents_of(path, storage_options), strict, threads, progress)
