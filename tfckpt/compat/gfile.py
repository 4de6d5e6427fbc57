"""`tf.io.gfile` and TensorFlow 1's `tf.gfile`. URLs and paths into archives can only be read."""

import contextlib
import fnmatch
import io
import os
import posixpath
import re
from collections.abc import Iterator
from typing import IO, TYPE_CHECKING, Any

from tfckpt import storage
from tfckpt.compat import absent, errors, translate
from tfckpt.errors import NotFoundError, os_errors
from tfckpt.storage.folder import Folder, Stat
from tfckpt.storage.local import LocalFolder

_WILDCARD = re.compile(r"[*?[]")


def exists(path: storage.Path) -> bool:
    """Whether there is a file or a folder."""
    return _stat(path) is not None


def isdir(path: storage.Path) -> bool:
    """Whether there is a folder."""
    stat = _stat(path)
    return stat is not None and stat.is_folder


def listdir(path: storage.Path) -> list[str]:
    """The names in a folder, sorted."""
    with _at(path) as (folder, name):
        folder = folder.child(name) if name else folder
        listing = folder.listing()
        if listing is None or not (listing or isdir(path)):
            raise NotFoundError("there is no folder to list. Check the path.", folder.label())
        return sorted(listing)


def glob(pattern: storage.Path | list[str]) -> list[str]:
    """The paths that match a pattern, or each of a list of patterns. `*` doesn't cross `/`."""
    if isinstance(pattern, list):
        return [path for each in pattern for path in glob(each)]
    pattern = os.fsdecode(pattern)
    if not _WILDCARD.search(pattern):
        return [pattern] if exists(pattern) else []
    paths = posixpath if storage.URL.match(pattern) else os.path
    parent, last = paths.split(pattern)
    if not last:
        return [path for path in glob(parent) if isdir(path)]
    return [
        paths.join(folder, name)
        for folder in (glob(parent) if _WILDCARD.search(parent) else [parent])
        if isdir(folder or os.curdir)
        for name in listdir(folder or os.curdir)
        if fnmatch.fnmatchcase(name, last)
    ]


def makedirs(path: storage.Path) -> None:
    """Make a folder and its parents, unless they exist."""
    with _at(path) as (folder, name), os_errors(folder.label(name), "make the folder"):
        os.makedirs(_writable(folder, name), exist_ok=True)


def GFile(name: storage.Path, mode: str = "r") -> IO[Any]:
    """An ordinary Python file. Text is UTF-8, and its line ends stay as they are."""
    with _at(name) as (folder, name), os_errors(folder.label(name), "open it"):
        file: IO[bytes]
        if isinstance(folder, LocalFolder) or mode not in ("r", "rb"):
            file = open(_writable(folder, name), mode.replace("b", "") + "b")  # noqa: SIM115
        else:
            file = io.BytesIO(folder.file(name)[:])
    return file if "b" in mode else io.TextIOWrapper(file, "utf-8", newline="\n")


Exists, IsDirectory, ListDirectory, Glob, MakeDirs = exists, isdir, listdir, glob, makedirs
Open = FastGFile = GFile


@contextlib.contextmanager
def _at(path: storage.Path) -> Iterator[tuple[Folder, str]]:
    with translate.converting():
        yield storage.split(path)


def _stat(path: storage.Path) -> Stat | None:
    if not (path := os.fsdecode(path)):
        return None
    with _at(path.rstrip("/") or path) as (folder, name):
        return folder.stat(name)


def _writable(folder: Folder, name: str) -> str:
    if not isinstance(folder, LocalFolder):
        problem = "tfckpt.compat writes only local files. Use fsspec for this one."
        raise errors.UnimplementedError(None, None, f"{folder.label(name)}: {problem}")
    return folder.path(name)


if not TYPE_CHECKING:
    __getattr__ = absent.refuser("tf.io.gfile")
