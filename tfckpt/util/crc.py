"""CRC-32C for TensorFlow's files and CRC-32 for zip, in parts that can be joined."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar

import crc32c as _crc32c

from tfckpt.util import deflate

# NumPy arrays are left out, as crc32c would hash an object array's pointers. Use `dtypes.raw`.
Bytes = bytes | bytearray | memoryview
Integers = TypeVar("Integers", int, Any)  # an int, or an int64 array


class Algorithm(NamedTuple):
    extend: Callable[[Bytes, int], int]  # (data, CRC of what came before) -> CRC
    polynomial: int  # bit-reversed

    def join(self, first: int, second: int, second_size: int) -> int:
        """The CRC of two byte strings end to end, from the CRC of each."""
        if first == 0:
            return second
        return _multiply(first, _shift(second_size, self.polynomial), self.polynomial) ^ second


CRC32C = Algorithm(_crc32c.crc32c, 0x82F63B78)
CRC32 = Algorithm(deflate.crc32, 0xEDB88320)
crc32c = CRC32C.extend


def mask(crc: Integers) -> Integers:
    """The form in which TensorFlow stores a CRC."""
    return ((crc >> 15 | crc << 17) + 0xA282EAD8) & 0xFFFFFFFF


def unmask(stored: Integers) -> Integers:
    rotated = (stored - 0xA282EAD8) & 0xFFFFFFFF
    return (rotated >> 17 | rotated << 15) & 0xFFFFFFFF


def _multiply(a: int, b: int, polynomial: int) -> int:
    """Multiply two polynomials over GF(2), modulo the CRC's. The top bit is x^0."""
    product = 0
    while a:
        if a & 0x80000000:
            product ^= b
        a = a << 1 & 0xFFFFFFFF
        b = b >> 1 ^ polynomial if b & 1 else b >> 1
    return product


@functools.lru_cache(maxsize=4096)
def _shift(size: int, polynomial: int) -> int:
    """x^(8 * size): what appending `size` bytes multiplies a CRC by."""
    if size <= 1:
        return 0x80000000 >> 8 * size
    half = _shift(size // 2, polynomial)
    even = _multiply(half, half, polynomial)
    return _multiply(even, _shift(1, polynomial), polynomial) if size % 2 else even
