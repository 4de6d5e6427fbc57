"""Tell from a file's bytes how it was damaged."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

if TYPE_CHECKING:
    from tfckpt.storage.source import Source

FETCH_AGAIN = "Copy or download it again."
UNKNOWN_CAUSE = f"The file changed after it was written. {FETCH_AGAIN}"
BINARY_MODE = "Transfer it again in binary mode; in Git, mark it `binary` in .gitattributes."
LINE_END_SAMPLE = 8 << 20

_MARGIN = 4096
_MIN_ZERO_RUN = 64


def evident_cause(source: Source, offset: int, size: int) -> str | None:
    return added_carriage_returns(source) or zero_fill(source, offset, size)


def added_carriage_returns(source: Source, at_least: int = 2) -> str | None:
    """In binary data, one line feed in 256 follows a carriage return; here all do."""
    sample = source[:LINE_END_SAMPLE]
    if sample.count(b"\n") == sample.count(b"\r\n") >= at_least:
        return f"Its line ends were converted in transit (LF to CRLF). {BINARY_MODE}"
    return None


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
    if longest < min(_MIN_ZERO_RUN, source.size) or not longest or nonzero < rest // 2:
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
