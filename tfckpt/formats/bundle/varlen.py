"""Strings and variants, the two dtypes whose elements vary in size.

    strings  varint length of each string | u32 masked CRC of the lengths | the strings end to end

No CRC covers the varints themselves. For the CRCs, each length counts as a u32, or as a u64 from
2^32 on. The entry's CRC covers the lengths in that form, then the stored CRC, then the strings.
The lengths and the stored CRC are in the header's byte order.

    variant  for each element: varint size | serialized message | u32 masked CRC so far

One CRC runs through all elements, and the entry has its last value, masked. It covers each size as
a u64, each message, and each stored CRC. We take those as little-endian, and copy the messages
without parsing them.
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
from tfckpt.lazy.context import ByteRange, ReadContext
from tfckpt.lazy.dtypes import STRING, Array, DType, Shape
from tfckpt.messages import varint
from tfckpt.storage import damage
from tfckpt.storage.source import Source
from tfckpt.util.crc import Bytes, crc32c, mask

ByteOrder = Literal["little", "big"]


def least_size(dtype: DType, shape: Shape) -> int:
    """The stored size of strings or variants whose elements are all empty."""
    count = math.prod(shape)
    return count + 4 if dtype is STRING else 5 * count


def size_of_strings(array: LazyArray, context: ReadContext) -> int:
    """How many bytes `encode` gives for an array of strings."""
    batches = array.lengths(context)
    return 4 + sum(int(lengths.sum() + varint.sizes(lengths).sum()) for lengths in batches)


def _fixed_width(lengths: Array, order: ByteOrder) -> Bytes:
    """The lengths of strings in the form that the CRCs cover."""
    if lengths.max(initial=0) < 2**32:
        return lengths.astype("<u4" if order == "little" else ">u4").tobytes()
    return b"".join(n.to_bytes(4 if n < 2**32 else 8, order) for n in lengths.tolist())


class _VariableLengthArray(RangeArray):
    def _damage(self, error: Malformed) -> CheckpointError:
        cause = damage.explain_mismatch(self.range.source, self.range.offset, self.nbytes)
        return CorruptCheckpointError(f"{error}. {cause}", self.range.source.label)


class StringArray(_VariableLengthArray):
    def __init__(self, shape: Shape, range: ByteRange, order: ByteOrder) -> None:
        super().__init__(STRING, shape, range)
        self._order = order

    def _length_batches(self, stored: Source) -> Iterator[tuple[Array, int, int]]:
        """The lengths, some at a time, each batch with the position and the CRC after it.

        The last batch is empty, and has the position and the CRC at which the strings start.
        """
        count, position, crc, total = math.prod(self.shape), 0, 0, 0
        try:
            for data, found in strings.varint_batches(stored, count):
                lengths = varint.decode_many(data)
                total += int(lengths.sum())
                if lengths.max() > self.nbytes or total > self.nbytes:
                    raise Malformed("its strings are longer than its data")
                crc = crc32c(_fixed_width(lengths, self._order), crc)
                count, position = count - found, position + len(data)
                yield lengths, position, crc
            stored_crc = stored[position : position + 4]
            if count or position + 4 + total != self.nbytes:
                raise Malformed("the lengths of its strings don't add up")
            if int.from_bytes(stored_crc, self._order) != mask(crc):
                raise Malformed("the checksum of its lengths is wrong")
        except Malformed as error:
            raise self._damage(error) from None
        yield np.zeros(0, np.uint64), position + 4, crc32c(stored_crc, crc)

    def lengths(self, context: ReadContext) -> Iterator[Array]:
        batches = self._length_batches(context.open_unverified(self.range))
        return (lengths for lengths, _, _ in batches if len(lengths))

    def contents(self, context: ReadContext) -> Iterator[Bytes]:
        stored = context.open_unverified(self.range)
        [(_, start, crc)] = collections.deque(self._length_batches(stored), maxlen=1)
        for data in stored.chunks(start, self.nbytes - start):
            crc = crc32c(data, crc)
            yield data
        self.range.compare(crc)

    def read(self, box: Box | None, context: ReadContext) -> Array:
        stored = context.open_unverified(self.range)
        batches = list(self._length_batches(stored))
        _, start, crc = batches[-1]
        data = stored.view(start, self.nbytes - start, context.maps(self.range))
        if context.must_verify(self.range):
            self.range.compare(crc32c(data, crc))
        lengths = np.concatenate([batch for batch, _, _ in batches]).view(np.int64)
        return strings.split(data, lengths, self.shape, box)


class VariantArray(_VariableLengthArray):
    def read(self, box: Box | None, context: ReadContext) -> Array:
        raise variant_refusal(self.range.source.label)

    def contents(self, context: ReadContext) -> Iterator[Bytes]:
        stored, last = context.open_unverified(self.range), 0
        try:
            for data, crc in _walk_variant(stored.chunks(0, stored.size), math.prod(self.shape)):
                last = crc
                yield data
        except Malformed as error:
            raise self._damage(error) from None
        self.range.compare(last)


def _walk_variant(chunks: Iterable[Bytes], count: int) -> Iterator[tuple[Bytes, int]]:
    """Yield a variant's bytes in pieces, each with the running CRC, and check each element."""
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
        stored_crc = reader.take(4)
        if int.from_bytes(stored_crc, "little") != mask(crc):
            raise Malformed("its checksum is wrong")
        crc = crc32c(stored_crc, crc)
        yield stored_crc, crc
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
