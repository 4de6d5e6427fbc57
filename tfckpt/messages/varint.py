"""Protobuf's varints: seven bits a byte, low bits first, the top bit set on all but the last."""

from typing import Any, Protocol, overload

import numpy as np

from tfckpt.errors import Malformed

Numbers = np.ndarray[tuple[int, ...], np.dtype[np.uint64]]

MAX_SIZE = 10
_U = np.uint64


class Sliceable(Protocol):
    """Bytes, or a file that can be sliced like them."""

    def __len__(self) -> int: ...
    @overload
    def __getitem__(self, index: int, /) -> int: ...
    @overload
    def __getitem__(self, index: slice, /) -> bytes: ...


def encode(value: int) -> bytes:
    out = bytearray()
    while value > 0x7F:
        out.append(value & 0x7F | 0x80)
        value >>= 7
    out.append(value)
    return bytes(out)


def decode(data: Sliceable, position: int) -> tuple[int, int]:
    """The varint at `position`, and the position after it."""
    head = data[position : position + MAX_SIZE]
    if head and head[0] < 0x80:  # most are one byte long
        return head[0], position + 1
    value = 0
    for i, byte in enumerate(head):
        value |= (byte & 0x7F) << 7 * i
        if byte < 0x80:
            return value, position + i + 1
    raise Malformed("a number runs past its end")


def sizes(values: Numbers) -> Numbers:
    """How many bytes each value takes."""
    result = np.ones(len(values), np.uint8)
    for bits in range(7, int(values.max(initial=0)).bit_length(), 7):
        result += values >= _U(1 << bits)
    return result.astype(_U)


def encode_many(values: Numbers) -> memoryview:
    digits, used = digits_of(values)
    return memoryview(digits[used])


def digits_of(values: Numbers) -> tuple[Any, Any]:
    """A row of bytes for each value, and which of them belong to its varint."""
    width = max(1, -(-int(values.max(initial=0)).bit_length() // 7))
    digits = np.empty((len(values), width), np.uint8)
    used = np.ones((len(values), width), bool)
    for i in range(width - 1):
        low, values = values.astype(np.uint8), values >> _U(7)
        used[:, i + 1] = more = values != 0
        digits[:, i] = low | more.view(np.uint8) << 7
    digits[:, -1] = values
    return digits, used


def decode_many(data: memoryview) -> Numbers:
    """Decode consecutive whole varints. Fastest if they fit in the processor's cache."""
    octets = np.frombuffer(data, np.uint8)
    ends = np.flatnonzero(octets < 0x80)
    if len(ends) == len(octets):
        return octets.astype(_U)
    if octets[-1] >= 0x80:
        raise Malformed("a number runs past its end")
    starts = np.zeros_like(ends)
    np.add(ends[:-1], 1, out=starts[1:])
    ends -= starts
    longest = int(ends.max()) + 1
    if longest > MAX_SIZE:
        raise Malformed("a number is longer than ten bytes")

    words = words_of(data)
    values = _squeeze(words[starts], longest)
    if longest > 8:
        values |= (_squeeze(words[starts + 8], 2) << _U(56)) * (ends >= 8)
    return values


def words_of(data: bytes | memoryview) -> Numbers:
    """The eight bytes at each position, through a view with a stride of one byte."""
    return np.ndarray(len(data) + 9, "<u8", b"".join([data, bytes(16)]), strides=(1,))


def decode_words(words: Numbers) -> tuple[Numbers, np.ndarray[tuple[int, ...], np.dtype[np.int64]]]:
    """The value and size of the varint that starts each word. Size 9 means over 8 bytes."""
    last_bytes = ~words & _U(0x8080808080808080)
    lowest = (last_bytes & -last_bytes).astype(np.float64)
    sizes = np.where(lowest, np.frexp(lowest)[1] >> 3, 9).astype(np.int64)
    return _squeeze(words, 8), sizes


def _squeeze(words: Numbers, longest: int) -> Numbers:
    """The value of the varint in the low bytes of each word. Works in place."""
    spare = ~words
    spare &= _U(0x8080808080808080)  # the lowest bit left marks the varint's last byte
    spare ^= spare - _U(1)  # all bits up to that one
    words &= spare
    words &= _U(0x7F7F7F7F7F7F7F7F)
    # Close the gaps between neighbouring bytes, then pairs, then fours.
    for gap, upper in (1, 0xFF00FF00FF00FF00), (2, 0xFFFF0000FFFF0000), (4, 0xFFFFFFFF00000000):
        if longest > gap:
            np.bitwise_and(words, _U(upper), out=spare)
            words ^= spare
            spare >>= _U(gap)
            words |= spare
    return words
