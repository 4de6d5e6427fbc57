"""Check every byte of a checkpoint, and list all that is wrong."""

from __future__ import annotations

import dataclasses
import os
from collections.abc import Iterator
from typing import TYPE_CHECKING

import numpy as np

from tfckpt import storage
from tfckpt.checkpoint import Checkpoint, contents_of
from tfckpt.errors import CheckpointError, CorruptCheckpointError, is_about_the_data
from tfckpt.lazy import boxes
from tfckpt.lazy.array import LazyArray, LazyArrays
from tfckpt.lazy.boxes import Box
from tfckpt.lazy.context import ReadContext
from tfckpt.lazy.stream import check, job, map_chunks
from tfckpt.util import text
from tfckpt.util.progress import Progress

if TYPE_CHECKING:
    from concurrent.futures import Executor

_TASK_BYTES, _TASK_TENSORS = 1 << 30, 10_000


@dataclasses.dataclass(frozen=True)
class Problem:
    """One finding. `tensor` is None where the index itself is damaged."""

    tensor: str | None
    message: str


@dataclasses.dataclass(frozen=True, repr=False)
class Report:
    """What `verify` found in the checkpoint at `path`, over `tensors` tensors of `nbytes` bytes."""

    path: str
    tensors: int
    nbytes: int
    problems: list[Problem]

    @property
    def ok(self) -> bool:
        """Whether there is no problem."""
        return not self.problems

    def __bool__(self) -> bool:
        return self.ok

    def __repr__(self) -> str:
        return f"<Report: {verdict(self)}>"

    def _repr_html_(self) -> str:
        from tfckpt.display import html

        rows = [(problem.tensor or "", problem.message) for problem in self.problems]
        return html.table(f"{self.path}: {verdict(self)}", ("tensor", "problem"), rows)


def verdict(report: Report) -> str:
    total = f"{text.count(report.tensors, 'tensor')} ({text.size(report.nbytes)})"
    if not report.tensors and report.problems:
        return "too damaged to open"
    return (
        f"ok, {total}" if report.ok else f"{text.count(len(report.problems), 'problem')} in {total}"
    )


@storage.closes_files
def verify(
    path: storage.Path | Checkpoint,
    *,
    step: int | None = None,
    finite: bool = False,
    executor: Executor | None = None,
    threads: int | None = None,
    progress: bool | None = None,
    storage_options: storage.Options = None,
) -> Report:
    """Read and check every tensor, in bounded memory. Damage is reported, not raised.

    An outage, a denied permission or a file replaced meanwhile is no damage, and is raised.

    With `finite`, a NaN or an infinity is a problem too. An `executor` gets a task per shard or
    gigabyte; its workers must be able to reach the same path.
    """
    try:
        contents = contents_of(path, storage_options, step)
    except CorruptCheckpointError as error:
        if not is_about_the_data(error):
            raise
        return Report(error.file or "", 0, 0, [Problem(None, str(error))])
    arrays = contents.arrays
    nbytes = sum(array.nbytes for array in arrays.values())
    if executor is None:
        problems = _examine(arrays, finite, threads, progress)
    else:
        nonce = os.urandom(16)
        tasks = [(executor.submit(_task, nonce, t, finite, threads), t) for t in _tasks(arrays)]
        problems = []
        with Progress(progress, "verifying", nbytes) as bar:
            for future, task in tasks:
                problems += future.result()
                bar.advance(sum(array.nbytes for array in task.values()))
    return Report(contents.label, len(arrays), nbytes, problems)


def _task(nonce: bytes, arrays: LazyArrays, finite: bool, threads: int | None) -> list[Problem]:
    """`nonce` is random, because Dask would reuse the result of a task with equal arguments."""
    return _examine(arrays, finite, threads, False)


def _tasks(arrays: LazyArrays) -> Iterator[LazyArrays]:
    task: dict[str, LazyArray] = {}
    nbytes, source = 0, None
    for name, array in arrays.items():
        previous, source = source, next((range.source for range in array.ranges()), None)
        if task and (source is not previous or nbytes > _TASK_BYTES or len(task) == _TASK_TENSORS):
            yield task
            task, nbytes = {}, 0
        task[name] = array
        nbytes += array.nbytes
    if task:
        yield task


def _examine(
    arrays: LazyArrays, finite: bool, threads: int | None, progress: bool | None
) -> list[Problem]:
    problems = []
    with job("verifying", arrays, threads, progress) as verifying:
        results = map_chunks(arrays.items(), _non_finite if finite else check, verifying)
        for name, chunks in zip(arrays, results, strict=True):
            try:
                if found := [finding for finding in chunks if finding]:
                    problems.append(Problem(name, _describe(name, found)))
            except CheckpointError as error:
                if not is_about_the_data(error):
                    raise
                problems.append(Problem(name, str(error)))
    return problems


_Finding = dict[str, tuple[int, list[int]]]  # for NaN and infinity: how many, and the first index


def _non_finite(array: LazyArray, box: Box | None, context: ReadContext) -> _Finding:
    if array.dtype.kind not in ("float", "complex"):
        check(array, box, context)
        return {}
    values, found = array.read(box, context), {}
    with np.errstate(invalid="ignore"):
        if np.isfinite(values).all():
            return {}
        masks = {"NaN": np.isnan(values), "infinity": np.isinf(values)}
    for what, mask in masks.items():
        if mask.any():
            first = np.unravel_index(int(mask.argmax()), mask.shape)
            corner = box or boxes.whole(array.shape)
            index = [int(i) + start for i, (start, _) in zip(first, corner, strict=True)]
            found[what] = int(np.count_nonzero(mask)), index
    return found


def _describe(name: str, chunks: list[_Finding]) -> str:
    clauses = []
    for what in "NaN", "infinity":
        if found := [chunk[what] for chunk in chunks if what in chunk]:
            total = sum(count for count, _ in found)
            clauses.append(f"the first {what} is at {found[0][1]}, of {total:,} in all")
    advice = "Training may have diverged: try an earlier checkpoint."
    return str(CheckpointError(f"{'; '.join(clauses)}. {advice}", tensor=name))
