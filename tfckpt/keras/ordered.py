"""Pair the layers of a Sequential or functional model with the stored ones.

The checkpoint numbers them by their depth in the graph, and one weightless layer more or less
changes that order among parallel branches. Layers of equal shapes could then be swapped without
an error. So they are paired by the names that the user chose, else in order if each feeds the
next, else if the graph is unchanged and their positions agree with their order of creation.
Anything else is refused.
"""

from __future__ import annotations

import collections
from collections.abc import Hashable, Iterable, Iterator, Sequence

from tfckpt.keras import names
from tfckpt.keras.live import LiveLayer, graph_of, unwrap_fixed_mode
from tfckpt.keras.metadata import Metadata
from tfckpt.keras.stored import StoredObject
from tfckpt.keras.wiring import Connections, find_rewired_layers
from tfckpt.util import text

Pairs = dict[LiveLayer, StoredObject]
Group = tuple[list[LiveLayer], list[StoredObject]]


class OrderedMatch:
    """The stored layer for each layer with weights."""

    def __init__(self, model: LiveLayer, stored: StoredObject, described: Metadata) -> None:
        self.pairs: Pairs = {}
        self.conflicts: list[str] = []  # reasons to load nothing
        self.warnings: list[str] = []  # news for the user
        self._live, self._stored = model.layers, stored.layers
        self._connections = Connections(model)
        self._model, self._stored_model = model, stored

        self._pair_by_name(self._live, self._stored)
        # Layers that share a weight also share its name. Among layers of equal shapes, that name
        # may still be unique.
        for live, candidates in self._group_unpaired(by_shapes=True):
            self._pair_by_name(
                [layer for layer in live if not layer.layers],
                [layer for layer in candidates if layer.is_leaf],
            )
        for group in self._group_unpaired(by_shapes=True):
            self._pair_by_name(*group)
        named = set(self.pairs)
        # Layers of unequal shapes are paired last, so that an error can name both shapes.
        for by_shapes, by_stem in (True, True), (True, False), (False, True), (False, False):
            for live, candidates in self._group_unpaired(by_shapes, by_stem):
                if len(live) == len(candidates):
                    self._pair_group(live, candidates, same_shapes=by_shapes)
        self._check_feeding_order(named)
        if not self.conflicts:
            self._check_wiring(find_rewired_layers(model, stored, described, self.pairs, named))
        self._add_warnings(named)

    def _group_unpaired(self, by_shapes: bool, by_stem: bool = False) -> Iterator[Group]:
        """The unpaired layers of both sides, grouped by their shapes, their class, or both."""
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

    def _pair_by_name(self, live: Sequence[LiveLayer], stored: Sequence[StoredObject]) -> None:
        found = names.pair_by_name(live, stored)
        self.pairs |= names.one_to_one(found)
        if split := dict.fromkeys(layer for layer, _ in found if layer not in self.pairs):
            self.conflicts.append(
                f"the names in {_quote(split)} are nested differently in the checkpoint. Nest "
                "the models as before"
            )

    def _pair_group(
        self, live: list[LiveLayer], stored: list[StoredObject], same_shapes: bool
    ) -> None:
        """Pair equally many layers in order, or record a conflict if that could swap them."""
        by_position = dict(zip(live, stored, strict=True))
        by_creation = (names.pair_by_creation(live, stored, stem) for stem in live[0].stems)
        agree = next(filter(None, by_creation), None) == by_position
        # If the graph has changed, both orders may have changed, and then they agree by accident.
        if self._connections.is_chain(live) or (agree and self._has_same_graph(stored)):
            self.pairs |= by_position
        elif same_shapes:
            self.pairs |= by_position  # only so that no later, looser group reports them again
            self.conflicts.append(
                f"{_quote(live)} are parallel and have equal shapes, and nothing tells which "
                f"stored layer is which. {self._suggest_names(stored)}"
            )

    def _has_same_graph(self, group: list[StoredObject]) -> bool:
        """Whether layers with and without weights come in the same sequence as before."""
        every_layer, end = self._stored_model.every_layer, None
        if self._model.shapes != self._stored_model.shapes:
            # Only strict=False loads such a model. Allow a new head after the group's layers.
            end = max(
                (i + 1 for i, layer in enumerate(every_layer) if layer in group), default=None
            )
        old = [bool(layer.weights) for layer in every_layer]
        return _mark_layers_with_weights(self._model)[:end] == old[:end]

    def _suggest_names(self, stored: Sequence[StoredObject]) -> str:
        to_give = names.names_to_give(stored, self._stored)
        if len(to_give) < len(stored) - 1:
            return "The stored names are equal too, so assign these weights from tfckpt.load()"
        return (
            f"Give each its old name with a prefix: {text.quoted(to_give, len(to_give))} (Keras 2 "
            "numbered layers in the order of their creation)"
        )

    def _check_feeding_order(self, named: set[LiveLayer]) -> None:
        """A layer is always stored after those that feed it, so any other pairing is wrong."""
        positions = {
            layer: self._stored.index(self.pairs[layer])
            for layer in self._live
            if layer in self.pairs
        }
        reversals = self._connections.find_reversed_pairs(positions)
        if by_name := [pair for pair in reversals if named.issuperset(pair)]:
            first, second = by_name[0]
            self.conflicts.append(
                f"{first} feeds {second}, but is stored after it. Connect them as before"
            )
        for layer in {layer for pair in reversals for layer in pair} - named:
            del self.pairs[layer]

    def _check_wiring(self, rewired: list[LiveLayer]) -> None:
        if rewired:
            self.conflicts.append(
                f"{_quote(rewired)} would get the weights of layers that the SavedModel connects "
                "in another way. Connect them as before. If they are, their order has changed. "
                + self._suggest_names([self.pairs[layer] for layer in rewired])
            )

    def _add_warnings(self, named: set[LiveLayer]) -> None:
        for live, stored in self._group_unpaired(by_shapes=True):
            self.warnings.append(
                f"{_quote(live)} got no weights: the shapes fit {_quote(stored)}, but names "
                "and order don't confirm a match. Give each layer that is new a name of its own. "
                + self._suggest_names(stored)
            )
        renamed = [
            f"{layer} from {stored}"
            for layer, stored in self.pairs.items()
            if layer not in named and not (layer.stem or layer.layers)
            if stored.names and layer.name not in stored.names and layer.shapes == stored.shapes
        ]
        if named and renamed:
            self.warnings.append(f"filled {text.some(renamed)}, although the names differ")


def _mark_layers_with_weights(model: LiveLayer) -> list[bool]:
    """Whether each layer or operation has weights, in the order that Keras 2 would store."""
    graph, with_weights = graph_of(model.layer), {layer.layer for layer in model.layers}
    return [unwrap_fixed_mode(each) in with_weights for each in graph.operations] if graph else []


def _quote(layers: Iterable[LiveLayer | StoredObject]) -> str:
    return text.some(map(str, layers))
