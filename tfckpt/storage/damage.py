"""Tell from a file's bytes how it was damaged. Nothing here runs until a read has failed."""

import numpy as np

from tfckpt.storage.source import FETCH_AGAIN as FETCH_AGAIN
from tfckpt.storage.source import Source

UNKNOWN_CAUSE = f"The file changed after it was written. {FETCH_AGAIN}"
_BINARY_MODE = "Transfer it again in binary mode; in Git, mark it `binary` in .gitattributes."
_LINE_END_SAMPLE = 8 << 20

_MARGIN = 4096  # bytes on each side of a range in which a run of zeros may go on
_MIN_ZERO_RUN = 64


def explain_mismatch(source: Source, offset: int, size: int) -> str:
    """The likely cause of a wrong checksum over a range, and the next step."""
    return source.explain_mismatch(offset, size) or zero_fill(source, offset, size) or UNKNOWN_CAUSE


def added_carriage_returns(source: Source) -> str | None:
    """The cause, if a transfer in text mode explains why a file has the wrong size.

    In binary data one LF in 256 follows a CR. After such a transfer, every LF does.
    """
    sample = source[:_LINE_END_SAMPLE]
    if sample.count(b"\n") == sample.count(b"\r\n") > 0:
        return f"Its line ends were converted in transit (LF to CRLF). {_BINARY_MODE}"
    return None


def zero_fill(source: Source, offset: int, size: int) -> str | None:
    """The cause, if a run of zeros covers the range, or lies in it amid data that is dense.

    This is a guess: a tensor that was saved with such a run, and damaged elsewhere, looks the same.
    """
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
        f"A zero-filled region of at least {longest:,} bytes starts at byte {found:,}. Unless "
        "those zeros were saved, a download did not finish, or the machine crashed before the disk "
        f"was written. {FETCH_AGAIN}"
    )


def _zero_runs(octets: np.ndarray[tuple[int, ...], np.dtype[np.uint8]]) -> list[list[int]]:
    """The (start, stop) of the longest runs of zeros, and of those that touch either end."""
    runs = np.flatnonzero(np.diff(octets == 0, prepend=False, append=False)).reshape(-1, 2)
    keep = (runs[:, 0] == 0) | (runs[:, 1] == len(octets))
    long = np.flatnonzero(runs[:, 1] - runs[:, 0] >= _MIN_ZERO_RUN)
    keep[long[np.argsort(runs[long, 0] - runs[long, 1])[:64]]] = True
    return list(runs[keep].tolist())
