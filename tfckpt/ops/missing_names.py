"""Explain why variables are not in a checkpoint, where TensorFlow names only the first."""

import collections
from collections.abc import Iterator, Mapping
from typing import NamedTuple

from tfckpt.edit import roles
from tfckpt.lazy.array import LazyArrays
from tfckpt.lazy.dtypes import Shape
from tfckpt.objectgraph import keys
from tfckpt.util import text

_VOTERS = 200  # about how many of the missing names are looked at
_CANDIDATES = 50  # how many stored names each is compared with
_MAX_SWAPS = 3


class _Swap(NamedTuple):
    """Names that start with `here` in the program start with `there` in the checkpoint.

    Each is empty or ends in a slash.
    """

    here: str
    there: str

    def stored_name(self, name: str) -> str | None:
        return self.there + name.removeprefix(self.here) if name.startswith(self.here) else None


def explain_missing(missing: list[str], shapes: Mapping[str, Shape], stored: LazyArrays) -> str:
    """One message with every missing name, any change of scope that explains them, and the fix.

    `shapes` has all of the program's variables, and `stored` the checkpoint's tensors.
    """
    are = "is" if len(missing) == 1 else "are"
    listed = f"{text.count(len(missing), 'variable')} {are} not in the checkpoint: "
    listed += text.quoted(missing, len(missing))
    if keys.GRAPH in stored and not any(keys.ATTRIBUTES in name for name in shapes):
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
    for name in missing[:: len(missing) // _VOTERS + 1]:
        ending = next((e for e in _endings(name) if (e, shapes[name]) in by_ending), "")
        for other in by_ending.get((ending, shapes[name]), [])[:_CANDIDATES]:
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
    rivals = [f"{scope(s.there)} there" for s in others if s.here == here]
    rivals += [f"{scope(s.here)} here" for s in others if s.there == there]
    return found + (f" Check that: {text.some(rivals, 3)} would fit as well." if rivals else "")
