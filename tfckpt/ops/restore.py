"""Fill arrays from a checkpoint, after everything that could fail has been checked."""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from tfckpt.checkpoint import Checkpoint, refuse
from tfckpt.errors import CorruptCheckpointError, MissingTensorError, about, naming_tensor
from tfckpt.lazy import dtypes
from tfckpt.lazy.array import Broken, Piece
from tfckpt.lazy.context import Reading
from tfckpt.lazy.dtypes import STRING, Array
from tfckpt.lazy.load import fetch, fill
from tfckpt.lazy.stream import check, job, scan
from tfckpt.objectgraph.keys import GRAPH
from tfckpt.ops.missing_names import explain_missing
from tfckpt.util import text


@dataclasses.dataclass(frozen=True, repr=False)
class RestoreResult:
    """The variables that were filled and not filled, and the stored tensors that nothing took."""

    restored: list[str]
    missing: list[str]
    unused: list[str]

    def __repr__(self) -> str:
        counts = ", ".join(f"{len(names):,} {what}" for what, names in vars(self).items())
        return f"<RestoreResult: {counts}>"


def restore(
    variables: Mapping[str, Any],
    checkpoint: Checkpoint,
    strict: bool,
    reshape: bool,
    threads: int | None,
    progress: bool | None,
) -> RestoreResult:
    stored, file = checkpoint._pieces, checkpoint._origin.label
    fixed = [name for name, value in variables.items() if not _is_fillable(value)]
    refuse(dict.fromkeys(fixed, "it is not a writable NumPy array"), "be restored", file)
    absent = [name for name in variables if name not in stored]
    if absent and strict:
        shapes = {name: value.shape for name, value in variables.items()}
        raise MissingTensorError(explain_missing(absent, shapes, stored), file)

    pieces = {name: piece for name, piece in stored.items() if name in variables}
    for name, piece in pieces.items():
        # Its shape and dtype may be stand-ins, and damage must not pass for a misfit.
        if isinstance(piece, Broken) and isinstance(piece.error, CorruptCheckpointError):
            raise about(name, piece.error)
    misfits = {n: why for n, p in pieces.items() if (why := _misfit(variables[n], n, p, reshape))}
    if strict:
        refuse(misfits, "be restored", file, "With strict=False, the others are.")
    pieces = {name: piece for name, piece in pieces.items() if name not in misfits}

    with job("checking", pieces, threads, progress) as checking:
        for slabs in scan(pieces.items(), check, checking):
            for _ in slabs:
                pass
    with job("restoring", pieces, threads, progress) as restoring:
        for name, piece in pieces.items():
            with naming_tensor(name):
                _fill(variables[name], name, piece, restoring.reading.fresh())
            restoring.progress.advance(piece.nbytes)
    return RestoreResult(
        [name for name in variables if name in pieces],
        [name for name in variables if name not in pieces],
        [name for name in stored if name not in pieces and name != GRAPH],
    )


def _is_fillable(value: object) -> bool:
    return isinstance(value, np.ndarray) and value.flags.writeable


def _misfit(array: Array, name: str, piece: Piece, reshape: bool) -> str | None:
    dtype = dtypes.from_numpy(array.dtype)
    plain_integers = piece.dtype.name == f"q{dtype.name}"
    if dtype is not piece.dtype and not plain_integers:
        return f"it is {dtype.name} here and {piece.dtype.name} in the checkpoint"
    if array.shape != piece.shape and not (reshape and array.size == math.prod(piece.shape)):
        hint = " (reshape=True would do)" if array.size == math.prod(piece.shape) else ""
        return f"it is {list(array.shape)} here and {list(piece.shape)} in the checkpoint{hint}"
    if dtype is STRING and array.dtype.kind != "O":
        values = _strings(array, name, piece, Reading())
        if values is None or values.astype(array.dtype).tolist() != values.tolist():
            return f"its strings don't fit {array.dtype}; use an object array"
    return None


def _strings(array: Array, name: str, piece: Piece, reading: Reading) -> Array | None:
    """The stored strings as the array holds them: as bytes, or as text if they are text."""
    values = fetch(name, piece, None, reading).reshape(array.shape)
    if array.dtype.kind in "OS":
        return values
    decoded = [text.decode_name(value) for value in values.flat]
    if not all(map(text.is_utf8, decoded)):
        return None
    return np.array(decoded, object).reshape(array.shape)


def _fill(array: Array, name: str, piece: Piece, reading: Reading) -> None:
    target = np.asarray(array)  # not a subclass, whose indexing may differ
    if piece.dtype is STRING:
        target[...] = _strings(target, name, piece, reading)
    elif target.shape == piece.shape or target.flags.c_contiguous:
        fill(piece, target.reshape(piece.shape), reading)
        reading.settle()
    else:
        target[...] = fetch(name, piece, None, reading).reshape(target.shape)
