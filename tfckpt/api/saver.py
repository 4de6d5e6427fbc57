"""Save and resume training, with the semantics of TensorFlow's Saver."""

from __future__ import annotations

import math
import operator
import os
import time
from collections.abc import Iterator, Mapping
from numbers import Integral, Real
from typing import Any, NamedTuple

from tfckpt import storage
from tfckpt.api import commit
from tfckpt.api.destination import destination, format_named
from tfckpt.api.history import describe
from tfckpt.api.restore import RestoreResult, restore
from tfckpt.api.save import WriteOptions, write
from tfckpt.checkpoint import Checkpoint, Contents, contents_of
from tfckpt.errors import CheckpointError, InvalidError, warn
from tfckpt.formats import V1, V2, filenames
from tfckpt.locate import graph_file, state_file
from tfckpt.locate.listing import FolderListing
from tfckpt.locate.location import Location
from tfckpt.locate.resolve import choose
from tfckpt.util.locks import ForkSafeLock


class _Saved(NamedTuple):
    location: Location
    path: str  # as the caller spelled it
    key: tuple[str, str]  # the folder's identity when it was saved, and the prefix
    saved_at: float
    turn: int = 0  # saves count from 1 as they start

    @property
    def adopted(self) -> bool:
        """Whether this Saver found the checkpoint on disk, rather than saved it."""
        return not self.turn


