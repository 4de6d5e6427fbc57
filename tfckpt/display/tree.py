"""Names grouped by scope."""

from __future__ import annotations

import re
from collections.abc import Iterable
from typing import NamedTuple

from tfckpt.lazy.array import LazyArray, LazyArrays

_MAX_DEPTH = 40


class Scope(NamedTuple):
    """A scope, or a tensor if it has a `array`. Children are worked out only when asked for."""

    label: str
    members: list[tuple[str, LazyArray]]  # the rest of each name below it
    array: LazyArray | None = None
    depth: int = 0

    @property
    def nbytes(self) -> int:
        return self.array.nbytes if self.array else sum(array.nbytes for _, array in self.members)

    def children(self) -> list[Scope]:
        """Scopes with a single child are folded into it."""
        found, groups = [], dict[str, list[tuple[str, LazyArray]]]()
        for name, array in self.members:
            head, slash, rest = name.partition("/")
            if slash and self.depth < _MAX_DEPTH:
                groups.setdefault(head + slash, []).append((rest, array))
            else:
                found.append(Scope(name, [], array))
        for label, members in groups.items():
            if len(members) == 1:
                found.append(Scope(label + members[0][0], [], members[0][1]))
                continue
            shared = _shared_scope(name for name, _ in members)
            inner = [(name[len(shared) :], array) for name, array in members] if shared else members
            found.append(Scope(label + shared, inner, None, self.depth + 1))
        return sorted(found, key=lambda scope: natural(scope.label))


def root(arrays: LazyArrays) -> Scope:
    return Scope("", list(arrays.items()))


def _shared_scope(names: Iterable[str]) -> str:
    every = list(names)
    first, last = min(every), max(every)
    same = next(
        (i for i, (a, b) in enumerate(zip(first, last, strict=False)) if a != b), len(first)
    )
    return first[: first.rfind("/", 0, same) + 1]


def natural(name: str) -> str:
    """A sort key that puts layer_2 before layer_10."""
    return re.sub(r"[0-9]+", lambda digits: digits[0].zfill(12), name)
