"""Find the graph that goes with a checkpoint. Nothing is parsed here."""

import os
from collections.abc import Sequence

from tfckpt.formats import V1, V2, filenames
from tfckpt.storage.folder import Folder
from tfckpt.storage.source import Source

TRAINING_GRAPH = "graph.pbtxt"  # what Estimator and Supervisor write


def find(folder: Folder, name: str) -> Source | None:
    """The graph of the checkpoint `name`: the one that was saved with it, or else graph.pbtxt."""
    return find_own(folder, name) or _first(folder, [TRAINING_GRAPH])


def find_own(folder: Folder, name: str) -> Source | None:
    """The checkpoint's SavedModel graph, else its .meta file, else another step's .meta file."""
    prefix = filenames.prefix_of(name)
    return (
        _of_saved_model(folder, name)
        or _first(folder, [name + filenames.META, prefix + filenames.META])
        or _first(folder, metas_of_series(folder, prefix))
    )


def of_format(folder: Folder, name: str, format: str) -> Source | None:
    """Like `find`, but None unless the format is V1 or V2: a converted file has no graph."""
    return find(folder, name) if format in (V1.name, V2.name) else None


def find_saved_model_around(folder: Folder, files: Sequence[str]) -> Folder | None:
    """The folder whose `variables` this one is, if that has one of these files."""
    # The two parents differ where the folder was reached through a link.
    for parent in filter(None, [folder.parent(), folder.elsewhere(os.pardir)]):
        if parent.child(filenames.VARIABLES).is_same(folder) and any(map(parent.has_file, files)):
            return parent
    return None


def _of_saved_model(folder: Folder, name: str) -> Source | None:
    if name != filenames.VARIABLES:
        return None
    parent = find_saved_model_around(folder, filenames.SAVED_MODEL)
    return _first(parent, filenames.SAVED_MODEL) if parent else None


def find_without_weights(folder: Folder, name: str) -> Source | None:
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


def metas_of_series(folder: Folder, prefix: str) -> list[str]:
    """The .meta files of a series. Many loops write only one, at any step or with no step."""
    return [meta for meta in _metas(folder) if filenames.stem_of(meta) == filenames.stem_of(prefix)]


def _metas(folder: Folder) -> list[str]:
    """Highest step first."""
    names = [n for n in folder.listing() or () if n.endswith(filenames.META) and n[:2] != "._"]
    return sorted(names, key=lambda n: (-(filenames.split_step(filenames.prefix_of(n))[1] or 0), n))


def _first(folder: Folder, names: list[str] | tuple[str, ...]) -> Source | None:
    return next((folder.file(name) for name in names if folder.has_file(name)), None)