class Saver:
    """Saves a mapping of NumPy arrays as numbered checkpoints, and restores it in place.

    It keeps the last `max_to_keep` (0 or None: all), and for good one in every
    `keep_checkpoint_every_n_hours`. It deletes only what it saved or recovered, and only once the
    new checkpoint and the state file `latest_filename` are on disk. `reshape` lets `restore` take
    any stored shape of the right size. `allow_empty` permits a mapping with no variables.
    """

    def __init__(
        self,
        variables: Mapping[str, Any],
        *,
        max_to_keep: int | None = 5,
        keep_checkpoint_every_n_hours: float | None = None,
        format: str = "v2",
        max_shard_size: int | str | None = None,
        reshape: bool = False,
        allow_empty: bool = False,
        pad_step_number: bool = False,
        save_relative_paths: bool = True,
        latest_filename: str = filenames.STATE_FILE,
        storage_options: storage.Options = None,
    ) -> None:
        if not isinstance(variables, Mapping):
            raise InvalidError("a Saver takes a mapping of names to arrays.")
        if format_named(format) not in (V1, V2):
            raise InvalidError(f"a Saver writes 'v1' or 'v2', not {format!r}. Use tfckpt.save.")
        if not latest_filename or os.path.basename(latest_filename) != latest_filename:
            raise InvalidError("latest_filename must be a file name, with no folder.")
        if max_to_keep is not None and not (isinstance(max_to_keep, Integral) and max_to_keep >= 0):
            raise InvalidError(f"max_to_keep must be a count or None, not {max_to_keep!r}.")
        hours = keep_checkpoint_every_n_hours
        if hours is not None and not (isinstance(hours, Real) and hours >= 0):
            raise InvalidError(f"keep_checkpoint_every_n_hours must be 0 or more, not {hours!r}.")
        self._variables, self._allow_empty, self._reshape = variables, allow_empty, reshape
        self._format, self._storage_options = format, storage_options
        self._write_options = WriteOptions.of(format_named(format), max_shard_size, 1, False)
        self._step_format = "08d" if pad_step_number else "d"
        self._relative, self._state_name = save_relative_paths, latest_filename
        self._max_to_keep = max_to_keep
        self._interval = math.inf if hours is None else hours * 3600
        # The first checkpoint that is saved after this time is never deleted.
        self._deadline = time.time() + self._interval
        self._kept: list[_Saved] = []  # oldest first
        self._turn, self._lock = 0, ForkSafeLock()  # saves may overlap on threads
        self._latest: _Saved | None = None
        self._require_variables()

    @property
    def last_checkpoints(self) -> list[str]:
        """The paths of the kept checkpoints that later saves will delete, oldest first."""
        return [saved.path for saved in self._kept]

    @storage.closes_files
    def save(
        self,
        prefix: storage.Path,
        global_step: int | None = None,
        *,
        threads: int | None = None,
        progress: bool | None = None,
    ) -> str | None:
        """Save as `prefix-global_step` and return that path; None if there are no variables."""
        series = destination(prefix, self._format, self._storage_options)
        where = series
        if global_step is not None:
            where = series._replace(name=f"{series.name}-{_whole(global_step):{self._step_format}}")
        if where.name == self._state_name:
            raise InvalidError(
                "the checkpoint would have the state file's name. Pass another prefix or a step.",
                where.folder.label(where.name),
            )
        self._require_variables()
        if not self._variables:
            return None
        state_file.refuse_if_occupied(where.folder, self._state_name)

        with self._lock:
            turn = self._turn = self._turn + 1
        by_name = dict(sorted(self._variables.items(), key=lambda item: str(item[0])))
        name = write(
            where, by_name, self._write_options, threads, progress, series=series.name
        ).name
        location = Location(where.folder, name, where.format)
        saved = _Saved(location, where.path_as_typed(name), _key(location), time.time(), turn)
        if where.folder.is_same_name(name, self._state_name):  # if the disk ignores case
            state_file.refuse_if_occupied(where.folder, self._state_name)

        with self._lock:
            evicted = self._record(saved, series.name)
        if evicted:
            _delete(evicted)
        return saved.path

    @storage.closes_files
    def restore(
        self,
        path: storage.Path | Checkpoint | None,
        /,
        *,
        strict: bool = True,
        threads: int | None = None,
        progress: bool | None = None,
    ) -> RestoreResult:
        """Fill the arrays from any checkpoint that `open` takes. A failure changes nothing.

        With `strict=False`, variables that the checkpoint lacks, or has in another shape or
        dtype, keep their values and are reported as missing.
        """
        self._require_variables()
        if path is None:  # what an empty save returns, and TensorFlow's latest_checkpoint
            if not self._variables:
                return RestoreResult([], [], [])
            raise InvalidError("the path to restore from is None. Has anything been saved yet?")
        if isinstance(path, Checkpoint):
            contents = contents_of(path)
        else:
            location = _resolve_to_resume(path, self._storage_options)
            contents = Contents.at(location, location.read())
        return restore(self._variables, contents, strict, self._reshape, threads, progress)

    @storage.closes_files
    def recover_last_checkpoints(self, prefix: storage.Path) -> None:
        """Take over the checkpoints `prefix-<step>` that the state file lists, in its order.

        Retention then goes on. Those that it doesn't list stay for good.
        """
        if isinstance(prefix, list | tuple):  # TensorFlow's method takes a list
            raise InvalidError("pass the prefix that you give to save, not a list of paths.")
        series = destination(prefix, self._format, self._storage_options)
        listing = FolderListing(series.folder)
        if series.folder.listing() is None and series.folder.denial:
            raise series.folder.denial
        own = {each.key for each in self._kept}
        found = {}  # by key, as a V1 and a V2 checkpoint may share a prefix
        for location in _listed_for_deletion(listing, series.name, self._state_name):
            if (entry := describe(location, listing)).complete:
                path = series.path_as_typed(location.name)
                saved = _Saved(location, path, _key(location), entry.modified)
                if saved.key not in own and not self._respelled(saved):
                    found[saved.key] = saved
        self._kept = [*found.values(), *self._kept]

    def __repr__(self) -> str:
        return f"<Saver of {len(self._variables):,} variables, {self._format}>"

    def _record(self, saved: _Saved, series: str) -> _Saved | None:
        """List a save in the state file, and return the checkpoint to delete.

        Of saves that overlap, the one that started last is the latest, whichever ends first.
        """
        latest = max(saved, self._latest or saved, key=lambda each: each.turn)
        respelled = self._respelled(saved)
        kept = [each for each in self._kept if each.key not in respelled]
        evicted = None
        if self._max_to_keep:
            started_later = {each.key for each in kept if each.turn > saved.turn}
            kept = [each for each in kept if each.key != saved.key] + [saved]
            kept.sort(key=lambda each: each.key in started_later)
            if len(kept) > self._max_to_keep:
                evicted = kept.pop(0)
        older = [each for each in kept if each.key != latest.key]
        listed = [self._entry(each, latest) for each in [*older, latest]]
        state_file.write(latest.location.folder, self._state_name, listed[-1], listed, owner=series)

        # The Saver changes only now, so that a save which fails leaves it as it was.
        self._kept, self._latest = kept, latest
        if evicted and (evicted.saved_at > self._deadline or not self._interval):
            self._deadline += self._interval
            return None  # it stays for good
        return evicted

    def _require_variables(self) -> None:
        if not self._variables and not self._allow_empty:
            raise InvalidError(
                "there are no variables to save. Pass allow_empty=True if that is meant."
            )

    def _respelled(self, saved: _Saved) -> list[tuple[str, str]]:
        """The keys of kept checkpoints that are these same files, on a disk that ignores case."""
        folder, prefix = saved.location.folder, saved.location.prefix
        suffix = saved.location.index_files[0].removeprefix(prefix)
        return [
            each.key
            for each in self._kept
            if each.key != saved.key
            and folder.is_same_name(prefix + suffix, each.location.prefix + suffix)
            and folder.is_same(each.location.folder)
        ]

    def _entry(self, saved: _Saved, latest: _Saved) -> str:
        """How the state file beside `latest` names a checkpoint."""
        folder, name, _ = saved.location
        wants_absolute = not self._relative and os.path.isabs(saved.path)
        relative = None if wants_absolute else folder.path_from(latest.location.folder, name)
        return relative or storage.without_credentials(folder.path(name))


