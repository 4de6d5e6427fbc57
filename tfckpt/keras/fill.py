"""Check a match between a model and a checkpoint, and only then change the model."""

from __future__ import annotations

from typing import Any

import keras
import numpy as np

from tfckpt.api.load import load
from tfckpt.api.restore import RestoreResult
from tfckpt.checkpoint import Contents
from tfckpt.edit import values
from tfckpt.errors import CorruptCheckpointError, InvalidError, warn, with_tensor_name
from tfckpt.keras import changes, ported_masks
from tfckpt.keras.live import LiveModel, Weight
from tfckpt.keras.match import Match, find_model
from tfckpt.keras.metadata import Metadata
from tfckpt.keras.stored import StoredObject, StoredWeight, read_objects
from tfckpt.lazy.array import LazyArray
from tfckpt.lazy.dtypes import Array
from tfckpt.objectgraph.keys import GRAPH
from tfckpt.util import text


def fill(
    model: Any, contents: Contents, strict: bool, threads: int | None, progress: bool | None
) -> RestoreResult:
    if not isinstance(model, keras.Layer):
        kind = f"{type(model).__module__}.{type(model).__name__}"
        raise InvalidError(f"expected a Keras 3 model or layer as the first argument, not {kind}.")
    live, file, described = LiveModel(model), contents.label, Metadata(contents)
    match = find_model(live.root, root_of(contents), described, file)
    require_intact(match.stored)

    missing = [weight for weight in live.weights if weight not in match.sources]
    if not model.built and (match.unused or not live.weights):
        raise InvalidError("the model is not built. Call it on a batch of inputs first.", file)
    if match.conflicts:
        raise InvalidError(
            f"nothing was loaded, as layers could be mixed up: {'. '.join(match.conflicts)}.",
            file,
        )
    if strict and (missing or match.unused):
        counts = f"{text.count(len(missing), 'weight')} missing, {len(match.unused):,} unused"
        raise InvalidError(
            f"it does not fit the model ({counts}), so nothing was loaded. "
            f"{describe_mismatch(live, match, missing, match.unused)} "
            "Build the model as it was saved, or pass strict=False to load the rest.",
            file,
        )
    loaded = read(match, contents, threads, progress)
    configs = {layer: described.of(each.number).get("config") or {} for layer, each in match.layers}
    differences = [
        *changes.find_differences(live.every_layer, match.sources, loaded, configs),
        *ported_masks.find_differences(model, described.version),
    ]
    if strict and differences:
        raise InvalidError(
            "nothing was loaded, as the model would not compute what it did in Keras 2. "
            f"{' '.join(differences)} Or pass strict=False to load it all the same.",
            file,
        )

    # Warnings come first, as they may be turned into errors.
    for warning in dict.fromkeys(match.warnings):
        warn(f"{file}: {warning}.")
    if missing and not loaded:
        warn(f"{file}: no stored weight fits the model, so nothing was loaded.")
    for difference in differences:
        warn(difference)
    assign(live, loaded)
    return RestoreResult(
        [weight.path for weight in live.weights if weight in loaded],
        [weight.path for weight in missing],
        [stored.key for stored in match.unused],
    )


def root_of(contents: Contents) -> StoredObject:
    if GRAPH not in contents.arrays:
        raise InvalidError(
            "it has no object graph to say which layer a tensor belongs to, so Keras 2 did not "
            "save it. Read it with tfckpt.load(), and assign each weight by name.",
            contents.label,
        )
    root = read_objects(contents.arrays, contents.roles())
    if root.trainable and "_all_variables" in root.children:
        raise InvalidError(
            "model.export() wrote it, which keeps a list of variables but not the layers. Read it "
            "with tfckpt.open(path).with_variable_names(), and assign each weight by name.",
            contents.label,
        )
    return root


def require_intact(root: StoredObject) -> None:
    """A damaged entry's shape and dtype may be wrong, and must not be reported as a mismatch."""
    for stored in root.weights:
        if isinstance(stored.array.error, CorruptCheckpointError):
            raise with_tensor_name(stored.key, stored.array.error)


def describe_mismatch(
    live: LiveModel, match: Match, missing: list[Weight], unused: list[StoredWeight]
) -> str:
    """Everything that is wrong, so that one round of fixes is enough."""
    misfits = {weight: match.misfits[weight] for weight in missing if weight in match.misfits}
    found = set(misfits.values())
    lists = {
        "Of another shape or type": [
            f"{weight} is {weight.dtype}{list(weight.shape)} but {stored} is "
            f"{stored.array.dtype.name}{list(stored.array.shape)}"
            for weight, stored in misfits.items()
        ],
        "Missing": [f"{w} {list(w.shape)}" for w in missing if w not in misfits],
        "Unused": [f"{s} {list(s.array.shape)}" for s in unused if s not in found],
    }
    if unused:
        unbuilt = (layer for layer in live.every_layer if not layer.built)
        lists["Never called, and so without weights"] = [f"'{layer.name}'" for layer in unbuilt]
    sentences = [f"{title}: {', '.join(items)}." for title, items in lists.items() if items]
    sentences += [f"{each[0].upper()}{each[1:]}." for each in match.warnings]
    return " ".join(sentences)


def read(
    match: Match, contents: Contents, threads: int | None, progress: bool | None
) -> dict[Weight, Array]:
    """Every value, checked and in the dtype of its weight."""
    arrays: dict[str, LazyArray] = {}
    names = {}
    for weight, stored in match.sources.items():
        array, name = stored.array, stored.key
        if array.dtype.kind == "float":
            array = values.cast(array, values.float_dtype(weight.dtype))
        if name in arrays and arrays[name].dtype is not array.dtype:  # shared when it was saved
            name = f"{name} as {weight.dtype}"
        arrays[name], names[weight] = array, name
    read = load(contents.view(arrays), copy=False, threads=threads, progress=progress)
    return {weight: _fit_integers(weight, read[name], name) for weight, name in names.items()}


def _fit_integers(weight: Weight, value: Array, name: str) -> Array:
    if value.dtype.kind not in "iu" or not value.size:
        return value
    limits = np.iinfo(weight.dtype)
    if limits.min <= int(value.min()) and int(value.max()) <= limits.max:
        return value.astype(weight.dtype, copy=False)
    if weight.may_saturate:
        return np.full(value.shape, limits.max, weight.dtype)
    raise InvalidError(f"it overflows {weight}, which is {weight.dtype}. Widen that.", tensor=name)


def assign(live: LiveModel, loaded: dict[Weight, Array]) -> None:
    """Set the weights, and recompute the constants that some layers derive from them."""
    for weight, value in loaded.items():
        weight.assign(value)
    stale = [
        layer
        for layer in live.every_layer
        if isinstance(layer, keras.layers.Normalization)
        or (isinstance(layer, keras.layers.Discretization) and np.size(layer.summary) > 1)
    ]
    for layer in stale:
        layer.finalize_state()
    if stale:
        # A compiled function keeps the constants that it was traced with.
        for model in live.every_layer:
            if isinstance(model, keras.Model):
                model.train_function = model.test_function = model.predict_function = None
