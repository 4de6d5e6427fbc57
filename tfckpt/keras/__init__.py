"""Load into Keras 3 what Keras 2 saved in TensorFlow's format.

`load_model` reads the stored config (`metadata`), and makes the model from it (`rebuild/`, with
`builtin`). `load_weights` takes a model that the caller made. Both then pair the model's weights
(`live`) with the stored ones (`stored`) in `match`, and assign them in `fill`. `changes` and
`ported_masks` know what Keras 3 computes differently. Keras is imported only on a call.
"""

from __future__ import annotations

import re
from collections.abc import Mapping
from typing import Any

from tfckpt import storage
from tfckpt.api.restore import RestoreResult
from tfckpt.checkpoint import Checkpoint, contents_of
from tfckpt.errors import InvalidError

__all__ = ["load_model", "load_weights"]


@storage.closes_files
def load_model(
    path: storage.Path | Checkpoint,
    *,
    custom_objects: Mapping[str, Any] | None = None,
    step: int | None = None,
    storage_options: storage.Options = None,
) -> Any:
    """Rebuild a Sequential or functional model that Keras 2 saved with `model.save("folder")`.

    The result is an uncompiled Keras 3 model with the stored weights. No stored code is loaded.
    `custom_objects` supplies the classes and activations that Keras lacks, by their names, and the
    function of each Lambda layer, by the layer's name. One error lists all that it must supply.
    """
    from tfckpt.keras.metadata import Metadata

    contents = contents_of(path, storage_options, step)
    metadata = Metadata(contents)
    metadata.require_layers()  # a refusal need not wait for the import of Keras
    _import_keras()
    from tfckpt.keras.rebuild.build import rebuild

    return rebuild(metadata, contents, custom_objects or {})


@storage.closes_files
def load_weights(
    model: Any,
    path: storage.Path | Checkpoint,
    *,
    strict: bool = True,
    step: int | None = None,
    threads: int | None = None,
    progress: bool | None = None,
    storage_options: storage.Options = None,
) -> RestoreResult:
    """Fill a built Keras 3 model from `save_weights`, a SavedModel or a `tf.train.Checkpoint`.

    Names, shapes and checksums are checked first, so an error leaves the model as it was. A
    weight that is missing, unused or of another shape is an error, and so is a model that computes
    something else than it did in Keras 2; `strict=False` loads all that fits. Layers that could be
    mixed up are always an error. Optimizer state and metrics are left out. The result lists the
    weights that are `restored` and `missing`, by their paths in the model, and the stored tensors
    of the model that are `unused`.
    """
    _import_keras()
    from tfckpt.keras.fill import fill

    return fill(model, contents_of(path, storage_options, step), strict, threads, progress)


def _import_keras() -> None:
    """Keras's own error asks for TensorFlow, which is only its default backend."""
    try:
        import keras
    except ModuleNotFoundError as error:
        raise ModuleNotFoundError(
            f"{error}. This needs Keras 3 and a backend, which need not be TensorFlow. Run "
            "`pip install keras jax`, and set the environment variable KERAS_BACKEND=jax.",
            name=error.name,
        ) from None
    # Older versions give other results without an error, as for `tf.pad` on 3.10.
    if [int(part) for part in re.findall("[0-9]+", keras.__version__)[:2]] < [3, 16]:
        raise InvalidError(
            f"this needs Keras 3.16 or later, and {keras.__version__} is installed. Run "
            "`pip install --upgrade keras`."
        )
