"""Where each object goes when keys are renamed. Only paths are looked at here, never the graph.

A key gives the new path of its own variable. The objects above it have to be worked out:

    a/x/w -> b/x/w, a/x/v -> b/x/v    `a/x` goes to `b/x` and `a` to `b`, with their contents
    a/x/w -> b/x/w, a/y/v stays       `a/x` goes to `b/x`; the contents of `a` part, so it stays
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping

from tfckpt.objectgraph import limits
from tfckpt.objectgraph.keys import Path

COUNTER = ("save_counter",)  # belongs to tf.train.Checkpoint, not to the model


class Place:
    """A path, as its last name and a link to the rest. Tuples would cost the depth squared."""

    __slots__ = ("above", "name")

    def __init__(self, above: Place | None, name: str) -> None:
        self.above, self.name = above, name

    def upward(self) -> Iterator[tuple[Place, Place]]:
        """Each step from here to the root, as a place and the one above it."""
        place = self
        while place.above:
            yield place, place.above
            place = place.above

    def __str__(self) -> str:
        return "/".join([place.name for place, _ in self.upward()][::-1])


class Plan:
    """`moves` has the old and the new path of each object that a key names, moved or not."""

    def __init__(self, moves: Mapping[Path, Path]) -> None:
        self.root = Place(None, "")
        self._places: dict[tuple[Place, str], Place] = {}  # one for each path, parents first
        named = list(map(self._at, moves))
        self.old = [self.root, *self._places.values()]  # the objects that keys name or pass through
        self.named = dict(zip(named, map(self._at, moves.values()), strict=True))
        self.new: dict[Place, Place] = {}  # for each of `old`
        wishes = self._wishes(self._at(COUNTER))
        for place in self.old:
            wished = self.named.get(place) or wishes.get(place)
            self.new[place] = wished or self.with_parent(place)

    def with_parent(self, place: Place) -> Place:
        """Where an object would end up if it only went along with its parent."""
        return self._below(self.new[place.above], place.name) if place.above else self.root

    def inside(self, outer: Iterable[Place]) -> set[Place]:
        """The places that lie below any of these, at any depth."""
        outer, found = set(outer), set[Place]()
        for place in self._places.values():
            if place.above in outer or place.above in found:
                found.add(place)
        return found

    def _wishes(self, counter: Place) -> dict[Place, Place | None]:
        """For each object, the new place that all keys below it imply; None if they differ."""
        wishes: dict[Place, Place | None] = {}
        for old, target in self.named.items():
            if old is target is counter:
                continue
            new: Place | None = target
            for place, above in old.upward():
                # An object follows a key only while the rest of the key's path stays the same.
                new = new.above if new and new.name == place.name else None
                if wishes.setdefault(above, new) is not new:
                    wishes[above] = None
        return wishes

    def _at(self, path: Path) -> Place:
        place = self.root
        for name in path:
            place = self._below(place, name)
        return place

    def _below(self, place: Place, name: str) -> Place:
        if (place, name) not in self._places:
            limits.check_objects(len(self._places) // 3)  # an old, a new and a `with_parent` each
            self._places[place, name] = Place(place, name)
        return self._places[place, name]
