"""The index file, as messages."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator

from tfckpt import naming
from tfckpt.checksum import Bytes
from tfckpt.errors import InvalidError
from tfckpt.formats import protos
from tfckpt.messages import BundleEntryProto, BundleHeaderProto, VersionDef
from tfckpt.sstable.builder import TableBuilder
from tfckpt.sstable.reader import Table
from tfckpt.storage.source import Memory, Source
from tfckpt.varint import Malformed

LITTLE, BIG = 0, 1
_ONE_REQUEST = 256 << 20
_MAX_ENTRY_SIZE = 16 << 20  # ample for the most slices that a tensor may have


class Index:
    def __init__(self, source: Source) -> None:
        if source.remote and source.size <= _ONE_REQUEST:
            source = Memory(source.read(0, source.size), source.label)
        self._table = Table(source)
        self.items = self._table.items()  # those after the header, to be read once
        with self._table.parsing():
            key, value = next(self.items, (None, b""))
            if key != b"":
                raise Malformed("it has no bundle header")
            if value.startswith(b"\x0a"):
                raise InvalidError(
                    "this is a V1 checkpoint, not an index. Rename it without `.index`.",
                    source.label,
                )
            self.header = protos.parse(BundleHeaderProto, value)
            protos.check_version(self.header.version, source.label)
            if not 0 <= self.header.num_shards <= naming.MAX_SHARDS:
                raise Malformed(f"it claims {self.header.num_shards:,} shards")
            if self.header.endianness not in (LITTLE, BIG):
                raise Malformed("its byte order is unknown")

    def entries(self) -> Iterator[tuple[bytes, BundleEntryProto]]:
        with self._table.parsing():
            for key, value in self.items:
                if len(value) > _MAX_ENTRY_SIZE:
                    raise Malformed(f"an entry takes {len(value):,} bytes")
                yield key, protos.parse(BundleEntryProto, value)


def write(
    out: Callable[[Bytes], object], shard_count: int, items: Iterable[tuple[bytes, bytes]]
) -> None:
    """Write an index of keys, in order, and their encoded entries."""
    header = BundleHeaderProto(num_shards=shard_count, version=VersionDef(producer=protos.VERSION))
    builder = TableBuilder(out)
    builder.add(b"", header.SerializeToString())
    for key, value in items:
        builder.add(key, value)
    builder.finish()
