"""Write a graph with its variables as constants."""

from __future__ import annotations

import os
import shutil
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from tfckpt import formats, storage
from tfckpt.api import commit
from tfckpt.checkpoint import Checkpoint
from tfckpt.errors import InvalidError, NotFoundError, warn
from tfckpt.formats import filenames
from tfckpt.formats.base import Written
from tfckpt.graphdef.families import VARIABLES
from tfckpt.graphdef.load import GraphFile
from tfckpt.graphs import saved_model_folder
from tfckpt.graphs.find_graph import graph_and_weights
from tfckpt.graphs.freeze import passes, write
from tfckpt.graphs.freeze.model import Model, Request
from tfckpt.graphs.freeze.outputs import freeze_likely_outputs, need_a_guess
from tfckpt.graphs.freeze.values import Weights
from tfckpt.lazy.stream import job
from tfckpt.locate.location import sample
from tfckpt.messages.graph import SavedModel
from tfckpt.storage.folder import Folder
from tfckpt.storage.source import CHUNK, Source, as_file
from tfckpt.storage.staging import Output, Staging
from tfckpt.util import text

Names = str | Iterable[str]

GRAPHDEF, SAVED_MODEL = "graphdef", "saved_model"
_OTHER_SUFFIXES = tuple(suffix for suffix in filenames.FOREIGN_SUFFIXES if suffix != ".pb")


class OutputPath(NamedTuple):
    folder: Folder
    name: str  # empty for a SavedModel, which is the folder itself
    path: str  # as the caller would write it
    exists: bool


@storage.closes_files
def freeze(
    path: storage.Path | Checkpoint,
    output: storage.Path,
    *,
    outputs: Names | None = None,
    inputs: Names = (),
    graph: storage.Path | None = None,
    signature: str | None = None,
    inference: bool | None = None,
    values: Mapping[str, Any] | None = None,
    input_shapes: Mapping[str, Sequence[int | None] | str] | None = None,
    format: str = "graphdef",
    step: int | None = None,
    threads: int | None = None,
    progress: bool | None = None,
    storage_options: storage.Options = None,
) -> str:
    """Write a frozen GraphDef, replacing what is at `output` in one step, and return its path.

    `path` is anything that `open` takes, or a checkpoint that is open and perhaps edited. The
    graph is the one beside it, or the file `graph`. `outputs` are the nodes to keep. By default
    they are those of `signature`, which is by default the serving or only one. With no signature
    they are a guess, and a warning names them. Each tensor in `inputs` becomes a placeholder.

    The frozen graph predicts: dropout is removed, batch norm uses its moving statistics, and
    queues and state become inputs. A signature keeps its dropout and batch norm, unless
    `inference` is True. If `inference` is False, all of these stay as they are.

    `values` pins inputs, and `input_shapes` sets their shapes. With the `format` "saved_model",
    `output` is a folder.
    """
    where = output_path(output, format, storage_options)
    settings = _pairs(values, "values"), _pairs(input_shapes, "input_shapes")
    request = Request(
        names(outputs), names(inputs), signature, inference, *settings, format == SAVED_MODEL
    )
    loaded, weights = graph_and_weights(path, graph, step, storage_options)
    frozen = plan(loaded, weights, request)
    if frozen.is_guess:
        frozen.warnings.append(
            f"the outputs are a guess, best first: {text.quoted(frozen.request.outputs)}. To "
            "choose others, pass outputs="
        )
    save(frozen, where, threads, progress, storage_options)
    return where.path


def output_path(output: storage.Path, format: str, options: storage.Options) -> OutputPath:
    """Refuse a place where the output would pass for something else, or replace other work."""
    if format not in (GRAPHDEF, SAVED_MODEL):
        raise InvalidError(f"freeze writes the format {GRAPHDEF} or {SAVED_MODEL}, not {format!r}.")
    folder, name = storage.split(output, options)
    typed = os.path.dirname(os.path.expanduser(os.fsdecode(output)))
    if format == SAVED_MODEL:
        if folder.has_file(name) or name.endswith((".pb", ".pbtxt")):
            problem = "a SavedModel is a folder, and this names a file. Name the folder."
            raise InvalidError(problem, folder.label(name))
        inside = folder.child(name) if name else folder
        exists = bool(saved_model_folder.existing_files(inside))
        return OutputPath(inside, "", folder.typed_path(name, typed), exists)

    stat = folder.stat(name) if name else None
    if not name or (stat and stat.is_folder):
        raise InvalidError(
            "this is a folder. Add a file name, such as model.pb, or for a SavedModel pass "
            "--format saved_model.",
            folder.label(name),
        )
    stored = folder.stored_name(name)
    reserved = *filenames.SAVED_MODEL, filenames.STATE_FILE
    is_taken = stored in reserved or stored != filenames.prefix_of(stored)
    if is_taken or formats.by_suffix(name) or name.lower().endswith(_OTHER_SUFFIXES):
        raise InvalidError(
            "that name is for another kind of file, and a frozen graph is a binary GraphDef. "
            "Choose a name such as model.pb, or for a SavedModel a folder and "
            "--format saved_model.",
            folder.label(name),
        )
    if stat and formats.by_content(sample(folder, name)) in formats.writable():
        raise InvalidError("a checkpoint has this name. Choose another.", folder.label(name))
    return OutputPath(folder, name, folder.typed_path(name, typed), stat is not None)


