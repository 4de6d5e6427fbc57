"""Work through many arrays on threads: tiny ones in batches, huge ones in chunks."""

from __future__ import annotations

import contextlib
import functools
import itertools
from collections.abc import Callable, Collection, Iterable, Iterator
from typing import Any, NamedTuple, TypeVar

from tfckpt.errors import CheckpointError, InvalidError, tensor_errors, with_tensor_name
from tfckpt.lazy import LazyArrays
from tfckpt.lazy.array import LazyArray
from tfckpt.lazy.boxes import Box
from tfckpt.lazy.context import ReadContext
from tfckpt.storage.source import CHUNK
from tfckpt.util.progress import Progress
from tfckpt.util.threads import imap, thread_count

T = TypeVar("T")
Item = tuple[str, LazyArray]
Work = Callable[[LazyArray, Box | None, ReadContext], T]

_BATCH = 2048  # arrays
_SMALL = 256 << 10  # larger arrays gain nothing from sharing a read


class Job(NamedTuple):
    """How one bulk call reads, and where it reports progress."""

    context: ReadContext
    progress: Progress
    scale: float = 1  # progress per byte scanned

    def quiet(self) -> Job:
        return Job(self.context, Progress(False))

    def standing_in(self, wide: Iterable[LazyArray], originals: Iterable[LazyArray]) -> Job:
        """For scanning widened arrays, where progress counts the bytes of the originals."""
        scanned = sum(array.nbytes for array in wide)
        return self._replace(scale=sum(array.nbytes for array in originals) / (scanned or 1))


def threads_for(arrays: Iterable[LazyArray], asked: int | None) -> int:
    if asked is not None and asked < 1:
        raise InvalidError(f"threads must be 1 or more, not {asked}")
    remote = any(span.source.remote for p in itertools.islice(arrays, 8) for span in p.spans())
    return thread_count(asked, remote)


@contextlib.contextmanager
def job(
    label: str, arrays: LazyArrays, threads: int | None, progress: bool | None, **access: bool
) -> Iterator[Job]:
    """A bulk call over these arrays. It checks all that it reads, whatever was checked before."""
    context = ReadContext(threads=threads_for(arrays.values(), threads), **access)
    with Progress(progress, label, sum(array.nbytes for array in arrays.values())) as bar:
        yield Job(context, bar)


class _Split(NamedTuple):
    """Announces that the next `tasks` results are the chunks of one array."""

    name: str
    tasks: int
    context: ReadContext


class _Task(NamedTuple):
    run: Callable[[], list[Iterable[Any]] | _Split]
    nbytes: int


def map_chunks(
    items: Collection[Item], work: Work[T], job: Job, *, split: bool = True
) -> Iterator[Iterable[T]]:
    """For each array in turn, yield what `work` makes of its chunks, in C order.

    An array's errors, a wrong checksum among them, are raised from its own iterable, so the caller
    may go on to the next. Without `split`, `work` gets whole arrays and memory is not bounded.
    """

    def run(task: _Task) -> tuple[list[Iterable[T]] | _Split, int]:
        return task.run(), task.nbytes

    def outcomes() -> Iterator[Any]:
        tasks = _tasks(items, work, job.context, split)
        weigh = (lambda task: task.nbytes) if split else None
        for outcome, nbytes in imap(run, tasks, job.context.threads, weigh):
            job.progress.advance(round(nbytes * job.scale))
            yield outcome

    stream = outcomes()
    for outcome in stream:
        if isinstance(outcome, _Split):
            chunks = itertools.islice(stream, outcome.tasks)
            yield _verified(outcome, chunks)
            for _ in chunks:  # those that the caller left
                pass
        else:
            yield from outcome


def _tasks(items: Iterable[Item], work: Work[T], like: ReadContext, split: bool) -> Iterator[_Task]:
    batch: list[Item] = []
    nbytes = 0
    for item in items:
        name, array = item
        if batch and (nbytes + array.nbytes > CHUNK or len(batch) == _BATCH):
            yield _Task(functools.partial(_run_batch, batch, work, like.fresh()), nbytes)
            batch, nbytes = [], 0
        if array.nbytes > CHUNK and array.dtype.itemsize and split:
            yield from _chunk_tasks(name, array, work, like.fresh())
        else:
            batch.append(item)
            nbytes += array.nbytes
    if batch:
        yield _Task(functools.partial(_run_batch, batch, work, like.fresh()), nbytes)


def _run_batch(batch: list[Item], work: Work[T], context: ReadContext) -> list[Iterable[T]]:
    if len(batch) > 1:
        spans = (span for _, array in batch for span in array.spans())
        context.prefetch([span for span in spans if span.size < _SMALL or span.source.remote])
    results: list[Iterable[T]] = []
    for name, array in batch:
        try:
            result = work(array, None, context)
            if context.pending:
                context.verify_pending()
            results.append((result,))
        except CheckpointError as error:
            context.pending.clear()
            results.append(_raising(with_tensor_name(name, error)))
    return results


def _chunk_tasks(
    name: str, array: LazyArray, work: Work[T], context: ReadContext
) -> Iterator[_Task]:
    try:
        array.validate()
    except CheckpointError as error:
        failure = _raising(with_tensor_name(name, error))
        yield _Task(lambda: [failure], 0)
        return

    def run(box: Box) -> list[Iterable[T]]:
        try:
            return [(work(array, box, context),)]
        except CheckpointError as error:
            return [_raising(error)]

    chunks = list(array.chunks())
    yield _Task(lambda: _Split(name, len(chunks), context), 0)
    for box in chunks:
        yield _Task(functools.partial(run, box), array.nbytes // len(chunks))


def _verified(split: _Split, chunks: Iterator[list[Iterable[T]]]) -> Iterator[T]:
    with tensor_errors(split.name):
        for [results] in chunks:
            yield from results
        split.context.verify_pending()


def _raising(error: CheckpointError) -> Iterator[Any]:
    raise error
    yield


def check(array: LazyArray, box: Box | None, context: ReadContext) -> None:
    """The work of reading for the checksum's sake."""
    if array.dtype.itemsize:
        array.read(box, context)
    else:
        for _ in array.contents(context):
            pass
