"""Stored bytes (`ByteRange`), and the one gate that reads and verifies them (`ReadContext`).

A range can be read in any parts, in any order, on any threads. Each read records the CRC of the
bytes that it saw. When the `with` block ends, the context reads the parts that were skipped, joins
the CRCs and compares the result with the stored one. So a byte is read only once, and no value may
be trusted before the block has ended.
"""

from __future__ import annotations

import contextlib
import copy
import enum
import threading
from collections.abc import Callable, Hashable, Iterable
from typing import Any, NamedTuple, TypeVar

from tfckpt.errors import CheckpointError, CorruptCheckpointError
from tfckpt.storage import damage
from tfckpt.storage.descriptors import MapOwner
from tfckpt.storage.source import CHUNK, Memory, Source, Window
from tfckpt.util.crc import CRC32C, Algorithm


class OpenOptions(NamedTuple):
    """The arguments of `tfckpt.open`.

    Each range keeps its own, since a merged checkpoint has arrays from several calls of `open`.
    """

    verify: bool = True
    mmap: bool = True


class ByteRange:
    """A part of a file. `crc` is None where the format has no checksum."""

    __slots__ = ("crc", "offset", "opened", "size", "source", "verified")

    algorithm: Algorithm = CRC32C
    seed = 0  # where the CRC also covers bytes before the range, the CRC of those

    def __init__(
        self, source: Source, offset: int, size: int, crc: int | None, opened: OpenOptions
    ) -> None:
        self.source, self.offset, self.size = source, offset, size
        self.crc, self.opened, self.verified = crc, opened, False

    def __getstate__(self) -> tuple[dict[str, Any] | None, dict[str, Any]]:
        """Pickle as unverified, since another process may see a different copy of the file."""
        slots = {name: getattr(self, name) for name in ByteRange.__slots__}
        return getattr(self, "__dict__", None), slots | {"verified": False}

    def validate(self) -> None:
        """Raise if the file is missing or too short."""
        self.source.require(self.offset + self.size)

    def find_crc(self, contents: Source) -> int:
        """The number of bytes that the CRC covers, counted from the start of the range.

        A range that stores its CRC inside itself, as a V1 block does, also sets `crc` here.
        """
        return self.size

    def compare(self, crc: int) -> None:
        """Compare a computed checksum with the stored one."""
        if crc != self.crc:
            raise self.mismatch()
        self.verified = True

    def mismatch(self) -> CheckpointError:
        """The error for a wrong checksum."""
        cause = damage.explain_mismatch(self.source, self.offset, self.size)
        return CorruptCheckpointError(f"its checksum is wrong. {cause}", self.source.label)


T = TypeVar("T")

LARGE = 8 * CHUNK  # a range of this size is worth all the threads by itself
_CACHE_SIZED = 512 << 10
MAX_GAP = 64 << 10  # reading this many unwanted bytes is cheaper than another request


class Verify(enum.Enum):
    """When to verify a range. Only ALWAYS overrules `tfckpt.open(verify=False)`."""

    ONCE = enum.auto()
    COPIES = enum.auto()  # once if it is mapped, and each time that it is copied from the file
    ALWAYS = enum.auto()


class ReadOptions(NamedTuple):
    verify: Verify = Verify.ALWAYS
    mmap: MapOwner | None = None  # whose memory maps the results may view; None to copy
    threads: int = 1


