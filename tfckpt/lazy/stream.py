"""Work through many pieces on threads: tiny ones in batches, huge ones in slabs."""

from __future__ import annotations

import contextlib
import functools
import itertools
from collections.abc import Callable, Collection, Iterable, Iterator
from typing import Any, NamedTuple, TypeVar

from tfckpt.errors import CheckpointError, InvalidError, about, naming_tensor
from tfckpt.lazy import Pieces
from tfckpt.lazy.array import Piece
from tfckpt.lazy.boxes import Box
from tfckpt.lazy.context import Reading
from tfckpt.storage.source import CHUNK
from tfckpt.util.progress import Progress
from tfckpt.util.threads import imap, thread_count

T = TypeVar("T")
Item = tuple[str, Piece]
Work = Callable[[Piece, Box | None, Reading], T]

_BATCH = 2048  # pieces
_SMALL = 256 << 10  # larger pieces gain nothing from sharing a read


class Job(NamedTuple):
    """How one bulk call reads, and where it reports progress."""

    reading: Reading
    progress: Progress
    scale: float = 1  # progress per byte scanned

    def quiet(self) -> Job:
        return Job(self.reading, Progress(False))

    def standing_in(self, wide: Iterable[Piece], originals: Iterable[Piece]) -> Job:
        """For scanning widened pieces, where progress counts the bytes of the originals."""
        scanned = sum(piece.nbytes for piece in wide)
        return self._replace(scale=sum(piece.nbytes for piece in originals) / (scanned or 1))


def threads_for(pieces: Iterable[Piece], asked: int | None) -> int:
    if asked is not None and asked < 1:
        raise InvalidError(f"threads must be 1 or more, not {asked}")
    remote = any(span.source.remote for p in itertools.islice(pieces, 8) for span in p.spans())
    return thread_count(asked, remote)


@contextlib.contextmanager
def job(
    label: str, pieces: Pieces, threads: int | None, progress: bool | None, **access: bool
) -> Iterator[Job]:
    """A bulk call over these pieces. It checks all that it reads, whatever was checked before."""
    reading = Reading(threads=threads_for(pieces.values(), threads), **access)
    with Progress(progress, label, sum(piece.nbytes for piece in pieces.values())) as bar:
        yield Job(reading, bar)


class _Split(NamedTuple):
    """Announces that the next `tasks` results are the slabs of one piece."""

    name: str
    tasks: int
    reading: Reading


class _Task(NamedTuple):
    run: Callable[[], list[Iterable[Any]] | _Split]
    nbytes: int


def scan(
    items: Collection[Item], work: Work[T], job: Job, *, split: bool = True
) -> Iterator[Iterable[T]]:
    """For each piece in turn, yield what `work` makes of its slabs, in C order.

    A piece's errors, a wrong checksum among them, are raised from its own iterable, so the caller
    may go on to the next. Without `split`, `work` gets whole pieces and memory is not bounded.
    """

    def run(task: _Task) -> tuple[list[Iterable[T]] | _Split, int]:
        return task.run(), task.nbytes

    def outcomes() -> Iterator[Any]:
        tasks = _tasks(items, work, job.reading, split)
        weigh = (lambda task: task.nbytes) if split else None
        for outcome, nbytes in imap(run, tasks, job.reading.threads, weigh):
            job.progress.advance(round(nbytes * job.scale))
            yield outcome

    stream = outcomes()
    for outcome in stream:
        if isinstance(outcome, _Split):
            slabs = itertools.islice(stream, outcome.tasks)
            yield _settled(outcome, slabs)
            for _ in slabs:  # those that the caller left
                pass
        else:
            yield from outcome


def _tasks(items: Iterable[Item], work: Work[T], like: Reading, split: bool) -> Iterator[_Task]:
    batch: list[Item] = []
    nbytes = 0
    for item in items:
        name, piece = item
        if batch and (nbytes + piece.nbytes > CHUNK or len(batch) == _BATCH):
            yield _Task(functools.partial(_run_batch, batch, work, like.fresh()), nbytes)
            batch, nbytes = [], 0
        if piece.nbytes > CHUNK and piece.dtype.itemsize and split:
            yield from _slab_tasks(name, piece, work, like.fresh())
        else:
            batch.append(item)
            nbytes += piece.nbytes
    if batch:
        yield _Task(functools.partial(_run_batch, batch, work, like.fresh()), nbytes)


def _run_batch(batch: list[Item], work: Work[T], reading: Reading) -> list[Iterable[T]]:
    if len(batch) > 1:
        spans = (span for _, piece in batch for span in piece.spans())
        reading.read_ahead([span for span in spans if span.size < _SMALL or span.source.remote])
    results: list[Iterable[T]] = []
    for name, piece in batch:
        try:
            result = work(piece, None, reading)
            if reading.owed:
                reading.settle()
            results.append((result,))
        except CheckpointError as error:
            reading.owed.clear()
            results.append(_raising(about(name, error)))
    return results


def _slab_tasks(name: str, piece: Piece, work: Work[T], reading: Reading) -> Iterator[_Task]:
    try:
        piece.validate()
    except CheckpointError as error:
        failure = _raising(about(name, error))
        yield _Task(lambda: [failure], 0)
        return

    def run(box: Box) -> list[Iterable[T]]:
        try:
            return [(work(piece, box, reading),)]
        except CheckpointError as error:
            return [_raising(error)]

    slabs = list(piece.slabs())
    yield _Task(lambda: _Split(name, len(slabs), reading), 0)
    for box in slabs:
        yield _Task(functools.partial(run, box), piece.nbytes // len(slabs))


def _settled(split: _Split, slabs: Iterator[list[Iterable[T]]]) -> Iterator[T]:
    with naming_tensor(split.name):
        for [results] in slabs:
            yield from results
        split.reading.settle()


def _raising(error: CheckpointError) -> Iterator[Any]:
    raise error
    yield


def check(piece: Piece, box: Box | None, reading: Reading) -> None:
    """The work of reading for the checksum's sake."""
    if piece.dtype.itemsize:
        piece.read(box, reading)
    else:
        for _ in piece.contents(reading):
            pass
