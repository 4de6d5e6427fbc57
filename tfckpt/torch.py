"""Read a checkpoint as PyTorch tensors."""

from __future__ import annotations

from collections.abc import Iterable
from typing import TYPE_CHECKING

import numpy as np

from tfckpt import storage
from tfckpt.api import load as loading
from tfckpt.checkpoint import Checkpoint, contents_of, refuse
from tfckpt.errors import CorruptCheckpointError, warn
from tfckpt.lazy import dtypes
from tfckpt.lazy.array import LazyArray
from tfckpt.lazy.dtypes import Array
from tfckpt.objectgraph.keys import GRAPH
from tfckpt.util import text

if TYPE_CHECKING:
    import torch

__all__ = ["load"]

_NUMBERS = "float", "int", "bool", "complex"
_SINCE_2_3 = "uint16", "uint32", "uint64"


@storage.closes_files
def load(
    path: storage.Path | Checkpoint,
    names: str | Iterable[str] | None = None,
    *,
    step: int | None = None,
    threads: int | None = None,
    progress: bool | None = None,
    storage_options: storage.Options = None,
) -> dict[str, torch.Tensor]:
    """Read all tensors, or those in `names`, as checked, writable and contiguous CPU tensors.

    Without `names`, the object graph is left out, and so are strings and variants, with a warning.
    A dtype that PyTorch lacks is widened without loss: int4 to int8, a rare float to float32.
    """
    import torch

    contents = contents_of(path, storage_options, step)
    if names is None:
        arrays = {name: array for name, array in contents.arrays.items() if name != GRAPH}
    else:
        wanted = [names] if isinstance(names, str) else names
        arrays = {name: contents.array(name) for name in wanted}
    others = {name: array.dtype for name, array in arrays.items() if _holds_no_numbers(array)}
    problems = {
        name: f"PyTorch has no {dtype.name} tensors"
        for name, dtype in others.items()
        if names is not None or dtype not in (dtypes.STRING, dtypes.VARIANT)
    }
    refuse(problems, "be loaded", contents.label, "Leave out each, or read it with tfckpt.load().")
    if others:
        warn(f"left out the tensors that hold no numbers: {text.quoted(others)}")
    too_new = {
        name: f"PyTorch {torch.__version__} has no {array.dtype.name}"
        for name, array in arrays.items()
        if array.dtype.name in _SINCE_2_3 and not hasattr(torch, array.dtype.name)
    }
    advice = "Install PyTorch 2.3 or later, or read each with tfckpt.load()."
    refuse(too_new, "be loaded", contents.label, advice)
    view = contents.view({name: array for name, array in arrays.items() if name not in others})
    loaded = loading.load(view, threads=threads, progress=progress)
    return {name: _as_tensor(loaded.pop(name)) for name in list(loaded)}


def _holds_no_numbers(array: LazyArray) -> bool:
    """A damaged tensor's dtype may be wrong, so it is read, which reports the damage."""
    return array.dtype.kind not in _NUMBERS and not isinstance(array.error, CorruptCheckpointError)


def _as_tensor(array: Array) -> torch.Tensor:
    import torch

    dtype = dtypes.from_numpy(array.dtype)
    array = np.asarray(array, order="C")
    if not dtype.is_extension:
        return torch.from_numpy(array)
    if dtype.kind == "int":
        return torch.from_numpy(array.astype(np.uint8 if dtype.name[0] == "u" else np.int8))
    if not hasattr(torch, dtype.name):
        return torch.from_numpy(array.astype(np.float32))
    # PyTorch doesn't know ml_dtypes, but has the same bits under the same names.
    return torch.from_numpy(array.view(f"i{dtype.itemsize}")).view(getattr(torch, dtype.name))
