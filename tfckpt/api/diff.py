"""Compare two checkpoints by their values. Equal checksums prove nothing, so all is read."""

from __future__ import annotations

import dataclasses
import functools
import hashlib
import itertools
import math
from collections.abc import Iterable, Mapping, Set
from typing import Any, NoReturn

from tfckpt import storage
from tfckpt.checkpoint import Checkpoint, Contents, contents_of
from tfckpt.edit.names import own_names
from tfckpt.edit.roles import classify
from tfckpt.errors import InvalidError
from tfckpt.lazy import dtypes
from tfckpt.lazy.array import DerivedArray, LazyArray, LazyArrays, StoredArray, require_readable
from tfckpt.lazy.boxes import Box
from tfckpt.lazy.context import ByteRange, ReadContext
from tfckpt.lazy.dtypes import STRING, Array
from tfckpt.lazy.stream import Job, job, map_chunks
from tfckpt.measure import distance, stats
from tfckpt.measure.distance import Distance
from tfckpt.objectgraph.keys import GRAPH, with_own_name
from tfckpt.util import text
from tfckpt.util.crc import CRC32C, crc32c


@dataclasses.dataclass(frozen=True)
class Change:
    """How one tensor differs. `kind` is "shape", "dtype" or "values"; `detail` says it in words.

    `max_abs` and `max_rel` (relative to the second checkpoint) are for the worst element, and
    `relative_norm` is the Euclidean norm of a - b over that of b. They are None unless numbers were
    compared, and infinite where a NaN or an infinity faces something else. `differing` of the
    `size` elements are beyond the tolerance.
    """

    kind: str
    detail: str
    max_abs: float | None = None
    max_rel: float | None = None
    relative_norm: float | None = None
    differing: int | None = None
    size: int | None = None


@dataclasses.dataclass(frozen=True, repr=False)
class Diff:
    """From the first checkpoint to the second. `renamed` maps old names to new ones."""

    added: list[str]
    removed: list[str]
    changed: dict[str, Change]
    renamed: dict[str, str]
    unchanged: list[str] = dataclasses.field(default_factory=list)
    # For display: the names of the model's weights, the names of the tensors that are not the
    # model's (such as the optimizer's), and the variable name of each TF2 key.
    _weights: Set[str] = dataclasses.field(default=frozenset(), compare=False)
    _state: Set[str] = dataclasses.field(default=frozenset(), compare=False)
    _own_names: Mapping[str, str] = dataclasses.field(default_factory=dict, compare=False)

    @property
    def same(self) -> bool:
        """Whether nothing differs."""
        return not (self.added or self.removed or self.changed or self.renamed)

    def records(self) -> list[dict[str, Any]]:
        """A dict for each difference, as pandas takes it, with the largest `relative_norm` first.

        The keys are name, variable_name, new_name and the fields of a change. Here `kind` may also
        be "removed", "added" or "renamed". Differences without figures come last.
        """
        records = [
            {"name": name, "variable_name": self._own_names.get(name)}
            | {"new_name": self.renamed.get(name), **vars(change)}
            for name, change in differences(self)
        ]
        return sorted(records, key=_largest_first)

    def __bool__(self) -> NoReturn:
        raise InvalidError('a Diff could be true for "same" or for "differs". Test its `.same`.')

    def __repr__(self) -> str:
        still = f"; {text.printable(line)}" if (line := unmoved_weights(self, 5)) else ""
        return f"<Diff: {verdict(self)}{still}>"

    def _repr_html_(self) -> str:
        from tfckpt.display import html

        return html.diff(
            verdict(self), unmoved_weights(self, 50), model_first(self, self.records())
        )


def verdict(diff: Diff) -> str:
    kinds = {kind: getattr(diff, kind) for kind in ("added", "removed", "changed", "renamed")}
    return ", ".join(f"{len(found):,} {kind}" for kind, found in kinds.items() if found) or "same"


def unmoved_weights(diff: Diff, limit: int) -> str:
    """A line that names the weights which stayed as they were while others moved, or ""."""
    still = sorted(filter(diff._weights.__contains__, diff.unchanged), key=text.natural)
    if not still or all(change.kind != "values" for change in diff.changed.values()):
        return ""
    names = (with_own_name(name, diff._own_names.get(name)) for name in still)
    return f"{text.count(len(still), 'weight')} didn't move: {text.some(names, limit)}"


def model_first(diff: Diff, records: list[dict[str, Any]]) -> list[dict[str, Any]]:
    """The records with the model's before the optimizer's, and otherwise in their order."""
    return sorted(records, key=lambda record: record["name"] in diff._state)


def differences(diff: Diff) -> list[tuple[str, Change]]:
    """Every difference as a change, with its tensor's name."""
    return [
        *((name, Change("removed", "")) for name in diff.removed),
        *((name, Change("added", "")) for name in diff.added),
        *((old, Change("renamed", f"to {new}")) for old, new in diff.renamed.items()),
        *diff.changed.items(),
    ]


