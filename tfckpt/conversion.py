"""Convert a checkpoint: `save(dst, open(src))`, with a rescue for damaged ones."""

from __future__ import annotations

import contextlib
from typing import Any

from tfckpt import storage, text
from tfckpt.checkpoint import Checkpoint, opened
from tfckpt.edit import names
from tfckpt.edit.keys import GRAPH
from tfckpt.errors import CheckpointError, CorruptCheckpointError, warn
from tfckpt.saving import save
from tfckpt.verification import Problem, verify


def convert(
    src: storage.Path | Checkpoint,
    dst: storage.Path,
    *,
    skip_damaged: bool = False,
    threads: int | None = None,
    progress: bool | None = None,
    storage_options: storage.Options = None,
    **save_options: Any,
) -> str:
    """Stream a checkpoint into another format or place, and return the path to open.

    The input's checksums are always checked. With `skip_damaged`, the tensors that fail are left
    out and named in a warning. The other options are those of `save`.
    """
    checkpoint = opened(src, storage_options)
    if skip_damaged:
        checkpoint, lost = rescue(checkpoint, threads, progress)
        if lost:
            names_lost = text.quoted((problem.tensor or "" for problem in lost), 100)
            warn(f"left out {text.count(len(lost), 'damaged tensor')}: {names_lost}")
    save_options.update(threads=threads, progress=progress, storage_options=storage_options)
    return save(dst, checkpoint, **save_options)


def rescue(
    checkpoint: Checkpoint, threads: int | None, progress: bool | None
) -> tuple[Checkpoint, list[Problem]]:
    """The intact tensors, and what is wrong with the others."""
    problems = verify(checkpoint, threads=threads, progress=progress).problems
    lost = {problem.tensor for problem in problems}
    if problems and not checkpoint.keys() - lost - {GRAPH}:
        raise CorruptCheckpointError(f"no tensor is intact. {problems[0].message}")
    if GRAPH not in lost:
        # A graph that makes no sense, or half of a hash table: then the graph stays as it is.
        with contextlib.suppress(CheckpointError):
            fates = names.keep(checkpoint._pieces, lambda name: name not in lost)
            edited = checkpoint._edited(fates)
            if GRAPH in edited:
                edited._pieces[GRAPH].validate()
            return edited, problems
    intact = {name: piece for name, piece in checkpoint._pieces.items() if name not in lost}
    return checkpoint._view(intact), problems
