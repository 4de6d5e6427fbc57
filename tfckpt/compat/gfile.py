"""`tf.io.gfile` and TensorFlow 1's `tf.gfile`. URLs and paths into archives can only be read."""

import fnmatch
import functools
import os
import posixpath
import re
from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING, Any, TypeVar

from tfckpt import storage
from tfckpt.compat import absent, errors
from tfckpt.compat.file import File, at, local_path
from tfckpt.errors import NotFoundError
from tfckpt.storage.folder import Stat

T = TypeVar("T")

_WILDCARD = re.compile(r"[*?[]" if os.name == "nt" else r"[*?[\\]")
_TOKEN = re.compile(r"\\(.)|\[[!^]?\]?(?:\[:\w+:\]|[^\]])*\]")  # an escape, or a set in brackets
_CLASSES = {
    "alnum": "a-zA-Z0-9",
    "alpha": "a-zA-Z",
    "digit": "0-9",
    "lower": "a-z",
    "space": " \t-\r",
    "upper": "A-Z",
    "xdigit": "0-9a-fA-F",
}


def exists(path: storage.Path) -> bool:
    """Whether there is a file or a folder."""
    return _stat(path) is not None


def isdir(path: storage.Path) -> bool:
    """Whether there is a folder."""
    stat = _stat(path)
    return stat is not None and stat.is_folder


@storage.closes_files
def listdir(path: storage.Path) -> list[str]:
    """The names in a folder, sorted."""
    if not os.fsdecode(path):
        raise errors.NotFoundError(None, None, "the path is empty. For this folder, pass '.'.")
    with at(path, "list it") as (folder, name):
        folder = folder.child(name) if name else folder
        listing = folder.listing()
        if listing is None or not (listing or isdir(path)):
            raise NotFoundError("there is no folder to list. Check the path.", folder.label())
        return sorted(listing)


def glob(pattern: storage.Path | Iterable[storage.Path]) -> list[str]:
    """The paths that match a pattern, or each of several patterns. `*` doesn't cross `/`."""
    if not isinstance(pattern, str | bytes | os.PathLike):
        return [path for each in pattern for path in glob(each)]
    pattern = os.fsdecode(pattern)
    if not _WILDCARD.search(pattern):
        return [pattern] if exists(pattern) else []
    paths = posixpath if storage.URL.match(pattern) else os.path
    parent, last = paths.split(pattern)
    if not last:
        return glob(parent)  # TensorFlow ignores the slash in `*/`, and gives files too
    wanted = _TOKEN.sub(_for_fnmatch, last)
    return [
        paths.join(folder, name)
        for folder in (glob(parent) if _WILDCARD.search(parent) else [parent or os.curdir])
        if isdir(folder)
        for name in listdir(folder)
        if fnmatch.fnmatchcase(name, wanted)
    ]


def _for_fnmatch(token: re.Match[str]) -> str:
    """TensorFlow uses C's fnmatch. Python's lacks `\\*`, `[^a]` and `[[:digit:]]`."""
    if escaped := token[1]:
        return f"[{escaped}]" if escaped in "*?[" else escaped
    choices = re.sub(r"\[:(\w+):\]", lambda name: _CLASSES.get(name[1], ""), token[0])
    return re.sub(r"^\[\^", "[!", choices)


@storage.closes_files
def makedirs(path: storage.Path) -> None:
    """Make a folder and its parents, unless they exist."""
    with at(os.fsdecode(path) or os.curdir, "make the folder") as (folder, name):
        os.makedirs(local_path(folder, name), exist_ok=True)


@storage.closes_files
def GFile(name: storage.Path, mode: str = "r") -> File:
    """Open a file. The mode is r, w, a, r+, w+ or a+, with b for bytes."""
    return File(name, mode)


def _also_taking(keyword: str, function: Callable[[Any], T]) -> Callable[..., T]:
    """TensorFlow 1's functions have another name for their one argument."""

    @functools.wraps(function)
    def call(*args: Any, **kwargs: Any) -> T:
        renamed = [kwargs.pop(keyword)] if keyword in kwargs else []
        return function(*args, *renamed, **kwargs)

    return call


Exists = _also_taking("filename", exists)
Glob = _also_taking("filename", glob)
IsDirectory = _also_taking("dirname", isdir)
ListDirectory = _also_taking("dirname", listdir)
MakeDirs = _also_taking("dirname", makedirs)
Open = FastGFile = GFile


@storage.closes_files
def _stat(path: storage.Path) -> Stat | None:
    if not (path := os.fsdecode(path)):
        return None
    with at(path.rstrip("/") or path) as (folder, name):
        return folder.stat(name)


if not TYPE_CHECKING:
    __getattr__ = absent.module_refuser("tf.io.gfile")
