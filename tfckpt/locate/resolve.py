"""Try a path as an exact name, then as a folder with a state file, then take the only choice."""

import contextlib
import numbers
import re
from typing import NamedTuple

from tfckpt import storage
from tfckpt.errors import CheckpointError, InvalidError, NotFoundError, warn
from tfckpt.formats import filenames, sniff
from tfckpt.locate import not_found, state_file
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
    doubt: str = ""  # why the user should hear of it


def resolve(
    path: storage.Path, step: int | None = None, options: storage.Options = None
) -> Location:
    if not isinstance(step, numbers.Integral | None):
        raise InvalidError(f"step must be a whole number, not {step!r}.")
    folder, name = storage.split(path, options)
    location, doubt = _by_name(folder, name, step) if name else _in_folder(folder, step)
    if doubt:
        warn(f"{doubt}; opening {location.label}")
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
        if step is None and (found := by_content(folder, name)):  # a format of the last resort
            return _Choice(found)
        raise


def _as_folder(folder: Folder, name: str, step: int | None) -> _Choice | None:
    """Resolve a name that stands for a folder: the folder's own, an archive's or a state file's."""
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
    if (
        not folder.has_real_folders and folder.listing() is None
    ):  # plain HTTP can't tell what is a folder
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
    if not candidates or prefix in listing.data_files:
        not_found.refuse_name(folder, name)
    found = newest(candidates) or not_found.ambiguous(folder, candidates)
    return _Choice(found, f"{folder.label(name)} is not a whole name")


def _in_series(folder: Folder, stem: str, step: int | None) -> _Choice:
    if found := exactly(folder, f"{stem}-{step}"):
        return _Choice(found)
    listing = FolderListing(folder)
    candidates = [each for each in listing.checkpoints + listing.without_index if each.stem == stem]
    return _at_step(folder, candidates or not_found.refuse_name(folder, stem), step)


def _at_step(folder: Folder, candidates: list[Location], step: int | None) -> _Choice:
    matches = [each for each in candidates if each.step == step]
    if not matches:
        not_found.no_such_step(folder, step, candidates)
    if len(matches) > 1:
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
            return _Choice(followed.location, "" if followed.as_written else names)
        return _Choice(_without_state_file(folder, state).location, f"{names}, which is not there")
    location, doubt = _without_state_file(folder, None)
    if folder.has_file(state_name) and location.name != state_name:
        doubt = f"{state_label} is not a readable state file"
    return _Choice(location, doubt)


def _in_folder_at_step(folder: Folder, state: State | None, step: int) -> _Choice:
    """The state file says which series is meant, if that has the step."""
    if state and (found := exactly(folder, f"{filenames.stem_of(last_name(state.latest))}-{step}")):
        return _Choice(found)
    listings = search(FolderListing(folder))
    candidates = [
        each for listing in listings for each in listing.checkpoints + listing.without_index
    ]
    return _at_step(folder, candidates or not_found.empty(listings, state), step)


def _without_state_file(folder: Folder, state: State | None) -> _Choice:
    """What a folder opens where its state file is of no help."""
    if folder.listing() is None:  # so only fixed names can be tried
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
    # Beside the remains of a checkpoint, a .npz is more likely the training data.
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
            return _Choice(found, f"step {step} in {label} is incomplete")
    several = f"{label} has several steps, and no state file to name one"
    return _Choice(found, several if len(listing.checkpoints) > 1 else "")
