"""Fill arrays from a checkpoint, after everything that could fail has been checked.

Where TensorFlow names only the first variable that is missing, the error here names them all and
looks for a renamed scope that explains them.
"""

import collections
import dataclasses
import math
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np

from tfckpt.checkpoint import Contents, refuse
from tfckpt.edit import roles
from tfckpt.errors import CorruptCheckpointError, MissingTensorError, with_tensor_name
from tfckpt.lazy import dtypes
from tfckpt.lazy.array import LazyArray, LazyArrays
from tfckpt.lazy.context import ReadContext, ReadOptions
from tfckpt.lazy.dtypes import STRING, Array, Shape
from tfckpt.lazy.load import load_array, load_into
from tfckpt.lazy.stream import check, job, map_chunks
from tfckpt.objectgraph.keys import ATTRIBUTES, GRAPH
from tfckpt.util import text

# Limits on the search for a renamed scope.
_MAX_MISSING = 200  # about how many of the missing names are looked at
_MAX_CANDIDATES = 50  # how many stored names each is compared with
_MAX_SWAPS = 3


@dataclasses.dataclass(frozen=True, repr=False)
class RestoreResult:
    """The variables that were filled and not filled, and the stored tensors that nothing took."""

    restored: list[str]
    missing: list[str]
    unused: list[str]

    def __repr__(self) -> str:
        counts = ", ".join(f"{len(names):,} {what}" for what, names in vars(self).items())
        return f"<RestoreResult: {counts}>"


def restore(
    variables: Mapping[str, Any],
    contents: Contents,
    strict: bool,
    reshape: bool,
    threads: int | None,
    progress: bool | None,
) -> RestoreResult:
    stored, file = contents.arrays, contents.label
    fixed = [name for name, value in variables.items() if not _is_fillable(value)]
    refuse(dict.fromkeys(fixed, "it is not a writable NumPy array"), "be restored", file)
    absent = [name for name in variables if name not in stored]
    if absent and strict:
        shapes = {name: value.shape for name, value in variables.items()}
        raise MissingTensorError(_explain_missing(absent, shapes, stored), file)

    arrays = {name: array for name, array in stored.items() if name in variables}
    for name, array in arrays.items():
        # A damaged entry's shape and dtype may be wrong, and must not be reported as a mismatch.
        if isinstance(array.error, CorruptCheckpointError):
            raise with_tensor_name(name, array.error)
    misfits = {n: why for n, p in arrays.items() if (why := _misfit(variables[n], n, p, reshape))}
    if strict:
        refuse(misfits, "be restored", file, "Pass strict=False to restore the others.")
    arrays = {name: array for name, array in arrays.items() if name not in misfits}

    with job("checking", arrays, threads, progress) as checking:
        for chunks in map_chunks(arrays.items(), check, checking):
            list(chunks)
    with job("restoring", arrays, threads, progress) as restoring:
        for name, array in arrays.items():
            with restoring.reading(name) as context:
                _fill(variables[name], name, array, context)
            restoring.progress.advance(array.nbytes)
    return RestoreResult(
        [name for name in variables if name in arrays],
        [name for name in variables if name not in arrays],
        [name for name in stored if name not in arrays and name != GRAPH],
    )


def _is_fillable(value: object) -> bool:
    return isinstance(value, np.ndarray) and value.flags.writeable


def _misfit(variable: Array, name: str, array: LazyArray, reshape: bool) -> str | None:
    dtype = dtypes.from_numpy(variable.dtype)
    plain_integers = array.dtype.name == f"q{dtype.name}"
    if dtype is not array.dtype and not plain_integers:
        return f"it is {dtype.name} here and {array.dtype.name} in the checkpoint"
    if variable.shape != array.shape and not (reshape and variable.size == math.prod(array.shape)):
        hint = " (reshape=True would do)" if variable.size == math.prod(array.shape) else ""
        return f"it is {list(variable.shape)} here and {list(array.shape)} in the checkpoint{hint}"
    if dtype is STRING and variable.dtype.kind != "O":
        values = _strings(variable, name, array)
        if values is None or values.astype(variable.dtype).tolist() != values.tolist():
            return f"its strings don't fit {variable.dtype}; use an object array"
    return None


def _strings(variable: Array, name: str, array: LazyArray) -> Array | None:
    """The stored strings as the variable holds them: as bytes, or as text if they are text."""
    values = load_array(name, array, None, ReadOptions()).reshape(variable.shape)
    if variable.dtype.kind in "OS":
        return values
    decoded = [text.decode_name(value) for value in values.flat]
    if not all(map(text.is_utf8, decoded)):
        return None
    return np.array(decoded, object).reshape(variable.shape)


