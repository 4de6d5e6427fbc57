"""Save any mapping of tensors in any format."""

from __future__ import annotations

import functools
import numbers
import os
import re
from collections.abc import Mapping
from typing import Any, NamedTuple

from tfckpt import formats, storage
from tfckpt.checkpoint import Checkpoint, as_lazy_arrays, refuse
from tfckpt.errors import CheckpointError, InvalidError, warn, with_tensor_name
from tfckpt.formats import V2, Format, filenames
from tfckpt.formats.base import Target
from tfckpt.lazy import LazyArrays, dtypes
from tfckpt.lazy.stream import job
from tfckpt.objectgraph.keys import GRAPH
from tfckpt.ops import commit
from tfckpt.storage.folder import Folder
from tfckpt.storage.staging import Staging
from tfckpt.util import text

_SIZE = re.compile(r"\s*(\d+(?:\.\d*)?)\s*(?:([kmgt])(i?))?b?\s*", re.I)
_MAX_ALIGNMENT = 1 << 24


def save(
    path: storage.Path,
    tensors: Mapping[str, Any],
    *,
    format: str | None = None,
    max_shard_size: int | str | None = None,
    alignment: int = 1,
    compress: bool = False,
    threads: int | None = None,
    progress: bool | None = None,
    storage_options: storage.Options = None,
) -> str:
    """Write tensors, replacing what is at `path` in one step, and return the path to open.

    Values are arrays, scalars, strings, lazy tensors or anything with `__array__`. `format` is
    "v2", "v1", "npz" or "safetensors"; by default the suffix decides, else V2. `max_shard_size`
    (bytes, or "2GB") shards V1 and V2, `alignment` pads V2's data, and `compress` deflates a .npz.
    """
    where = destination(path, format, storage_options)
    layout = Layout.of(where.format, max_shard_size, alignment, compress)
    return where.spelled(write(where, tensors, layout, threads, progress))


class Destination(NamedTuple):
    folder: Folder
    name: str
    format: Format
    typed: str

    def spelled(self, name: str) -> str:
        """The path of another name in the folder, as the caller would write it."""
        if self.folder.remote:
            return self.folder.path(name or filenames.INDEX)
        return os.path.join(os.path.dirname(self.typed), name or filenames.INDEX)


def destination(path: storage.Path, format: str | None, options: storage.Options) -> Destination:
    folder, name = storage.split(path, options)
    typed = os.path.expanduser(os.fsdecode(path))
    chosen = format_named(format) if format is not None else formats.by_suffix(name) or V2
    if pattern := filenames.V1_PATTERN.fullmatch(name):
        name = pattern["prefix"]  # a file of this very name would be hidden by the shards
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
    if name not in formats.BY_NAME:
        choices = ", ".join(sorted(formats.BY_NAME))
        raise InvalidError(f"there is no format {name!r}. Choose one of: {choices}")
    return formats.BY_NAME[name]


class Layout(NamedTuple):
    max_shard_size: int | None = None
    alignment: int = 1
    compress: bool = False

    @classmethod
    def of(
        cls, format: Format, max_shard_size: int | str | None, alignment: int, compress: bool
    ) -> Layout:
        if not isinstance(alignment, numbers.Integral) or not 1 <= alignment <= _MAX_ALIGNMENT:
            raise InvalidError(f"alignment must be from 1 to {_MAX_ALIGNMENT}, not {alignment!r}")
        limit = None if max_shard_size is None else _size(max_shard_size)
        layout = cls(limit, int(alignment), bool(compress))
        for option, value, default in zip(cls._fields, layout, cls(), strict=True):
            if value != default and option not in format.options:
                takers = " and ".join(f.name for f in formats.TABLE if option in f.options)
                raise InvalidError(f"{option} is for {takers}, not {format.name}. Leave it out.")
        return layout


def _size(value: int | str) -> int:
    size = 0
    if match := _SIZE.fullmatch(str(value)):
        power = " kmgt".index((match[2] or " ").lower())
        size = round(float(match[1]) * (1024 if match[3] else 1000) ** power)
    if size < 1:
        raise InvalidError(f"max_shard_size must be bytes or a size like '2GB', not {value!r}")
    return size


def writable_arrays(where: Destination, tensors: Mapping[str, Any]) -> LazyArrays:
    """What will be written. Raises for all that the format can't hold, unless it is lossy."""
    arrays, problems = as_lazy_arrays(tensors)
    format, writer = where.format, where.format.writer
    kinds = {array.dtype for array in arrays.values()}
    unfit = {dtype for dtype in kinds if dtype.kind != "unknown" and not writer.holds(dtype)}
    if format.lossy and unfit:
        lost = [name for name, array in arrays.items() if array.dtype in unfit and name != GRAPH]
        arrays = {name: array for name, array in arrays.items() if array.dtype not in unfit}
        if lost:
            warn(f"left out what {format.name} can't hold: {text.quoted(lost, 100)}")
    shape_problem = functools.cache(dtypes.shape_problem)  # many tensors share few shapes
    for name, array in arrays.items():
        if array.dtype in unfit:
            problems[name] = f"{format.name} can't hold {array.dtype.name}"
        elif problem := writer.name_problem(name) or shape_problem(array.shape):
            problems[name] = problem
    refuse(problems, f"be saved as {format.name}", where.folder.label(where.name))
    return arrays


def write(
    where: Destination,
    tensors: Mapping[str, Any],
    layout: Layout,
    threads: int | None,
    progress: bool | None,
    *,
    series: str | None = None,
) -> str:
    """Return the name that opens the result. A member of a `series` always waits for the disk."""
    folder, name, format, _ = where
    arrays = writable_arrays(where, tensors)
    _validate(arrays)
    old = commit.existing_files(folder, name, format)
    commit.check_replaceable(folder, name, format, old)
    owner = name if series is None else series
    check_count = commit.count_check(folder, name, format, old)
    may_map = isinstance(tensors, Checkpoint) and tensors._origin.mapped
    with (
        job("saving", arrays, threads, progress, windows=may_map) as saving,
        Staging(folder, name, owner=owner, check_count=check_count) as staging,
    ):
        written = format.writer.write(arrays, Target(name, staging, saving, *layout))
        commit.publish(folder, name, written, old, staging, durable=series is not None)
    is_sharded_v1 = format is not V2 and len(written) > 1
    return filenames.v1_pattern(name, len(written)) if is_sharded_v1 else name


def _validate(arrays: LazyArrays) -> None:
    """Find a missing or truncated input now, and not gigabytes from now."""
    name = ""
    try:
        for name in arrays:
            arrays[name].validate()
    except CheckpointError as error:
        raise with_tensor_name(name, error) from None