class ReadContext:
    """One pass over some ranges. `with` blocks may nest, and each verifies when it ends."""

    def __init__(self, options: ReadOptions) -> None:
        self.options, self._depth = options, 0
        self._prefetched: dict[ByteRange, tuple[memoryview, int]] = {}  # bytes and their offset
        # For each range that is not verified yet, the start, stop and CRC of each part read.
        self._pending: dict[ByteRange, list[tuple[int, int, int]]] = {}
        self._made: dict[Hashable, Any] = {}
        self._lock = threading.RLock()

    def __enter__(self) -> ReadContext:
        self._depth += 1
        return self

    def __exit__(self, failure: object, *_: object) -> None:
        self._depth -= 1
        if failure:
            self._pending.clear()
        elif self._pending:
            self.verify_pending()

    def maps(self, range: ByteRange) -> MapOwner | None:
        """The owner of the memory map that a read of this range views; None if the read copies."""
        return self.options.mmap if range.opened.mmap and range.source.can_map else None

    def maps_any(self, ranges: Iterable[ByteRange]) -> bool:
        return any(map(self.maps, ranges))

    def read(self, range: ByteRange, start: int, stop: int) -> memoryview:
        data = self._bytes(range, start, stop)
        if not self.must_verify(range):
            return data
        if len(data) > LARGE and self.maps(range):
            # Record an empty part, so that `verify_pending` checksums the whole range, on threads.
            self._record_crc(range, 0, 0, 0)
        elif len(data) == range.size:
            range.compare(range.algorithm.extend(data, range.seed))
        else:
            self._record_crc(range, start, stop, range.algorithm.extend(data, 0))
        return data

    def read_into(self, range: ByteRange, start: int, out: memoryview) -> None:
        if range.source.high_latency or range in self._prefetched:
            out[:] = self.read(range, start, start + len(out))
            return
        # In small steps, so that each is checksummed while it is still in the processor's cache.
        crc, done, verify = 0, 0, self.must_verify(range)
        while part := out[done : done + _CACHE_SIZED]:
            range.source.read_into(range.offset + start + done, part)
            crc, done = range.algorithm.extend(part, crc) if verify else 0, done + len(part)
        if verify:
            self._record_crc(range, start, start + done, crc)

    def open(self, range: ByteRange) -> Source:
        """Verify a whole range now, and give it to a parser that jumps around in it."""

        def verified() -> Source:
            contents = self.open_unverified(range, at_once=range.source.high_latency)
            if self.must_verify(range):
                size = range.find_crc(contents)
                threads = self.options.threads if size > LARGE else 1  # small ranges get one each
                crc = contents.checksum(0, size, range.algorithm, threads, self.maps(range))
                range.compare(range.algorithm.join(range.seed, crc, size))
            return contents

        return self.cached(range, verified)

    def open_unverified(self, range: ByteRange, at_once: bool = False) -> Source:
        """Like `open`, for a range whose CRC is not that of its stored bytes, as with V2's strings.

        The caller must compute the CRC and pass it to `range.compare`.
        """
        range.validate()
        if at_once or range.size < 1 << 20 or range in self._prefetched:
            return Memory(self._bytes(range, 0, range.size), range.source.label)
        return Window(range.source, range.offset, range.size)

    def must_verify(self, range: ByteRange) -> bool:
        if not self._depth:
            raise RuntimeError("read inside `with ReadContext(...)`, which verifies when it ends")
        always = self.options.verify is Verify.ALWAYS
        if range.crc is None:
            if always or range.opened.verify:
                range.source.verify_container()
            return False
        if always:
            return True
        if range.verified and (self.options.verify is Verify.ONCE or self.maps(range)):
            range.source.ensure_current()
            return False
        return range.opened.verify

    def verify_pending(self) -> None:
        """Raise unless every range that was partly read is intact."""
        pending, self._pending = self._pending, {}
        for range, parts in pending.items():
            algorithm, crc, position = range.algorithm, range.seed, 0
            for start, stop, part in [*sorted(parts), (range.size, range.size, 0)]:
                if start > position:
                    gap = range.offset + position, start - position, algorithm
                    skipped = range.source.checksum(*gap, self.options.threads, self.maps(range))
                    crc, position = algorithm.join(crc, skipped, start - position), start
                if start == position:
                    crc, position = algorithm.join(crc, part, stop - start), stop
            range.compare(crc)

    def prefetch(self, ranges: Iterable[ByteRange]) -> None:
        """Read ahead, with one read for ranges that lie close together."""
        neighbours: list[ByteRange] = []
        source, stop = None, 0
        for range in dict.fromkeys(ranges):
            if range.source is not source or not 0 <= range.offset - stop <= MAX_GAP:
                self._fetch(neighbours)
                neighbours, source = [], range.source
            neighbours.append(range)
            stop = range.offset + range.size
        self._fetch(neighbours)

    def cached(self, key: Hashable, make: Callable[[], T]) -> T:
        """What `make` returns or raises, worked out only once in this pass."""
        with self._lock:
            if key not in self._made:
                try:
                    self._made[key] = make()
                except CheckpointError as error:
                    self._made[key] = copy.copy(error)
        made: T = self._made[key]
        if isinstance(made, CheckpointError):
            raise copy.copy(made)  # a traceback on the kept error would keep maps open
        return made

    def _record_crc(self, range: ByteRange, start: int, stop: int, crc: int) -> None:
        self._pending.setdefault(range, []).append((start, stop, crc))

    def _bytes(self, range: ByteRange, start: int, stop: int) -> memoryview:
        if prefetched := self._prefetched.get(range):
            base = range.offset - prefetched[1]
            return prefetched[0][base + start : base + stop]
        return range.source.view(range.offset + start, stop - start, self.maps(range))

    def _fetch(self, neighbours: list[ByteRange]) -> None:
        if len(neighbours) < 2:
            return
        size = neighbours[-1].offset + neighbours[-1].size - neighbours[0].offset
        if size > 2 * CHUNK:  # with the gaps between them, too much for one read
            self._fetch(neighbours[: len(neighbours) // 2])
            self._fetch(neighbours[len(neighbours) // 2 :])
            return
        # After an error, each range is read by itself, so that only the damaged ones fail.
        with contextlib.suppress(CheckpointError):
            data = self._bytes(neighbours[0], 0, size)
            self._prefetched.update(dict.fromkeys(neighbours, (data, neighbours[0].offset)))
