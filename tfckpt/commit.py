"""Put staged files in place so that, killed at any point, the old or the new checkpoint is whole.

One file is replaced by one rename. A bundle is several, and TensorFlow renames the data and then
the index, which leaves nothing readable in between. Where old and new shards have the same names
(K of each), we go over a bridge:

1. Link the new shards as `-of-(K+1)`.
2. Install an index that differs from the new one only in saying K+1. That is the commit.
3. Install the shards under their final names, then the final index.
4. Delete the bridge's shards and whatever else is obsolete.

The rule everywhere: flush the new before destroying the old.
"""

from __future__ import annotations

import contextlib
from typing import NamedTuple

from tfckpt import formats, naming
from tfckpt.errors import CheckpointError, InvalidError
from tfckpt.formats import V1, V2, Format
from tfckpt.formats.bundle import index
from tfckpt.formats.writing import Written
from tfckpt.locate import state_file
from tfckpt.locate.location import sample
from tfckpt.storage.folder import Folder
from tfckpt.storage.local import LocalFile
from tfckpt.storage.staging import Staging


class Occupants(NamedTuple):
    """The files that a save at some name replaces."""

    head: list[str]  # those that make it a checkpoint: an index, or the one file
    data: list[str]
    v1_shards: list[str]

    @property
    def names(self) -> list[str]:
        return [*self.head, *self.data, *self.v1_shards]


def occupants(folder: Folder, name: str, format: Format) -> Occupants:
    head = [name + naming.INDEX] if folder.has_file(name + naming.INDEX) else []
    if folder.has_file(name) and (
        format is not V2 or formats.by_content(sample(folder, name)) is V1
    ):
        head.append(name)
    near = sorted(each for each in folder.listing() or {} if each.startswith(name))
    data, v1_shards = (
        [each for each in near if (m := pattern.fullmatch(each)) and m["prefix"] == name]
        for pattern in (naming.DATA_SHARD, naming.V1_SHARD)
    )
    # Other things are named like V1 shards too: data sets, for one.
    tables = [n for n in v1_shards if folder.has_file(n) and V1.recognises(sample(folder, n))]
    return Occupants(head, data, tables)


def check_replaceable(folder: Folder, name: str, format: Format, old: Occupants) -> None:
    """Refuse, before anything is written, what can't be done in one step or would lose data."""
    label = folder.label(name)
    if format is not V2:
        if not name or ((stat := folder.stat(name)) and stat.is_folder):
            raise InvalidError("this is a folder. Add a file name.", label)
        if name in old.head and state_file.parse(sample(folder, name).head):
            raise InvalidError("this is a state file. Save under another name.", label)
    counts = [int(shard[-5:]) for shard in old.v1_shards]
    if any(counts.count(count) == count for count in set(counts)):  # fewer are a killed save's
        raise _sharded_v1(label)


def _sharded_v1(label: str) -> CheckpointError:
    return InvalidError(
        "a checkpoint is there, and sharded V1 can't replace or be replaced in one safe step. "
        "Save under another name, or delete the old one first.",
        label,
    )


def publish(
    folder: Folder, name: str, new: Written, old: Occupants, staging: Staging, durable: bool
) -> None:
    *shards, head = new
    is_bundle = head == name + naming.INDEX
    if shards and not is_bundle:
        if old.head:
            raise _sharded_v1(staging.label)
        # Or shards of two saves could make a complete set.
        for shard in old.v1_shards:
            folder.remove(shard)

    # A save that replaces nothing can lose nothing, so it need not wait for the disk.
    durable = (durable or bool(old.head)) and not folder.remote
    sync = folder.sync if durable else lambda: None
    for output in new.values() if durable else ():
        output.sync()

    obsolete = old.names
    if is_bundle and head in old.head and _shard_count(folder, head) in (None, len(shards)):
        obsolete += _bridge(folder, name, new, staging)
    try:
        for shard in shards:
            folder.install(new[shard].path, shard)
        if shards:
            sync()
        folder.install(new[head].path, head)
    except BaseException:
        with contextlib.suppress(CheckpointError):
            for shard in () if folder.has_file(head) else shards:  # of no use without it
                folder.remove(shard)
        raise
    sync()
    # An old index comes first: V2 wins at a prefix, so removing it is what commits another format.
    for stale in dict.fromkeys(obsolete):
        if stale not in new:
            folder.remove(stale)
            if stale in old.head:
                sync()


def _shard_count(folder: Folder, name: str) -> int | None:
    try:
        return index.Index(folder.file(name)).header.num_shards
    except CheckpointError:
        return None


def _bridge(folder: Folder, prefix: str, new: Written, staging: Staging) -> list[str]:
    """Commit the new checkpoint under other shard names, and return those."""
    *shards, final = new.values()
    count, bridge = len(shards) + 1, staging.create()
    staged_index = LocalFile(final.path, staging.label)
    index.write(bridge.write, count, index.Index(staged_index).items)
    staged_index.close()
    bridge.close()
    bridge.sync()
    names = [naming.data_shard(prefix, number, count) for number in range(len(shards))]
    for shard, name in zip(shards, names, strict=True):
        folder.install(shard.path, name, keep=True)
    folder.sync()
    folder.install(bridge.path, prefix + naming.INDEX)
    folder.sync()
    return names
