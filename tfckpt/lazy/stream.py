"""Work through many arrays on threads: tiny ones in batches, huge ones in chunks.

Every writer, `verify`, `diff` and the statistics are loops over `map_chunks`. Its threads reuse
their memory (util/buffers.py). Work that computes on the values takes a chunk in `LazyArray.steps`.
"""

from __future__ import annotations

import collections
import contextlib
import functools
import itertools
from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple, TypeVar

from tfckpt.errors import CheckpointError, InvalidError, tensor_errors, with_tensor_name
from tfckpt.lazy.array import LazyArray, LazyArrays, total_bytes
from tfckpt.lazy.boxes import Box
from tfckpt.lazy.context import ReadContext, ReadOptions
from tfckpt.storage.descriptors import MapOwner
from tfckpt.storage.source import CHUNK
from tfckpt.util import buffers
from tfckpt.util.progress import Progress
from tfckpt.util.threads import imap, thread_count

T = TypeVar("T")
Item = tuple[str, LazyArray]
Work = Callable[[LazyArray, Box | None, ReadContext], T]

_BATCH = 2048  # arrays
_SMALL = 256 << 10  # larger arrays gain nothing from sharing a read


class Job(NamedTuple):
    """How one call over many arrays reads, and where it reports progress."""

    options: ReadOptions
    progress: Progress
    expansion: int = 1  # how many times larger than a chunk the result of the work can be

    def quiet(self) -> Job:
        return Job(self.options, Progress(False))

    @contextlib.contextmanager
    def reading(self, name: str) -> Iterator[ReadContext]:
        """A context for one tensor that doesn't go through `map_chunks`. Errors get its name."""
        with tensor_errors(name), ReadContext(self.options) as context:
            yield context


def threads_for(arrays: Iterable[LazyArray], asked: int | None) -> int:
    if asked is not None and asked < 1:
        raise InvalidError(f"threads must be 1 or more, not {asked}")
    ranges = (range for array in itertools.islice(arrays, 8) for range in array.ranges())
    return thread_count(asked, any(range.source.high_latency for range in ranges))


@contextlib.contextmanager
def job(
    label: str, arrays: LazyArrays, threads: int | None, progress: bool | None, mmap: bool = False
) -> Iterator[Job]:
    """A job for these arrays. It verifies all that it reads, even what was verified before."""
    owner = MapOwner() if mmap else None
    options = ReadOptions(mmap=owner, threads=threads_for(arrays.values(), threads))
    with Progress(progress, label, total_bytes(arrays)) as bar:
        yield Job(options, bar)


class _Task(NamedTuple):
    """A batch of whole arrays, or one chunk of a large array. `run` gives an iterable for each."""

    run: Callable[[], list[Iterable[Any]]]
    nbytes: int
    block: contextlib.ExitStack | None = None  # a large array's ReadContext, open until its end
    later_chunks: int = 0


_Done = tuple[_Task, list[Iterable[Any]]]


def map_chunks(
    items: Iterable[Item], work: Work[T], job: Job, *, split: bool = True
) -> Iterator[Iterable[T]]:
    """For each array in turn, yield an iterable of what `work` makes of its chunks, in C order.

    An array's errors, a wrong checksum among them, are raised from its own iterable, so the caller
    may go on to the next. Without `split`, `work` gets whole arrays and memory is not bounded.
    """
    tasks = _tasks(items, work, job, split)
    weigh = (lambda task: task.nbytes * job.expansion) if split else None
    # Whole arrays are for the caller to keep, and so need memory of their own.
    stream = imap(buffers.reusing(_run) if split else _run, tasks, job.options.threads, weigh)

    def verified(block: contextlib.ExitStack, chunks: Iterable[_Done]) -> Iterator[T]:
        with block:
            for task, [results] in chunks:
                job.progress.advance(task.nbytes)
                yield from results

    for task, results in stream:
        if task.block:
            rest = itertools.islice(stream, task.later_chunks)
            yield verified(task.block, itertools.chain([(task, results)], rest))
            collections.deque(rest, maxlen=0)  # skip those that the caller left
        else:
            job.progress.advance(task.nbytes)
            yield from results


def _run(task: _Task) -> _Done:
    return task, task.run()


def _tasks(items: Iterable[Item], work: Work[T], job: Job, split: bool) -> Iterator[_Task]:
    batch: list[Item] = []
    nbytes = 0
    for name, array in items:
        if batch and (nbytes + array.nbytes > CHUNK or len(batch) == _BATCH):
            yield _Task(functools.partial(_run_batch, batch, work, job.options), nbytes)
            batch, nbytes = [], 0
        if array.nbytes > CHUNK and array.dtype.itemsize and split:
            yield from _chunk_tasks(name, array, work, job.options)
        else:
            batch.append((name, array))
            nbytes += array.nbytes
    if batch:
        yield _Task(functools.partial(_run_batch, batch, work, job.options), nbytes)


def _run_batch(batch: list[Item], work: Work[T], options: ReadOptions) -> list[Iterable[T]]:
    context = ReadContext(options)
    ranges = (range for _, array in batch for range in array.ranges())
    context.prefetch(r for r in ranges if r.size < _SMALL or r.source.high_latency)
    results: list[Iterable[T]] = []
    for name, array in batch:
        try:
            with context:
                result = work(array, None, context)
            results.append((result,))
        except (CheckpointError, MemoryError) as error:
            results.append(_raising(with_tensor_name(name, error)))
    return results


def _chunk_tasks(
    name: str, array: LazyArray, work: Work[T], options: ReadOptions
) -> Iterator[_Task]:
    try:
        array.validate()  # a forged shape could otherwise make billions of chunks
    except CheckpointError as error:
        failure = _raising(with_tensor_name(name, error))
        yield _Task(lambda: [failure], 0)
        return

    def run(box: Box) -> list[Iterable[T]]:
        try:
            return [(work(array, box, context),)]
        except CheckpointError as error:
            return [_raising(error)]

    chunks, block = list(array.chunks()), contextlib.ExitStack()
    block.enter_context(tensor_errors(name))
    context = block.enter_context(ReadContext(options))
    for later, box in zip(reversed(range(len(chunks))), chunks, strict=True):
        yield _Task(functools.partial(run, box), array.nbytes // len(chunks), block, later)


def _raising(error: CheckpointError) -> Iterator[Any]:
    """An iterator that raises when it is used."""
    raise error
    yield


def check(array: LazyArray, box: Box | None, context: ReadContext) -> None:
    """A `work` for `map_chunks` that reads a chunk only to verify it."""
    if array.dtype.itemsize:
        array.read(box, context)
    else:
        collections.deque(array.contents(context), maxlen=0)
