"""Pair the layers of a Sequential or functional model with the stored ones.

The checkpoint numbers them by their depth in the graph, and one weightless layer more or less
changes that order among parallel branches. Layers of equal shapes could then be swapped without
an error. So the evidence is taken from the strongest to the weakest: chosen names, shapes, which
layer feeds which, the numbers in automatic names, and the position.
"""

from __future__ import annotations

import collections
import functools
import itertools
import operator
from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence
from typing import Any

import keras

from tfckpt.keras import names
from tfckpt.keras.live import Layer, calls_in
from tfckpt.keras.stored import StoredObject
from tfckpt.util import text
from tfckpt.util.locks import cached_property

Pairs = dict[Layer, StoredObject]
Group = tuple[list[Layer], list[StoredObject]]


class OrderedMatch:
    """The stored layer for each layer with weights, and what is uncertain about these pairs."""

    def __init__(self, model: Layer, stored: StoredObject) -> None:
        self.pairs: Pairs = {}
        self.conflicts: list[str] = []  # reasons to load nothing
        self.warnings: list[str] = []  # reasons to warn
        self._live, self._stored = model.layers, stored.layers
        self._stored_position = {layer: position for position, layer in enumerate(stored.layers)}
        self._connections = Connections(model)
        self._live_gaps = _gaps(self._connections.has_weights)
        self._stored_gaps = _gaps(stored.has_weights)

        self._pair_by_name(self._live, self._stored)
        # Tied weights give several layers one name. That name may still be unique in a group.
        for live, candidates in self._groups(by_shapes=True):
            self._pair_by_name(
                [layer for layer in live if not layer.layers],
                [layer for layer in candidates if layer.is_leaf],
            )
        for group in self._groups(by_shapes=True):
            self._pair_by_name(*group)
        named = set(self.pairs)
        # The groups of unequal shapes give partial matches, and messages that name both shapes.
        for by_shapes, by_stem in (True, True), (True, False), (False, True), (False, False):
            for live, candidates in self._groups(by_shapes, by_stem):
                if len(live) == len(candidates):
                    self._pair_group(live, candidates, same_shapes=by_shapes)
        self._check_feeding_order(named)
        self._add_warnings(named)

    def _groups(self, by_shapes: bool, by_stem: bool = False) -> Iterator[Group]:
        """The unpaired layers of both sides, in groups of equal shapes or of one class."""
        taken = set(self.pairs.values())
        groups: dict[Hashable, Group] = collections.defaultdict(lambda: ([], []))
        for layer in self._live:
            if layer not in self.pairs and (layer.stem or not by_stem):
                groups[by_shapes and layer.shapes, by_stem and layer.stem][0].append(layer)
        for stored in self._stored:
            stems = {names.split(name)[0] for name in stored.names} if by_stem else {False}
            for stem in stems:
                groups[by_shapes and stored.shapes, stem][1].append(stored)
        for live, candidates in groups.values():
            if live and (free := [stored for stored in candidates if stored not in taken]):
                yield live, free
                taken.update(self.pairs[layer] for layer in live if layer in self.pairs)

    def _pair_by_name(self, live: Sequence[Layer], stored: Sequence[StoredObject]) -> None:
        found = names.same_names(live, stored)
        self.pairs |= names.one_to_one(found)
        if split := dict.fromkeys(layer for layer, _ in found if layer not in self.pairs):
            self.conflicts.append(
                f"the names in {_listed(split)} are nested differently in the checkpoint"
            )

    def _pair_group(self, live: list[Layer], stored: list[StoredObject], same_shapes: bool) -> None:
        """Pair equally many layers by position or by automatic name, as the evidence allows."""
        by_position = dict(zip(live, stored, strict=True))
        numbered = (names.by_number(live, stored, stem) for stem in live[0].stems)
        by_number = next(filter(None, numbered), None)
        if by_number == by_position or self._connections.is_chain(live):
            self.pairs |= by_position
            if not (same_shapes and self._may_have_moved(live, stored)):
                return
            if self._creation_changed:
                self.conflicts.append(
                    f"{_listed(live)} have equal shapes, and both the graph and the order in "
                    "which its layers were created have changed"
                )
            else:  # a changed order of creation doesn't always show
                self.warnings.append(
                    f"{_listed(live)} have equal shapes and the graph around them has changed, so "
                    "they were matched in the order of their creation"
                )
        elif not same_shapes:
            return
        elif by_number is None or self._reversed(by_number):
            self.pairs |= by_position
            if self._order_is_unchanged(live, stored):
                self.warnings.append(
                    f"{_listed(live)} have equal shapes, and their names don't tell which stored "
                    "layer is which, so they were matched by position"
                )
            else:
                self.conflicts.append(
                    f"{_listed(live)} have equal shapes, their names don't tell which stored "
                    "layer is which, and their order in the graph may have changed"
                )
        else:
            self.pairs |= by_number
            moved = _listed(layer for layer in live if by_number[layer] is not by_position[layer])
            if not (self._order_is_unchanged(live, stored) or self._creation_changed):
                self.warnings.append(
                    f"{moved} are stored in another order, so they were matched in the "
                    "order of their creation, which their automatic names give"
                )
            else:
                self.conflicts.append(
                    f"{moved} have equal shapes, and their automatic names give another order "
                    "than their places in the graph"
                )

    def _order_is_unchanged(self, live: list[Layer], stored: list[StoredObject]) -> bool:
        """Whether nothing is known to have reordered the group.

        Only the weightless layers between the group and the join of its branches affect its order.
        """
        if self._connections.meet_as_keywords(live):
            return False
        start, after = self._live.index(live[0]), self._live.index(live[-1]) + 1
        joins = (
            position
            for position, later in enumerate(self._live[after:], after)
            if all(self._connections.feeds(layer, later) for layer in live)
        )
        span = self._live_gaps[start : next(joins, None)]
        return span == self._stored_gaps[self._stored_position[stored[0]] :][: len(span)]

    def _may_have_moved(self, live: list[Layer], stored: list[StoredObject]) -> bool:
        """Whether the positions of this group's layers are known to be unreliable."""
        return (
            self._live_gaps != self._stored_gaps
            and not self._connections.is_chain(live)
            and not self._order_is_unchanged(live, stored)
        )

    @cached_property
    def _creation_changed(self) -> bool:
        """Whether the numbers of some stem contradict its layers' shapes or connections."""
        for stem in {stem for layer in self._live for stem in layer.stems}:
            live = [layer for layer in self._live if stem in layer.stems]
            stored = [layer for layer in self._stored if names.numbers(layer, stem)]
            common = {layer.shapes for layer in live} & {layer.shapes for layer in stored}
            pairs = names.by_number(
                [layer for layer in live if layer.shapes in common],
                [layer for layer in stored if layer.shapes in common],
                stem,
            )
            if pairs and (
                any(layer.shapes != other.shapes for layer, other in pairs.items())
                or self._reversed(pairs)
            ):
                return True
        return False

    def _reversed(self, pairs: Pairs) -> list[tuple[Layer, Layer]]:
        """The layers that feed another, although `pairs` has them stored after it."""
        positions = {
            layer: self._stored_position[pairs[layer]] for layer in self._live if layer in pairs
        }
        in_order = list(positions.values()) == sorted(positions.values())
        return [] if in_order else self._connections.reversed_by(positions)

    def _check_feeding_order(self, named: set[Layer]) -> None:
        """A layer is always stored after those that feed it, so any other pairing is wrong."""
        reversals = self._reversed(self.pairs)
        if by_name := [pair for pair in reversals if named.issuperset(pair)]:
            first, second = by_name[0]
            self.conflicts.append(f"{first} feeds {second}, but is stored after it")
        for layer in {layer for pair in reversals for layer in pair} - named:
            del self.pairs[layer]

    def _add_warnings(self, named: set[Layer]) -> None:
        for live, stored in self._groups(by_shapes=True):
            self.warnings.append(
                f"{_listed(live)} got no weights: the shapes fit {_listed(stored)}, but names "
                "and order don't confirm a match. Give each layer that is new a name of its own"
            )
        renamed = [
            f"{layer} from {stored}"
            for layer, stored in self.pairs.items()
            if layer not in named and not (layer.stem or layer.layers)
            if stored.names and layer.name not in stored.names and layer.shapes == stored.shapes
        ]
        if named and renamed:
            self.warnings.append(f"filled {text.some(renamed)}, although the names differ")


