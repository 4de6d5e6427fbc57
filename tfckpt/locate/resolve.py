"""Try a path as an exact name, then as a folder with a state file, then take the only choice."""

import contextlib
import numbers
import re
from typing import NamedTuple

from tfckpt import storage
from tfckpt.errors import CheckpointError, InvalidError, NotFoundError, warn
from tfckpt.formats import V2_PARTS, filenames, sniff
from tfckpt.locate import not_found, state_file, unfinished
from tfckpt.locate.listing import FolderListing, newest, search
from tfckpt.locate.location import (
    Location,
    by_content,
    exactly,
    refuse_lookalike,
    sample,
    saved_model,
)
from tfckpt.locate.state_file import State
from tfckpt.locate.state_path import follow, last_name
from tfckpt.storage.folder import Folder
from tfckpt.util import text

_CUT_SHORT = re.compile(r"(-|\.|\.data-?)\Z")  # where a shell's completion stops


class _Choice(NamedTuple):
    location: Location
    doubt: str = ""  # the warning, if the choice was a guess
    chosen_in: Folder | None = None  # set if we took the latest, and the user named no step


def resolve(
    path: storage.Path, step: int | None = None, options: storage.Options = None
) -> Location:
    if not isinstance(step, numbers.Integral | None):
        raise InvalidError(f"step must be a whole number, not {step!r}.")
    folder, name = storage.split(path, options)
    location, doubt, chosen_in = _by_name(folder, name, step) if name else _in_folder(folder, step)
    doubts = doubt, unfinished.caveat(location, name), unfinished.newer_than(location, chosen_in)
    if any(doubts):
        warn("; ".join([*filter(None, doubts), f"opening {location.label}"]))
    return location


def _by_name(folder: Folder, name: str, step: int | None) -> _Choice:
    found = saved_model(folder) if name in filenames.SAVED_MODEL else exactly(folder, name)
    if found and step in (None, found.step):
        return _Choice(found)
    if found:
        return _in_series(found.folder, found.stem, step)
    try:
        return _as_folder(folder, name, step) or _completed(folder, name, step)
    except (InvalidError, NotFoundError):
        if step is None and (found := by_content(folder, name)):  # such as a frozen graph
            return _Choice(found)
        raise


def _as_folder(folder: Folder, name: str, step: int | None) -> _Choice | None:
    """Resolve the name of a folder, of an archive or of a state file."""
    stat = folder.stat(name)
    if stat and stat.is_folder:
        return _in_folder(folder.child(name), step)
    if stat and name == filenames.prefix_of(name):
        if archive := storage.open_archive(folder, name):
            try:
                return _in_folder(archive, step)
            except CheckpointError:
                refuse_lookalike(folder, name)  # other frameworks save zip files
                raise
        if name == filenames.STATE_FILE or state_file.parse(sample(folder, name).head):
            refuse_lookalike(folder, name, sniff.OTHER_FORMATS)
            return _in_folder(folder, step, name)
    # Plain HTTP can't tell what is a folder, so try the name as one.
    if not folder.has_real_folders and folder.listing() is None:
        with contextlib.suppress(NotFoundError):
            return _in_folder(folder.child(name), step)
    return None


def _completed(folder: Folder, name: str, step: int | None) -> _Choice:
    """Resolve a name that was cut short, or whose step was left out."""
    prefix = filenames.prefix_of(name)
    stem = _CUT_SHORT.sub("", prefix)
    if folder.has_file(name) and not name.endswith(filenames.META):  # one .meta may serve all steps
        not_found.refuse_name(folder, name)
    if step is not None:
        return _in_series(folder, stem, step)
    listing = FolderListing(folder)
    candidates = [each for each in listing.checkpoints if each.prefix == stem != prefix]
    candidates = candidates or listing.series(stem)
    if not candidates and (saves := _unfinished_named(folder, prefix, stem)):
        return _latest_unfinished(folder, saves)
    if not candidates or prefix in listing.data_files:
        not_found.refuse_name(folder, name)
    found = newest(candidates) or not_found.ambiguous(folder, candidates)
    return _Choice(found, f"{folder.label(name)} is not a whole name", folder)


def _unfinished_named(folder: Folder, prefix: str, stem: str) -> list[Location]:
    saves = unfinished.in_or_below(folder, folder.listing() or {})
    return [s for s in saves if s.prefix == prefix] or [s for s in saves if s.stem == stem]


