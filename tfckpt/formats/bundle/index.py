"""The index file, as messages."""

import contextlib
import itertools
from collections.abc import Callable, Iterator, Mapping

from tfckpt.errors import CorruptCheckpointError, InvalidError, Malformed
from tfckpt.formats import filenames, protos
from tfckpt.formats.base import Written
from tfckpt.formats.bundle import entries
from tfckpt.formats.sstable import block
from tfckpt.formats.sstable.builder import TableBuilder
from tfckpt.formats.sstable.reader import Table
from tfckpt.messages import BundleHeaderProto, VersionDef
from tfckpt.messages.parsing import parse
from tfckpt.storage.folder import Folder
from tfckpt.storage.local import LocalFile
from tfckpt.storage.source import Memory, Source
from tfckpt.storage.staging import Staging
from tfckpt.util.crc import Bytes

LITTLE, BIG = 0, 1
_ONE_REQUEST = 256 << 20


class Index:
    def __init__(self, source: Source) -> None:
        if source.high_latency and source.size <= _ONE_REQUEST:
            source = Memory(source.read(0, source.size), source.label)
        self._table = Table(source)
        blocks = (each for each in self._table.contents() if each[1].keys)
        data, (keys, starts, stops) = next(blocks, (b"", block.Entries([], [], [])))
        # What follows the header. It can be gone through only once.
        self._rest = itertools.chain(
            [(data, block.Entries(keys[1:], starts[1:], stops[1:]))], blocks
        )
        with self._table.parsing():
            if keys[:1] != [b""]:
                raise Malformed("it has no bundle header")
            value = data[starts[0] : stops[0]]
            if value.startswith(b"\x0a"):
                raise InvalidError(
                    "this is a V1 checkpoint, not an index. Rename it without `.index`.",
                    source.label,
                )
            self.header = parse(BundleHeaderProto, value)
            protos.check_version(self.header.version, source.label)
            if not 0 <= self.header.num_shards <= filenames.MAX_SHARDS:
                raise Malformed(f"it claims {self.header.num_shards:,} shards")
            if self.header.endianness not in (LITTLE, BIG):
                raise Malformed("its byte order is unknown")

    @property
    def items(self) -> Iterator[tuple[bytes, bytes]]:
        """Each key and its encoded entry."""
        for data, found in self._rest:
            yield from ((key, data[start:stop]) for key, start, stop in zip(*found, strict=True))

    def entries(self) -> entries.Entries:
        with self._table.parsing():
            return entries.decode(self._rest)


def write(out: Callable[[Bytes], object], shard_count: int, items: Mapping[bytes, bytes]) -> None:
    """Write an index, given the encoded entry of each key."""
    header = BundleHeaderProto(num_shards=shard_count, version=VersionDef(producer=protos.VERSION))
    builder = TableBuilder(out)
    builder.add(b"", header.SerializeToString())
    keys = sorted(items)
    builder.add_all(keys, list(map(items.__getitem__, keys)))
    builder.finish()


def make_bridge(new: Written, staging: Staging, folder: Folder) -> Written | None:
    """None if the old bundle has another number of shards, as no name is then in use."""
    assert new.head
    name, staged = new.head
    unreadable = contextlib.suppress(CorruptCheckpointError, InvalidError)
    with contextlib.closing(folder.file(name)) as old, unreadable:
        if Index(old).header.num_shards != len(new.shards):
            return None
    count, out = len(new.shards) + 1, staging.create()
    with contextlib.closing(LocalFile(staged.path, staging.label)) as source:
        write(out.write, count, dict(Index(source).items))
    out.close()
    out.sync()
    shards = enumerate(new.shards.values())
    renamed = {filenames.data_shard(new.name, number, count): shard for number, shard in shards}
    return Written(new.name, renamed, (name, out))
