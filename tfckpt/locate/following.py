"""Find what a state file names, although its folder may have been moved, copied or packed."""

from __future__ import annotations

import fnmatch
import os
import re
from typing import NamedTuple

from tfckpt import naming
from tfckpt.locate.location import Location, exactly, prefix_of, refuse_lookalike, sample
from tfckpt.locate.state_file import State
from tfckpt.locate.survey import Survey, newest
from tfckpt.storage import URL
from tfckpt.storage.folder import Folder
from tfckpt.storage.local import LocalFolder

_ABSOLUTE = re.compile(r"[/\\]|[A-Za-z]:[/\\]")
_MAX_DEPTH = 4


class Followed(NamedTuple):
    location: Location
    as_written: bool  # else we overruled the state file


def follow(folder: Folder, state: State) -> Followed | None:
    for path in dict.fromkeys([state.latest, state.latest_as_typed]):
        if "\0" not in path and (found := _follow(folder, path)):
            return found
    return None


def _follow(folder: Folder, path: str) -> Followed | None:
    on_disk = isinstance(folder, LocalFolder)
    is_absolute = bool(_ABSOLUTE.match(path) or URL.match(path))
    parts = path.split("/")
    # From an archive or a server, no path may lead out to this machine's files.
    if not is_absolute and (on_disk or ".." not in parts) and (found := _below(folder, parts)):
        return Followed(found, True)
    original = None
    if on_disk and os.path.isabs(path):
        directory, name = os.path.split(path)
        original = LocalFolder(directory), name
        if original[0].identity().startswith(folder.identity()) and (found := _named(*original)):
            return Followed(found, True)

    parts = re.split(r"[/\\]+", path)
    for depth in range(1, min(len(parts), _MAX_DEPTH) + 1):
        if ".." not in parts[-depth:] and (found := _below(folder, parts[-depth:])):
            return Followed(found, folder.path("/".join(parts[-depth:])) == path)
    # Part of that checkpoint is here, so this is an incomplete copy: don't read the original.
    if original and prefix_of(parts[-1]) not in Survey(folder).data_files:
        return Followed(found, True) if (found := _named(*original)) else None
    return None


def _below(folder: Folder, parts: list[str]) -> Location | None:
    for part in parts[:-1]:
        folder = folder if part in ("", ".") else folder.child(part)
    return _named(folder, "" if parts[-1] == "." else parts[-1])


def _named(folder: Folder, name: str) -> Location | None:
    if found := exactly(folder, name):
        return found
    if name != naming.STATE_FILE and folder.has_file(name):
        refuse_lookalike(folder, sample(folder, name))
    if "*" in name or "?" in name:
        every = Survey(folder).checkpoints
        matches = [each for each in every if fnmatch.fnmatchcase(each.name, name)]
        return newest(matches) if matches else None
    return None
