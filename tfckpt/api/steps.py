"""Read each step of a run: its tensors, their roles and their statistics, or its damage."""

import math
from collections.abc import Iterator, Mapping
from typing import NamedTuple

from tfckpt import storage
from tfckpt.checkpoint import Contents, Record, add_roles, list_tensors
from tfckpt.edit.roles import Roles
from tfckpt.errors import CheckpointError, is_about_the_data, with_tensor_name
from tfckpt.formats import V2
from tfckpt.lazy.array import LazyArrays, specs
from tfckpt.lazy.context import ReadOptions
from tfckpt.lazy.stream import Job, threads_for
from tfckpt.locate import not_found
from tfckpt.locate.location import Location
from tfckpt.measure.stats import FIGURES, Stats, measure_each
from tfckpt.util.progress import Progress

_TENSOR_KEYS = "name", "dtype", "shape", "nbytes", "role", "variable_name"


class Step(NamedTuple):
    records: list[Record]  # one for each tensor, or a single one if the step doesn't open
    weights: set[str]  # the names of the model's weights

    @property
    def error(self) -> str | None:
        return next((record["error"] for record in self.records if "error" in record), None)

    def totals(self) -> dict[str, float] | None:
        """The statistics of all weights together. None if the step is damaged."""
        if self.error:
            return None
        rows = [record for record in self.records if record["name"] in self.weights]
        norms = [row["norm"] for row in rows]
        ends = (abs(row[end]) for row in rows for end in ("min", "max") if row[end] is not None)
        return {
            "norm": math.nan if any(map(math.isnan, norms)) else math.hypot(*norms),
            "max_abs": max(ends, default=0.0),
            "nan": sum(row["nan"] for row in rows),
            "inf": sum(row["inf"] for row in rows),
        }


def open_step(location: Location) -> Contents:
    """Open a checkpoint that a folder's listing showed. One that has lost its index is damaged."""
    if location.format is V2 and not location.folder.has_file(location.index_files[0]):
        not_found.refuse_lost_index(location.folder, location.name)
    return Contents.at(location, location.read(mmap=False))


def read_steps(
    sizes: Mapping[Location, int], stats: bool, threads: int | None, progress: bool | None
) -> Iterator[Step]:
    """Each step in turn, under one progress bar. Damage is noted, and any other error raised."""
    # The steps of a run have the same tensors, so its graph is parsed for their roles only once.
    known: dict[object, tuple[Roles, dict[str, str]]] = {}
    blank = dict.fromkeys(FIGURES if stats else ())
    with Progress(progress, "measuring", sum(sizes.values())) as bar:
        for location in sizes:
            where = {"step": location.step, "path": storage.without_credentials(location.path)}
            try:
                contents = open_step(location)
            except CheckpointError as error:
                yield Step([where | dict.fromkeys(_TENSOR_KEYS) | blank | _marked(error)], set())
                continue
            arrays = contents.arrays
            layout = location.stem, *arrays, *((spec.dtype, spec.shape) for spec in specs(arrays))
            roles, names = known.get(layout) or (contents.roles(), contents.variable_names())
            if not roles.unread:
                known = {layout: (roles, names)}
            records = list_tensors(arrays)
            add_roles(records, roles, names)
            figures = _find_absent_data(arrays)
            if stats:
                job = Job(ReadOptions(threads=threads_for(arrays.values(), threads)), bar)
                for name, found in measure_each(arrays, job):
                    figures[name] = found.record() if isinstance(found, Stats) else _marked(found)
            rows = [where | record | blank | figures.get(record["name"], {}) for record in records]
            yield Step(rows, roles.model_weights(arrays))


def _find_absent_data(arrays: LazyArrays) -> dict[str, Record]:
    marks = {}
    for name, array in arrays.items():
        try:
            array.validate()
        except CheckpointError as error:
            marks[name] = _marked(with_tensor_name(name, error))
    return marks


def _marked(error: CheckpointError) -> Record:
    if not is_about_the_data(error):
        raise error
    return {"error": str(error)}
