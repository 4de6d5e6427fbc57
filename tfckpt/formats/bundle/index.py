"""The index file: a table with a header under the empty key, and then an entry for each tensor."""

import contextlib
import itertools
from collections.abc import Iterator, Mapping

from tfckpt.errors import CorruptCheckpointError, InvalidError, Malformed
from tfckpt.formats import filenames, protos
from tfckpt.formats.base import Written
from tfckpt.formats.sstable import RESTART_INTERVAL, block
from tfckpt.formats.sstable.builder import TableBuilder
from tfckpt.formats.sstable.diagnosis import diagnosing
from tfckpt.formats.sstable.reader import Table
from tfckpt.lazy.array import needs_bulk
from tfckpt.messages import BundleEntryProto, BundleHeaderProto, VersionDef
from tfckpt.messages.wire import parse
from tfckpt.storage.folder import Folder
from tfckpt.storage.local import LocalFile
from tfckpt.storage.source import Memory, Source
from tfckpt.storage.staging import Output, Staging

LITTLE_ENDIAN, BIG_ENDIAN = 0, 1
_MAX_ENTRY_SIZE = 16 << 20  # ample for the most slices that a tensor may have
_MAX_REQUEST_SIZE = 256 << 20


class Index:
    """An index file. Opening it reads only the header."""

    def __init__(self, file: Source) -> None:
        if file.high_latency and file.size <= _MAX_REQUEST_SIZE:  # one request serves all blocks
            file = Memory(file.read(0, file.size), file.label)
        self.file = file
        with diagnosing(file):
            self.table = Table(file)
            key, value = next(self.table.items(), (None, b""))
            if key != b"":
                raise Malformed("it has no bundle header")
            self.header = _parse_header(value, file.label)

    def items(self) -> Iterator[tuple[bytes, bytes]]:
        """Each key after the header, and its entry as it is stored."""
        return itertools.islice(self.table.items(), 1, None)

    def entries(self) -> dict[bytes, BundleEntryProto]:
        with diagnosing(self.file):
            return {key: parse_entry(value) for key, value in self.items()}

    def estimate_length(self) -> int:
        """About how many entries there are, judged by the restarts of the first block."""
        with diagnosing(self.file):
            restarts = block.restart_count(next(self.table.blocks()))
        return restarts * RESTART_INTERVAL * len(self.table.handles)


def _parse_header(value: bytes, label: str) -> BundleHeaderProto:
    if value.startswith(b"\x0a"):  # the tag of V1's list of tensors
        raise InvalidError(
            "this is a V1 checkpoint, not an index. Rename it without `.index`.", label
        )
    header = parse(BundleHeaderProto, value)
    protos.check_version(header.version, label)
    if not 0 <= header.num_shards <= filenames.MAX_SHARDS:
        raise Malformed(f"it claims {header.num_shards:,} shards")
    if header.endianness not in (LITTLE_ENDIAN, BIG_ENDIAN):
        raise Malformed("its byte order is unknown")
    return header


def parse_entry(value: bytes) -> BundleEntryProto:
    if len(value) > _MAX_ENTRY_SIZE:
        raise Malformed(f"an entry takes {len(value):,} bytes")
    return parse(BundleEntryProto, value)


def write(staging: Staging, shard_count: int, entries: Mapping[bytes, bytes]) -> Output:
    """Write an index file, given the serialized entry of each key."""
    out = staging.create()
    builder = TableBuilder(out.write)
    header = BundleHeaderProto(num_shards=shard_count, version=VersionDef(producer=protos.VERSION))
    builder.add(b"", header.SerializeToString())
    keys = sorted(entries)
    if needs_bulk(len(keys)):
        from tfckpt.formats.sstable import bulk

        bulk.add_all(builder, keys, [entries[key] for key in keys])
    else:
        for key in keys:
            builder.add(key, entries[key])
    builder.finish()
    out.close()
    return out


def make_bridge(new: Written, staging: Staging, folder: Folder) -> Written | None:
    """The new checkpoint under other shard names, so that it can replace the old one in one step.

    A shard's name includes the number of shards, so the bridge's index claims one more. The result
    is None if the old checkpoint uses other names anyway. api/commit.py explains the steps.
    """
    assert new.head
    index_name, staged_index = new.head
    if not folder.has_file(index_name):
        return None
    unreadable = contextlib.suppress(CorruptCheckpointError, InvalidError)
    with contextlib.closing(folder.file(index_name)) as old, unreadable:
        if Index(old).header.num_shards != len(new.shards):
            return None
    count = len(new.shards) + 1
    with contextlib.closing(LocalFile(staged_index.path, staging.label)) as file, diagnosing(file):
        out = write(staging, count, dict(Index(file).items()))
    out.sync()
    shards = enumerate(new.shards.values())
    renamed = {filenames.data_shard(new.name, number, count): shard for number, shard in shards}
    return Written(new.name, renamed, (index_name, out))
