"""Find the graph that a checkpoint was trained with."""

import os

from tfckpt.formats import V1, V2, filenames
from tfckpt.locate import graph_file
from tfckpt.storage.folder import Folder
from tfckpt.storage.source import Source


def find(folder: Folder, name: str, format: str) -> Source | None:
    """The graph beside a checkpoint, or that of the SavedModel which it is part of."""
    if format not in (V1.name, V2.name):
        return None
    if name == filenames.VARIABLES and folder.has_real_folders:
        parent = folder.child(os.pardir)
        for file in filter(parent.has_file, filenames.SAVED_MODEL):
            return parent.file(file)
    return graph_file.beside(folder, name)
