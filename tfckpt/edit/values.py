"""Edits that change values: moving averages, casts and means."""

from __future__ import annotations

import functools
import importlib
from collections.abc import Sequence
from typing import Any

import numpy as np

from tfckpt import dtypes, text
from tfckpt.boxes import Box
from tfckpt.dtypes import Array, DType
from tfckpt.edit import names, roles
from tfckpt.errors import InvalidError
from tfckpt.pieces import Pieces
from tfckpt.pieces.derived import Derived, Mapped
from tfckpt.pieces.piece import Piece
from tfckpt.pieces.reading import Reading
from tfckpt.pieces.stats import blocks


def use_averages(pieces: Pieces, file: str) -> tuple[Pieces, names.Fates]:
    """The pieces with each variable's value replaced, and the fates that drop the averages."""
    averages = roles.classify(pieces).averages
    paired = {average: variable for average, variable in averages.items() if variable}
    fates = names.keep(pieces, lambda name: name not in paired)
    if not paired:  # perhaps saved for inference, with only the averages
        stems = {name: stem for name in averages if (stem := roles.average_stem(name))}
        if not stems:
            raise InvalidError("it has no moving averages of variables. Use it as it is.", file)
        return pieces, fates | stems
    replaced: Pieces = {}
    for average, variable in paired.items():
        if variable in replaced:
            raise InvalidError(
                "it has several moving averages. Exclude all but one.", file, variable
            )
        piece, dtype = pieces[average], pieces[variable].dtype
        if piece.shape != pieces[variable].shape:
            raise InvalidError(f"its average '{average}' has another shape.", file, variable)
        replaced[variable] = cast(piece, dtype)
    return pieces | replaced, fates


def float_dtype(dtype: Any) -> DType:
    found = dtypes.BY_NAME.get(dtype) if isinstance(dtype, str) else None
    try:
        found = found or dtypes.from_numpy(np.dtype(dtype))
    except TypeError:
        found = None
    if found is None or found.kind != "float":
        choices = ", ".join(each.name for each in dtypes.TABLE if each.kind == "float")
        raise InvalidError(f"can't cast to {dtype}. Choose one of: {choices}")
    return found


def cast(piece: Piece, dtype: DType) -> Piece:
    if piece.dtype.kind != "float" or piece.dtype is dtype:
        return piece
    return Mapped(dtype, piece, functools.partial(_cast, dtype))


def _cast(dtype: DType, values: Array) -> Array:
    with np.errstate(all="ignore"):
        source = values.astype(np.float32) if values.itemsize < 4 else values
        result: Array = source.astype(dtype.numpy)
        # Some small types saturate or turn to NaN, so look at what goes in, not what comes out.
        limit, has_infinity = _overflow_from(dtype)
        if source.size and not (-limit < float(source.min()) and float(source.max()) < limit):
            wide = source.astype(np.float64)
            lost = np.isfinite(wide) & ((np.abs(wide) > limit) | ~np.isfinite(result))
            if not has_infinity:
                lost |= np.isinf(wide) | (np.isnan(wide) & ~np.isnan(result))
            if lost.any():
                raise InvalidError(
                    f"its value {wide[lost].flat[0]:g} overflows {dtype.name}. Cast to a type "
                    "with more range, such as bfloat16, or leave this tensor out of the cast."
                )
    return result


@functools.cache
def _overflow_from(dtype: DType) -> tuple[float, bool]:
    """Where values stop rounding down to the largest finite one, and whether infinity exists."""
    library: Any = importlib.import_module("ml_dtypes") if dtype.is_extension else np
    info = library.finfo(dtype.numpy)
    half_step = float(info.eps) * 2.0 ** (int(info.maxexp) - 2)
    return float(info.max) + half_step, bool(np.isinf(np.array(np.inf).astype(dtype.numpy)))


class _Mean(Derived):
    def read(self, box: Box | None, reading: Reading) -> Array:
        inputs = (piece.read(box, reading) for piece in self.inputs)
        first = next(inputs)
        # Wide floats are scaled down first, exactly, so that their sum can't overflow.
        scale = 2.0 ** -len(self.inputs).bit_length() if self.dtype.itemsize == 8 else 1.0
        with np.errstate(all="ignore"):
            total = first.astype(np.float64, order="C").reshape(-1)
            if scale != 1:
                total *= scale
            for values in inputs:
                for target, block in zip(blocks(total), blocks(values), strict=True):
                    target += block * scale if scale != 1 else block.astype(np.float64)
            total /= len(self.inputs) * scale
            return total.astype(self.dtype.numpy).reshape(first.shape)


def mean(inputs: Sequence[Pieces], files: Sequence[str]) -> Pieces:
    last = inputs[-1]
    for pieces, file in zip(inputs, files, strict=True):
        differing = sorted(pieces.keys() ^ last.keys()) or [
            name
            for name, piece in last.items()
            if pieces[name].dtype is not piece.dtype
            or (piece.dtype.itemsize and pieces[name].shape != piece.shape)
        ]
        if differing:
            raise InvalidError(
                f"it differs from {files[-1]} in the name, shape or dtype of "
                f"{text.quoted(differing, 5)}. Average saves of one model; see `tfckpt diff`.",
                file,
            )
    return {
        name: _Mean(piece.dtype, [each[name] for each in inputs])
        if piece.dtype.kind == "float"
        else piece
        for name, piece in last.items()
    }
