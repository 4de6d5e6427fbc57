"""The one resolver: an exact name first, then a folder's own word, then the only choice left."""

from __future__ import annotations

import contextlib
import re

from tfckpt import naming, storage, text
from tfckpt.errors import NotFoundError, warn
from tfckpt.formats import V2
from tfckpt.locate import failures, state_file
from tfckpt.locate.following import follow
from tfckpt.locate.location import Location, exactly, prefix_of, refuse_lookalike, sample
from tfckpt.locate.survey import Survey, newest, step_of
from tfckpt.lookalikes import OTHER_FORMATS
from tfckpt.storage.folder import Folder

_SAVED_MODEL = ("saved_model.pb", "saved_model.pbtxt")
_VARIABLES = "variables"
_SKIPPED_FOLDER = re.compile(r"\..*|__MACOSX|__pycache__|.*_temp_[0-9a-f]{32}", re.S)
_SEARCH_DEPTH, _SEARCH_FOLDERS = 4, 2000


def resolve(
    path: storage.Path, step: int | None = None, options: storage.Options = None
) -> Location:
    folder, name = storage.split(path, options)
    if not name:
        return _in_folder(folder, step)
    found = exactly(folder, name)
    if found and step in (None, step_of(found)):
        return found
    if not found and (inner := _as_folder(folder, name, step)):
        return inner

    prefix = prefix_of(name)
    if step is not None:
        return _with_step(folder, naming.split_step(prefix)[0] if found else prefix, step)
    if not folder.has_file(name) and (found := _complete(folder, name)):
        warn(f"{folder.label(name)} is not a whole name; opening {found.label}")
        return found
    return failures.bad_name(folder, name)


def _as_folder(folder: Folder, name: str, step: int | None) -> Location | None:
    """Resolve a name that stands for a folder: itself, an archive, or a file that describes one."""
    stat = folder.stat(name)
    if stat and stat.is_folder:
        return _in_folder(folder.child(name), step)
    if stat and name in _SAVED_MODEL and (found := _saved_model(folder)):
        return found
    if stat and not naming.DATA_SHARD.fullmatch(name) and not name.endswith(naming.META):
        file = sample(folder, name)
        refuse_lookalike(folder, file, OTHER_FORMATS)
        if name == naming.STATE_FILE or state_file.parse(file.head):
            return _in_folder(folder, step, name)
        if inside := storage.open_archive(folder, name):
            return _in_folder(inside, step)
    if folder.remote and folder.listing() is None:  # plain HTTP can't tell what is a folder
        with contextlib.suppress(NotFoundError):
            return _in_folder(folder.child(name), step)
    return None


def _complete(folder: Folder, name: str) -> Location | None:
    """A prefix whose step was left out, or a data file's name cut short."""
    if name.endswith(".data") and (found := exactly(folder, name.removesuffix(".data"))):
        return found
    series = Survey(folder).series(name.removesuffix("-") or name)
    if len(series) > 1 and not newest(series):
        failures.ambiguous(folder, series)
    return newest(series) if series else None


def _with_step(folder: Folder, stem: str | None, step: int) -> Location:
    if stem is not None and (found := exactly(folder, f"{stem}-{step}")):
        return found
    survey = Survey(folder)
    candidates = survey.checkpoints if stem is None else survey.series(stem)
    matches = [each for each in candidates if step_of(each) == step]
    if len(matches) > 1:
        failures.ambiguous(folder, matches, f"at step {step}, ")
    if not matches:
        for prefix in survey.without_index():
            if naming.split_step(prefix)[1] == step:
                failures.incomplete(survey, prefix)
        steps = {step_of(each) for each in candidates}
        failures.no_such_step(folder, step, sorted(s for s in steps if s is not None))
    return matches[0]


def _saved_model(folder: Folder) -> Location | None:
    inside = folder.child(_VARIABLES)
    return Location(inside, _VARIABLES, V2) if inside.has_file(_VARIABLES + naming.INDEX) else None


def _in_folder(folder: Folder, step: int | None, state_name: str = naming.STATE_FILE) -> Location:
    state, state_label = state_file.read(folder, state_name), folder.label(state_name)
    if step is None and state and (followed := follow(folder, state)):
        if not followed.as_written:
            warn(f"{state_label} names {state.latest}; opening {followed.location.label} instead")
        return followed.location

    survey, unlisted = Survey(folder), folder.listing() is None
    if step is not None and (survey.checkpoints or unlisted):
        last = re.split(r"[/\\]", state.latest)[-1] if state and unlisted else None
        return _with_step(folder, last and naming.split_step(prefix_of(last))[0], step)
    found = _choose(survey, step) or (exactly(folder, "") if unlisted else None)
    if found is None:
        failures.empty_folder(survey, state.latest if state else None)

    if state and step is None:
        named = text.shorten(state.latest)
        warn(f"{state_label} names {named}, which is not there; opening {found.label}")
    elif step is None and state_name in survey.files and found.name != state_name:
        warn(f"{state_label} is not a readable state file; opening {found.label}")
    elif step is None and found.folder is folder and len(survey.checkpoints) > 1:
        warn(f"{folder.label()} has no state file; opening the highest step, {found.label}")
    return found


def _choose(survey: Survey, step: int | None) -> Location | None:
    """What a folder opens without a state file's help."""
    folder = survey.folder
    is_saved_model = folder.listing() is None or any(name in survey.files for name in _SAVED_MODEL)
    if step is None and is_saved_model and (found := _saved_model(folder)):
        return found
    if survey.checkpoints:
        return newest(survey.checkpoints) or failures.ambiguous(folder, survey.checkpoints)
    if survey.without_index():
        return None
    below = _search(survey)
    holders = [inner for inner in below if inner.checkpoints]
    if len(holders) > 1:
        candidates = [each for inner in holders for each in inner.checkpoints]
        matches = [each for each in candidates if step is not None and step_of(each) == step]
        return matches[0] if len(matches) == 1 else failures.ambiguous(folder, candidates)
    if below:
        return _in_folder((holders or below)[0].folder, step)
    if len(survey.converted) > 1:
        failures.ambiguous(folder, survey.converted)
    return survey.converted[0] if survey.converted and step is None else None


def _search(top: Survey) -> list[Survey]:
    """The folders below that hold a checkpoint, or the data of one."""
    found, level, visited = [], [top], 0
    seen = {top.folder.identity()}
    for _ in range(_SEARCH_DEPTH):
        names = [(s.folder, name) for s in level for name in s.subfolders]
        folders = [
            folder.child(name) for folder, name in names if not _SKIPPED_FOLDER.fullmatch(name)
        ]
        visited += len(folders)
        if visited > _SEARCH_FOLDERS:
            raise NotFoundError(
                "it has too many folders to search. Pass the one that holds the checkpoint.",
                top.folder.label(),
            )
        fresh = {folder.identity(): folder for folder in folders}
        level = [Survey(folder) for identity, folder in fresh.items() if identity not in seen]
        seen |= fresh.keys()
        found += [survey for survey in level if survey.checkpoints or survey.data_files]
    return found
