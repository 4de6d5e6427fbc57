"""Pieces as whole arrays."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Iterator

import numpy as np

from tfckpt.errors import CheckpointError, naming_tensor
from tfckpt.lazy import Pieces, boxes, collector_paused
from tfckpt.lazy.array import Piece
from tfckpt.lazy.boxes import Box
from tfckpt.lazy.context import Reading
from tfckpt.lazy.dtypes import Array
from tfckpt.lazy.partitioned import Joined
from tfckpt.lazy.stored import LARGE
from tfckpt.lazy.stream import Job, scan
from tfckpt.storage.source import CHUNK
from tfckpt.util import text
from tfckpt.util.threads import imap

_SMALL = 64 << 10


def fetch(name: str, piece: Piece, box: Box | None, reading: Reading, copy: bool = False) -> Array:
    """A box of one piece, checked. With `copy` the array is the caller's own."""
    with naming_tensor(name):
        values = _array(copy, piece, box, reading)
        reading.settle()
    return values


def fetch_all(pieces: Pieces, job: Job, copy: bool) -> dict[str, Array]:
    small = {name: piece for name, piece in pieces.items() if piece.nbytes <= LARGE}
    results = scan(small.items(), functools.partial(_array, copy), job, split=False)
    with collector_paused():
        arrays = dict(zip(small, itertools.chain.from_iterable(results), strict=True))
    if len(small) == len(pieces):
        return arrays
    for name, piece in pieces.items():
        if name not in small:
            arrays[name] = fetch(name, piece, None, job.reading.fresh(), copy)
            job.progress.advance(piece.nbytes)
    return {name: arrays[name] for name in pieces}


def fill(piece: Piece, out: Array, reading: Reading) -> None:
    """Read a whole piece into an array of its shape. The caller settles."""
    if not piece.dtype.itemsize or not out.size:
        out[...] = piece.read(None, reading)
        return

    def read(tile: tuple[Piece, Box, Array]) -> None:
        part, box, target = tile
        part.read_into(box, target[boxes.index(box)], reading)

    threads = reading.threads if piece.nbytes > LARGE else 1
    for _ in imap(read, _tiles(piece, out), threads):
        pass


def _tiles(piece: Piece, out: Array) -> Iterator[tuple[Piece, Box, Array]]:
    """Boxes that each come from one run of stored bytes."""
    if isinstance(piece, Joined):
        for part in piece.parts:
            yield from _tiles(part.piece, out[boxes.index(part.box)])
    elif out.size:
        yield from ((piece, box, out) for box in piece.slabs(2 * CHUNK))


def _array(copy: bool, piece: Piece, box: Box | None, reading: Reading) -> Array:
    try:
        direct = piece.nbytes < _SMALL or box is not None or not piece.dtype.itemsize
        if direct or (not copy and piece.is_view(reading)):
            values = piece.read(box, reading)
            if copy:
                return values if values.base is None else values.copy()
        else:
            piece.validate()
            values = np.empty(piece.shape, piece.dtype.numpy)
            fill(piece, values, reading)
    except MemoryError:
        raise CheckpointError(
            f"there is not enough memory for its {text.size(piece.nbytes)}. "
            "Read it in slices, through ckpt.tensors[name][start:stop]."
        ) from None
    if not copy:
        values.flags.writeable = False
    return values
