"""Casts to and from float16 and bfloat16 that give NumPy's results, several times faster.

NumPy casts these one value at a time. Here the work is done on their bits, by integer operations
that the processor applies to many values at once.
"""

import numpy as np

from tfckpt.lazy.dtypes import Array
from tfckpt.util import buffers

MANY = 1 << 13  # elements; for fewer, NumPy's one call is quicker than several vectorised ones


def is_half(dtype: np.dtype[np.generic]) -> bool:
    return dtype.itemsize == 2 and dtype.type.__name__ in ("float16", "bfloat16")


def widen(values: Array) -> Array:
    """16-bit floats as float32, which holds them exactly. Other values come back as they are."""
    if not is_half(values.dtype):
        return values
    wide = buffers.empty(values.shape, np.float32)
    bits = wide.view(np.int32)
    if values.dtype != np.float16:  # a bfloat16 is the upper half of a float32
        bits[...] = values.view(np.int16)
        bits <<= 16
    elif values.size >= MANY and _is_finite(values) and _keeps_subnormals():
        # Move the exponent and the fraction to float32's places, and clear the copies of the sign
        # above them. Then correct the exponent's bias, from 15 to 127.
        bits[...] = values.view(np.int16)
        bits <<= 13
        bits &= ~np.int32(0x70000000)
        wide *= np.float32(2.0**112)
    else:
        wide[...] = values
    return wide


def _is_finite(halves: Array) -> bool:
    """Whether all float16s are finite. Infinity is 7C00, NaNs lie above, and the sign adds 8000."""
    return bool(halves.view(np.int16).max() < 0x7C00 and halves.view(np.uint16).max() < 0xFC00)


def _keeps_subnormals() -> bool:
    """False if the processor treats subnormals as zero, as after `torch.set_flush_denormal`."""
    return bool(np.ones(1, np.int32).view(np.float32) * np.float32(2))


def narrow(values: Array, dtype: np.dtype[np.generic]) -> Array:
    """float64 values, rounded once to a 16-bit float."""
    if values.size < MANY:
        return values.astype(dtype)
    singles = buffers.empty(values.shape, np.float32)
    singles[...] = values
    halves = to_float16(singles) if dtype == np.float16 else None
    halves = singles.astype(dtype) if halves is None else halves
    # Rounding twice errs only where the first rounding lands halfway between two 16-bit floats.
    # The last 12 bits of such a float32 are zero, so redo those few.
    was_rounded = singles != values
    if was_rounded.any():
        redo = np.nonzero(was_rounded & (singles.view(np.int32) & 0xFFF == 0))
        halves[redo] = values[redo].astype(dtype)
    return halves


def to_float16(values: Array) -> Array | None:
    """float32 values as float16. None if there is a NaN or an overflow.

    Addition does the rounding: added to a float that is 2^13 times as large, a value keeps just the
    11 bits that a float16 has. They land in the sum's lowest bits, where the large float already
    holds their exponent.
    """
    bits, u4 = values.view(np.uint32), np.uint32
    sums, large = buffers.empty(values.shape, u4), buffers.empty(values.shape, u4)
    magnitudes = np.bitwise_and(bits, u4(0x7FFFFFFF), out=sums)
    if magnitudes.max() >= np.float32(65520).view(u4):  # from here on, values round to infinity
        return None
    # A float32's exponent is 113 at 2^-14. All smaller float16s have the precision of that one.
    exponents = np.right_shift(magnitudes, u4(23), out=large).clip(u4(113), u4(255), out=large)
    # Write each exponent twice: plus 13 in float32's field, and less 113 in float16's. The value's
    # own leading bit will add one to the latter.
    np.multiply(exponents, u4((1 << 23) + (1 << 10)), out=large)
    large += u4((13 << 23) - (113 << 10))
    np.add(magnitudes.view(np.float32), large.view(np.float32), out=sums.view(np.float32))
    signs = np.bitwise_and(np.right_shift(bits, u4(16), out=large), u4(0x8000), out=large)
    halves = buffers.empty(values.shape, np.uint16)
    halves[...] = np.bitwise_or(sums, signs, out=sums)
    return halves.view(np.float16)