def plan(graph: GraphFile, weights: Weights, request: Request) -> Model:
    if need_a_guess(graph, request):
        frozen = freeze_likely_outputs(graph, weights, request)
    else:
        frozen = passes.freeze(graph, weights, request)
    has_numbers = any(array.dtype.itemsize for array in weights.arrays.values())
    has_variables = frozen.values or any(node.op in VARIABLES for node in graph.nodes.values())
    if has_numbers and not has_variables and not weights.unedited:
        raise InvalidError(
            f"this graph has no variables, so it would use no value of {weights.label}. Name the "
            "model's own graph with --graph (graph= in Python), or freeze this file by itself.",
            graph.label,
        )
    return frozen


def _pairs(mapping: Mapping[str, Any] | None, argument: str) -> list[tuple[str, Any]]:
    if not isinstance(mapping, Mapping | None) or not all(
        isinstance(k, str) for k in mapping or ()
    ):
        raise InvalidError(f"{argument}= must be a mapping whose keys are the names of inputs.")
    return list((mapping or {}).items())


def names(given: Names | None) -> list[str]:
    listed = [given] if isinstance(given, str) else list(() if given is None else given)
    for name in listed:
        if not isinstance(name, str):
            raise InvalidError(f"inputs and outputs are names of nodes, not {name!r}.")
    # TensorFlow's own tools take a list with commas, and no node's name has one.
    return [part for name in listed for part in name.split(",")]


def save(
    frozen: Model,
    where: OutputPath,
    threads: int | None,
    progress: bool | None,
    options: storage.Options,
) -> int:
    """Returns the size of what it wrote."""
    arrays = {node: value.array for node, value in frozen.values.items()}
    with job("freezing", arrays, threads, progress) as freezing:
        with frozen.graph.errors():
            parts = write.lay_out(frozen, freezing)
            parts = parts if where.name else write.as_saved_model(frozen, parts)
        # Before the output is replaced, in case warnings are errors.
        for warning in frozen.warnings:
            warn(warning)

        def write_graph(staging: Staging) -> Output:
            out = staging.create()
            write.write(parts, out.write, freezing)
            out.close()
            return out

        if not where.name:
            return _save_folder(frozen, where, write_graph, options)
        folder, name = where.folder, where.name
        old = commit.ExistingFiles([name] if folder.has_file(name) else [], [], [])
        with Staging(folder, name, owner=name) as staging:
            out = write_graph(staging)
            commit.publish(folder, name, Written(name, {}, (name, out)), old, durable=False)
        return out.size


def _save_folder(
    frozen: Model,
    where: OutputPath,
    write_graph: Callable[[Staging], Output],
    options: storage.Options,
) -> int:
    folder, graph_name = where.folder, saved_model_folder.GRAPH
    weights = storage.split(frozen.weights.label, options)[0] if where.exists else None
    if weights and weights.is_same(folder.child(filenames.VARIABLES)):
        raise InvalidError(
            "this is the model that is being frozen, and its variables would be lost. Choose "
            "another folder.",
            folder.label(),
        )
    # Files are staged beside a new folder, so that a failure leaves no trace of it.
    stage = folder if folder.stat("") else folder.parent()
    with Staging(stage, graph_name, owner=folder.identity(), replaces=[]) as staging:
        files: saved_model_folder.Files = {}
        for place, source in _files_to_copy(frozen, options):
            out = files[place] = staging.create()
            shutil.copyfileobj(as_file(source, CHUNK), out)
            out.close()
        files["", graph_name] = write_graph(staging)
        saved_model_folder.publish(folder, files)
    return sum(out.size for out in files.values())


def _files_to_copy(
    frozen: Model, options: storage.Options
) -> Iterator[tuple[tuple[str, str], Source]]:
    """A new SavedModel's assets and extra files, each with its subfolder and name there."""
    home = storage.split(frozen.graph.label, options)[0]
    for path, new_name in dict.fromkeys(frozen.asset_files.values()):
        folder, name = storage.split(path, options)
        # A checkpoint's graph has the path that training used, and the files may have moved since.
        places = folder, home, home.child(saved_model_folder.ASSETS)
        if (found := next((place for place in places if place.has_file(name)), None)) is None:
            problem = "the model needs this asset file, and it is missing. Copy it there."
            raise NotFoundError(problem, folder.label(name))
        yield (saved_model_folder.ASSETS, new_name), found.file(name)
    if frozen.graph.kind is SavedModel:
        yield from saved_model_folder.extra_files(home)
