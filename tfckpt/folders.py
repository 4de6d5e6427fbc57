"""The checkpoints of a training folder, and the repair of its state file."""

from __future__ import annotations

import contextlib
import dataclasses
import re

from tfckpt import naming, storage
from tfckpt.errors import CheckpointError, InvalidError, NotFoundError
from tfckpt.formats import V2
from tfckpt.locate import failures, state_file
from tfckpt.locate.following import follow
from tfckpt.locate.location import Location
from tfckpt.locate.survey import Survey, newest, stem_of, step_of
from tfckpt.storage.folder import Folder


@dataclasses.dataclass(frozen=True)
class HistoryEntry:
    """One checkpoint of a folder.

    `modified` is Unix time. `complete` says that its files are all there and long enough; only
    `verify` reads them.
    """

    path: str
    step: int | None
    nbytes: int
    modified: float
    complete: bool

    def __repr__(self) -> str:
        fields = vars(self) | {"path": storage.without_credentials(self.path)}
        return f"HistoryEntry({', '.join(f'{name}={value!r}' for name, value in fields.items())})"


def history(
    directory: storage.Path, *, repair: bool = False, storage_options: storage.Options = None
) -> list[HistoryEntry]:
    """The V1 and V2 checkpoints in a folder, oldest first: by step in a series, else by time.

    `repair` rewrites the state file to list the complete ones by relative path, so that
    TensorFlow finds them wherever the folder is.
    """
    survey = Survey(_folder(directory, storage_options))
    headless = [Location(survey.folder, prefix, V2) for prefix in survey.without_index()]
    entries = {each: describe(each, survey) for each in survey.checkpoints + headless}
    by_time = sorted(entries, key=lambda each: entries[each].modified)
    # Copying a folder scrambles its times, so each series takes its places in order of step.
    series: dict[tuple[str, bool], list[Location]] = {}
    for each in sorted(by_time, key=lambda each: step_of(each) or 0, reverse=True):
        series.setdefault((stem_of(each), step_of(each) is None), []).append(each)
    ordered = [series[stem_of(each), step_of(each) is None].pop() for each in by_time]
    if repair:
        _repair(survey.folder, [each for each in ordered if entries[each].complete])
    return [entries[each] for each in ordered]


def last_of_series(directory: storage.Path, count: int, options: storage.Options) -> list[str]:
    """The paths of the highest steps, in a folder that has a single numbered series."""
    survey = Survey(_folder(directory, options))
    headless = [Location(survey.folder, prefix, V2) for prefix in survey.without_index()]
    numbered = [each for each in survey.checkpoints + headless if step_of(each) is not None]
    if len({stem_of(each) for each in numbered}) > 1:
        failures.ambiguous(survey.folder, numbered, "there are several series: ")
    if len(numbered) < count:
        problem = f"it has {len(numbered)} numbered checkpoints, not {count}. Ask for fewer."
        raise NotFoundError(problem, survey.folder.label())
    return [each.path for each in sorted(numbered, key=lambda each: step_of(each) or 0)[-count:]]


def _folder(path: storage.Path, options: storage.Options) -> Folder:
    folder, name = storage.split(path, options)
    stat = folder.stat(name)
    if stat is None and not folder.remote:
        raise NotFoundError("there is no such folder. Check the path.", folder.label(name))
    if name and (stat is None or stat.is_folder):
        folder = folder.child(name)
    elif name:  # an archive, or a file in the folder that is meant
        folder = storage.open_archive(folder, name) or folder
    if folder.listing() is None:
        raise InvalidError("it can't be listed. Open a checkpoint by name.", folder.label())
    return folder


def describe(location: Location, survey: Survey) -> HistoryEntry:
    folder, names = location.folder, naming.v1_files(location.name)
    if location.format is V2:
        names = [location.name + naming.INDEX, *survey.data_files.get(location.name, [])]
    stats = [stat for name in names if (stat := folder.stat(name))]
    try:
        for piece in location.read().values():
            if piece.dtype.kind != "unknown":
                piece.validate()
        complete = True
    except CheckpointError:
        complete = False
    size, modified = sum(s.size for s in stats), max((s.modified for s in stats), default=0.0)
    return HistoryEntry(location.path, step_of(location), size, modified, complete)


def _repair(folder: Folder, complete: list[Location]) -> None:
    if not complete:
        raise NotFoundError(
            "it has no complete checkpoint for a state file to name.", folder.label()
        )
    state_file.check_replaceable(folder, naming.STATE_FILE)
    state = state_file.read(folder, naming.STATE_FILE)
    named = None
    with contextlib.suppress(InvalidError):
        named = state and follow(folder, state)
    here = named and named.location.folder.identity() == folder.identity()
    latest = next((c for c in complete if named and here and c.name == named.location.name), None)
    latest = latest or newest(complete) or failures.ambiguous(folder, complete)
    names = [each.name or "./" for each in [*(c for c in complete if c is not latest), latest]]

    # A CheckpointManager adopts only checkpoints that have a timestamp, so keep those.
    times = {}
    if state and len(state.timestamps) == len(state.paths):
        basenames = (re.split(r"[/\\]", path)[-1] for path in state.paths)
        known = dict(zip(basenames, state.timestamps, strict=True))
        if any(name in known for name in names):
            # One that it didn't list was preserved, and stays so by being no newer than the mark.
            stamps = [known.get(name, state.last_preserved) for name in names]
            times = {"all_model_checkpoint_timestamps": stamps}
            times["last_preserved_timestamp"] = [state.last_preserved]
    state_file.write(folder, naming.STATE_FILE, names, times)