def _fill(variable: Array, name: str, array: LazyArray, context: ReadContext) -> None:
    target = np.asarray(variable)  # not a subclass, whose indexing may differ
    if array.dtype is STRING:
        target[...] = _strings(target, name, array)
    elif target.shape == array.shape or target.flags.c_contiguous:
        load_into(array, target.reshape(array.shape), context)
    else:
        target[...] = load_array(name, array, None, context.options).reshape(target.shape)


class _Swap(NamedTuple):
    """Names that start with `here` in the program start with `there` in the checkpoint.

    Each is empty or ends in a slash.
    """

    here: str
    there: str

    def stored_name(self, name: str) -> str | None:
        return self.there + name.removeprefix(self.here) if name.startswith(self.here) else None


def _explain_missing(missing: list[str], shapes: Mapping[str, Shape], stored: LazyArrays) -> str:
    """One message with every missing name, any change of scope that explains them, and the fix.

    `shapes` has all of the program's variables, and `stored` the checkpoint's tensors.
    """
    are = "is" if len(missing) == 1 else "are"
    listed = f"{text.count(len(missing), 'variable')} {are} not in the checkpoint: "
    listed += text.quoted(missing, len(missing))
    if GRAPH in stored and not any(ATTRIBUTES in name for name in shapes):
        cure = "restore from tfckpt.open(path).with_variable_names()"
        return f"{listed}. It is object-based: {cure}."
    unused = {name: array.shape for name, array in stored.items() if name not in shapes}
    slots = roles.by_names(shapes).optimizer

    hints, left = [], missing
    swaps: list[_Swap] = []
    renames: dict[str, str] = {}
    while not set(left) <= slots and len(swaps) < _MAX_SWAPS:
        if not (best := _best_swaps(left, shapes, unused)):
            break
        swaps.append(swap := best[0])
        pairs = ((swap.stored_name(name), name) for name in left)
        fixed = {old: new for old, new in pairs if old and unused.get(old) == shapes[new]}
        hints.append(_describe(best, len(fixed)))
        renames |= fixed
        unused = {name: shape for name, shape in unused.items() if name not in fixed}
        left = [name for name in left if swap.stored_name(name) not in fixed]
    if swaps:
        hints.append(f"Restore from tfckpt.open(path).rename({renames!r}).")
    if left and set(left) <= slots:
        which = "The rest are optimizer slots" if swaps else "Only optimizer slots are missing"
        hints.append(f"{which}, so strict=False will do: it restores the weights.")
    elif left:
        which = f"That leaves {len(left):,} missing. " if swaps else ""
        hints.append(f"{which}`tfckpt ls` lists what it has; strict=False restores what matches.")
    return f"{listed}. {' '.join(hints)}"


def _endings(name: str) -> Iterator[str]:
    """For `a/b/c`: `a/b/c`, `b/c` and `c`."""
    parts = name.rsplit("/", 32)
    return ("/".join(parts[start:]) for start in range(len(parts)))


def _best_swaps(
    missing: list[str], shapes: Mapping[str, Shape], unused: Mapping[str, Shape]
) -> list[_Swap]:
    """The changes of leading scopes that turn the most missing names into unused ones."""
    by_ending = collections.defaultdict(list)
    for name, shape in unused.items():
        for ending in _endings(name):
            by_ending[ending, shape].append(name)
    votes: collections.Counter[_Swap] = collections.Counter()
    for name in missing[:: len(missing) // _MAX_MISSING + 1]:
        ending = next((e for e in _endings(name) if (e, shapes[name]) in by_ending), "")
        for other in by_ending.get((ending, shapes[name]), [])[:_MAX_CANDIDATES]:
            here, there = name.removesuffix(ending), other.removesuffix(ending)
            # Report a doubled scope as "`net/net/` here, `net/` there", not as an added `net/`.
            extra = here.removeprefix(there) if here.startswith(there) else there.removeprefix(here)
            shared = extra if ending.startswith(extra) else ""
            votes[_Swap(here + shared, there + shared)] += 1
    most = max(votes.values(), default=0)
    return [swap for swap, count in votes.items() if count == most]


def _describe(best: list[_Swap], count: int) -> str:
    def scope(prefix: str) -> str:
        return repr(prefix.removesuffix("/")) if prefix else "none"

    (here, there), *others = best
    what = "renamed" if here and there else "added" if here else "removed"
    short, long = sorted((here, there), key=len)
    if long.startswith(short) and f"/{short}".endswith("/" + long.removeprefix(short)):
        what = "doubled"
    found = (
        f"A scope was {what} ({scope(here)} here, {scope(there)} there), which explains {count:,}."
    )
    alternatives = [f"{scope(s.there)} there" for s in others if s.here == here]
    alternatives += [f"{scope(s.here)} here" for s in others if s.there == there]
    return found + (
        f" Check that: {text.some(alternatives, 3)} would fit as well." if alternatives else ""
    )
