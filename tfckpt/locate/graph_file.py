"""Find the graph that goes with a checkpoint. Nothing is parsed here."""

import os
import re

from tfckpt import storage
from tfckpt.formats import filenames
from tfckpt.storage.folder import Folder
from tfckpt.storage.source import Source

TRAINING_GRAPH = "graph.pbtxt"  # what Estimator and Supervisor write

# The end of a SavedModel's prefix, which a URL's query may follow.
_IN_SAVED_MODEL = re.compile(r"(?<=[/\\])variables[/\\]+(?:\.[/\\]+)*variables(?=\Z|\?)")


def beside(folder: Folder, label: str) -> Source | None:
    """The graph in a checkpoint's own folder. `label` is the checkpoint's, or its name there."""
    name = os.path.basename(label)
    prefix = filenames.prefix_of(name)
    names = [name + filenames.META, prefix + filenames.META]
    return _first(folder, names) or _first(folder, [*_of_series(folder, prefix), TRAINING_GRAPH])


def of_saved_model(
    path: str, options: storage.Options = None, files: tuple[str, ...] = filenames.SAVED_MODEL
) -> Source | None:
    """The first of `files` in the SavedModel whose weights are at this `Checkpoint.path`."""
    parent, count = _IN_SAVED_MODEL.subn("", path)
    return _first(storage.split(parent, options)[0], files) if count == 1 else None


def alone(folder: Folder, name: str) -> Source | None:
    """The graph that a prefix or a folder stands for where there are no weights."""
    if name and (found := _first(folder, [filenames.prefix_of(name) + filenames.META])):
        return found
    if name and folder.has_file(name):
        return None
    inside = folder.child(name) if name else folder
    metas = _metas(inside)
    if len({filenames.stem_of(meta) for meta in metas}) > 1:
        metas = []
    return _first(inside, [*filenames.SAVED_MODEL, *metas, TRAINING_GRAPH])


def _of_series(folder: Folder, prefix: str) -> list[str]:
    """Many training loops write the .meta only once, at one of the steps or with no step."""
    return [meta for meta in _metas(folder) if filenames.stem_of(meta) == filenames.stem_of(prefix)]


def _metas(folder: Folder) -> list[str]:
    """Highest step first."""
    names = [n for n in folder.listing() or () if n.endswith(filenames.META) and n[:2] != "._"]
    return sorted(names, key=lambda n: (-(filenames.split_step(filenames.prefix_of(n))[1] or 0), n))


def _first(folder: Folder, names: list[str] | tuple[str, ...]) -> Source | None:
    return next((folder.file(name) for name in names if folder.has_file(name)), None)
