"""Read a table. Every block is verified before it is parsed."""

import bisect
import contextlib
from collections.abc import Iterator

from tfckpt.errors import CheckpointError, CorruptCheckpointError, InvalidError, Malformed
from tfckpt.formats.sstable import FOOTER_SIZE, MAGIC, PLAIN, SNAPPY, TRAILER_SIZE, block
from tfckpt.lazy.context import ByteRange, OpenOptions, ReadContext, ReadOptions
from tfckpt.messages import varint
from tfckpt.storage import damage
from tfckpt.storage.source import Memory, Source, Window
from tfckpt.util.crc import CRC32C, unmask

Handle = tuple[int, int]  # offset, size

MAX_SNAPPY_RATIO = 22  # the most that the format can achieve
_SMALL_BLOCK = 1 << 20


class Block(ByteRange):
    """A block and its trailer."""

    def find_crc(self, contents: Source) -> int:
        self.crc = unmask(int.from_bytes(contents[-4:], "little"))
        return self.size - 4

    def mismatch(self, difference: int) -> CheckpointError:
        cause = damage.explain_mismatch(self.source, self.offset, self.size)
        if damage.is_one_bit(CRC32C, difference, self.size - 4):
            cause = damage.UNKNOWN_CAUSE
        problem = f"the block at byte {self.offset:,} fails its checksum. {cause}"
        return CorruptCheckpointError(problem, self.source.label)


def foreign_table(source: Source) -> CheckpointError:
    problem = "this is an intact table of another program, such as LevelDB, not a checkpoint."
    return InvalidError(f"{problem} Read it with the program that wrote it.", source.label)


class Table:
    """A table's list of data blocks, validated. Reads no data block until asked."""

    def __init__(self, source: Source, opened: OpenOptions = OpenOptions()) -> None:
        self.source, self._opened = source, opened
        self._limits: list[bytes] = []
        self._blocks: list[Block] = []
        with self.parsing():
            metaindex, index = self._footer()
            if block.entries(self._read(self._block(metaindex))).keys:  # such as LevelDB's filter
                raise foreign_table(source)
            data, end = self._read(self._block(index)), 0
            for key, start, stop in zip(*block.entries(data), strict=True):
                handle, _ = _handle(data[start:stop], 0)
                if handle[0] != end:
                    raise Malformed("its blocks overlap or leave a gap")
                end += handle[1] + TRAILER_SIZE
                self._limits.append(key)
                self._blocks.append(self._block(handle))
            if end > metaindex[0]:
                raise Malformed("its blocks overlap")
            if end < metaindex[0]:
                raise Malformed("its list of blocks is incomplete")

    def _footer(self) -> tuple[Handle, Handle]:
        footer, size = self.source[-FOOTER_SIZE:], self.source.size
        if len(footer) < FOOTER_SIZE or not footer.endswith(MAGIC):
            cause = damage.zero_fill(self.source, max(size - 8, 0), min(size, 8))
            raise self._corrupt(
                f"the file is truncated or its end is damaged: its {size:,} bytes don't end with "
                f"a table's magic number. {cause or damage.FETCH_AGAIN}"
            )
        metaindex, position = _handle(footer, 0)
        index, _ = _handle(footer, position)
        expected = sum(index) + TRAILER_SIZE + FOOTER_SIZE
        if expected != size:
            cause = damage.added_carriage_returns(self.source)
            if 0 < expected - size <= 4 + size // 256 and self._lost_carriage_returns(index):
                cause = f"Its line ends were probably converted (CRLF to LF). {damage.BINARY_MODE}"
            raise self._corrupt(
                f"the file has {size:,} bytes, but by its footer it had {expected:,}. "
                f"{cause or damage.UNKNOWN_CAUSE}"
            )
        return metaindex, index

    def _lost_carriage_returns(self, index: Handle) -> bool:
        """Whether the index block moved forward whole, which rules out a damaged footer."""
        with contextlib.suppress(CorruptCheckpointError):
            offset = self.source.size - FOOTER_SIZE - TRAILER_SIZE - index[1]
            self._read(self._block((offset, index[1])))
            return b"\r\n" not in self.source[: damage.LINE_END_SAMPLE]
        return False

    def _block(self, handle: Handle) -> Block:
        return Block(self.source, handle[0], handle[1] + TRAILER_SIZE, 0, self._opened)

    def _read(self, stored: Block) -> bytes:
        with ReadContext(ReadOptions()) as context:
            return self.open(stored, context)[:]

    def open(self, block: Block, context: ReadContext) -> Source:
        """A block's contents, verified and decompressed."""
        if block.offset < 0 or block.offset + block.size > self.source.size:
            raise self._corrupt(f"a block lies outside the file. {damage.UNKNOWN_CAUSE}")
        stored, size = context.open(block), block.size - TRAILER_SIZE
        trailer = stored[size:]
        if trailer[0] == PLAIN:
            return Window(stored, 0, size)
        with self.parsing():
            if trailer[0] != SNAPPY:
                raise Malformed(f"a block has the unknown compression type {trailer[0]}")
            return Memory(_uncompress(stored[:size]), stored.label)

    def block_for(self, key: bytes) -> Block | None:
        """The only block that can hold the key."""
        position = bisect.bisect_left(self._limits, key)
        return self._blocks[position] if position < len(self._blocks) else None

    def places(self, contents: Source) -> dict[bytes, tuple[int, int]]:
        """The offset and size of each value in a block. Reads only the keys of a large one."""
        with self.parsing():
            entries = block.entries(contents if contents.size > _SMALL_BLOCK else contents[:])
            return {key: (int(a), int(b - a)) for key, a, b in zip(*entries, strict=True)}

    def contents(self) -> Iterator[tuple[bytes, block.Entries]]:
        """Each data block, and its entries."""
        last: list[bytes] = []
        with self.parsing():
            for each in self._blocks:
                found = block.entries(data := self._read(each))
                if last and found.keys and found.keys[:1] <= last:
                    raise Malformed("its keys are duplicated or out of order")
                last = found.keys[-1:] or last
                yield data, found

    @contextlib.contextmanager
    def parsing(self) -> Iterator[None]:
        """Report a parser's complaint as damage to this file."""
        try:
            yield
        except Malformed as error:
            raise self._corrupt(f"the file is malformed: {error}. {damage.FETCH_AGAIN}") from None

    def _corrupt(self, problem: str) -> CheckpointError:
        return CorruptCheckpointError(problem, self.source.label)


def _handle(data: bytes, position: int) -> tuple[Handle, int]:
    offset, position = varint.decode(data, position)
    size, position = varint.decode(data, position)
    return (offset, size), position


def _uncompress(data: bytes) -> bytes:
    import snappy

    # The library reserves the declared size first, and aborts the process if it can't.
    declared, _ = varint.decode(data, 0)
    if declared > MAX_SNAPPY_RATIO * len(data):
        raise Malformed(f"a snappy block of {len(data):,} bytes claims to hold {declared:,}")
    try:
        return bytes(snappy.uncompress(data))
    except snappy.UncompressError:
        raise Malformed("a snappy block doesn't decompress") from None
