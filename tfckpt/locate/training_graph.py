"""Find the graph that a checkpoint was trained with."""

from tfckpt.formats import V1, V2
from tfckpt.locate import graph_file
from tfckpt.storage.folder import Folder
from tfckpt.storage.source import Source


def find(folder: Folder, name: str, format: str) -> Source | None:
    """The graph beside a checkpoint, or that of the SavedModel which it is part of."""
    if format not in (V1.name, V2.name):
        return None
    return graph_file.find(folder, name)
