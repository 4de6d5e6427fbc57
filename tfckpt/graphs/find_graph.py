"""From what the user names, find both halves of a model: its graph and its weights."""

from __future__ import annotations

import os

from tfckpt import formats, storage
from tfckpt.checkpoint import Checkpoint, Contents, contents_of
from tfckpt.errors import CorruptCheckpointError, InvalidError, NotFoundError
from tfckpt.formats import sniff
from tfckpt.graphdef import load
from tfckpt.graphdef.families import VARIABLES
from tfckpt.graphdef.load import GraphFile
from tfckpt.graphdef.restores import RESTORES
from tfckpt.graphs.freeze.values import Weights
from tfckpt.locate import graph_file
from tfckpt.messages import recognition
from tfckpt.storage.folder import Folder
from tfckpt.storage.source import Source


def graph_and_weights(
    path: storage.Path | Checkpoint,
    graph: storage.Path | None,
    step: int | None,
    options: storage.Options,
) -> tuple[GraphFile, Weights]:
    """A graph can do without weights, so the lack of them is an error only when one is needed."""
    if graph is not None or step is not None or isinstance(path, Checkpoint):
        contents = contents_of(path, options, step)
        graph = named_graph(path, options) if graph is None else graph
        file = _graph_of(contents, options) if graph is None else _graph_at(graph, options)
        weights = Weights(contents.arrays, contents.label)
        if contents.format == formats.GRAPHDEF.name and (graph is None or graph is path):
            weights = weights._replace(unedited=contents.origins[0].stored.arrays)
        return _load(file), weights

    folder, name = storage.split(path, options)
    named = _load(source) if (source := _graph_file(folder, name)) else None
    if named and not named.library.callers_of(named.nodes, VARIABLES | RESTORES):
        return _without_weights(named)
    try:
        contents = contents_of(path, options)
    except (CorruptCheckpointError, InvalidError, NotFoundError) as error:
        if named:
            return named, Weights({}, named.label, error)
        if (source := graph_file.find_without_weights(folder, name)) is None or not _is_graph(
            source
        ):
            raise
        return _load(source), Weights({}, source.label, error)
    loaded = named or _load(_graph_of(contents, options))
    if contents.format == formats.GRAPHDEF.name:
        return _without_weights(loaded)
    return loaded, Weights(contents.arrays, contents.label)


def named_graph(path: storage.Path | Checkpoint, options: storage.Options) -> storage.Path | None:
    """The path, if it is a graph file. That file then wins over the graph beside the weights."""
    if isinstance(path, Checkpoint) or _graph_file(*storage.split(path, options)) is None:
        return None
    return path


def _without_weights(graph: GraphFile) -> tuple[GraphFile, Weights]:
    problem = "its state is in a checkpoint. Pass that, and this file as the graph (--graph)."
    return graph, Weights({}, graph.label, InvalidError(problem, graph.label))


def _load(source: Source) -> GraphFile:
    if not _is_graph(source):
        sample = sniff.sample(source, os.path.basename(source.label))
        if problem := sniff.identify(sample, sniff.PLACEHOLDERS + sniff.OTHER_FORMATS, "a graph"):
            raise InvalidError(problem, source.label)
    return load.load(source)


def _is_graph(source: Source) -> bool:
    return recognition.identify(source) is not None


def _graph_file(folder: Folder, name: str) -> Source | None:
    return folder.file(name) if folder.has_file(name) and _is_graph(folder.file(name)) else None


def _graph_at(path: storage.Path, options: storage.Options) -> Source:
    folder, name = storage.split(path, options)
    if folder.has_file(name):
        return folder.file(name)
    if found := graph_file.find_without_weights(folder, name):
        return found
    raise NotFoundError(
        "there is no graph here. Name a .meta file, a saved_model.pb or a graph.pbtxt.",
        folder.label(name),
    )


def _graph_of(contents: Contents, options: storage.Options) -> Source:
    if contents.format == formats.GRAPHDEF.name:
        return _graph_at(contents.path, options)
    if found := graph_file.find(contents.folders[0], os.path.basename(contents.label)):
        return found
    raise NotFoundError(
        "no graph lies beside this checkpoint: no .meta file, saved_model.pb or graph.pbtxt. If it "
        "is elsewhere, name that file (to freeze, with --graph). TF2's checkpoints have no graph: "
        "export a SavedModel from the model's code.",
        contents.label,
    )
