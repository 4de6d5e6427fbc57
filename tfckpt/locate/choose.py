"""Choose one checkpoint in a folder: by its state file, by step, or as the only one."""

from typing import NamedTuple

from tfckpt.formats import SAFETENSORS, V2_PARTS, filenames
from tfckpt.locate import not_found, state_file, unfinished
from tfckpt.locate.listing import FolderListing, is_later, newest, search
from tfckpt.locate.location import Location, by_content, find_by_exact_name, saved_model
from tfckpt.locate.state_file import follow, last_name
from tfckpt.storage.folder import Folder
from tfckpt.util import text

_MAX_GRAPHS = 8  # if a folder has more, an error names them and none is read


class Choice(NamedTuple):
    location: Location
    warning: str = ""  # why the choice was a guess, if it was one
    chosen_in: Folder | None = None  # the folder in which we looked for the latest, if we did
    instead_of: str = ""  # the absent checkpoint that the state file names, if this replaces one
    is_outside: bool = False  # the state file led out of its folder


def in_folder(folder: Folder, step: int | None, state_name: str = filenames.STATE_FILE) -> Choice:
    state, state_label = state_file.read(folder, state_name), folder.label(state_name)
    latest = state.latest if state else ""
    if step is not None:
        return _in_folder_at_step(folder, latest, step)
    if state:
        names = f"{state_label} names {text.shorten(state.latest)}"
        if followed := follow(folder, state):
            warning = "" if followed.as_written else names
            return Choice(followed.location, warning, folder, is_outside=followed.is_outside)
        location = _without_state_file(folder, latest).location
        return Choice(location, f"{names}, which is not there", folder, last_name(latest))
    choice = _without_state_file(folder, "")._replace(chosen_in=folder)
    if folder.has_file(state_name) and choice.location.name != state_name:
        return choice._replace(warning=f"{state_label} is not a readable state file")
    return choice


def _in_folder_at_step(folder: Folder, latest: str, step: int) -> Choice:
    """Look for the step in the series that the state file names, and then in any series."""
    if latest and (
        found := find_by_exact_name(folder, f"{filenames.stem_of(last_name(latest))}-{step}")
    ):
        return Choice(found)
    listings = search(FolderListing(folder))
    candidates = [
        each for listing in listings for each in listing.every_checkpoint + listing.unfinished
    ]
    if all(each.step != step for each in candidates):
        candidates += unfinished.in_or_below(folder)
    if not candidates:
        not_found.raise_no_checkpoint(listings, latest)
    return at_step(folder, candidates, step)


def at_step(folder: Folder, candidates: list[Location], step: int | None) -> Choice:
    matches = [each for each in candidates if each.step == step]
    if not matches:
        raise not_found.step_missing(folder, step, candidates)
    saves = [each for each in matches if each.format is V2_PARTS]
    finished = [each for each in matches if each.format is not V2_PARTS]
    if saves and not any(each.folder.has_file(each.index_files[0]) for each in finished):
        return Choice(latest_unfinished(folder, saves).location)
    if len(finished) > 1:
        raise not_found.ambiguous(folder, finished, f"at step {step}, ")
    not_found.refuse_incomplete(FolderListing(finished[0].folder), finished[0].prefix)
    return Choice(finished[0])


def _without_state_file(folder: Folder, latest: str) -> Choice:
    """Choose in a folder whose state file is absent, unreadable or names nothing that exists."""
    if folder.listing() is None:  # without a listing, only fixed names can be tried
        found = (
            saved_model(folder)
            or find_by_exact_name(folder, "")
            or by_content(folder, filenames.SAVED_MODEL[0])
            or find_by_exact_name(folder, f"model{filenames.SAFETENSORS}")
        )
        if not found:
            not_found.raise_no_checkpoint([FolderListing(folder)], latest)
        return Choice(found)
    top = FolderListing(folder)
    if any(name in top.files for name in filenames.SAVED_MODEL) and (found := saved_model(folder)):
        return Choice(found)
    if top.checkpoints:
        return _highest(top)

    top.require_readable()
    listings = search(top)
    holders = [listing for listing in listings if listing.checkpoints]
    if len(holders) > 1:
        raise not_found.ambiguous(
            folder, [each for listing in holders for each in listing.checkpoints]
        )
    if holders:
        return in_folder(holders[0].folder, None)
    saves = [save for listing in listings for save in listing.unfinished]
    if saves and (latest or top.unfinished or not (top.array_files or top.graphs)):
        return latest_unfinished(folder, saves)
    # Report an incomplete checkpoint first: a .npz beside it is probably training data.
    not_found.refuse_partial(listings, latest)
    # A .npz further down is probably data, but safetensors are always a model's weights.
    below = [f for each in listings for f in each.array_files if f.format.name == SAFETENSORS.name]
    if latest or not (files := top.array_files or _frozen_graphs(listings) or below):
        not_found.raise_no_checkpoint(listings, latest)
    if len(files) > 1:
        raise not_found.ambiguous(folder, files)
    return Choice(files[0])


def _highest(listing: FolderListing) -> Choice:
    found = require_newest(listing.folder, listing.checkpoints)
    label = listing.folder.label()
    listing.require_later_steps_readable(found)
    if later := next((name for name in listing.files if is_later(name, found)), None):
        step = filenames.split_step(filenames.prefix_of(later))[1]
        return Choice(found, f"step {step} in {label} is incomplete")
    several = f"{label} has several steps, and no state file to name one"
    return Choice(found, several if len(listing.checkpoints) > 1 else "")


def latest_unfinished(folder: Folder, saves: list[Location]) -> Choice:
    """Prefer a save that has all its parts. If none has, reading it will name the missing ones."""
    saves = unfinished.complete(saves) or saves
    return Choice(require_newest(folder, saves), "", folder)


def require_newest(folder: Folder, candidates: list[Location]) -> Location:
    if found := newest(candidates):
        return found
    raise not_found.ambiguous(folder, candidates)


def _frozen_graphs(listings: list[FolderListing]) -> list[Location]:
    """The graphs in the top folder, or else those below it, as in a published archive."""
    graphs = listings[0].graphs or [graph for listing in listings for graph in listing.graphs]
    if not 1 < len(graphs) <= _MAX_GRAPHS:
        return graphs  # no need to parse a lone graph here: reading it tells whether it is frozen
    from tfckpt.formats import frozen

    # If none is frozen, reading the first one says so.
    return [g for g in graphs if not frozen.has_variables(g.folder.file(g.name))] or graphs[:1]
