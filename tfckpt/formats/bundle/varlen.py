"""The two dtypes whose elements vary in size.

strings  varint length of each | u32 masked CRC of L | contents
         L is the lengths as u32 (u64 from 2^32 on); the entry's CRC covers L and what follows
variant  for each element: varint size | message | u32 masked CRC so far
         the running CRC takes each size as u64, and each message and snapshot as stored
"""

import collections
import itertools
import math
from collections.abc import Iterable, Iterator
from typing import Literal

import numpy as np

from tfckpt.errors import CheckpointError, CorruptCheckpointError, Malformed
from tfckpt.formats import strings
from tfckpt.lazy.array import LazyArray, RangeArray, variant_refusal
from tfckpt.lazy.boxes import Box
from tfckpt.lazy.context import ReadContext
from tfckpt.lazy.dtypes import Array
from tfckpt.messages import varint
from tfckpt.storage import damage
from tfckpt.storage.source import Source
from tfckpt.util.crc import Bytes, crc32c, mask

ByteOrder = Literal["little", "big"]


def _fixed_width(lengths: Array, order: ByteOrder) -> Bytes:
    if lengths.max(initial=0) < 2**32:
        return lengths.astype("<u4" if order == "little" else ">u4").tobytes()
    return b"".join(n.to_bytes(4 if n < 2**32 else 8, order) for n in lengths.tolist())


class _VariableLengthArray(RangeArray):
    def _damage(self, error: Malformed) -> CheckpointError:
        cause = damage.explain_mismatch(self.range.source, self.range.offset, self.nbytes)
        return CorruptCheckpointError(f"{error}. {cause}", self.range.source.label)


class StringArray(_VariableLengthArray):
    order: ByteOrder = "little"

    def _runs_of_lengths(self, own: Source) -> Iterator[tuple[Array, int, int]]:
        """Runs of lengths, each with the position and CRC so far. An empty run comes last."""
        count, position, crc, total = math.prod(self.shape), 0, 0, 0
        try:
            for data, found in strings.varint_runs(own, count):
                lengths = varint.decode_many(data)
                total += int(lengths.sum())
                if lengths.max() > self.nbytes or total > self.nbytes:
                    raise Malformed("its strings are longer than its data")
                crc = crc32c(_fixed_width(lengths, self.order), crc)
                count, position = count - found, position + len(data)
                yield lengths, position, crc
            stored = own[position : position + 4]
            if count or position + 4 + total != self.nbytes:
                raise Malformed("the lengths of its strings don't add up")
            if int.from_bytes(stored, self.order) != mask(crc):
                raise Malformed("the checksum of its lengths is wrong")
        except Malformed as error:
            raise self._damage(error) from None
        yield np.zeros(0, np.uint64), position + 4, crc32c(stored, crc)

    def lengths(self, context: ReadContext) -> Iterator[Array]:
        return (
            run
            for run, _, _ in self._runs_of_lengths(context.open_unverified(self.range))
            if len(run)
        )

    def contents(self, context: ReadContext) -> Iterator[Bytes]:
        own = context.open_unverified(self.range)
        [(_, start, crc)] = collections.deque(self._runs_of_lengths(own), maxlen=1)
        for data in own.chunks(start, self.nbytes - start):
            crc = crc32c(data, crc)
            yield data
        self.range.compare(crc)

    def read(self, box: Box | None, context: ReadContext) -> Array:
        own = context.open_unverified(self.range)
        runs = list(self._runs_of_lengths(own))
        _, start, crc = runs[-1]
        data = own.view(start, self.nbytes - start, context.maps(self.range))
        if context.must_verify(self.range):
            self.range.compare(crc32c(data, crc))
        lengths = np.concatenate([run for run, _, _ in runs]).view(np.int64)
        return strings.split(data, lengths, self.shape, box)


class BigEndianStringArray(StringArray):
    order = "big"


class VariantArray(_VariableLengthArray):
    def read(self, box: Box | None, context: ReadContext) -> Array:
        raise variant_refusal(self.range.source.label)

    def contents(self, context: ReadContext) -> Iterator[Bytes]:
        own, last = context.open_unverified(self.range), 0
        try:
            for data, crc in _walk_variant(own.chunks(0, own.size), math.prod(self.shape)):
                last = crc
                yield data
        except Malformed as error:
            raise self._damage(error) from None
        self.range.compare(last)


def _walk_variant(chunks: Iterable[Bytes], count: int) -> Iterator[tuple[Bytes, int]]:
    """Pass a variant's bytes through with the CRC so far, checking each element."""
    reader, crc = strings.ChunkReader(chunks), 0
    for _ in range(count):
        head = reader.take(1)
        while head[-1] >= 0x80 and len(head) < varint.MAX_SIZE:
            head += reader.take(1)
        size = varint.decode(head, 0)[0] % 2**64
        crc = crc32c(size.to_bytes(8, "little"), crc)
        yield head, crc
        for data in reader.stream(size):
            crc = crc32c(data, crc)
            yield data, crc
        snapshot = reader.take(4)
        if int.from_bytes(snapshot, "little") != mask(crc):
            raise Malformed("its checksum is wrong")
        crc = crc32c(snapshot, crc)
        yield snapshot, crc
    reader.finish()


def encode(array: LazyArray, context: ReadContext) -> Iterator[tuple[Bytes, int]]:
    """The stored form of a string or variant array, with the entry's CRC so far."""
    if array.dtype.kind == "variant":
        yield from _walk_variant(array.contents(context), math.prod(array.shape))
        return
    crc = 0
    for lengths in array.lengths(context):
        crc = crc32c(_fixed_width(lengths, "little"), crc)
        yield varint.encode_many(lengths), crc
    for data in itertools.chain([mask(crc).to_bytes(4, "little")], array.contents(context)):
        crc = crc32c(data, crc)
        yield data, crc
