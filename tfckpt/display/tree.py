"""Names grouped by scope."""

from __future__ import annotations

import re
from collections.abc import Iterable
from typing import NamedTuple

from tfckpt.lazy import Pieces
from tfckpt.lazy.array import Piece

_MAX_DEPTH = 40


class Scope(NamedTuple):
    """A scope, or a tensor if it has a `piece`. Children are worked out only when asked for."""

    label: str
    members: list[tuple[str, Piece]]  # the rest of each name below it
    piece: Piece | None = None
    depth: int = 0

    @property
    def nbytes(self) -> int:
        return self.piece.nbytes if self.piece else sum(piece.nbytes for _, piece in self.members)

    def children(self) -> list[Scope]:
        """Scopes with a single child are folded into it."""
        found, groups = [], dict[str, list[tuple[str, Piece]]]()
        for name, piece in self.members:
            head, slash, rest = name.partition("/")
            if slash and self.depth < _MAX_DEPTH:
                groups.setdefault(head + slash, []).append((rest, piece))
            else:
                found.append(Scope(name, [], piece))
        for label, members in groups.items():
            if len(members) == 1:
                found.append(Scope(label + members[0][0], [], members[0][1]))
                continue
            shared = _shared_scope(name for name, _ in members)
            inner = [(name[len(shared) :], piece) for name, piece in members] if shared else members
            found.append(Scope(label + shared, inner, None, self.depth + 1))
        return sorted(found, key=lambda scope: natural(scope.label))


def root(pieces: Pieces) -> Scope:
    return Scope("", list(pieces.items()))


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
