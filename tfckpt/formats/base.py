"""The contract that every format keeps.

A reader turns files into lazy arrays. It reads only the index, checks every size and offset in it,
and describes the stored data as `ByteRange`s, so that `ReadContext` verifies it. A fault that hits
one tensor becomes an `UnreadableArray`, and the other tensors stay readable.

A writer streams lazy arrays into staged files, in bounded memory, and returns a `Written`. It never
touches the destination: api/commit.py puts the files in place.
"""

from __future__ import annotations

import importlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import NamedTuple, Protocol, TypeVar, cast

from tfckpt.errors import CheckpointError, InvalidError
from tfckpt.formats import filenames
from tfckpt.formats.sniff import Sample
from tfckpt.lazy.array import LazyArray, LazyArrays
from tfckpt.lazy.context import OpenOptions
from tfckpt.lazy.dtypes import DType
from tfckpt.lazy.stream import Job
from tfckpt.storage.folder import Folder
from tfckpt.storage.staging import Output, Staging

T = TypeVar("T")


class Reader(Protocol):
    """A module with this function."""

    def read(self, folder: Folder, name: str, opened: OpenOptions) -> LazyArrays:
        """The tensors, in the order of their data. `opened` goes into each `ByteRange`."""


class WithMetadata(dict[str, LazyArray]):
    """The arrays of a file together with its metadata, such as safetensors' `__metadata__`."""

    metadata: Mapping[str, str] = {}


class Writer(Protocol):
    """A module with these functions. `write` gets only the dtypes and names that it allows."""

    def holds(self, dtype: DType) -> bool: ...
    def name_problem(self, name: str) -> str | None: ...
    def write(self, arrays: LazyArrays, target: Target) -> Written: ...


class Format(NamedTuple):
    """One row of the table of formats. Its modules are imported on use, for a quick start."""

    name: str
    reader_module: str  # relative to this package
    writer_module: str | None  # None for a format that is read-only
    recognises: Callable[[Sample], bool]  # a file of this format, even a damaged one
    options: tuple[str, ...] = ()  # the options of `save` that apply
    suffixes: tuple[str, ...] = ()  # `save` chooses the format by these

    @property
    def reader(self) -> Reader:
        return cast(Reader, importlib.import_module(self.reader_module, __package__))

    @property
    def writer(self) -> Writer:
        return cast(Writer, importlib.import_module(str(self.writer_module), __package__))


class Target(NamedTuple):
    """What a writer is to make."""

    name: str  # the prefix or the file name
    staging: Staging
    job: Job
    replaces: bool  # a checkpoint has this name now
    max_shard_size: int | None = None
    alignment: int = 1
    compress: bool = False
    metadata: Mapping[str, str] = {}


class Written(NamedTuple):
    """The staged files of a checkpoint, by their final names."""

    name: str  # the name that opens it
    shards: dict[str, Output]
    # The file that is installed last: an index, or the only file. Sharded V1 has none.
    head: tuple[str, Output] | None
    # Gives this checkpoint under other shard names, or None if the one that it replaces has no
    # shard of the same name. api/commit.py explains why a save needs such a "bridge".
    bridge: Callable[[Folder], Written | None] | None = None

    @property
    def files(self) -> dict[str, Output]:
        """In the order in which to install them."""
        return self.shards | dict([self.head] if self.head else [])


def one_file(target: Target, out: Output) -> Written:
    out.close()
    return Written(target.name, {}, (target.name, out))


def sharded_v1_refusal(label: str) -> CheckpointError:
    return InvalidError(
        "a checkpoint is there, and sharded V1 can't replace or be replaced in one safe step. "
        "Save under another name, or delete the old one first.",
        label,
    )


def split_into_shards(
    items: Sequence[T], sizes: Iterator[int], limit: int | None
) -> list[Sequence[T]]:
    """The items of each shard, at most `limit` bytes. A larger item gets a shard of its own."""
    starts, used = [0], 0
    if limit is not None:
        for position, size in enumerate(sizes):
            if used and size and used + size > limit:
                starts.append(position)
                used = 0
            used += size
    if len(starts) >= filenames.MAX_SHARDS:
        raise InvalidError(f"that would make {len(starts):,} shards. Raise max_shard_size.")
    return [items[a:b] for a, b in zip(starts, [*starts[1:], len(items)], strict=True)]
