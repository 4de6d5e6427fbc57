"""Say why a path or a folder gave no checkpoint."""

import contextlib
import os
from typing import NoReturn

from tfckpt.errors import DeniedError, InvalidError, MissingShardError, NotFoundError
from tfckpt.formats import V1, filenames
from tfckpt.formats.sniff import JSON_MODELS, PLACEHOLDERS, TABLE, UNKNOWN, LookAlikes, Sample
from tfckpt.locate.graph_file import TRAINING_GRAPH
from tfckpt.locate.listing import FolderListing, is_likely
from tfckpt.locate.location import Location, refuse_lookalike, sample
from tfckpt.storage.archive import is_archive
from tfckpt.storage.folder import Folder
from tfckpt.util import text

_EMPTIED = (
    "Cleaners of temporary folders do that to TensorFlow Hub's cache. Delete the model's folder "
    "and download it again, and set TFHUB_CACHE_DIR to a lasting place."
)
_MAX_JSON_FILES = 20


def ambiguous(
    folder: Folder, candidates: list[Location], why: str = "", advice: str = "Open one of"
) -> InvalidError:
    names = (os.path.relpath(each.label, folder.label()) for each in candidates)
    return InvalidError(
        f"{why}it holds {len(candidates):,} checkpoints, and nothing says which you mean. "
        f"{advice}: {text.some(names)}",
        folder.label(),
    )


def step_missing(folder: Folder, step: int | None, candidates: list[Location]) -> NotFoundError:
    steps = sorted({each.step for each in candidates if each.step is not None})
    advice = f"Choose one of: {text.some(map(str, steps))}" if steps else "Leave the step out."
    return NotFoundError(f"no checkpoint has step {step}. {advice}", folder.label())


def refuse_name(folder: Folder, name: str) -> NoReturn:
    """Raise the error that best says why this name is not that of a checkpoint."""
    listing = FolderListing(folder)
    if name in filenames.SAVED_MODEL:
        refuse_incomplete_variables(folder)
    if folder.has_file(name):
        _refuse_file(listing, name)
    refuse_incomplete(listing, filenames.prefix_of(name))
    # Look for the data file of an unfinished save's part, which `listing.data_files` leaves out.
    part = name.removesuffix(filenames.INDEX)
    if (data := filenames.data_shard(part, 0, 1)) in listing.files:
        _no_index(listing, part, data)
    _require_folder(folder)
    listing.require_later_steps_readable(Location(folder, name, V1))
    if name in filenames.SAVED_MODEL:
        _refuse_emptied_saved_model(listing)
    if filenames.prefix_of(name) == filenames.VARIABLES and not listing.files:
        raise NotFoundError(f"this folder is empty. {_EMPTIED}", folder.label())
    for listed in name, name + filenames.INDEX:
        if listed in listing.files:
            problem = "this is a broken link, or no regular file. Check what it points to."
            raise NotFoundError(problem, folder.label(listed))
    problem = f"there is no checkpoint of this name. {_suggestion(listing, name)}"
    raise NotFoundError(problem, folder.label(name))


def _refuse_file(listing: FolderListing, name: str) -> NoReturn:
    folder, prefix = listing.folder, filenames.prefix_of(name)
    if filenames.DATA_SHARD.fullmatch(name):
        _no_index(listing, prefix, name)
    if name.endswith(filenames.META):
        refuse_incomplete(listing, prefix)
    refuse_lookalike(folder, name)
    file = sample(folder, name)
    if any(file.head + file.tail):
        raise InvalidError(f"{UNKNOWN} {_suggestion(listing, name)}", folder.label(name))
    problem = (
        "this file is zero-filled, as after an unfinished download. Copy or download it again."
    )
    raise InvalidError(problem, folder.label(name))


def refuse_incomplete(listing: FolderListing, prefix: str) -> None:
    """Raise if the checkpoint with this prefix has a data file or a .meta file, but no index."""
    folder, meta = listing.folder, prefix + filenames.META
    if any(each.prefix == prefix for each in listing.checkpoints):
        return
    if prefix in listing.data_files:
        _no_index(listing, prefix, listing.data_files[prefix][0])
    if folder.has_file(meta):
        for name in prefix, prefix + filenames.INDEX, meta:
            refuse_lookalike(folder, name, PLACEHOLDERS)
        raise NotFoundError(
            "a .meta file holds a graph and no weights, and the weights are not beside it. "
            f"Get '{prefix}.index' and '{prefix}.data-*' (V2), or the file '{prefix}' (V1).",
            folder.label(meta),
        )


def refuse_lost_index(folder: Folder, prefix: str) -> None:
    """Raise if a checkpoint that the run should have has a data file but no index."""
    names = folder.names_starting(f"{prefix}.data-")
    if folder.listing() is None:  # without a listing, try the usual numbers of shards
        names = [filenames.data_shard(prefix, 0, count) for count in (1, 2)]
    for name in names:
        if filenames.DATA_SHARD.fullmatch(name) and folder.has_file(name):
            try:
                _no_index(FolderListing(folder), prefix, name)
            except NotFoundError as error:
                advice = "To open another checkpoint of the run, give its step."
                raise MissingShardError(f"{error.args[0]} {advice}", error.file) from None


def refuse_incomplete_variables(saved_model: Folder) -> None:
    refuse_incomplete(FolderListing(saved_model.child(filenames.VARIABLES)), filenames.VARIABLES)


