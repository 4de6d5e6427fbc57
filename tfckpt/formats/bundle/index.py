"""The index file, as messages."""

from collections.abc import Callable, Iterable, Iterator

from tfckpt.errors import InvalidError, Malformed
from tfckpt.formats import filenames, protos
from tfckpt.formats.bundle import entries
from tfckpt.formats.sstable.builder import TableBuilder
from tfckpt.formats.sstable.reader import Table
from tfckpt.messages import BundleHeaderProto, VersionDef
from tfckpt.messages.parsing import parse
from tfckpt.storage.source import Memory, Source
from tfckpt.util.crc import Bytes

LITTLE, BIG = 0, 1
_ONE_REQUEST = 256 << 20


class Index:
    def __init__(self, source: Source) -> None:
        if source.high_latency and source.size <= _ONE_REQUEST:
            source = Memory(source.read(0, source.size), source.label)
        self._table = Table(source)
        self._data, keys, starts, stops = self._table.contents()
        self._rest = keys[1:], starts[1:], stops[1:]  # after the header
        with self._table.parsing():
            if keys[:1] != [b""]:
                raise Malformed("it has no bundle header")
            value = self._data[starts[0] : stops[0]]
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
        return ((key, self._data[start:stop]) for key, start, stop in zip(*self._rest, strict=True))

    def entries(self) -> entries.Entries:
        with self._table.parsing():
            return entries.decode(self._data, *self._rest)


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
