"""What the names of layers say about which stored layer is which.

A checkpoint has no layer names, but its variables are named after the layers that made them:
`encoder/dense_7/kernel`. A name that the programmer chose identifies a layer. An automatic name
gives only the layer's class (the stem, `dense`) and the order in which the layers were created.
"""

from __future__ import annotations

import collections
import re
from collections.abc import Iterable, Sequence
from typing import Protocol, TypeVar

# Keras 3 can't tell `name="dense_1"` from an automatic name, so the caller adds this prefix.
OLD = "keras2_"
# Bidirectional puts a prefix before the name of the layer that it wraps.
_NUMBERED = re.compile(r"(?:forward_|backward_)?(.*?)(?:_([0-9]{1,9}))?", re.S)


class Named(Protocol):
    @property
    def names(self) -> frozenset[str]:
        """The names of a layer and of the layers inside it."""


class Chosen(Named, Protocol):
    @property
    def chosen_names(self) -> frozenset[str]:
        """Those of the names that are not automatic."""


Live = TypeVar("Live", bound=Chosen)
Stored = TypeVar("Stored", bound=Named)


def split(name: str) -> tuple[str, int]:
    """`dense_7` gives ("dense", 7), and `dense` gives ("dense", 0)."""
    match = _NUMBERED.fullmatch(name)
    assert match
    return match[1], int(match[2] or 0)


def automatic_stem(name: str, class_name: str) -> str | None:
    """The name's stem, if the name is one that Keras would give to an object of this class."""
    stem = split(name)[0]
    return stem if stem.replace("_", "") == class_name.replace("_", "").lower() else None


def _numbers(layer: Named, stem: str) -> list[int]:
    """The numbers of the layer's names that have this stem."""
    return sorted(number for each, number in map(split, layer.names) if each == stem)


def pair_by_name(live: Sequence[Live], stored: Sequence[Stored]) -> list[tuple[Live, Stored]]:
    """The pairs that share a chosen name which nothing else on either side has."""
    in_live = _sole_holders((name, each) for each in live for name in each.names)
    in_stored = _sole_holders((name, each) for each in stored for name in each.names)
    in_stored |= {OLD + name: each for name, each in in_stored.items()}
    return list(
        dict.fromkeys(
            (each, in_stored[name])
            for each in live
            for name in sorted(each.chosen_names)
            if name in in_live and name in in_stored
        )
    )


def names_to_give(layers: Sequence[Stored], among: Sequence[Stored]) -> list[str]:
    """For each of these stored layers that has a name of its own, a name that selects it."""
    own: dict[Stored, str] = {}
    sole = _sole_holders((name, each) for each in among for name in each.names)
    for name in sorted(sole, key=lambda name: (len(name), name)):
        own.setdefault(sole[name], name)
    return [OLD + name for name in sorted((own[each] for each in layers if each in own), key=split)]


def one_to_one(pairs: Sequence[tuple[Live, Stored]]) -> dict[Live, Stored]:
    """The pairs whose two members are in no other pair."""
    uses = collections.Counter(member for pair in pairs for member in pair)
    return {live: stored for live, stored in pairs if uses[live] == uses[stored] == 1}


def pair_by_creation(
    live: Sequence[Live], stored: Sequence[Stored], stem: str
) -> dict[Live, Stored] | None:
    """The layers paired in their order of creation, if the stem gives one on both sides."""
    first, second = _sort_by_creation(live, stem), _sort_by_creation(stored, stem)
    return dict(zip(first, second, strict=True)) if 0 < len(first) == len(second) else None


def _sort_by_creation(layers: Sequence[Stored], stem: str) -> list[Stored]:
    keyed = {tuple(_numbers(layer, stem)): layer for layer in layers}
    if len(keyed) < len(layers) or () in keyed:
        return []
    return [keyed[key] for key in sorted(keyed)]


def _sole_holders(holdings: Iterable[tuple[str, Stored]]) -> dict[str, Stored]:
    holders = collections.defaultdict(list)
    for name, holder in holdings:
        holders[name].append(holder)
    return {name: found[0] for name, found in holders.items() if len(found) == 1}
