"""Check every byte of a checkpoint, and list all that is wrong."""

from __future__ import annotations

import dataclasses
import os
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import numpy as np

from tfckpt import storage
from tfckpt.checkpoint import Checkpoint, Contents, contents_of
from tfckpt.edit.names import own_names
from tfckpt.errors import CheckpointError, CorruptCheckpointError, is_about_the_data
from tfckpt.formats import GRAPHDEF
from tfckpt.lazy import boxes
from tfckpt.lazy.array import LazyArray, LazyArrays
from tfckpt.lazy.boxes import Box
from tfckpt.lazy.context import ReadContext
from tfckpt.lazy.stream import check, job, map_chunks
from tfckpt.locate.resolve import choose
from tfckpt.objectgraph.graph import ObjectGraph, TooLargeError
from tfckpt.objectgraph.keys import GRAPH, is_bookkeeping, with_own_name
from tfckpt.util import text
from tfckpt.util.progress import Progress

if TYPE_CHECKING:
    from concurrent.futures import Executor

_TASK_BYTES, _TASK_TENSORS = 1 << 30, 10_000


@dataclasses.dataclass(frozen=True)
class Problem:
    """One finding. `tensor` is None where it concerns the checkpoint as a whole."""

    tensor: str | None
    message: str
    variable_name: str | None = None  # a TF2 tensor's own name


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

        rows = [(with_own_name(p.tensor or "", p.variable_name), p.message) for p in self.problems]
        return html.table(f"{self.path}: {verdict(self)}", ("tensor", "problem"), rows)


def verdict(report: Report) -> str:
    total = f"{text.count(report.tensors, 'tensor')} ({text.size(report.nbytes)})"
    if report.ok:
        return f"ok, {total}"
    problems = text.count(len(report.problems), "problem")
    return f"{problems} in {total}" if report.tensors else f"{problems}, and no tensor to read"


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
        contents, problems = _open(path, step, storage_options)
    except CorruptCheckpointError as error:
        return report_of(error)
    arrays = contents.arrays
    nbytes = sum(array.nbytes for array in arrays.values())
    if executor is None:
        problems += check_tensors(arrays, contents.label, finite, threads, progress)
    else:
        nonce = os.urandom(16)
        options = contents.label, finite, threads, False
        tasks = [(executor.submit(_task, nonce, t, *options), t) for t in _tasks(arrays)]
        with Progress(progress, "verifying", nbytes) as bar:
            for future, task in tasks:
                problems += future.result()
                bar.advance(sum(array.nbytes for array in task.values()))
    if GRAPH in arrays and all(problem.tensor != GRAPH for problem in problems):
        problems += _check_object_graph(contents)
    contents.warn_of_tables_beside()
    names = own_names(arrays) if problems else {}
    problems = [Problem(p.tensor, p.message, names.get(p.tensor or "")) for p in problems]
    return Report(contents.label, len(arrays), nbytes, problems)


def report_of(error: CorruptCheckpointError) -> Report:
    """The report on a checkpoint that is too damaged to open."""
    if not is_about_the_data(error):
        raise error
    return Report(error.file or "", 0, 0, [Problem(None, str(error))])


def _open(
    path: storage.Path | Checkpoint, step: int | None, options: storage.Options
) -> tuple[Contents, list[Problem]]:
    """The checkpoint, and what is wrong with it as a whole."""
    errors: list[CheckpointError] = []
    if isinstance(path, Checkpoint):
        contents = contents_of(path, options, step)
    else:
        choice = choose(path, step, options)
        contents = Contents.at(choice.location, choice.location.read())
        if choice.is_outside and choice.chosen_in:
            problem = (
                f"this folder has no weights of its own: its state file leads to {contents.label}. "
                "Copy that checkpoint's files into the folder, or verify it by name."
            )
            errors.append(CheckpointError(problem, choice.chosen_in.label()))
    try:
        contents.folders[0].verify_container()
    except CorruptCheckpointError as error:
        errors.append(error)
    if not contents.arrays and contents.format != GRAPHDEF.name:
        problem = "it holds no tensors. Check that the program that saved it had built its model."
        errors.append(CheckpointError(problem, contents.label))
    return contents, [Problem(None, str(error)) for error in errors]


def _check_object_graph(contents: Contents) -> list[Problem]:
    """Report the keys that the object graph names but are absent: TensorFlow would fail on them."""
    try:
        graph = ObjectGraph.of(contents.arrays)
    except TooLargeError:
        return []
    except CorruptCheckpointError as error:
        if not is_about_the_data(error):
            raise
        return [Problem(GRAPH, str(error))]
    named = [attribute.checkpoint_key for node in graph.nodes for attribute in node.attributes]
    stored = {owner.attribute.checkpoint_key for owner in graph.owners(contents.arrays)}
    problem = (
        "the object graph names it, but the index lacks it, so TensorFlow can't restore this "
        "checkpoint. Save it again; the other tensors can be read."
    )
    return [
        Problem(key, str(CheckpointError(problem, contents.label, key)))
        for key in dict.fromkeys(named)
        if key not in stored and not is_bookkeeping(key)
    ]


def _task(nonce: bytes, *arguments: Any) -> list[Problem]:
    """`check_tensors`, with a random `nonce` so that Dask doesn't reuse an earlier result."""
    return check_tensors(*arguments)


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


def check_tensors(
    arrays: LazyArrays, file: str, finite: bool, threads: int | None, progress: bool | None
) -> list[Problem]:
    problems = []
    with job("verifying", arrays, threads, progress) as verifying:
        results = map_chunks(arrays.items(), _non_finite if finite else check, verifying)
        for name, chunks in zip(arrays, results, strict=True):
            try:
                if found := [finding for finding in chunks if finding]:
                    problems.append(Problem(name, _describe(name, file, found)))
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
        masks = {"NaN": np.isnan(values), "infinite": np.isinf(values)}
    for what, mask in masks.items():
        if mask.any():
            first = np.unravel_index(int(mask.argmax()), mask.shape)
            corner = box or boxes.whole(array.shape)
            index = [int(i) + start for i, (start, _) in zip(first, corner, strict=True)]
            found[what] = int(np.count_nonzero(mask)), index
    return found


def _describe(name: str, file: str, chunks: list[_Finding]) -> str:
    clauses = []
    for what in "NaN", "infinite":
        if found := [chunk[what] for chunk in chunks if what in chunk]:
            total = sum(count for count, _ in found)
            are = f"is {what}," if total == 1 else f"are {what}, the first"
            clauses.append(f"{text.count(total, 'value')} {are} at {found[0][1]}")
    advice = "If training diverged, `tfckpt history DIR --stats` shows at which step that began."
    return str(CheckpointError(f"{'; '.join(clauses)}. {advice}", file, name))
