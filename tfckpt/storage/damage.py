"""Tell from a file's bytes how it was damaged."""

import functools

import numpy as np

from tfckpt.storage.source import FETCH_AGAIN as FETCH_AGAIN
from tfckpt.storage.source import Source
from tfckpt.util.crc import Algorithm

UNKNOWN_CAUSE = f"The file changed after it was written. {FETCH_AGAIN}"
BINARY_MODE = "Transfer it again in binary mode; in Git, mark it `binary` in .gitattributes."
LINE_END_SAMPLE = 8 << 20

_MARGIN = 4096
_MIN_ZERO_RUN = 64
_ONE_BIT_REACH = 16 << 20  # at this size, 3% of all differences pass for one bit
_STRIDE = 1024


def explain_mismatch(source: Source, offset: int, size: int) -> str:
    """The likely cause of a wrong checksum over a range, and the next step."""
    return source.explain_mismatch(offset, size) or zero_fill(source, offset, size) or UNKNOWN_CAUSE


def added_carriage_returns(source: Source) -> str | None:
    """For a file of the wrong size. In binary data one LF in 256 follows a CR; here all do."""
    sample = source[:LINE_END_SAMPLE]
    if sample.count(b"\n") == sample.count(b"\r\n") > 0:
        return f"Its line ends were converted in transit (LF to CRLF). {BINARY_MODE}"
    return None


def is_one_bit(algorithm: Algorithm, difference: int, size: int) -> bool:
    """Whether one flipped bit in `size` bytes explains the XOR of two CRCs.

    Nothing else tells damage to a tensor that has zeros of its own from a zero-filled region.
    A CRC is linear, so the difference is that of the bit alone, and depends only on how far from
    the end it lies. Append zeros until that distance is one in our table.
    """
    if size > _ONE_BIT_REACH:
        return False
    known, zeros = _distant_bits(algorithm), bytes(_STRIDE)
    difference = algorithm.join(difference, 0, _ONE_BIT_REACH - size)
    of_zeros = algorithm.extend(zeros, 0)
    for _ in range(size // _STRIDE + 1):
        if (difference := algorithm.extend(zeros, difference) ^ of_zeros) in known:
            return True
    return False


@functools.cache
def _distant_bits(algorithm: Algorithm) -> frozenset[int]:
    """What each bit adds to a CRC, in the stride that lies `_ONE_BIT_REACH` before the end."""
    of_zero, found = algorithm.extend(b"\0", 0), set()
    for bit in range(8):
        crc = algorithm.join(algorithm.extend(bytes([1 << bit]), 0) ^ of_zero, 0, _ONE_BIT_REACH)
        for _ in range(_STRIDE):
            found.add(crc)
            crc = algorithm.extend(b"\0", crc) ^ of_zero
    return frozenset(found)


def zero_fill(source: Source, offset: int, size: int) -> str | None:
    """A run of zeros over the range, or amid data that is dense apart from it."""
    start, stop = max(offset - _MARGIN, 0), min(offset + size + _MARGIN, source.size)
    longest, found = 0, 0
    run_start, position, nonzero = start, start, 0
    for chunk in source.chunks(start, stop - start):
        octets = np.frombuffer(chunk, np.uint8)
        nonzero += int(np.count_nonzero(octets[max(offset - position, 0) :][:size]))
        for first, last in _zero_runs(octets):
            run_start = run_start if first == 0 else position + first
            run_stop = position + last
            overlaps = min(run_stop, offset + size) - max(run_start, offset) >= min(size, 4)
            if overlaps and run_stop - run_start > longest:
                longest, found = run_stop - run_start, run_start
        position += len(chunk)
        if octets[-1]:
            run_start = position
    rest = size - (min(found + longest, offset + size) - max(found, offset))
    if longest < min(_MIN_ZERO_RUN, source.size) or not longest:
        return None
    if nonzero == 1 or nonzero < rest // 2:  # a stray byte among zeros, or sparse data
        return None
    return (
        f"A zero-filled region of at least {longest:,} bytes starts at byte {found:,}, as after "
        f"an unfinished download or a crash before the disk was written. {FETCH_AGAIN}"
    )


def _zero_runs(octets: np.ndarray[tuple[int, ...], np.dtype[np.uint8]]) -> list[list[int]]:
    """The (start, stop) of the longest runs of zeros, and of those that touch either end."""
    runs = np.flatnonzero(np.diff(octets == 0, prepend=False, append=False)).reshape(-1, 2)
    keep = (runs[:, 0] == 0) | (runs[:, 1] == len(octets))
    long = np.flatnonzero(runs[:, 1] - runs[:, 0] >= _MIN_ZERO_RUN)
    keep[long[np.argsort(runs[long, 0] - runs[long, 1])[:64]]] = True
    return list(runs[keep].tolist())
