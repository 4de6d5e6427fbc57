"""Pieces that are computed from others as they are read."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence

import numpy as np

from tfckpt.lazy import boxes
from tfckpt.lazy.array import Piece
from tfckpt.lazy.boxes import Box
from tfckpt.lazy.context import Reading
from tfckpt.lazy.dtypes import Array, DType
from tfckpt.lazy.stored import Span


class Derived(Piece):
    """Has the shape of its inputs, and needs whatever they need."""

    def __init__(self, dtype: DType, inputs: Sequence[Piece]) -> None:
        super().__init__(dtype, inputs[0].shape)
        self.inputs = inputs

    def validate(self) -> None:
        for piece in self.inputs:
            piece.validate()

    def spans(self) -> list[Span]:
        return [span for piece in self.inputs for span in piece.spans()]

    def grain(self) -> int:
        return max(piece.grain() for piece in self.inputs)


class Mapped(Derived):
    """A function of each element. It must pickle, for the piece to."""

    def __init__(self, dtype: DType, piece: Piece, function: Callable[[Array], Array]) -> None:
        super().__init__(dtype, [piece])
        self._function = function

    def read(self, box: Box | None, reading: Reading) -> Array:
        return np.asarray(self._function(self.inputs[0].read(box, reading)))


class Region(Derived):
    """One box of a piece."""

    def __init__(self, piece: Piece, box: Box) -> None:
        Piece.__init__(self, piece.dtype, boxes.shape_of(box))
        self.inputs, self._box = [piece], box

    def read(self, box: Box | None, reading: Reading) -> Array:
        within = self._box if box is None else boxes.outside(box, self._box)
        return self.inputs[0].read(within, reading)

    def spans(self) -> list[Span]:
        return []


def byte_swapped(piece: Piece, layout: np.dtype[np.generic] | None = None) -> Piece:
    """The values of a piece whose bytes are big-endian, or in the given mixed layout."""
    if layout is None and piece.dtype.itemsize == 1:
        return piece
    return Mapped(piece.dtype, piece, functools.partial(_swap, layout))


def _swap(layout: np.dtype[np.generic] | None, values: Array) -> Array:
    if layout is not None:
        return values.view(layout).astype(values.dtype)
    if values.dtype.kind == "c":
        return values.byteswap()
    return values.view(f"u{values.itemsize}").byteswap().view(values.dtype)  # keeps NaNs' bits
