"""Convert a checkpoint: `save(dst, open(src))`, with a rescue for damaged ones."""

import contextlib
from typing import Any

from tfckpt import storage
from tfckpt.api.save import save
from tfckpt.api.verify import Problem, check_tensors
from tfckpt.checkpoint import Checkpoint, Contents, contents_of
from tfckpt.edit import names
from tfckpt.errors import CorruptCheckpointError, InvalidError, is_about_the_data, warn
from tfckpt.formats import SHARDED_SAFETENSORS, V1
from tfckpt.formats.safetensors import shards
from tfckpt.formats.v1 import reader as v1
from tfckpt.locate.resolve import resolve
from tfckpt.objectgraph.keys import GRAPH
from tfckpt.util import text


@storage.closes_files
def convert(
    src: storage.Path | Checkpoint,
    dst: storage.Path,
    *,
    step: int | None = None,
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
        _, checkpoint, lost = rescue(src, step, threads, progress, storage_options)
        for shard in (problem for problem in lost if problem.tensor is None):
            warn(shard.message)
        if damaged := [problem.tensor for problem in lost if problem.tensor is not None]:
            listed = text.quoted(damaged, 100)
            warn(f"left out {text.count(len(damaged), 'damaged tensor')}: {listed}")
    else:
        checkpoint = Checkpoint(contents_of(src, storage_options, step))
    save_options.update(threads=threads, progress=progress, storage_options=storage_options)
    return save(dst, checkpoint, **save_options)


def rescue(
    src: storage.Path | Checkpoint,
    step: int | None,
    threads: int | None,
    progress: bool | None,
    storage_options: storage.Options,
) -> tuple[Checkpoint, Checkpoint, list[Problem]]:
    """All tensors that can be listed, those of them that are intact, and what was lost."""
    contents, lost = _open_intact_shards(src, step, storage_options)
    listed = Checkpoint(contents)
    problems = check_tensors(contents.arrays, contents.label, False, threads, progress)
    return listed, _without(contents, problems), lost + problems


def _open_intact_shards(
    src: storage.Path | Checkpoint, step: int | None, options: storage.Options
) -> tuple[Contents, list[Problem]]:
    """Like `open`, but without the shards that are missing or too damaged to list."""
    if isinstance(src, Checkpoint):
        return contents_of(src, options, step), []
    location = resolve(src, step, options)
    try:
        return Contents.at(location, location.read(mmap=False)), []
    except CorruptCheckpointError as error:
        if location.format not in (V1, SHARDED_SAFETENSORS) or not is_about_the_data(error):
            raise
        reader = v1 if location.format is V1 else shards
        arrays, failures = reader.read_intact_shards(location.folder, location.name)
        if not arrays:
            raise
    lost = [Problem(None, f"lost all of a shard, even its names: {error}") for error in failures]
    return Contents.at(location, arrays), lost


def _without(contents: Contents, problems: list[Problem]) -> Checkpoint:
    lost = {problem.tensor for problem in problems}
    if problems and not contents.arrays.keys() - lost - {GRAPH}:
        raise CorruptCheckpointError(f"no tensor is intact. {problems[0].message}")
    if GRAPH not in lost:
        # Drop the lost tensors from the object graph too. If that is impossible, as when half of
        # a hash table is lost, keep the graph unchanged.
        with contextlib.suppress(CorruptCheckpointError, InvalidError):
            kept = names.apply(
                contents.arrays, names.keep(contents.arrays, lambda n: n not in lost)
            )
            if GRAPH in kept:
                kept[GRAPH].validate()
            return contents.view(kept)
    return contents.view({name: a for name, a in contents.arrays.items() if name not in lost})
