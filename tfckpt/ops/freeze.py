"""Write a graph with its variables as constants."""

from __future__ import annotations

import os
from collections.abc import Iterable
from typing import NamedTuple

from tfckpt import formats, storage
from tfckpt.checkpoint import Checkpoint
from tfckpt.errors import InvalidError, warn
from tfckpt.formats import filenames
from tfckpt.formats.base import Written
from tfckpt.graphdef.freeze import passes, write
from tfckpt.graphdef.freeze.model import Model, Request
from tfckpt.graphdef.freeze.values import Weights
from tfckpt.graphdef.load import GraphFile
from tfckpt.graphdef.nodes import VARIABLES
from tfckpt.lazy.stream import job
from tfckpt.locate.location import sample
from tfckpt.ops import commit
from tfckpt.ops.find_graph import graph_and_weights
from tfckpt.storage.folder import Folder
from tfckpt.storage.staging import Staging

Names = str | Iterable[str]

_OTHER_SUFFIXES = (".pbtxt", *filenames.MODEL_SUFFIXES)


class Output(NamedTuple):
    folder: Folder
    name: str
    path: str  # as the caller would write it


@storage.closes_files
def freeze(
    path: storage.Path | Checkpoint,
    output: storage.Path,
    *,
    outputs: Names | None = None,
    inputs: Names = (),
    graph: storage.Path | None = None,
    signature: str | None = None,
    step: int | None = None,
    threads: int | None = None,
    progress: bool | None = None,
    storage_options: storage.Options = None,
) -> str:
    """Write a frozen GraphDef, replacing what is at `output` in one step, and return its path.

    `path` is anything that `open` takes, or a checkpoint that is open and perhaps edited. The
    graph is the one beside it, or the file `graph`. `outputs` are the nodes to keep; by default
    those of `signature`, and that is by default the serving or only one. Each tensor in `inputs`
    becomes a placeholder.
    """
    where = destination(output, storage_options)
    loaded, weights = graph_and_weights(path, graph, step, storage_options)
    save(plan(loaded, weights, outputs, inputs, signature), where, threads, progress)
    return where.path


def destination(output: storage.Path, options: storage.Options) -> Output:
    """Refuse a place where the file would pass for something else, or replace part of a model."""
    folder, name = storage.split(output, options)
    stat = folder.stat(name) if name else None
    if not name or (stat and stat.is_folder):
        raise InvalidError(
            "this is a folder. Add a file name, such as model.pb.", folder.label(name)
        )
    stored = folder.stored_name(name)
    reserved = *filenames.SAVED_MODEL, filenames.STATE_FILE
    is_taken = stored in reserved or stored != filenames.prefix_of(stored)
    if is_taken or formats.by_suffix(name) or name.endswith(_OTHER_SUFFIXES):
        raise InvalidError(
            "that name is for another kind of file, and a frozen graph is a binary GraphDef. "
            "Choose a name such as model.pb.",
            folder.label(name),
        )
    if stat and formats.by_content(sample(folder, name)) in formats.writable():
        raise InvalidError("a checkpoint has this name. Choose another.", folder.label(name))
    typed = os.path.dirname(os.path.expanduser(os.fsdecode(output)))
    return Output(folder, name, folder.typed_path(name, typed))


def plan(
    graph: GraphFile, weights: Weights, outputs: Names | None, inputs: Names, signature: str | None
) -> Model:
    frozen = passes.freeze(graph, weights, Request(_names(outputs), _names(inputs), signature))
    has_numbers = any(array.dtype.itemsize for array in weights.arrays.values())
    has_variables = frozen.values or any(node.op in VARIABLES for node in graph.nodes.values())
    if has_numbers and not has_variables and not weights.unedited:
        frozen.warnings.append(
            f"{graph.label} has no variables, so no value of {weights.label} is used"
        )
    return frozen


def _names(names: Names | None) -> list[str]:
    listed = [names] if isinstance(names, str) else list(() if names is None else names)
    for name in listed:
        if not isinstance(name, str):
            raise InvalidError(f"inputs and outputs are names of nodes, not {name!r}.")
    # TensorFlow's own tools take a list with commas, and no node's name has one.
    return [part for name in listed for part in name.split(",")]


def save(frozen: Model, where: Output, threads: int | None, progress: bool | None) -> int:
    """Returns the file's size."""
    folder, name, _ = where
    arrays = {node: value.array for node, value in frozen.values.items()}
    with job("freezing", arrays, threads, progress) as freezing:
        with frozen.graph.errors():
            parts = write.lay_out(frozen, freezing)
        # Before the output is replaced, in case warnings are errors.
        for warning in frozen.warnings:
            warn(warning)
        old = commit.ExistingFiles([name] if folder.has_file(name) else [], [], [])
        with Staging(folder, name, owner=name) as staging:
            out = staging.create()
            write.write(parts, out.write, freezing)
            out.close()
            commit.publish(folder, name, Written(name, {}, (name, out)), old, durable=False)
    return out.size