def _resolve_to_resume(path: storage.Path, options: storage.Options) -> Location:
    """Like `resolve`, but an absent latest checkpoint may be replaced only from its own series."""
    choice = choose(path, None, options)
    if choice.instead_of and filenames.stem_of(choice.instead_of) != choice.location.stem:
        raise InvalidError(
            f"the state file names '{choice.instead_of}', which is not there, and this may be "
            "another model. To restore from it all the same, pass this path.",
            choice.location.label,
        )
    return choice.location


def _listed_for_deletion(listing: FolderListing, stem: str, state_name: str) -> Iterator[Location]:
    """The checkpoints of a series that the state file lists, in its order."""
    if (state := state_file.read(listing.folder, state_name)) is None:
        return
    of_step: dict[int | None, list[Location]] = {}
    for each in listing.series(stem):
        of_step.setdefault(each.step, []).append(each)
    # A CheckpointManager keeps for good what is no newer than its `last_preserved_timestamp`.
    times = zip(state.paths, state.timestamps, strict=False)
    preserved = {path for path, saved_at in times if saved_at <= state.last_preserved}
    for path in state.paths:
        if path not in preserved and (found := state_file.find_inside(listing.folder, path)):
            yield from filter(found.is_same, of_step.get(found.step, []))


def _whole(step: Any) -> int:
    try:
        return operator.index(step)
    except TypeError:
        raise InvalidError(f"global_step must be an integer, not {step!r}.") from None


def _key(location: Location) -> tuple[str, str]:
    return location.folder.identity(), location.prefix


def _delete(saved: _Saved) -> None:
    """Delete an old checkpoint. A failure only warns, as the save itself has succeeded."""
    if _key(saved.location) != saved.key:  # a link leads to another folder by now
        return
    folder, prefix = saved.location.folder, saved.location.prefix
    try:
        names = commit.existing_files(folder, prefix, V2).names
        # This Saver writes no .meta files. Keep the last one of a series, as nothing would replace
        # it.
        if saved.adopted and len(graph_file.metas_of_series(folder, prefix)) > 1:
            names.append(prefix + filenames.META)
        for name in names:
            folder.remove(name)
    except CheckpointError as error:
        warn(f"saved, but an old checkpoint stays for you to delete. {error}")
