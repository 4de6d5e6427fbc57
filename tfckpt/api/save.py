"""Save any mapping of tensors in any format."""

from __future__ import annotations

import functools
import numbers
import re
from collections.abc import Mapping
from typing import Any, NamedTuple, cast

from tfckpt import formats, storage
from tfckpt.api import commit
from tfckpt.api.destination import Destination, check_graph, check_name, destination
from tfckpt.checkpoint import Checkpoint, as_lazy_arrays, contents_of, refuse
from tfckpt.errors import InvalidError, warn
from tfckpt.formats import V1, V2
from tfckpt.formats.base import Format, Target, Written
from tfckpt.lazy import dtypes
from tfckpt.lazy.array import LazyArray, LazyArrays, specs, validate_all
from tfckpt.lazy.dtypes import DType
from tfckpt.lazy.stream import job
from tfckpt.objectgraph import keys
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
    (bytes, or "2GB") shards all but a .npz, `alignment` pads V2's data, and `compress` deflates a
    .npz. `metadata` goes into a .safetensors, in addition to any that the source has.
    """
    where = destination(path, format, storage_options)
    options = WriteOptions.of(where.format, max_shard_size, alignment, compress, metadata)
    return where.path_as_typed(write(where, tensors, options, threads, progress).name)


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
    """The arrays to write. Raises if the format can't hold one that the user would miss."""
    arrays, problems = as_lazy_arrays(tensors)
    format, writer = where.format, where.format.writer
    kinds = {spec.dtype for spec in specs(arrays)}
    unfit = {dtype for dtype in kinds if dtype.kind != "unknown" and not writer.holds(dtype)}
    if unfit and format not in (V1, V2):
        arrays = _without_tensorflows_own(arrays, unfit, format)
    shape_problem = functools.cache(dtypes.shape_problem)  # many tensors share few shapes
    for name, array in zip(arrays, specs(arrays), strict=True):
        if array.dtype in unfit:
            problems[name] = f"{format.name} can't hold {array.dtype.name}"
        elif problem := writer.name_problem(name) or shape_problem(array.shape):
            problems[name] = problem
    advice = "Change each, or leave it out with `select(exclude=...)` or --exclude."
    refuse(problems, f"be saved as {format.name}", where.label, advice)
    return arrays


def _without_tensorflows_own(arrays: LazyArrays, unfit: set[DType], format: Format) -> LazyArrays:
    """Leave out what the format can't hold and only TensorFlow could use."""

    def is_dispensable(name: str, array: LazyArray) -> bool:
        is_message = not array.is_weight and not array.shape  # such as that of an Assert node
        return array.dtype is dtypes.VARIANT or keys.is_bookkeeping(name) or is_message

    left_out = {n for n, a in arrays.items() if a.dtype in unfit and is_dispensable(n, a)}
    if named := sorted(name for name in left_out if not keys.is_bookkeeping(name)):
        warn(f"left out what {format.name} can't hold: {text.quoted(named, 100)}")
    return {name: array for name, array in arrays.items() if name not in left_out}


def write(
    where: Destination,
    tensors: Mapping[str, Any],
    options: WriteOptions,
    threads: int | None,
    progress: bool | None,
    *,
    series: str | None = None,
) -> Written:
    """Save, and return the files that were written.

    A Saver passes the prefix of its `series`. Its saves are always flushed to the disk, because
    it deletes older ones afterwards.
    """
    folder, name, format, _ = where
    old = check_name(where)
    arrays = writable_arrays(where, tensors)
    validate_all(arrays)  # find a truncated input before gigabytes are written
    if old.head:
        check_graph(where, arrays)
    if isinstance(tensors, Checkpoint):
        contents_of(tensors).warn_of_tables_beside()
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
    return written
