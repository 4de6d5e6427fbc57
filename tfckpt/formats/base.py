"""What every writer is given, and what the sharded ones share."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import NamedTuple, TypeVar

from tfckpt.errors import InvalidError
from tfckpt.formats import filenames
from tfckpt.lazy.stream import Job
from tfckpt.storage.staging import Output, Staging

T = TypeVar("T")

Written = dict[str, Output]  # by final name; the last is the one that makes it a checkpoint


class Target(NamedTuple):
    name: str  # the prefix or the file name
    staging: Staging
    job: Job
    max_shard_size: int | None = None
    alignment: int = 1
    compress: bool = False


def shards(items: Sequence[T], sizes: Iterator[int], limit: int | None) -> list[Sequence[T]]:
    """Cut the items into runs of at most `limit` bytes. One that is larger gets its own run."""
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
