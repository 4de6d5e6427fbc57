"""Put staged files in place so that, killed at any point, the old or the new checkpoint is whole.

One file is replaced by one rename. A bundle is several, and TensorFlow renames the data and then
the index, which leaves nothing readable in between. Where old and new shards have the same names
(K of each), we go over a bridge:

1. Link the new shards as `-of-(K+1)`.
2. Install an index that differs from the new one only in saying K+1. That is the commit.
3. Install the shards under their final names, then the final index.
4. Delete the bridge's shards and whatever else is obsolete.

The bridge is a whole checkpoint. Where step 3 is refused, as Windows does while arrays map the old
shards, it stays until the next save.

The rule everywhere: flush the new before destroying the old.
"""

from __future__ import annotations

import contextlib
import os
from collections.abc import Callable
from typing import NamedTuple

from tfckpt import formats
from tfckpt.errors import CheckpointError, CorruptCheckpointError, DeniedError, InvalidError, warn
from tfckpt.formats import V1, V2, Format, filenames
from tfckpt.formats.base import Written
from tfckpt.formats.bundle import index
from tfckpt.locate import state_file
from tfckpt.locate.location import sample
from tfckpt.storage.folder import Folder
from tfckpt.storage.local import LocalFile
from tfckpt.storage.staging import Staging


class ExistingFiles(NamedTuple):
    """The files that a save at some name replaces."""

    head: list[str]  # those that make it a checkpoint: an index, or the one file
    data: list[str]
    v1_shards: list[str]

    @property
    def names(self) -> list[str]:
        return [*self.head, *self.data, *self.v1_shards]


def existing_files(folder: Folder, name: str, format: Format) -> ExistingFiles:
    head = [name + filenames.INDEX] if folder.has_file(name + filenames.INDEX) else []
    if folder.has_file(name) and (
        format is not V2 or formats.by_content(sample(folder, name)) is V1
    ):
        head.append(name)
    near = sorted(each for each in folder.listing() or {} if each.startswith(name))
    data, v1_shards = (
        [each for each in near if (m := pattern.fullmatch(each)) and m["prefix"] == name]
        for pattern in (filenames.DATA_SHARD, filenames.V1_SHARD)
    )
    # Other things are named like V1 shards too: data sets, for one.
    tables = [n for n in v1_shards if folder.has_file(n) and V1.recognises(sample(folder, n))]
    return ExistingFiles(head, data, tables)


def check_replaceable(folder: Folder, name: str, format: Format, old: ExistingFiles) -> None:
    """Refuse, before anything is written, what can't be done in one step or would lose data."""
    label = folder.label(name)
    if format is not V2:
        is_whole_set = format is V1 and name.endswith(filenames.v1_shard("", 0, 1))
        if filenames.V1_SHARD.fullmatch(name) and not is_whole_set:
            raise InvalidError("this names one shard of a V1 checkpoint. Give a prefix.", label)
        if not name or ((stat := folder.stat(name)) and stat.is_folder):
            raise InvalidError("this is a folder. Add a file name.", label)
        if name in old.head and state_file.parse(sample(folder, name).head):
            raise InvalidError("this is a state file. Save under another name.", label)
    counts = [int(shard[-5:]) for shard in old.v1_shards]
    if any(counts.count(count) == count for count in set(counts)):  # fewer are a killed save's
        raise _sharded_v1(label)


def count_check(
    folder: Folder, name: str, format: Format, old: ExistingFiles
) -> Callable[[int], None]:
    """The refusal that has to wait until the writer knows how many files it will make."""

    def check(count: int) -> None:
        if format is V1 and count > 1 and old.head:
            raise _sharded_v1(folder.label(name))

    return check


def _sharded_v1(label: str) -> CheckpointError:
    return InvalidError(
        "a checkpoint is there, and sharded V1 can't replace or be replaced in one safe step. "
        "Save under another name, or delete the old one first.",
        label,
    )


def publish(
    folder: Folder, name: str, new: Written, old: ExistingFiles, staging: Staging, durable: bool
) -> None:
    *shards, head = new
    is_bundle = head == name + filenames.INDEX
    if shards and not is_bundle:
        # A killed save's shards go first, or those of two saves could make a complete set.
        for shard in old.v1_shards:
            folder.remove(shard)

    # A save that replaces nothing can lose nothing, so it need not wait for the disk.
    durable = (durable or bool(old.head)) and not folder.remote
    sync = folder.sync if durable else lambda: None
    for output in new.values() if durable else ():
        output.sync()

    obsolete = old.names
    if is_bundle and head in old.head and _shard_count(folder, head) in (None, len(shards)):
        bridge = _bridge(name, new, staging)
        _install(folder, bridge, sync, keep=True)
        obsolete += bridge
        try:
            _install(folder, new, sync)
        except DeniedError as error:
            warn(f"saved, with other shard names than usual until the next save. {error}")
            return
    else:
        _install(folder, new, sync)

    for stale in dict.fromkeys(each for each in obsolete if each not in new):
        # V2 wins at a prefix, so removing an old index is what commits another format.
        if stale == name + filenames.INDEX:
            folder.remove(stale)
            sync()
            continue
        try:
            folder.remove(stale)
        except DeniedError as error:
            warn(f"saved, but an obsolete file stays until the next save. {error}")


def _install(folder: Folder, files: Written, sync: Callable[[], None], keep: bool = False) -> None:
    """The shards, then the file that refers to them. No checkpoint may be using their names."""
    *shards, head = files
    installed = []
    try:
        for shard in shards:
            folder.install(files[shard].path, shard, keep)
            installed.append(shard)
        if shards:
            sync()
        folder.install(files[head].path, head)
    except BaseException:
        with contextlib.suppress(CheckpointError):
            # An interrupt can follow a rename that worked, and an error an upload that did.
            unused = os.path.exists(files[head].path) and not folder.remote
            for shard in installed if unused or not folder.has_file(head) else ():
                folder.remove(shard)
        raise
    sync()


def _shard_count(folder: Folder, name: str) -> int | None:
    file = folder.file(name)
    try:
        return index.Index(file).header.num_shards
    except (CorruptCheckpointError, InvalidError):
        return None
    finally:
        if isinstance(file, LocalFile):
            file.close()  # a half-read index can linger until the next garbage collection


def _bridge(prefix: str, new: Written, staging: Staging) -> Written:
    """The new checkpoint under other shard names."""
    *shards, final = new.values()
    count, bridge = len(shards) + 1, staging.create()
    staged_index = LocalFile(final.path, staging.label)
    try:
        index.write(bridge.write, count, index.Index(staged_index).items)
    finally:
        staged_index.close()
    bridge.close()
    bridge.sync()
    files = {filenames.data_shard(prefix, number, count): s for number, s in enumerate(shards)}
    return files | {prefix + filenames.INDEX: bridge}
