"""Put a new SavedModel's files in place, so that a reader finds a whole model or none."""

from __future__ import annotations

from collections.abc import Iterator

from tfckpt.errors import InvalidError
from tfckpt.formats import filenames
from tfckpt.storage.folder import Folder
from tfckpt.storage.source import Source
from tfckpt.storage.staging import TEMPORARY, Output
from tfckpt.util import text

GRAPH, ASSETS = filenames.SAVED_MODEL[0], "assets"
EXTRA = "assets.extra"  # for other programs, such as TensorFlow Serving's warm-up requests
_SUBFOLDERS = ASSETS, EXTRA, filenames.VARIABLES

Files = dict[tuple[str, str], Output]  # by their subfolder, or "", and their name; the graph last

_AT_THE_TOP = (*filenames.SAVED_MODEL, *filenames.SAVED_MODEL_EXTRAS)


def existing_files(folder: Folder) -> list[tuple[str, str]]:
    """The files of the SavedModel in a folder. Raises if the folder holds anything else."""
    files = [file for file in _files(folder) if not file[1].startswith(TEMPORARY)]
    others = [
        f"{subfolder}/{name}".lstrip("/")
        for subfolder, name in files
        if not (subfolder in (ASSETS, EXTRA) or (subfolder or name) in _AT_THE_TOP)
        and (subfolder, filenames.prefix_of(name)) != (filenames.VARIABLES,) * 2
    ]
    if others or (files and not any(map(folder.has_file, filenames.SAVED_MODEL))):
        held = text.quoted(others or [name for _, name in files], 3)
        raise InvalidError(
            f"this folder holds {held}, and only a folder with nothing but a SavedModel is "
            "replaced. Choose a new folder.",
            folder.label(),
        )
    return files


def _files(folder: Folder) -> Iterator[tuple[str, str]]:
    for name, is_folder in (folder.listing() or {}).items():
        if is_folder and name in _SUBFOLDERS:
            inside = (folder.child(name).listing() or {}).items()
            yield from ((f"{name}/{n}", "") if deeper else (name, n) for n, deeper in inside)
        else:
            yield "", name


def extra_files(model: Folder, subfolder: str = EXTRA) -> Iterator[tuple[tuple[str, str], Source]]:
    """The files under a SavedModel's assets.extra/, each with its subfolder and name."""
    folder = _subfolder(model, subfolder)
    for name, is_folder in (folder.listing() or {}).items():
        if is_folder:
            yield from extra_files(model, f"{subfolder}/{name}")
        else:
            yield (subfolder, name), folder.file(name)


def _subfolder(folder: Folder, subfolder: str) -> Folder:
    for name in filter(None, subfolder.split("/")):
        folder = folder.child(name)
    return folder


def publish(folder: Folder, files: Files) -> None:
    old = existing_files(folder)
    if lost := [f"{EXTRA}/{file[1]}" for file in old if file[0] == EXTRA and file not in files]:
        raise InvalidError(
            f"this folder holds {text.quoted(lost, 3)}, which the new model lacks. Choose a new "
            "folder.",
            folder.label(),
        )
    with folder.installing(), folder.creating() as target:
        _install(target, files, old)


def _install(folder: Folder, files: Files, old: list[tuple[str, str]]) -> None:
    """The old model stays whole until the new graph replaces its graph, which is one step."""
    for (subfolder, name), staged in files.items():
        if old:
            folder.flush(staged.path)
        inside = _subfolder(folder, subfolder)
        with inside.workspace():
            inside.install(staged.path, name)
    for subfolder, name in old:
        if (subfolder, name) not in files:
            _subfolder(folder, subfolder).remove(name)
    for subfolder in _SUBFOLDERS:
        folder.child(subfolder).remove_if_empty()
