"""The checkpoints of a training folder."""

import dataclasses
from collections.abc import Mapping
from typing import Any

from tfckpt import storage
from tfckpt.api.repair import repair_state_file
from tfckpt.api.steps import read_steps
from tfckpt.checkpoint import Record
from tfckpt.errors import CheckpointError, InvalidError, NotFoundError, is_about_the_data, warn
from tfckpt.formats import V1, V2, V2_PARTS, filenames
from tfckpt.locate import not_found, state_file, unfinished
from tfckpt.locate.listing import FolderListing, search
from tfckpt.locate.location import Location
from tfckpt.storage import closing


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


class History(list[HistoryEntry]):
    """The list that `history` returns. A notebook shows it as a table."""

    def __init__(self, locations: Mapping[HistoryEntry, Location]) -> None:
        super().__init__(locations)
        self._locations = locations

    def __getitem__(self, index: Any) -> Any:
        """A slice is a History too, so that `[-3:].records()` works."""
        found = super().__getitem__(index)
        if isinstance(index, slice):
            return History({entry: self._locations[entry] for entry in found})
        return found

    @storage.closes_files
    def records(
        self, *, stats: bool = False, threads: int | None = None, progress: bool | None = None
    ) -> list[Record]:
        """A dict for each step and tensor, as pandas takes it.

        It has `step`, `path`, and the keys of `Checkpoint.records` with roles and, if asked, with
        statistics. The rows of what is damaged also have `error`.
        """
        locations = {self._locations[entry]: entry.nbytes for entry in self}
        for folder in {location.folder for location in locations}:
            closing.after_call(folder.close)
        steps = read_steps(locations, stats, threads, progress)
        return [record for step in steps for record in step.records]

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
) -> History:
    """The V1 and V2 checkpoints of a run, oldest first: by step in a series, else by time.

    `directory` is a folder, an archive of one, or the prefix of a series. `repair` makes the paths
    in the state file relative, so that TensorFlow finds the checkpoints wherever the folder is. It
    keeps that file's list, less the checkpoints that are incomplete.
    """
    return History(find_steps(directory, storage_options, repair))


def find_steps(
    path: storage.Path, options: storage.Options, repair: bool = False
) -> dict[HistoryEntry, Location]:
    """What `history` lists, with the files still open. An archive is then unpacked only once."""
    listing, stem = _find_run(path, options)
    listing.require_readable()
    locations = listing.every_checkpoint + listing.unfinished
    entries = {each: describe(each, listing) for each in locations}
    by_time = sorted(entries, key=lambda each: entries[each].modified)
    # Copying a folder scrambles its times, so within each series the steps decide the order.
    series: dict[tuple[str, bool], list[Location]] = {}
    for each in sorted(by_time, key=lambda each: each.step or 0, reverse=True):
        series.setdefault((each.stem, each.step is None), []).append(each)
    ordered = [series[each.stem, each.step is None].pop() for each in by_time]
    if repair:
        complete = {each: entries[each].modified for each in ordered if entries[each].complete}
        repair_state_file(listing.folder, complete)
    if warning := unfinished.newer_than(ordered[-1] if ordered else None, listing.folder):
        warn(warning)
    return {entries[each]: each for each in ordered if stem in (None, each.stem)}


def last_of_series(path: storage.Path, count: int, options: storage.Options) -> list[Location]:
    """The highest steps of a run that has a single numbered series."""
    listing, stem = _find_run(path, options)
    every = listing.every_checkpoint
    numbered = [each for each in every if each.step is not None and stem in (None, each.stem)]
    if len({each.stem for each in numbered}) > 1:
        raise not_found.ambiguous(listing.folder, numbered, "there are several series: ")
    if len(numbered) < count:
        problem = f"it has {len(numbered)} numbered checkpoints, not {count}. Ask for fewer."
        raise NotFoundError(problem, listing.folder.label())
    numbered.sort(key=lambda each: each.step or 0)
    state = state_file.read(listing.folder, filenames.STATE_FILE)
    latest = state and state_file.find_inside(listing.folder, state.latest)
    if latest and any(map(latest.is_same, numbered[:-1])):
        raise InvalidError(
            f"its state file says that the latest step is {latest.step}, so {numbered[-1].step} "
            "may be from before a rollback. Name the checkpoints to average.",
            listing.folder.label(),
        )
    return numbered[-count:]


def _find_run(path: storage.Path, options: storage.Options) -> tuple[FolderListing, str | None]:
    """The folder that a path means and, if the path is a prefix, the stem of its series."""
    folder, name = storage.split(path, options)
    stat = folder.stat(name)
    if name and stat is None and not folder.child(name).listing():
        listing = FolderListing(folder)
        for each in listing.every_checkpoint:
            if name in (each.stem, each.prefix, each.name):
                return listing, each.stem
    if name and (stat is None or stat.is_folder):
        folder = folder.child(name)
    elif name:  # an archive, or a file in the folder that is meant
        folder = storage.open_archive(folder, name) or folder
    if folder.listing() is None:
        problem = "it can't be listed. Open a checkpoint by name."
        raise folder.denial or InvalidError(problem, folder.label())
    if folder.stat("") is None:
        raise NotFoundError("there is no such folder or prefix. Check the path.", folder.label())
    top = FolderListing(folder)
    if not folder.container():
        return top, None
    # An archive usually wraps the run in a folder or two.
    runs = [listing for listing in search(top) if listing.checkpoints]
    if len(runs) > 1:
        raise not_found.ambiguous(folder, [run.checkpoints[-1] for run in runs])
    return runs[0] if runs else top, None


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
            # Check V2's files here first. For a missing one, `validate` would search the whole
            # folder for the cause.
            if location.format is not V1:
                for range in array.ranges():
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
