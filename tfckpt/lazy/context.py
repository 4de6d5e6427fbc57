"""One pass over some arrays, and the checksums that it still owes.

An array can be read in any ranges, in any order, on any threads. Each read notes the CRC of the
bytes that it saw. `settle` reads what was skipped, joins the CRCs and compares. So every byte is
checked as it is used, in one pass, and a partial read costs one pass over its own array.
"""

from __future__ import annotations

import contextlib
import threading
from collections.abc import Callable, Hashable, Iterable
from typing import TYPE_CHECKING, Any, TypeVar

from tfckpt.errors import CheckpointError
from tfckpt.storage.source import CHUNK

if TYPE_CHECKING:
    from tfckpt.lazy.stored import Span

T = TypeVar("T")

_MAX_GAP = 64 << 10  # reading this much for nothing is cheaper than another request


class ReadContext:
    def __init__(
        self,
        *,
        check: bool = True,
        trust: bool = False,
        mapped: bool = False,
        windows: bool = False,
        threads: int = 1,
    ) -> None:
        self.check = check
        self.trust = trust  # skip what an earlier pass has checked
        self.mapped = mapped  # results may view a map of the file; else memory stays bounded
        self.windows = windows  # large reads may each have a brief map, which saves a copy
        self.threads = threads
        self.prefetched: dict[Span, tuple[memoryview, int]] = {}  # a run and its offset
        self.pending: dict[Span, list[tuple[int, int, int]]] = {}  # start, stop, CRC
        self._made: dict[Hashable, Any] = {}
        self._lock = threading.RLock()

    def fresh(self) -> ReadContext:
        """Another pass with the same settings."""
        return ReadContext(
            check=self.check,
            trust=self.trust,
            mapped=self.mapped,
            windows=self.windows,
            threads=self.threads,
        )

    def note(self, span: Span, start: int, stop: int, crc: int) -> None:
        self.pending.setdefault(span, []).append((start, stop, crc))

    def verify_pending(self) -> None:
        """Raise unless every span that was partly read is intact. Until then, trust no value."""
        pending, self.pending = self.pending, {}
        for span, parts in pending.items():
            algorithm, crc, position = span.algorithm, span.seed, 0
            for start, stop, part in [*sorted(parts), (span.size, span.size, 0)]:
                if start > position:
                    gap = span.offset + position, start - position
                    skipped = span.source.checksum(*gap, algorithm, self.threads, self.mapped)
                    crc, position = algorithm.join(crc, skipped, start - position), start
                if start == position:
                    crc, position = algorithm.join(crc, part, stop - start), stop
            span.compare(crc)

    def prefetch(self, spans: Iterable[Span]) -> None:
        """Fetch runs of neighbouring spans with one read each."""
        run: list[Span] = []
        source, stop = None, 0
        for span in spans:
            if span.source is not source or not 0 <= span.offset - stop <= _MAX_GAP:
                self._fetch(run)
                run, source = [], span.source
            run.append(span)
            stop = span.offset + span.size
        self._fetch(run)

    def _fetch(self, run: list[Span]) -> None:
        if len(run) < 2:
            return
        source, start, stop = run[0].source, run[0].offset, run[-1].offset + run[-1].size
        if stop - start > 2 * CHUNK:  # the gaps add up
            self._fetch(run[: len(run) // 2])
            self._fetch(run[len(run) // 2 :])
            return
        # After an error, each span will meet the problem itself, if it is one of those hit.
        with contextlib.suppress(CheckpointError):
            data = (source.view if self.mapped else source.read)(start, stop - start)
            self.prefetched.update(dict.fromkeys(run, (data, start)))

    def once(self, key: Hashable, make: Callable[[], T]) -> T:
        """What `make` returns or raises, worked out once for this pass."""
        with self._lock:
            if key not in self._made:
                try:
                    self._made[key] = make()
                except CheckpointError as error:
                    self._made[key] = error
        made: T = self._made[key]
        if isinstance(made, CheckpointError):
            raise made.with_traceback(None)
        return made