def _largest_first(record: dict[str, Any]) -> float:
    norm: float | None = record["relative_norm"]
    return math.inf if norm is None else -norm


@storage.closes_files
def diff(
    a: storage.Path | Checkpoint,
    b: storage.Path | Checkpoint,
    *,
    rtol: float = 0,
    atol: float = 0,
    ignore_dtype: bool = False,
    threads: int | None = None,
    progress: bool | None = None,
    storage_options: storage.Options = None,
) -> Diff:
    """Compare two checkpoints of any formats, in bounded memory.

    Values are equal if `|a - b| <= atol + rtol * |b|`, and NaN equals NaN. A removed and an added
    tensor with exactly the same contents count as renamed. With `ignore_dtype`, numbers of
    different dtypes are a change only if their values differ.
    """
    if not (rtol >= 0 and atol >= 0):
        raise InvalidError("rtol and atol must be 0 or more.")
    sides = [contents_of(each, storage_options) for each in (a, b)]
    old, new = (side.arrays for side in sides)
    changed: dict[str, Change] = {}
    pairs: dict[str, LazyArray] = {}
    for name in filter(new.__contains__, old):
        require_readable(name, old[name])
        require_readable(name, new[name])
        if old[name].shape != new[name].shape:
            changed[name] = Change("shape", f"{_layout(old[name])} -> {_layout(new[name])}")
        elif old[name].dtype is new[name].dtype or all(
            map(stats.has_stats, (old[name], new[name]))
        ):
            pairs[name] = _Pair(old[name].dtype, [old[name], new[name]])
        else:
            changed[name] = Change("dtype", f"{old[name].dtype.name} -> {new[name].dtype.name}")

    removed = {name: array for name, array in old.items() if name not in new}
    added = {name: array for name, array in new.items() if name not in old}
    with job("comparing", pairs, threads, progress) as comparing:
        results = map_chunks(pairs.items(), functools.partial(_compare, rtol, atol), comparing)
        gaps = dict(zip(pairs, map(_merged, results), strict=True))
        # Few tensors are partly equal. Only for those, read `b` again to get its norm.
        partly = {name: new[name] for name, gap in gaps.items() if gap.skipped and gap.norm}
        norms = map_chunks(partly.items(), _with_itself, comparing.quiet())
        for name, chunks in zip(partly, norms, strict=True):
            gaps[name] = gaps[name]._replace(norm_of_b=_merged(chunks).norm_of_b)
        for name, gap in gaps.items():
            if change := _change(old[name], new[name], gap, ignore_dtype):
                changed[name] = change
        renamed = _find_renamed(removed, added, comparing.quiet())
    found = Diff(
        sorted(added.keys() - renamed.values()),
        sorted(removed.keys() - renamed.keys()),
        dict(sorted(changed.items())),
        dict(sorted(renamed.items())),
        sorted(pairs.keys() - changed.keys()),
    )
    return found if found.same else _with_names_of(sides, found)


def _with_names_of(sides: list[Contents], found: Diff) -> Diff:
    """The diff, with what its views need to know of the two checkpoints."""
    weights, state, names = set[str](), set[str](), dict[str, str]()
    for side in sides:
        # Parsing a TF1 graph could take longer than the whole comparison, so use only object
        # graphs. In a TF1 checkpoint, the roles then come from the tensors' names.
        origins = [origin for origin in side.origins if GRAPH in origin.stored.arrays]
        roles = classify(side.arrays, origins)
        weights |= roles.model_weights(side.arrays)
        state |= {name for name in side.arrays if roles.of(name) != "model"}
        # A selection may have left out the object graph, and then the stored one has the names.
        has_graph = GRAPH in side.arrays or not origins
        names |= own_names(side.arrays if has_graph else origins[0].stored.arrays)
    return dataclasses.replace(found, _weights=weights, _state=state, _own_names=names)


def _layout(array: LazyArray) -> str:
    return f"{array.dtype.name} {list(array.shape)}"


class _Pair(DerivedArray):
    """Two arrays to be cut into the same chunks."""

    def read(self, box: Box | None, context: ReadContext) -> Array:
        return self.inputs[0].read(box, context)


def _change(old: LazyArray, new: LazyArray, gap: Distance, ignore_dtype: bool) -> Change | None:
    if not stats.has_stats(old):
        return Change("values", "its contents differ") if gap.differing else None
    largest = f"largest difference {gap.max_abs:.3g} (relative {gap.max_rel:.3g})"
    largest += f", |a-b|/|b| {gap.relative_norm:.3g}"
    size = math.prod(old.shape)
    figures = gap.max_abs, gap.max_rel, gap.relative_norm, gap.differing, size
    if old.dtype is not new.dtype and not ignore_dtype:
        return Change("dtype", f"{old.dtype.name} -> {new.dtype.name}, {largest}", *figures)
    detail = f"{gap.differing:,} of {size:,} differ, {largest}"
    return Change("values", detail, *figures) if gap.differing else None


