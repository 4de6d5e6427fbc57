"""Readers for the paths used last, because loaders call `load_variable` once per tensor."""

import os
from collections.abc import Callable
from typing import NamedTuple, TypeVar

from tfckpt import storage
from tfckpt.compat import errors
from tfckpt.compat.reader import CheckpointReader, locate
from tfckpt.errors import CheckpointError
from tfckpt.locate.location import Location
from tfckpt.storage.archive import ArchiveFolder
from tfckpt.storage.folder import Folder
from tfckpt.storage.local import LocalFolder
from tfckpt.storage.source import Source
from tfckpt.util.locks import ForkSafeLock

T = TypeVar("T")

_SIZE = 4


class _Cached(NamedTuple):
    location: Location
    indexes: list[Source]
    reader: CheckpointReader


_cache: dict[tuple[str, str], _Cached] = {}  # by working directory and path; newest last
_lock = ForkSafeLock()


@storage.closes_files
def ask(path: storage.Path, question: Callable[[CheckpointReader], T]) -> T:
    """Call `question` with a reader of the checkpoint that is at `path` now."""
    path = os.fsdecode(path)
    key = "" if os.path.isabs(path) else os.getcwd(), path
    with _lock:
        cached = _cache.get(key)
    if cached and not _is_unchanged(cached):
        cached = None
    # Resolve the path each time, as its state file may now name a later step. That can't happen
    # inside an unchanged archive, which is slow to open.
    is_fixed = cached and isinstance(cached.location.folder, ArchiveFolder)
    location = cached.location if cached and is_fixed else locate(path)
    if cached and (cached.location.path, cached.location.format) == (
        location.path,
        location.format,
    ):
        try:
            return _ask(key, cached, question)
        except errors.OpError as error:
            if error.file == cached.location.label and isinstance(error, errors.NotFoundError):
                raise  # the tensor's name is wrong
            # Any other error may come from a data file that was replaced, so open it afresh.
    return _ask(key, _open(location), question)


def _open(location: Location) -> _Cached:
    folder = location.folder
    # Note the indexes' versions before reading them, so that a change in between shows next time.
    with errors.converting():
        indexes = [folder.file(name) for name in location.index_files if folder.has_file(name)]
    return _Cached(location, indexes, CheckpointReader(location))


def _is_unchanged(cached: _Cached) -> bool:
    try:
        for index in cached.indexes:
            index.ensure_not_replaced()
    except CheckpointError:
        return False
    return True


def _ask(key: tuple[str, str], cached: _Cached, question: Callable[[CheckpointReader], T]) -> T:
    with _lock:
        _cache.pop(key, None)
        _cache[key] = cached
        if len(_cache) > _SIZE:
            del _cache[next(iter(_cache))]
    try:
        return question(cached.reader)
    finally:
        _close_files(cached.location.folder)


def _close_files(folder: Folder) -> None:
    """An open file can't be deleted on Windows, and elsewhere it would keep its disk space."""
    if isinstance(folder, ArchiveFolder):
        folder.close_archive_file()  # what is unpacked stays, or each call would unpack it again
    elif isinstance(folder, LocalFolder):
        folder.close()
