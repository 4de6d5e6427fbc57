"""Save any mapping of tensors in any format."""

from __future__ import annotations

import functools
import numbers
import os
import re
from collections.abc import Mapping
from typing import Any, NamedTuple, cast

from tfckpt import formats, storage
from tfckpt.api import commit
from tfckpt.checkpoint import Checkpoint, as_lazy_arrays, contents_of, refuse
from tfckpt.errors import CheckpointError, InvalidError, warn
from tfckpt.formats import V2, filenames
from tfckpt.formats.base import Format, Target
from tfckpt.lazy import dtypes
from tfckpt.lazy.array import LazyArrays, specs, validate_all
from tfckpt.lazy.context import OpenOptions
from tfckpt.lazy.stream import job
from tfckpt.locate.location import Location
from tfckpt.objectgraph.keys import GRAPH
from tfckpt.storage.folder import Folder
from tfckpt.storage.staging import Staging
from tfckpt.util import text

_SIZE = re.compile(r"\s*(\d+(?:\.\d*)?)\s*(?:([kmgt])(i?))?b?\s*", re.I)
_MAX_ALIGNMENT = 1 << 24


@storage.closes_files
def save(
    path: storage.Path,
    tensors: Mapping[str, Any],
    *,
    format: str | None = None,
    max_shard_size: int | str | None = None,
    alignment: int = 1,
    compress: bool = False,
    metadata: Mapping[str, str] | None = None,
    threads: int | None = None,
    progress: bool | None = None,
    storage_options: storage.Options = None,
) -> str:
    """Write tensors, replacing what is at `path` in one step, and return the path to open.

    Values are arrays, scalars, strings, lazy tensors or anything with `__array__`. `format` is
    "v2", "v1", "npz" or "safetensors"; by default the suffix decides, else V2. `max_shard_size`
    (bytes, or "2GB") shards V1 and V2, `alignment` pads V2's data, and `compress` deflates a .npz.
    `metadata` goes into a .safetensors, in addition to any that the source has.
    """
    where = destination(path, format, storage_options)
    options = WriteOptions.of(where.format, max_shard_size, alignment, compress, metadata)
    return where.spelled(write(where, tensors, options, threads, progress))


class Destination(NamedTuple):
    """Where a checkpoint is to be saved, and in which format."""

    folder: Folder
    name: str
    format: Format
    typed: str  # the path as the caller gave it

    def spelled(self, name: str) -> str:
        """The path of another name in the folder, as the caller would write it."""
        return self.folder.typed_path(name or filenames.INDEX, os.path.dirname(self.typed))


def destination(path: storage.Path, format: str | None, options: storage.Options) -> Destination:
    folder, name = storage.split(path, options)
    typed = os.path.expanduser(os.fsdecode(path))
    chosen = format_named((formats.by_suffix(name) or V2).name if format is None else format)
    if pattern := filenames.V1_PATTERN.fullmatch(name):
        name = pattern["prefix"]  # a file of this very name would be hidden by the shards
    if format is None and chosen is V2 and name.lower().endswith(filenames.FOREIGN_SUFFIXES):
        suffix = name[name.rindex(".") :]
        warn(
            f"tfckpt writes no {suffix} files, so {folder.label(name)} is the prefix of a V2 "
            "checkpoint. For one file, end the name in .npz or .safetensors."
        )
    if chosen is V2:
        name = name.removesuffix(filenames.INDEX)
    elif name.endswith(filenames.INDEX) or filenames.DATA_SHARD.fullmatch(name):
        raise InvalidError(
            f"only V2 has files named so. Choose another name for {chosen.name}.",
            folder.label(name),
        )
    if os.path.basename(typed) in (os.curdir, os.pardir):
        typed = os.path.join(typed, "")
    return Destination(folder, name, chosen, typed)


def format_named(name: str) -> Format:
    known = next((format for format in formats.TABLE if format.name == name), None)
    if known is None or known not in formats.writable():
        problem = f"{name} can only be read" if known else f"there is no format {name!r}"
        choices = ", ".join(sorted(format.name for format in formats.writable()))
        raise InvalidError(f"{problem}. Choose one of: {choices}")
    return known


class WriteOptions(NamedTuple):
    max_shard_size: int | None = None
    alignment: int = 1
    compress: bool = False
    metadata: Mapping[str, str] = {}

    @classmethod
    def of(
        cls,
        format: Format,
        max_shard_size: int | str | None,
        alignment: int,
        compress: bool,
        metadata: Mapping[str, str] | None = None,
    ) -> WriteOptions:
        if not isinstance(alignment, numbers.Integral) or not 1 <= alignment <= _MAX_ALIGNMENT:
            raise InvalidError(f"alignment must be from 1 to {_MAX_ALIGNMENT}, not {alignment!r}")
        limit = None if max_shard_size is None else _size(max_shard_size)
        options = cls(
            limit, int(alignment), bool(compress), _metadata({} if metadata is None else metadata)
        )
        for option, value, default in zip(cls._fields, options, cls(), strict=True):
            if value != default and option not in format.options:
                takers = " and ".join(f.name for f in formats.TABLE if option in f.options)
                raise InvalidError(f"{option} is for {takers}, not {format.name}. Leave it out.")
        return options