def _latest_unfinished(folder: Folder, saves: list[Location]) -> _Choice:
    """Prefer a save that has all its parts. Reading another says which are missing."""
    saves = unfinished.complete(saves) or saves
    return _Choice(newest(saves) or not_found.ambiguous(folder, saves), "", folder)


def _in_series(folder: Folder, stem: str, step: int | None) -> _Choice:
    if found := exactly(folder, f"{stem}-{step}"):
        return _Choice(found)
    listing = FolderListing(folder)
    candidates = [each for each in listing.checkpoints + listing.without_index if each.stem == stem]
    candidates += _unfinished_named(folder, f"{stem}-{step}", stem)
    return _at_step(folder, candidates or not_found.refuse_name(folder, stem), step)


def _at_step(folder: Folder, candidates: list[Location], step: int | None) -> _Choice:
    matches = [each for each in candidates if each.step == step]
    if not matches:
        not_found.no_such_step(folder, step, candidates)
    saves = [each for each in matches if each.format is V2_PARTS]
    finished = [each for each in matches if each.format is not V2_PARTS]
    if saves and not any(each.folder.has_file(each.index_files[0]) for each in finished):
        return _Choice(_latest_unfinished(folder, saves).location)
    if len(matches := finished) > 1:
        not_found.ambiguous(folder, matches, f"at step {step}, ")
    not_found.refuse_incomplete(FolderListing(matches[0].folder), matches[0].prefix)
    return _Choice(matches[0])


def _in_folder(folder: Folder, step: int | None, state_name: str = filenames.STATE_FILE) -> _Choice:
    state, state_label = state_file.read(folder, state_name), folder.label(state_name)
    if step is not None:
        return _in_folder_at_step(folder, state, step)
    if state:
        names = f"{state_label} names {text.shorten(state.latest)}"
        if followed := follow(folder, state):
            return _Choice(followed.location, "" if followed.as_written else names, folder)
        location = _without_state_file(folder, state).location
        return _Choice(location, f"{names}, which is not there", folder)
    location, doubt, _ = _without_state_file(folder, None)
    if folder.has_file(state_name) and location.name != state_name:
        doubt = f"{state_label} is not a readable state file"
    return _Choice(location, doubt, folder)


def _in_folder_at_step(folder: Folder, state: State | None, step: int) -> _Choice:
    """Look for the step in the series that the state file names, and then in any series."""
    if state and (found := exactly(folder, f"{filenames.stem_of(last_name(state.latest))}-{step}")):
        return _Choice(found)
    listings = search(FolderListing(folder))
    candidates = [
        each
        for listing in listings
        for each in listing.checkpoints + listing.without_index + listing.unfinished
    ]
    return _at_step(folder, candidates or not_found.empty(listings, state), step)


def _without_state_file(folder: Folder, state: State | None) -> _Choice:
    """Choose in a folder whose state file is absent, unreadable or names nothing that exists."""
    if folder.listing() is None:  # without a listing, only fixed names can be tried
        found = saved_model(folder) or exactly(folder, "")
        return _Choice(found or not_found.empty([FolderListing(folder)], state))
    top = FolderListing(folder)
    if any(name in top.files for name in filenames.SAVED_MODEL) and (found := saved_model(folder)):
        return _Choice(found)
    if top.checkpoints:
        return _highest(top)

    listings = search(top)
    holders = [listing for listing in listings if listing.checkpoints]
    if len(holders) > 1:
        not_found.ambiguous(folder, [each for listing in holders for each in listing.checkpoints])
    if holders:
        return _in_folder(holders[0].folder, None)
    saves = [save for listing in listings for save in listing.unfinished]
    if saves and (state or top.unfinished or not top.array_files):
        return _latest_unfinished(folder, saves)
    # Report an incomplete checkpoint first: a .npz beside it is probably training data.
    not_found.refuse_leftovers(listings, state)
    if state or not top.array_files:
        not_found.empty(listings, state)
    if len(top.array_files) > 1:
        not_found.ambiguous(folder, top.array_files)
    return _Choice(top.array_files[0])


def _highest(listing: FolderListing) -> _Choice:
    found = newest(listing.checkpoints) or not_found.ambiguous(listing.folder, listing.checkpoints)
    label = listing.folder.label()
    for name in listing.files:
        stem, step = filenames.split_step(filenames.prefix_of(name))
        if stem == found.stem and (step or 0) > (found.step or 0):
            problem = "can't be read now" if name in listing.unreadable else "is incomplete"
            return _Choice(found, f"step {step} in {label} {problem}")
    several = f"{label} has several steps, and no state file to name one"
    return _Choice(found, several if len(listing.checkpoints) > 1 else "")
