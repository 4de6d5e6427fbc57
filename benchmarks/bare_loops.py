"""The jobs that compute on every value, as bare NumPy loops over a data file of float32.

A loop does the job's reading, checksums, arithmetic and writing, with no format and no special
values. Each thread reuses its buffers, and works in steps that stay in the processor's cache.
"""

import contextlib
import os
import threading

import numpy as np
from crc32c import crc32c

from benchmarks.limits import on_threads

_STEP = 1 << 20  # bytes
_MATRIX = 1280, 5120


def _loop(work, paths, out=None, shrink=1, step=_STEP):
    """Call `work(a, b, c, spare, wide)` for each step. The first buffers hold the files' values."""
    size, local = os.path.getsize(paths[0]), threading.local()

    def run(start):
        if not hasattr(local, "buffers"):
            local.buffers = [np.zeros(step // 4, dtype) for dtype in ("f4", "f4", "f4", "f4", "f8")]
        for file, buffer in zip(files, local.buffers, strict=False):
            os.preadv(file.fileno(), [buffer], start)
            crc32c(buffer)
        with np.errstate(all="ignore"):
            result = work(*local.buffers)
        if out:
            crc32c(result)
            os.pwrite(output.fileno(), result, start // shrink)

    with contextlib.ExitStack() as stack:
        files = [stack.enter_context(open(path, "rb")) for path in paths]
        if out:
            output = stack.enter_context(open(out, "wb"))
            os.posix_fallocate(output.fileno(), 0, size // shrink)
        on_threads(run, size, step)


def _sum_of_squares(values):
    rows = values.reshape(-1, 1, 1024)
    return np.matmul(rows, rows.reshape(-1, 1024, 1)).sum()


def _statistics(values, wide):
    wide[:] = values
    sums = np.einsum("i->", wide), _sum_of_squares(wide)
    return values.min(), values.max(), np.count_nonzero(values == 0), sums


def stats(path):
    _loop(lambda a, b, c, spare, wide: _statistics(a, wide), [path])


def stats_bfloat16(path):
    def work(a, b, c, spare, wide):
        bits = spare.view(np.uint32)
        for half in a.view(np.uint16).reshape(2, -1):
            bits[:] = half
            bits <<= 16
            _statistics(spare, wide)

    _loop(work, [path])


def cast(path, out):
    def work(a, b, c, spare, wide):
        """NumPy's own cast is scalar code. Adding a power of two rounds exactly as it does."""
        a.min(), a.max()  # the check for an overflow
        bits, magnitude, power, sign = (each.view("u4") for each in (a, b, c, spare))
        np.bitwise_and(bits, 0x7FFFFFFF, out=magnitude)
        np.maximum(np.bitwise_and(bits, 0x7F800000, out=power), np.uint32(113 << 23), out=power)
        power += np.uint32(13 << 23)
        b += c
        magnitude -= power
        power >>= 13
        magnitude += power
        magnitude -= np.uint32(126 << 10)
        np.right_shift(bits, 16, out=sign)
        sign &= 0x8000
        magnitude |= sign
        return magnitude.astype("u2")

    _loop(work, [path], out, shrink=2)


def average(paths, out):
    def work(a, b, c, spare, wide):
        wide[:] = a
        wide += b
        wide += c
        wide /= 3
        spare[:] = wide
        return spare

    _loop(work, paths, out)


def transpose(path, out):
    def work(a, b, c, spare, wide):
        rows, columns = a.reshape(_MATRIX), spare.reshape(_MATRIX[::-1])
        for start in range(0, len(rows), 32):
            columns[:, start : start + 32] = rows[start : start + 32].T
        return spare

    _loop(work, [path], out, step=4 * _MATRIX[0] * _MATRIX[1])


def compare(paths):
    def work(a, b, c, spare, wide):
        gaps = np.subtract(a, b, out=spare)
        sums = _sum_of_squares(gaps), _sum_of_squares(b), np.count_nonzero(gaps != 0)
        largest = gaps.argmax(), gaps.argmin()
        ratios = np.divide(gaps, b, out=gaps)
        return sums, largest, ratios.argmax(), ratios.argmin()

    _loop(work, paths)


def compare_equal(paths):
    _loop(lambda a, b, *_: (a.view("u8") == b.view("u8")).all(), paths)
