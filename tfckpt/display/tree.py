"""Names grouped by scope."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import NamedTuple

from tfckpt.lazy.array import LazyArray, LazyArrays
from tfckpt.util import text

_MAX_DEPTH = 40


class TensorScope(NamedTuple):
    """A node of the tree: a tensor if it has an `array`, or else a scope with `members`."""

    parent: str  # the start of the name, which the levels above have shown
    label: str
    members: list[tuple[str, LazyArray]]  # all tensors below it, each by the rest of its name
    array: LazyArray | None = None
    depth: int = 0

    @property
    def name(self) -> str:
        return self.parent + self.label

    @property
    def nbytes(self) -> int:
        return self.array.nbytes if self.array else sum(array.nbytes for _, array in self.members)

    def children(self) -> list[TensorScope]:
        """The next level. A scope with a single child shares its row, as in `encoder/dense/`."""
        parent, found, groups = self.name, [], dict[str, list[tuple[str, LazyArray]]]()
        for name, array in self.members:
            head, slash, rest = name.partition("/")
            if slash and self.depth < _MAX_DEPTH:
                groups.setdefault(head + slash, []).append((rest, array))
            else:
                found.append(TensorScope(parent, name, [], array))
        for label, members in groups.items():
            if len(members) == 1:
                found.append(TensorScope(parent, label + members[0][0], [], members[0][1]))
                continue
            shared = _shared_scope(name for name, _ in members)
            inner = [(name[len(shared) :], array) for name, array in members] if shared else members
            found.append(TensorScope(parent, label + shared, inner, None, self.depth + 1))
        return sorted(found, key=lambda scope: text.natural(scope.label))


def root(arrays: LazyArrays) -> TensorScope:
    return TensorScope("", "", list(arrays.items()))


def variable_name(scope: TensorScope, names: Mapping[str, str]) -> str:
    """A tensor's variable name or, for a scope, the start that its variables' names share.

    So `layer_with_weights-0/` is labelled `dense/` even while it is folded.
    """
    if scope.array:
        return names.get(scope.name, "")
    # Slots are stored below their variable, but are named after their optimizer.
    keys = (scope.name + rest for rest, _ in scope.members if ".OPTIMIZER_SLOT" not in rest)
    known = [names[key] for key in keys if key in names]
    return known[0] if len(known) == 1 else _shared_scope(known) if known else ""


def _shared_scope(names: Iterable[str]) -> str:
    """The longest start of all the names that ends in a slash."""
    every = list(names)
    first, last = min(every), max(every)
    same = next(
        (i for i, (a, b) in enumerate(zip(first, last, strict=False)) if a != b), len(first)
    )
    return first[: first.rfind("/", 0, same) + 1]
