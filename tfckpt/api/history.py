"""The checkpoints of a training folder, and the repair of its state file."""

import contextlib
import dataclasses
from typing import Any

from tfckpt import storage
from tfckpt.errors import CheckpointError, InvalidError, NotFoundError, is_about_the_data, warn
from tfckpt.formats import V1, V2, V2_PARTS, filenames
from tfckpt.locate import not_found, state_file, unfinished
from tfckpt.locate.listing import FolderListing, newest
from tfckpt.locate.location import Location
from tfckpt.locate.state_file import State, follow, last_name
from tfckpt.storage.folder import Folder, fold_case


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

    def __fspath__(self) -> str:
        return self.path

    def __repr__(self) -> str:
        fields = vars(self) | {"path": storage.without_credentials(self.path)}
        return f"HistoryEntry({', '.join(f'{name}={value!r}' for name, value in fields.items())})"


class _History(list[HistoryEntry]):
    """A list that a notebook shows as a table."""

    def _repr_html_(self) -> str:
        from tfckpt.display import html

        hide = storage.without_credentials
        return html.history(
            [(e.step, e.nbytes, e.modified, e.complete, hide(e.path)) for e in self]
        )

    def __reduce__(self) -> tuple[Any, ...]:
        return list, (list(self),)


@storage.closes_files
def history(
    directory: storage.Path, *, repair: bool = False, storage_options: storage.Options = None
) -> list[HistoryEntry]:
    """The V1 and V2 checkpoints in a folder, oldest first: by step in a series, else by time.

    `repair` rewrites the state file to list the complete ones by relative path, so that
    TensorFlow finds them wherever the folder is.
    """
    listing = FolderListing(_folder(directory, storage_options))
    listing.require_readable()
    locations = listing.checkpoints + listing.without_index + listing.unfinished
    entries = {each: describe(each, listing) for each in locations}
    by_time = sorted(entries, key=lambda each: entries[each].modified)
    # Copying a folder scrambles its times, so within each series the steps decide the order.
    series: dict[tuple[str, bool], list[Location]] = {}
    for each in sorted(by_time, key=lambda each: each.step or 0, reverse=True):
        series.setdefault((each.stem, each.step is None), []).append(each)
    ordered = [series[each.stem, each.step is None].pop() for each in by_time]
    if repair:
        complete = [each for each in ordered if entries[each].complete]
        # TensorFlow can't restore from several parts.
        _repair(
            listing.folder,
            [c for c in complete if c.format is not V2_PARTS or len(c.index_files) == 1],
        )
    if warning := unfinished.newer_than(ordered[-1] if ordered else None, listing.folder):
        warn(warning)
    return _History(entries[each] for each in ordered)


def last_of_series(directory: storage.Path, count: int, options: storage.Options) -> list[str]:
    """The paths of the highest steps, in a folder that has a single numbered series."""
    listing = FolderListing(_folder(directory, options))
    numbered = [
        each for each in listing.checkpoints + listing.without_index if each.step is not None
    ]
    if len({each.stem for each in numbered}) > 1:
        raise not_found.ambiguous(listing.folder, numbered, "there are several series: ")
    if len(numbered) < count:
        problem = f"it has {len(numbered)} numbered checkpoints, not {count}. Ask for fewer."
        raise NotFoundError(problem, listing.folder.label())
    return [each.path for each in sorted(numbered, key=lambda each: each.step or 0)[-count:]]


def _folder(path: storage.Path, options: storage.Options) -> Folder:
    folder, name = storage.split(path, options)
    stat = folder.stat(name)
    if stat is None and folder.has_real_folders:
        raise NotFoundError("there is no such folder. Check the path.", folder.label(name))
    if name and (stat is None or stat.is_folder):
        folder = folder.child(name)
    elif name:  # an archive, or a file in the folder that is meant
        folder = storage.open_archive(folder, name) or folder
    if folder.listing() is None:
        problem = "it can't be listed. Open a checkpoint by name."
        raise folder.denial or InvalidError(problem, folder.label())
    return folder


def describe(location: Location, listing: FolderListing) -> HistoryEntry:
    """One checkpoint's entry. An outage or a denial is raised, and not taken for incompleteness."""
    folder, names = location.folder, location.index_files
    if location.format is V2:
        names += listing.data_files.get(location.name, [])
    elif location.format is V2_PARTS:
        names += [filenames.data_shard(part, 0, 1) for part in filenames.v1_files(location.name)]
    stats = {name: stat for name in names if (stat := folder.stat(name))}
    if folder.denial and not (set(names) - stats.keys()).isdisjoint(listing.files):
        raise folder.denial
    complete = len(stats) == len(names) and _is_complete(location, set(map(folder.label, stats)))
    size = sum(stat.size for stat in stats.values())
    modified = max((stat.modified for stat in stats.values()), default=0.0)
    return HistoryEntry(location.path, location.step, size, modified, complete)


def _is_complete(location: Location, labels: set[str]) -> bool:
    try:
        for array in location.read().values():
            # `validate` would also work out why data is absent, which searches the whole folder.
            for range in array.ranges() if location.format is not V1 else ():
                file = range.source
                if file.label not in labels or range.offset + range.size > file.size:
                    return False
            if array.dtype.kind != "unknown":
                array.validate()
    except CheckpointError as error:
        if is_about_the_data(error) or isinstance(error, NotFoundError):
            return False
        raise
    return True


def _repair(folder: Folder, complete: list[Location]) -> None:
    if not complete:
        raise NotFoundError(
            "it has no complete checkpoint for a state file to name.", folder.label()
        )
    state_file.refuse_if_occupied(folder, filenames.STATE_FILE)
    state = state_file.read(folder, filenames.STATE_FILE)
    latest = _named_among(complete, folder, state) or newest(complete)
    if latest is None:
        advice = 'Put `model_checkpoint_path: "NAME"` in the file `checkpoint`, with one of'
        raise not_found.ambiguous(folder, complete, advice=advice)
    # TensorFlow ignores an empty name, so the empty prefix is written as "./".
    names = [each.name or "./" for each in sorted(complete, key=lambda each: each is latest)]
    times = _times(folder, state, names) if state else {}
    state_file.write(folder, filenames.STATE_FILE, names, times)


def _named_among(locations: list[Location], folder: Folder, state: State | None) -> Location | None:
    with contextlib.suppress(InvalidError, NotFoundError):  # the state file names no checkpoint
        if state and (followed := follow(folder, state)):
            return next(filter(followed.location.is_same, locations), None)
    return None


def _times(folder: Folder, state: State, names: list[str]) -> dict[str, list[float]]:
    """Keep the state file's timestamps: a CheckpointManager ignores checkpoints without one."""
    known = dict(zip(map(last_name, state.paths), state.timestamps, strict=False))
    spellings = {fold_case(name): name for name in known}
    for name in set(names) - known.keys():
        if other := spellings.get(fold_case(name)):
            files = ((name + end, other + end) for end in (filenames.INDEX, ""))
            if any(folder.is_same_name(*pair) for pair in files):
                known[name] = known[other]
    if len(state.timestamps) != len(state.paths) or known.keys().isdisjoint(names):
        return {}
    # A manager never deletes a checkpoint that is no newer than `last_preserved_timestamp`.
    return {
        "all_model_checkpoint_timestamps": [known.get(n, state.last_preserved) for n in names],
        "last_preserved_timestamp": [state.last_preserved],
    }
