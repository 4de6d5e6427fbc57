"""Readers for the paths used last, because loaders call `load_variable` once per tensor."""

import os
import threading
from collections.abc import Callable
from typing import NamedTuple, TypeVar

from tfckpt import storage
from tfckpt.compat import errors, translate
from tfckpt.compat.reader import CheckpointReader
from tfckpt.errors import CheckpointError, NotFoundError
from tfckpt.locate.location import Location
from tfckpt.locate.resolve import resolve
from tfckpt.storage.archive import ArchiveFolder
from tfckpt.storage.local import LocalFolder
from tfckpt.storage.source import Source

T = TypeVar("T")

_SIZE = 4


class _Entry(NamedTuple):
    location: Location
    indexes: list[Source]
    reader: CheckpointReader


_entries: dict[tuple[str, str], _Entry] = {}  # by working directory and path, the last used last
_lock = threading.Lock()


def locate(path: storage.Path) -> Location:
    """What `tfckpt.open` would open, with TensorFlow's errors."""
    try:
        return resolve(path)
    except CheckpointError as error:
        is_empty = isinstance(error, NotFoundError) and os.path.isdir(path)
        raise translate.convert(error, translate.EmptyFolderError if is_empty else None) from None


def ask(path: storage.Path, question: Callable[[CheckpointReader], T]) -> T:
    """Put a question to a reader of what is at `path` now."""
    path = os.fsdecode(path)
    key = "" if os.path.isabs(path) else os.getcwd(), path
    with _lock:
        entry = _entries.get(key)
    if entry and not _is_unchanged(entry):
        entry = None
    # A state file may have moved on, but not inside an unchanged archive, which is slow to open.
    is_fixed = entry and isinstance(entry.location.folder, ArchiveFolder)
    location = entry.location if entry and is_fixed else locate(path)
    if entry and (entry.location.path, entry.location.format) == (location.path, location.format):
        try:
            return _ask(key, entry, question)
        except errors.OpError as error:
            if error.file == entry.location.label and isinstance(error, errors.NotFoundError):
                raise  # no such name; anything else may be a data file that has been replaced
    return _ask(key, _open(location), question)


def _open(location: Location) -> _Entry:
    folder = location.folder
    # Before the reader, so that a change between the two shows next time.
    with translate.converting():
        indexes = [folder.file(name) for name in location.index_files if folder.has_file(name)]
    return _Entry(location, indexes, CheckpointReader(location))


def _is_unchanged(entry: _Entry) -> bool:
    try:
        for index in entry.indexes:
            index.ensure_not_replaced()
    except CheckpointError:
        return False
    return True


def _ask(key: tuple[str, str], entry: _Entry, question: Callable[[CheckpointReader], T]) -> T:
    with _lock:
        _entries.pop(key, None)
        _entries[key] = entry
        if len(_entries) > _SIZE:
            del _entries[next(iter(_entries))]
    try:
        return question(entry.reader)
    finally:
        # An open file would keep a deleted checkpoint's disk space.
        if isinstance(entry.location.folder, LocalFolder):
            entry.location.folder.close()