def _compare(
    rtol: float, atol: float, pair: LazyArray, box: Box | None, context: ReadContext
) -> Distance:
    assert isinstance(pair, _Pair)
    if not stats.has_stats(pair):
        first, second = (_digest(array, box, context) for array in pair.inputs)
        return Distance(first != second)

    def compare(step: Box | None) -> Distance:
        a, b = (array.read(step, context) for array in pair.inputs)
        if distance.same_bytes(a, b):
            return Distance(skipped=True)
        return distance.between(a, b, rtol, atol)

    return _merged(map(compare, pair.steps(box, context)))


def _with_itself(array: LazyArray, box: Box | None, context: ReadContext) -> Distance:
    values = array.read(box, context)
    return distance.between(values, values, 0, 0)


def _merged(gaps: Iterable[Distance]) -> Distance:
    return functools.reduce(Distance.merge, gaps)


def _digest(array: LazyArray, box: Box | None, context: ReadContext) -> bytes:
    digest = hashlib.sha256()
    if array.dtype.itemsize:
        digest.update(array.read_bytes(box, context))
        return digest.digest()
    lengths = map(dtypes.raw, array.lengths(context)) if array.dtype is STRING else ()
    for data in itertools.chain(lengths, array.contents(context)):
        digest.update(data)
    return digest.digest()


def _find_renamed(removed: LazyArrays, added: LazyArrays, job: Job) -> dict[str, str]:
    """Pair tensors by their checksums, and then confirm each pair by its bytes."""
    paired = _pair_by_checksum(removed, added, job)
    pairs = [(a, _Pair(removed[a].dtype, [removed[a], added[b]])) for a, b in paired.items()]
    results = zip(paired.items(), map_chunks(pairs, _has_same_bytes, job), strict=True)
    # `list` keeps `all` from stopping early: checksums are verified only after the last chunk.
    return {old: new for (old, new), chunks in results if all(list(chunks))}


def _has_same_bytes(pair: LazyArray, box: Box | None, context: ReadContext) -> bool:
    assert isinstance(pair, _Pair)
    a, b = pair.inputs
    if not pair.dtype.itemsize or not pair.nbytes:
        return _digest(a, box, context) == _digest(b, box, context)
    steps = pair.steps(box, context)
    return all(distance.same_bytes(a.read(step, context), b.read(step, context)) for step in steps)


def _pair_by_checksum(removed: LazyArrays, added: LazyArrays, job: Job) -> dict[str, str]:
    common = set(map(_layout, removed.values())) & set(map(_layout, added.values()))
    old, new = (_by_checksum(side, common, job) for side in (removed, added))
    renamed: dict[str, str] = {}
    for content, names in old.items():
        # Equal tensors, such as untrained biases, pair by the ends of their names, then in order.
        candidates = new.get(content, [])
        for length in 3, 2, 1, 0:
            by_ending: dict[tuple[str, ...], list[str]] = {}
            for name in reversed(candidates):
                by_ending.setdefault(tuple(name.split("/")[::-1][:length]), []).append(name)
            for name in names:
                twins = by_ending.get(tuple(name.split("/")[::-1][:length]))
                if twins and name not in renamed:
                    renamed[name] = twins.pop()
            candidates = sorted(name for twins in by_ending.values() for name in twins)
    return renamed


def _by_checksum(
    arrays: LazyArrays, layouts: set[str], job: Job
) -> dict[tuple[str, int], list[str]]:
    """The names, grouped by `_layout` and CRC-32C. Numbers whose CRC V2 stores are not read."""

    def work(array: LazyArray, box: Box | None, context: ReadContext) -> tuple[int, int]:
        data = (
            array.read_bytes(box, context) if array.dtype.itemsize else _digest(array, box, context)
        )
        return crc32c(data, 0), len(data)

    crcs = {name: _stored_crc(a) for name, a in arrays.items() if _layout(a) in layouts}
    unknown = {name: arrays[name] for name, crc in crcs.items() if crc is None}
    computed = {
        name: functools.reduce(lambda crc, chunk: CRC32C.join(crc, *chunk), chunks, 0)
        for name, chunks in zip(unknown, map_chunks(unknown.items(), work, job), strict=True)
    }
    found: dict[tuple[str, int], list[str]] = {}
    for name, crc in sorted(crcs.items()):
        found.setdefault((_layout(arrays[name]), computed.get(name, crc or 0)), []).append(name)
    return found


def _stored_crc(array: LazyArray) -> int | None:
    """The CRC-32C of an array's bytes, if its file has just that."""
    is_plain = isinstance(array, StoredArray) and type(array.range) is ByteRange
    return array.ranges()[0].crc if is_plain else None
