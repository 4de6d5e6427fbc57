"""`tf.io.gfile` and TensorFlow 1's `tf.gfile`. URLs and paths into archives can only be read."""

from __future__ import annotations

import contextlib
import fnmatch
import functools
import io
import os
import posixpath
import re
from collections.abc import Callable, Iterable, Iterator
from typing import TYPE_CHECKING, Any, TypeVar

from tfckpt import storage
from tfckpt.compat import errors, stand_in, translate
from tfckpt.errors import NotFoundError, os_errors
from tfckpt.storage.folder import Folder, Stat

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
_MODES = ("r", "w", "a", "r+", "w+", "a+")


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
    with _at(path, "list it") as (folder, name):
        folder = folder.child(name) if name else folder
        listing = folder.listing()
        if listing is None and folder.denial:
            raise folder.denial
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
    with _at(os.fsdecode(path) or os.curdir, "make the folder") as (folder, name):
        os.makedirs(_local_path(folder, name), exist_ok=True)


@storage.closes_files
def GFile(name: storage.Path, mode: str = "r") -> File:
    """Open a file. The mode is r, w, a, r+, w+ or a+, with b for bytes."""
    return File(name, mode)


def _also_taking(keyword: str, function: Callable[[Any], T]) -> Callable[..., T]:
    """The function, also taking its one argument as `keyword`, which is TensorFlow 1's name."""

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
    with _at(path.rstrip("/") or path) as (folder, name):
        return folder.stat(name)


@contextlib.contextmanager
def _at(path: storage.Path, action: str = "look at it") -> Iterator[tuple[Folder, str]]:
    """A path's folder and name. The block raises TensorFlow's errors and closes its files."""
    with translate.converting():
        folder, name = storage.split(path)
        with contextlib.closing(folder), _errors(folder.label(name), action):
            yield folder, name


@contextlib.contextmanager
def _errors(label: str, action: str) -> Iterator[None]:
    with translate.converting(), os_errors(label, action):
        try:
            yield
        except (FileExistsError, IsADirectoryError, NotADirectoryError) as error:
            problem = f"{label}: cannot {action}: {error.strerror}. Check the path."
            raise errors.FailedPreconditionError(None, None, problem) from None


def _local_path(folder: Folder, name: str) -> str:
    if (path := folder.local_path(name)) is None:
        problem = "tfckpt.compat writes only local files. Use fsspec for this one."
        raise errors.UnimplementedError(None, None, f"{folder.label(name)}: {problem}")
    return path


class File(io.IOBase):
    """A file that behaves as TensorFlow's does, which is not quite as Python's.

    It takes `str` and `bytes` in any mode, as UTF-8. Sizes count bytes, and `readline` drops every
    carriage return. Reading and writing have separate positions, and the first write empties the
    file unless the mode has an `a`.
    """

    _reader: io.BufferedIOBase | None = None
    _writer: io.BufferedIOBase | None = None

    def __init__(self, name: storage.Path, mode: str = "r") -> None:
        self.name, self.mode, self._access = name, mode, mode.replace("b", "")
        if self._access not in _MODES:
            raise _invalid(f"the mode {mode!r} is none of {', '.join(_MODES)}, with or without b.")
        with _at(name, "open it") as (folder, last):
            self._label = folder.label(last)
            is_local = folder.local_path(last) is not None or self.writable()
            self._path = _local_path(folder, last) if is_local else None
            self._fetched = b"" if is_local else folder.file(last)[:]
        if not self.writable():
            self.tell()  # so that a missing file is reported at once

    def readable(self) -> bool:
        return self._access not in ("w", "a")

    def writable(self) -> bool:
        return self._access != "r"

    def seekable(self) -> bool:
        return True

    def size(self) -> int:
        """The size of the file in bytes, without what is not flushed yet."""
        with _errors(self._label, "get its size"):
            return os.path.getsize(self._path) if self._path else len(self._fetched)

    def read(self, n: int | None = -1) -> Any:
        """Up to `n` bytes, or all the rest."""
        if n is not None and n < -1:
            raise _invalid(f"can't read {n} bytes.")
        with self._reading() as file:
            return self._decoded(file.read(-1 if n is None else n))

    def readinto(self, buffer: Any) -> int:
        """TensorFlow's file lacks this, but libraries that take a Python file may call it."""
        with self._reading() as file:
            return file.readinto(buffer)

    def readline(self, size: int | None = -1) -> Any:
        with self._reading() as file:
            return self._decoded(file.readline(-1 if size is None else size).replace(b"\r", b""))

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> Any:
        """Move the position for reading."""
        if whence not in (os.SEEK_SET, os.SEEK_CUR, os.SEEK_END):
            raise _invalid(f"whence must be 0, 1 or 2, not {whence}.")
        with self._reading() as file:
            size = self.size()
            position = offset + (0, file.tell(), size)[whence]
            if position < 0:
                raise _invalid(f"can't seek to {position}, before the start of the file.")
            file.seek(min(position, size))
        if position > size:
            raise errors.OutOfRangeError(None, None, f"{self._label}: it ends before {position}.")

    def tell(self) -> int:
        with self._reading() if self.readable() else self._writing() as file:
            return file.tell()

    def write(self, file_content: str | bytes) -> None:
        data = file_content.encode() if isinstance(file_content, str) else file_content
        with self._writing() as file:
            file.write(data)

    def flush(self) -> None:
        if self._writer:
            with self._writing() as file:
                file.flush()

    def close(self) -> None:
        """Let go of the file. As in TensorFlow, further use opens it again."""
        files, self._reader, self._writer = (self._reader, self._writer), None, None
        for file in filter(None, files):
            with _errors(self._label, "write it"):
                file.close()

    def _decoded(self, data: bytes) -> str | bytes:
        return data if "b" in self.mode else data.decode()

    @contextlib.contextmanager
    def _reading(self) -> Iterator[io.BufferedIOBase]:
        if not self.readable():
            raise errors.PermissionDeniedError(
                None, None, f"{self._label}: it is open for writing."
            )
        with _errors(self._label, "read it"):
            if self._reader is None:
                self._reader = open(self._path, "rb") if self._path else io.BytesIO(self._fetched)  # noqa: SIM115
            yield self._reader

    @contextlib.contextmanager
    def _writing(self) -> Iterator[io.BufferedIOBase]:
        if not (self.writable() and self._path):
            raise errors.PermissionDeniedError(
                None, None, f"{self._label}: it is open for reading."
            )
        with _errors(self._label, "write it"):
            if self._writer is None:
                self._writer = open(self._path, "ab" if "a" in self.mode else "wb")  # noqa: SIM115
            yield self._writer


def _invalid(problem: str) -> errors.OpError:
    return errors.InvalidArgumentError(None, None, problem)


if not TYPE_CHECKING:
    __getattr__ = stand_in.module_refuser("tf.io.gfile")
