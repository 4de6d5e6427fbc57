"""A staged bundle under other shard names, so that it can replace one with the same names.

ops/commit.py explains the steps.
"""

import contextlib

from tfckpt.errors import CorruptCheckpointError, InvalidError
from tfckpt.formats import filenames
from tfckpt.formats.base import Written
from tfckpt.formats.bundle import index
from tfckpt.storage.folder import Folder
from tfckpt.storage.local import LocalFile
from tfckpt.storage.staging import Staging


def make_bridge(new: Written, staging: Staging, folder: Folder) -> Written | None:
    """None if the old bundle has another number of shards, as no name is then in use."""
    assert new.head
    name, staged = new.head
    unreadable = contextlib.suppress(CorruptCheckpointError, InvalidError)
    with contextlib.closing(folder.file(name)) as old, unreadable:
        if index.Index(old).header.num_shards != len(new.shards):
            return None
    count, out = len(new.shards) + 1, staging.create()
    with contextlib.closing(LocalFile(staged.path, staging.label)) as source:
        index.write(out.write, count, dict(index.Index(source).items))
    out.close()
    out.sync()
    shards = enumerate(new.shards.values())
    renamed = {filenames.data_shard(new.name, number, count): shard for number, shard in shards}
    return Written(new.name, renamed, (name, out))