def _gaps(has_weights: list[bool]) -> list[int]:
    """For each layer with weights, the number of weightless layers that follow it directly."""
    gaps: list[int] = []
    for with_weights in has_weights:
        if with_weights:
            gaps.append(0)
        elif gaps:
            gaps[-1] += 1
    return gaps


def _listed(layers: Iterable[Layer | StoredObject]) -> str:
    return text.some(map(str, layers))


class Connections:
    """Which layers of a Sequential or functional model feed which.

    Weightless layers can reorder parallel branches, but a layer always comes after its sources.
    """

    def __init__(self, model: Layer) -> None:
        self._is_sequential = isinstance(model.layer, keras.Sequential)
        operations = model.layer.layers if self._is_sequential else model.layer.operations
        self._positions = {
            operation.name: position for position, operation in enumerate(operations)
        }
        with_weights = {layer.name for layer in model.layers}
        self.has_weights = [operation.name in with_weights for operation in operations]

        # A set of layers is an integer, with a bit for each layer's position.
        self._calls = calls_in(model.layer)
        self._sources: dict[int, int] = {}  # by a tensor's id, the layers that it depends on
        self._upstream: dict[str, int] = {}  # by a layer's name, those that feed all of its calls
        for call in self._calls:
            name, feeding = call.operation.name, self._feeding(call.input_tensors)
            self._upstream[name] = self._upstream.get(name, feeding) & feeding
            for tensor in call.outputs:
                self._sources[id(tensor)] = feeding | 1 << self._positions[name]

    def feeds(self, first: Layer, second: Layer) -> bool:
        """Whether every call of `second` is known to depend on `first`."""
        if self._is_sequential:
            return self._positions[first.name] < self._positions[second.name]
        return bool(self._upstream.get(second.name, 0) >> self._positions[first.name] & 1)

    def is_chain(self, layers: Sequence[Layer]) -> bool:
        return all(itertools.starmap(self.feeds, itertools.pairwise(layers)))

    def reversed_by(self, positions: Mapping[Layer, int]) -> list[tuple[Layer, Layer]]:
        """The layers that feed another, although `positions` puts them after it."""
        return [
            (first, second)
            for first, second in itertools.permutations(positions, 2)
            if positions[first] > positions[second]
            if self._positions[first.name] < self._positions[second.name]
            and self.feeds(first, second)
        ]

    def meet_as_keywords(self, layers: Sequence[Layer]) -> bool:
        """Whether the layers feed different arguments of a call like `attend(value=v, key=k)`.

        Keras 3 visits keyword arguments by name, and tf_keras in the order of the call. So the
        same code gives these layers another order.
        """
        group = sum(1 << self._positions[layer.name] for layer in layers)
        for call in self._calls:
            feeding = map(self._feeding, call.arguments.kwargs.values())
            if len({bits & group for bits in feeding} - {0}) > 1:
                return True
        return False

    def _feeding(self, arguments: Any) -> int:
        """The layers that the tensors among these arguments depend on."""
        bits = (self._sources.get(id(each), 0) for each in keras.tree.flatten(arguments))
        return functools.reduce(operator.or_, bits, 0)
