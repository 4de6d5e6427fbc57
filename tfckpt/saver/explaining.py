"""Explain why variables are not in a checkpoint, where TensorFlow names only the first."""

from __future__ import annotations

import collections
from collections.abc import Mapping

from tfckpt import text
from tfckpt.dtypes import Shape
from tfckpt.edit import keys, roles
from tfckpt.pieces import Pieces

_MAX_NAMES = 10_000
_VOTERS, _CANDIDATES = 200, 200


def explain_missing(missing: list[str], shapes: Mapping[str, Shape], stored: Pieces) -> str:
    """One message: every missing name, then the pattern and the cure."""
    are = "is" if len(missing) == 1 else "are"
    listed = f"{text.count(len(missing), 'variable')} {are} not in the checkpoint: "
    listed += text.quoted(missing, _MAX_NAMES)
    unused = {name: piece.shape for name, piece in stored.items() if name not in shapes}
    slots = roles.by_names(shapes).optimizer

    hints, left = [], missing
    if keys.GRAPH in stored and not any(keys.ATTRIBUTES in name for name in missing):
        hints.append("It is object-based: restore from tfckpt.open(path).with_variable_names().")
    while not set(left) <= slots and len(hints) < 3 and (swap := _best_swap(left, shapes, unused)):
        here, there = swap
        fixed = {name for name in left if _swapped(name, here, there) in unused}
        for name in fixed:
            del unused[_swapped(name, here, there)]
        hints.append(_describe(here, there, len(fixed), stored, shapes))
        left = [name for name in left if name not in fixed]
    if left and set(left) <= slots:
        which = (
            "Only optimizer slots are missing"
            if left is missing
            else "The rest are optimizer slots"
        )
        hints.append(f"{which}, so strict=False will do: it restores the weights.")
    elif left and not hints:
        hints.append("`tfckpt ls` lists what it has; strict=False restores what matches.")
    return f"{listed}. {' '.join(hints)}"


def _swapped(name: str, here: str, there: str) -> str:
    return there + name.removeprefix(here) if name.startswith(here) else ""


def _best_swap(
    missing: list[str], shapes: Mapping[str, Shape], unused: Mapping[str, Shape]
) -> tuple[str, str] | None:
    """The change of leading scopes that turns the most missing names into unused ones."""
    by_leaf = collections.defaultdict(list)
    for name, shape in unused.items():
        by_leaf[name.rpartition("/")[2], shape].append(name)
    votes: collections.Counter[tuple[str, str]] = collections.Counter()
    for name in missing[:_VOTERS]:
        for other in by_leaf[name.rpartition("/")[2], shapes[name]][:_CANDIDATES]:
            ours, theirs = name.split("/"), other.split("/")
            while ours and theirs and ours[-1] == theirs[-1]:
                ours.pop(), theirs.pop()
            # A doubled scope reads better as `net/net/` for `net/` than as `net/` for nothing.
            rest = name.split("/")[len(ours) :]
            shared = rest[:1] if len(rest) > 1 and rest[:1] in (ours[-1:], theirs[-1:]) else []
            votes[
                "".join(f"{s}/" for s in ours + shared), "".join(f"{s}/" for s in theirs + shared)
            ] += 1
    return max(votes, key=lambda swap: (votes[swap], -len("".join(swap))), default=None)


def _describe(
    here: str, there: str, count: int, stored: Pieces, shapes: Mapping[str, Shape]
) -> str:
    doubled = here == there * 2 or there == here * 2
    what = "doubled" if doubled else "renamed" if here and there else "added or removed"
    condition = f"n.startswith({there!r})"
    if any(name in shapes and name.startswith(there) for name in stored):
        condition += " and n not in variables"  # those are found as they are
    function = f"lambda n: {here!r} + n[{len(there)}:] if {condition} else n"
    return (
        f"A scope was {what} ({repr(here.rstrip('/')) if here else 'none'} here, "
        f"{repr(there.rstrip('/')) if there else 'none'} there), which explains {count:,}: "
        f"restore from tfckpt.open(path).rename({function})."
    )
