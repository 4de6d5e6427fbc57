"""Put staged files in place so that, killed at any point, the old or the new checkpoint is whole.

One file is replaced by one rename. A bundle is several, and TensorFlow renames the data and then
the index, which leaves nothing readable in between. Where old and new shards have the same names
(K of each), the save passes through an intermediate checkpoint, the bridge:

1. Link the new shards as `-of-(K+1)`.
2. Install an index that differs from the new one only in saying K+1. That is the commit.
3. Install the shards under their final names, then the final index.
4. Delete the bridge's shards and whatever else is obsolete.

The bridge is a whole checkpoint. Where step 3 is refused, as Windows does while arrays map the old
shards, it stays until the next save. Sharded safetensors are replaced in the same way.

The rule everywhere: flush the new before destroying the old.
"""

import contextlib
from collections.abc import Callable
from typing import NamedTuple

from tfckpt import formats
from tfckpt.errors import CheckpointError, DeniedError, InvalidError, warn
from tfckpt.formats import SAFETENSORS, V1, V2, filenames
from tfckpt.formats.base import Format, Written, sharded_v1_refusal
from tfckpt.locate.location import sample
from tfckpt.storage.folder import Folder
from tfckpt.util import signals


class ExistingFiles(NamedTuple):
    """The files that a save would replace. Where case is ignored, they use the save's spelling."""

    head: list[str]  # those that make it a checkpoint: an index, or the only file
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
    near = folder.names_starting(name)
    data, v1_shards = (
        [each for each in near if (m := pattern.fullmatch(each)) and m["prefix"] == name]
        for pattern in (filenames.DATA_SHARD, filenames.V1_SHARD)
    )
    # Other things are named like V1 shards too: data sets, for one.
    tables = [n for n in v1_shards if folder.has_file(n) and V1.recognises(sample(folder, n))]
    if format is SAFETENSORS and name.endswith(filenames.SAFETENSORS):
        from tfckpt.formats.safetensors import shards

        head += filter(folder.has_file, [name + filenames.INDEX_JSON])
        data += shards.files_of(folder, name)
    return ExistingFiles(head, data, tables)


def check_replaceable(folder: Folder, name: str, format: Format, old: ExistingFiles) -> None:
    """Before anything is written, refuse a save that can't be atomic or would lose data."""
    label = folder.label(name)
    if format is not V2:
        is_whole_set = format is V1 and name.endswith(filenames.v1_shard("", 0, 1))
        if filenames.V1_SHARD.fullmatch(name) and not is_whole_set:
            raise InvalidError("this names one shard of a V1 checkpoint. Give a prefix.", label)
        if not name:
            raise InvalidError("this is a folder. Add a file name.", label)
    counts = [int(shard[-5:]) for shard in old.v1_shards]
    # Only a complete set of shards is a checkpoint. Any other was left by a killed save.
    if any(counts.count(count) == count for count in set(counts)):
        raise sharded_v1_refusal(label)


def publish(folder: Folder, name: str, new: Written, old: ExistingFiles, durable: bool) -> None:
    if new.head is None:
        # Remove the shards that a killed save left, or they could complete a set with the new ones.
        for shard in old.v1_shards:
            folder.remove(shard)

    # A save that replaces nothing can lose nothing, so it need not wait for the disk.
    durable = durable or bool(old.head or old.data)
    sync = folder.sync if durable else lambda: None
    if durable:
        for output in new.files.values():
            folder.flush(output.path)

    bridge = new.bridge(folder) if new.bridge and old.data else None
    # Stopping halfway over a bridge would leave it behind, so signals are delivered afterwards.
    with signals.postponed() if bridge else folder.installing():
        _replace(folder, name, new, bridge, old.names, sync)


def _replace(
    folder: Folder,
    name: str,
    new: Written,
    bridge: Written | None,
    obsolete: list[str],
    sync: Callable[[], None],
) -> None:
    if bridge:
        _install(folder, bridge, sync, keep=True)
        obsolete += bridge.files
        try:
            _install(folder, new, sync)
        except DeniedError as error:
            warn(f"saved, with other shard names than usual until the next save. {error}")
            return
    else:
        _install(folder, new, sync)

    current = new.files
    for stale in dict.fromkeys(each for each in obsolete if each not in current):
        # Readers prefer `m.index` to a file `m`, and `m.safetensors` to its shards. If the stale
        # file hides the new checkpoint in this way, removing it is the commit, and must not fail
        # unnoticed.
        if stale == name + filenames.INDEX or new.name == stale + filenames.INDEX_JSON:
            folder.remove(stale)
            sync()
            continue
        try:
            folder.remove(stale)
        except DeniedError as error:
            warn(f"saved, but an obsolete file stays until the next save. {error}")


def _install(folder: Folder, new: Written, sync: Callable[[], None], keep: bool = False) -> None:
    """Install the shards, then the head. No existing checkpoint may be using the shards' names."""
    *shards, head = files = new.files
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
            # The head may have been installed in spite of the error, and then its shards must stay.
            if not folder.may_have_installed(files[head].path, head):
                for shard in installed:
                    folder.remove(shard)
        raise
    sync()