def _metadata(value: object) -> Mapping[str, str]:
    words = [*value, *value.values()] if isinstance(value, Mapping) else [None]
    if not all(isinstance(word, str) and text.is_utf8(word) for word in words):
        raise InvalidError("metadata must map strings to strings, such as {'format': 'pt'}.")
    return cast(Mapping[str, str], value)


def _size(value: int | str) -> int:
    size = 0
    if match := _SIZE.fullmatch(str(value)):
        power = " kmgt".index((match[2] or " ").lower())
        size = round(float(match[1]) * (1024 if match[3] else 1000) ** power)
    if size < 1:
        raise InvalidError(f"max_shard_size must be bytes or a size like '2GB', not {value!r}")
    return size


def writable_arrays(where: Destination, tensors: Mapping[str, Any]) -> LazyArrays:
    """The arrays to write. A lossy format leaves out what it can't hold; others refuse it."""
    arrays, problems = as_lazy_arrays(tensors)
    format, writer = where.format, where.format.writer
    kinds = {spec.dtype for spec in specs(arrays)}
    unfit = {dtype for dtype in kinds if dtype.kind != "unknown" and not writer.holds(dtype)}
    if format.lossy and unfit:
        lost = [name for name, array in arrays.items() if array.dtype in unfit and name != GRAPH]
        arrays = {name: array for name, array in arrays.items() if array.dtype not in unfit}
        if lost:
            warn(f"left out what {format.name} can't hold: {text.quoted(lost, 100)}")
    shape_problem = functools.cache(dtypes.shape_problem)  # many tensors share few shapes
    for name, array in zip(arrays, specs(arrays), strict=True):
        if array.dtype in unfit:
            problems[name] = f"{format.name} can't hold {array.dtype.name}"
        elif problem := writer.name_problem(name) or shape_problem(array.shape):
            problems[name] = problem
    refuse(problems, f"be saved as {format.name}", where.folder.label(where.name))
    return arrays


def write(
    where: Destination,
    tensors: Mapping[str, Any],
    options: WriteOptions,
    threads: int | None,
    progress: bool | None,
    *,
    series: str | None = None,
) -> str:
    """Save, and return the name that opens the result.

    A Saver passes the prefix of its `series`. Its saves are always flushed to the disk, because
    it deletes older ones afterwards.
    """
    folder, name, format, _ = where
    arrays = writable_arrays(where, tensors)
    validate_all(arrays)  # find a truncated input before gigabytes are written
    old = commit.existing_files(folder, name, format)
    commit.check_replaceable(folder, name, format, old)
    _warn_of_folder(where, old)
    _warn_of_changed_variables(where, arrays, old)
    if isinstance(tensors, Checkpoint):
        options = options._replace(metadata={**contents_of(tensors).metadata, **options.metadata})
    owner = name if series is None else series
    with (
        job("saving", arrays, threads, progress) as saving,
        Staging(folder, name, owner, old.names) as staging,
    ):
        written = format.writer.write(
            arrays, Target(name, staging, saving, bool(old.head), *options)
        )
        with staging.committing():
            old = commit.existing_files(folder, name, format)  # another save may have ended since
            commit.publish(folder, name, written, old, durable=series is not None)
    return written.name


def _warn_of_folder(where: Destination, old: commit.ExistingFiles) -> None:
    """A folder's path is a valid prefix too, but saving there leaves the folder's model as is."""
    folder, name, _, _ = where
    stat = folder.stat(name)
    if not (stat and stat.is_folder):
        return
    inside = folder.child(name) if name else folder
    if any(map(inside.has_file, filenames.SAVED_MODEL)):
        variables = inside.child(filenames.VARIABLES).label(filenames.VARIABLES)
        warn(
            f"{inside.label()} is a SavedModel, and TensorFlow will go on loading its old weights. "
            f"To replace them, save to {variables}"
        )
    elif name and not old.head:
        warn(
            f"{inside.label()} is a folder, so the checkpoint goes beside it, as "
            f"{name}{filenames.INDEX}. To save into the folder, add a name: {inside.label('model')}"
        )


def _warn_of_changed_variables(
    where: Destination, arrays: LazyArrays, old: commit.ExistingFiles
) -> None:
    """A SavedModel's graph restores every tensor of its index, with a fixed dtype and shape."""
    folder, name, _, _ = where
    if name != filenames.VARIABLES or not old.head or not _is_in_saved_model(folder):
        return
    try:
        before = Location(folder, name, V2).read(OpenOptions(mmap=False))
    except CheckpointError:  # a damaged index must not prevent the save that replaces it
        return
    changes = []
    for key, was in before.items():
        now = arrays.get(key)
        if now is None:
            changes.append(f"drops '{key}'")
        elif now.dtype != was.dtype:
            changes.append(f"makes '{key}' {now.dtype.name}, not {was.dtype.name}")
        elif now.shape != was.shape and not key.endswith(("-keys", "-values")):  # tables may grow
            changes.append(f"makes '{key}' {list(now.shape)}, not {list(was.shape)}")
    if changes:
        warn(
            f"{folder.label(name)} belongs to a SavedModel, whose graph stays as it is and may no "
            f"longer load: this save {text.some(changes, 5)}. To keep it loading, save elsewhere."
        )


def _is_in_saved_model(folder: Folder) -> bool:
    if not folder.has_real_folders:  # a URL has no `..`, so go by the folder's name
        return folder.label().rstrip("/").endswith(f"/{filenames.VARIABLES}")
    return any(map(folder.child(os.pardir).has_file, filenames.SAVED_MODEL))