def _no_index(listing: FolderListing, prefix: str, data: str) -> NoReturn:
    folder, index = listing.folder, prefix + filenames.INDEX
    if sample(folder, data).size:  # a bundle of empty tensors has an empty data file
        refuse_lookalike(folder, data, PLACEHOLDERS)
    unmatched = [name for name in listing.files if name.startswith(index)]
    unpaired = [
        c.name + filenames.INDEX for c in listing.checkpoints if c.name not in listing.data_files
    ]
    unmatched += [name for name in unpaired if name in listing.files]
    advice = "The data can't be read without it: copy it from where the data came from."
    if unmatched:
        advice = f"If '{unmatched[0]}' is that index under another name, rename it."
    problem = f"this index is missing; only the data ('{data}') is there. {advice}"
    raise folder.denial or NotFoundError(problem, folder.label(index))


def _suggestion(listing: FolderListing, name: str) -> str:
    import difflib

    names = [each.handle for each in listing.checkpoints + listing.array_files + listing.graphs]
    saves = [each for each in listing.subfolders if each.startswith(f"{name}_")]  # `_temp_<hex>`
    if folders := saves or difflib.get_close_matches(name, listing.subfolders, 1, 0.8):
        return f"Did you mean the folder {folders[0]}/?"
    if not names:
        return "Pass a training folder, a SavedModel, or the .index file of a checkpoint."
    near = difflib.get_close_matches(name, names, 1)
    return f"The folder holds: {text.some(dict.fromkeys(near + names))}"


def refuse_partial(listings: list[FolderListing], latest: str) -> None:
    """Raise if the folders hold part of a checkpoint, or a placeholder for one.

    `latest` is the path that the state file names, or "". That checkpoint is reported first.
    """
    for listing in listings:
        metas = [
            name for name in listing.files if name.endswith(filenames.META) and name[:2] != "._"
        ]
        prefixes = [*listing.data_files, *map(filenames.prefix_of, metas)]
        named = [prefix for prefix in prefixes if latest and latest.endswith(prefix)]
        for prefix in named + prefixes:
            refuse_incomplete(listing, prefix)
    _refuse_unrecognised(listings, PLACEHOLDERS, likely_only=True)


def raise_no_checkpoint(listings: list[FolderListing], latest: str) -> NoReturn:
    """Say why these folders hold no checkpoint. The user named the first of them."""
    folder = listings[0].folder
    _require_folder(folder)
    for listing in listings:
        listing.require_readable()
    refuse_partial(listings, latest)
    _refuse_unrecognised(listings, TABLE, likely_only=True)
    if archives := [file.name for file in listings[0].unrecognised if _is_packed(file)]:
        advice = f"Try the archive '{archives[0]}'."
    elif graphs := [g.name for g in listings[0].graphs if g.name != TRAINING_GRAPH]:
        advice = f"If the graph '{graphs[0]}' is frozen, open it by name."
    elif folder.listing() is None:
        advice = "It can't be listed, so name the checkpoint's prefix or its .index file."
    else:
        _refuse_json(listings)
        _refuse_unrecognised(listings, TABLE, likely_only=False)
        for listing in listings:
            _refuse_emptied_saved_model(listing)
        advice = "Check the path, and that the .index and .data-* files were copied."
    for listing in listings:
        if isinstance(listing.folder.denial, DeniedError):
            raise listing.folder.denial
        if listing.denied:  # a V1 file can have any name, so any of these may be one
            raise next(iter(listing.denied.values()))
    problem = "there is no checkpoint in this folder or a few levels below it."
    if latest:
        problem = f"its state file names '{text.shorten(latest)}', which is not there."
    raise NotFoundError(f"{problem} {advice}", folder.label())


def _refuse_json(listings: list[FolderListing]) -> None:
    """Raise if a JSON file describes a model in another format. A listing skips such files."""
    files = [
        (each.folder, name) for each in listings for name in each.files if name.endswith(".json")
    ]
    for folder, name in files[:_MAX_JSON_FILES]:
        with contextlib.suppress(DeniedError):
            refuse_lookalike(folder, name, JSON_MODELS)


def _refuse_emptied_saved_model(listing: FolderListing) -> None:
    if filenames.VARIABLES not in listing.subfolders or {*filenames.SAVED_MODEL} & {*listing.files}:
        return
    if listing.folder.child(filenames.VARIABLES).listing() == {}:
        raise NotFoundError(
            "this is an emptied SavedModel: its folders remain, but saved_model.pb and the "
            f"files in variables/ are gone. {_EMPTIED}",
            listing.folder.label(),
        )


def _is_packed(file: Sample) -> bool:
    return is_archive(file.head) and not any(row.matches(file) for row in TABLE)


def _refuse_unrecognised(
    listings: list[FolderListing], table: LookAlikes, likely_only: bool
) -> None:
    """Raise for the file that matches the earliest row of `table`, as it explains the most."""
    for row in table:
        for listing in listings:
            for file in listing.unrecognised:
                is_suspect = is_likely(file.name) or (file.size and not likely_only)
                if is_suspect and row.matches(file):
                    refuse_lookalike(listing.folder, file.name)


def _require_folder(folder: Folder) -> None:
    if folder.denial:
        raise folder.denial
    if folder.stat("") is None:
        raise NotFoundError("there is no such folder. Check the path.", folder.label())
