"""Find what a state file names, although its folder may have been moved, copied or packed."""

import contextlib
import fnmatch
import os
import re
from typing import NamedTuple

from tfckpt.errors import DeniedError
from tfckpt.formats import filenames
from tfckpt.locate import not_found
from tfckpt.locate.listing import FolderListing, newest
from tfckpt.locate.location import Location, exactly
from tfckpt.locate.state_file import State
from tfckpt.storage.folder import Folder
from tfckpt.storage.local import LocalFolder
from tfckpt.util import text

_LEADS_OUT = re.compile(r"^[/\\]|^[A-Za-z]:[/\\]|://|(^|[/\\])\.\.[/\\]")
_MAX_DEPTH = 4


class StateTarget(NamedTuple):
    location: Location
    as_written: bool  # False if we found it elsewhere than the state file says, or had to choose


def follow(folder: Folder, state: State) -> StateTarget | None:
    paths = [state.latest, state.latest_as_typed]
    # Where the locale is not UTF-8, Python spells the same bytes of a file name differently.
    with contextlib.suppress(UnicodeError):
        paths.append(os.fsdecode(text.encode_name(state.latest)))
    for path in dict.fromkeys(paths):
        if "\0" not in path and (found := _inside(folder, path) or _outside(folder, path)):
            return found
    return None


def last_name(path: str) -> str:
    """Split at either kind of slash, because a state file may come from any operating system."""
    return re.split(r"[/\\]", path)[-1]


def _inside(folder: Folder, path: str) -> StateTarget | None:
    """Look inside the folder: for the whole path, then its last name, its last two, and so on."""
    if not _LEADS_OUT.search(path) and (found := _below(folder, path.split("/"))):
        return found
    parts = re.split(r"[/\\]+", path)
    for depth in range(1, min(len(parts), _MAX_DEPTH) + 1):
        if ".." not in parts[-depth:] and (found := _below(folder, parts[-depth:])):
            as_written = found.as_written and _is_unmoved(folder, path, found.location)
            return StateTarget(found.location, as_written)
    return None


def _is_unmoved(folder: Folder, path: str, found: Location) -> bool:
    name = last_name(path)
    if isinstance(folder, LocalFolder):
        return folder.child(path.removesuffix(name)).is_same(found.folder)
    return path == found.folder.path(name)


def _outside(folder: Folder, path: str) -> StateTarget | None:
    """Follow the path out of the folder, unless the folder has checkpoints of the same series.

    Such a folder is a copy, and a copy must not open its original.
    """
    if not isinstance(folder, LocalFolder):  # no archive or server may lead to this machine's files
        return None
    directory, name = os.path.split(path)
    stem, here = filenames.stem_of(name), FolderListing(folder)
    if any(each.stem == stem for each in here.checkpoints + here.without_index):
        return None
    with contextlib.suppress(DeniedError):  # the path may lead into another user's home
        return _named(folder.child(directory), name)
    return None


def _below(folder: Folder, parts: list[str]) -> StateTarget | None:
    for part in parts[:-1]:
        folder = folder if part in ("", ".") else folder.child(part)
    return _named(folder, parts[-1])


def _named(folder: Folder, name: str) -> StateTarget | None:
    # For an empty prefix, TensorFlow writes ".".
    if found := exactly(folder, name) or (name == "." and exactly(folder, "")):
        return StateTarget(found, True)
    if name != filenames.STATE_FILE and folder.has_file(name):
        not_found.refuse_name(folder, name)
    if "*" in name or "?" in name:
        glob = name.replace("[", "[[]")
        matches = [
            c for c in FolderListing(folder).checkpoints if fnmatch.fnmatchcase(c.name, glob)
        ]
        if found := newest(matches):
            return StateTarget(found, len(matches) == 1)
    return None
