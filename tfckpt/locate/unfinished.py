"""Find the saves that TensorFlow did not finish, and tell the user about them.

Such a save lies in parts, in the folder `PREFIX_temp` beside the place it was meant for.
formats/filenames.py has the names, and formats/bundle/parts.py reads the parts.
"""

import contextlib
from collections.abc import Iterable

from tfckpt.errors import CheckpointError
from tfckpt.formats import V1, V2, V2_PARTS, filenames
from tfckpt.locate.location import Location, is_part
from tfckpt.storage.folder import Folder

Listing = dict[str, bool]  # as `Folder.listing` gives it

_MAX_FOLDERS = 50  # each costs a listing, and a job that keeps crashing leaves hundreds


def among(folder: Folder, files: Iterable[str]) -> list[Location]:
    """The saves that these files of a folder are parts of, complete or not."""
    parts = {match["part"] for name in files if (match := filenames.PART_FILE.fullmatch(name))}
    names = {filenames.all_parts(part) for part in parts if is_part(folder, part)}
    return [Location(folder, name, V2_PARTS) for name in sorted(names)]


def in_or_below(folder: Folder, listing: Listing | None = None) -> list[Location]:
    """The saves in a folder and in its temporary folders. `listing` limits the names to look at."""
    if listing is None:
        listing = folder.listing() or {}
    steps = {
        name: filenames.split_step(match["prefix"])[1] or 0
        for name, is_folder in listing.items()
        if is_folder and (match := filenames.TEMP_FOLDER.fullmatch(name))
    }
    found = among(folder, listing)
    for name in sorted(steps, key=steps.__getitem__)[-_MAX_FOLDERS:]:
        child = folder.child(name)
        found += among(child, child.listing() or ())
    return found


def complete(saves: list[Location]) -> list[Location]:
    from tfckpt.formats.bundle import parts

    return [save for save in saves if not parts.missing(save.folder, save.name)]


def moved_data(folder: Folder, prefix: str, data_files: list[str]) -> dict[str, str]:
    """The data files that an interrupted merge has already renamed, each with its old path."""
    if not data_files:
        return {}
    moved, merged_at = {}, _modified(folder, [prefix + filenames.INDEX])
    for save in _with_prefix(folder, prefix):
        if merged_at and merged_at >= _modified(save.folder, save.index_files):
            continue  # the merge wrote its index, and only failed to delete those of the parts
        parts = filenames.v1_files(save.name)
        for number, part in enumerate(parts):
            before, after = filenames.data_shard(part, 0, 1), (prefix, number, len(parts))
            if save.folder.has_file(part + filenames.INDEX) and not save.folder.has_file(before):
                moved[filenames.data_shard(*after)] = save.folder.label(before)
    return {name: moved[name] for name in data_files if name in moved}


def _with_prefix(folder: Folder, prefix: str, listing: Listing | None = None) -> list[Location]:
    """The saves that were meant to get this prefix."""
    listing = listing or folder.listing() or {}
    related = {name: listing[name] for name in listing if name.startswith(prefix)}
    return [save for save in in_or_below(folder, related) if save.prefix == prefix]


def caveat(location: Location, typed_name: str) -> str:
    """The warning for opening an unfinished save, or "" if none is needed."""
    if location.format is not V2_PARTS:
        return ""
    if (whole := filenames.all_parts(location.name)) != location.name:
        return (
            "this is only one part of a save that TensorFlow did not finish "
            f"(for all tensors, open {location.folder.label(whole)})"
        )
    if typed_name in (whole, whole + filenames.INDEX) or not complete([location]):
        return ""
    return "TensorFlow wrote all parts of this save, but did not merge and rename them"


def newer_than(opened: Location | None, folder: Folder | None) -> str:
    """The warning about a later save that did not finish, if there is one.

    `folder` is where we chose the checkpoint. It is None if the user named the checkpoint, and
    then only an attempt to replace that one matters.
    """
    with contextlib.suppress(CheckpointError):  # a hint must not stop the opening
        saves = _near(opened, folder) if folder else _replacements(opened) if opened else []
        if newer := [save for save in saves if not opened or _is_newer(save, opened)]:
            whole = complete(newer)
            latest = max(whole or newer, key=lambda save: save.step or 0)
            state = "all its parts are there: convert recovers it" if whole else "it lacks parts"
            return f"TensorFlow has not finished the latest save, {latest.label} ({state})"
    return ""


def _near(opened: Location | None, folder: Folder) -> list[Location]:
    folders = {each.identity(): each for each in (folder, opened.folder if opened else folder)}
    return [save for each in folders.values() for save in in_or_below(each)]


def _replacements(opened: Location) -> list[Location]:
    folder = opened.folder
    if opened.format not in (V1, V2) or folder.high_latency:
        return []  # on a server, opening by name is not worth another request
    # A folder of numbered checkpoints can be huge, so try only the name that TensorFlow 2 uses.
    listing = None if opened.step is None else {f"{opened.prefix}_temp": True}
    return _with_prefix(folder, opened.prefix, listing)


def _is_newer(save: Location, opened: Location) -> bool:
    """Whether `save` is later. Go by steps if possible, as copying a folder scrambles its times."""
    ours, theirs = opened.step, save.step
    if save.stem == opened.stem and ours is not None and theirs is not None and theirs != ours:
        return theirs > ours
    if opened.format is V2_PARTS and save.folder.is_same(opened.folder):
        return False
    files = [name for name in save.folder.listing() or () if filenames.PART_FILE.fullmatch(name)]
    return _modified(save.folder, files[:4]) > _modified(opened.folder, opened.index_files[:1])


def _modified(folder: Folder, names: list[str]) -> float:
    return max((stat.modified for name in names if (stat := folder.stat(name))), default=0.0)
