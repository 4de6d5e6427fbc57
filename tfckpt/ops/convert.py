"""Convert a checkpoint: `save(dst, open(src))`, with a rescue for damaged ones."""

from __future__ import annotations

import contextlib
from typing import Any

from tfckpt import storage
from tfckpt.checkpoint import Checkpoint, Origin, opened
from tfckpt.edit import names
from tfckpt.errors import CheckpointError, CorruptCheckpointError, warn
from tfckpt.formats import V1
from tfckpt.formats.v1 import reader as v1
from tfckpt.locate.resolve import resolve
from tfckpt.objectgraph.keys import GRAPH
from tfckpt.ops.save import save
from tfckpt.ops.verify import Problem, verify
from tfckpt.util import text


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
    if skip_damaged:
        remains, lost = open_intact_shards(src, None, storage_options)
        checkpoint, damaged = rescue(remains, threads, progress)
        for shard in lost:
            warn(shard.message)
        if damaged:
            names_lost = text.quoted((problem.tensor or "" for problem in damaged), 100)
            warn(f"left out {text.count(len(damaged), 'damaged tensor')}: {names_lost}")
    else:
        checkpoint = opened(src, storage_options)
    save_options.update(threads=threads, progress=progress, storage_options=storage_options)
    return save(dst, checkpoint, **save_options)


def open_intact_shards(
    src: storage.Path | Checkpoint, step: int | None, options: storage.Options
) -> tuple[Checkpoint, list[Problem]]:
    """Like `open`, but without the V1 shards that are missing or too damaged to list."""
    if isinstance(src, Checkpoint):
        return opened(src, options), []
    location = resolve(src, step, options)
    try:
        return Checkpoint(location.read(), Origin.of(location)), []
    except CorruptCheckpointError:
        if location.format is not V1:
            raise
        arrays, failures = v1.read_intact_shards(location.folder, location.name)
        if not arrays:
            raise
    lost = [Problem(None, f"lost all of a shard, even its names: {error}") for error in failures]
    return Checkpoint(arrays, Origin.of(location)), lost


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
            name_map = names.keep(checkpoint._arrays, lambda name: name not in lost)
            edited = checkpoint._edited(name_map)
            if GRAPH in edited:
                edited._arrays[GRAPH].validate()
            return edited, problems
    intact = {name: array for name, array in checkpoint._arrays.items() if name not in lost}
    return checkpoint._view(intact), problems
