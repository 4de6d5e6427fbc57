"""Find the stored value of each of a model's weights.

A checkpoint may hold the model under any attribute, so `find_model` tries each stored object. A
`Match` walks the model and one such object together.
"""

from __future__ import annotations

import collections
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from tfckpt.errors import InvalidError
from tfckpt.keras import names
from tfckpt.keras.live import Container, Item, LiveLayer, MetricOrOptimizer, Weight
from tfckpt.keras.metadata import Metadata
from tfckpt.keras.ordered import OrderedMatch
from tfckpt.keras.stored import StoredObject, StoredWeight
from tfckpt.objectgraph.keys import Path
from tfckpt.util import text

Stored = StoredObject | StoredWeight


def find_model(model: LiveLayer, root: StoredObject, described: Metadata, file: str) -> Match:
    """The match with the object that fills the most weights."""
    shapes = collections.Counter(model.shapes)
    candidates = [
        ((shapes & collections.Counter(stored.shapes)).total(), path, stored)
        for path, stored in _candidate_objects(root)
    ]
    matches: dict[Path, Match] = {}
    most = 0
    for possible, path, stored in sorted(candidates, key=lambda each: -each[0]):
        if possible >= most:
            matches[path] = Match(model, stored, described)
            most = max(most, len(matches[path].sources))
    if not most:
        return max(matches.values(), key=lambda match: len(match.misfits))

    scores = {
        path: (len(model.chosen_names & (match.stored.names | {*path[-1:]})), not match.unused)
        for path, match in matches.items()
        if len(match.sources) == most
    }
    top = max(scores.values())
    best = [path for path, score in scores.items() if score == top]
    if any(matches[path].sources != matches[best[0]].sources for path in best):
        places = ["/".join(path) or "the root" for path in best]
        example = next("/".join(path) for path in best if path)
        raise InvalidError(
            f"the model fits {text.quoted(places)} equally well. Choose one, as in "
            f"load_weights(model, tfckpt.open(path).select('{example}/*')).",
            file,
        )
    return matches[best[0]]


def _candidate_objects(root: StoredObject) -> Iterator[tuple[Path, StoredObject]]:
    """Each object that could be the model, with its path. A functional model's layers are not."""
    queue: list[tuple[Path, StoredObject]] = [((), root)]
    seen = {root}
    for path, stored in queue:
        yield path, stored
        layers = set(stored.layers)
        for name, child in stored.children.items():
            if not isinstance(child, StoredObject) or child in seen or child in layers:
                continue
            seen.add(child)
            if child.weights and not child.is_state:
                queue.append(((*path, name), child))


class Match:
    """The stored weights that one stored object offers for a model.

    `known` has the stored object of each Keras layer that was rebuilt from its stored config.
    """

    def __init__(
        self,
        model: LiveLayer,
        stored: StoredObject,
        described: Metadata,
        known: Mapping[Any, StoredObject] | None = None,
    ) -> None:
        self.stored, self._described, self._known = stored, described, known or {}
        self.sources: dict[Weight, StoredWeight] = {}  # the weights that can be loaded
        self.misfits: dict[Weight, StoredWeight] = {}  # found, but of another shape or type
        self.conflicts: list[str] = []  # reasons to load nothing
        self.warnings: list[str] = []  # news for the user
        self._state: set[StoredWeight] = set()
        self._visited: set[tuple[LiveLayer, StoredObject]] = set()
        self._match_layer(model, stored)

    @property
    def unused(self) -> list[StoredWeight]:
        used = self._state.union(self.sources.values())
        every = dict.fromkeys(self.stored.weights + self.stored.trainable)
        return [weight for weight in every if weight not in used and not weight.is_counter]

    @property
    def layers(self) -> list[tuple[Any, StoredObject]]:
        """Each Keras layer that was matched, with its stored object."""
        return [(layer.layer, stored) for layer, stored in self._visited]

    def _match_layer(self, layer: LiveLayer, stored: StoredObject) -> None:
        if (layer, stored) in self._visited:
            return
        self._visited.add((layer, stored))
        by_attribute = list(dict.fromkeys(self._pair_by_attribute(layer.attributes, stored)))
        members = dict.fromkeys([*stored.members(), *(other for _, other in by_attribute)])

        variables = [member for member in members if isinstance(member, StoredWeight)]
        self._match_weights(self._add_named_pairs(layer.own_weights, variables, by_attribute))

        is_known = layer.layers and all(inner.layer in self._known for inner in layer.layers)
        if layer.is_ordered and is_known:
            pairs = [(inner, self._known[inner.layer]) for inner in layer.layers]
        elif layer.is_ordered and stored.layers:
            ordered = OrderedMatch(layer, stored, self._described)
            self.conflicts += ordered.conflicts
            self.warnings += ordered.warnings
            pairs = [
                *ordered.pairs.items(),
                *(pair for pair in by_attribute if isinstance(pair[0], LiveLayer)),
            ]
        else:
            objects = [member for member in members if isinstance(member, StoredObject)]
            pairs = self._add_named_pairs(layer.layers, objects, by_attribute)
        for inner, other in pairs:
            self._match_layer(inner, other)

    def _pair_by_attribute(self, item: Item, stored: Stored) -> Iterator[tuple[Any, Any]]:
        """The layers and weights that have the same attribute, index or key on both sides."""
        if isinstance(stored, StoredWeight):
            if isinstance(item, Weight):
                yield item, stored
        elif isinstance(item, LiveLayer):
            yield item, stored
        elif isinstance(item, MetricOrOptimizer):
            self._state.update(stored.weights)
        elif isinstance(item, Container):
            for inner, other in _pair_by_key(item, stored):
                yield from self._pair_by_attribute(inner, other)

    def _add_named_pairs(
        self,
        live: Sequence[names.Live],
        stored: Sequence[names.Stored],
        by_attribute: list[tuple[Any, Any]],
    ) -> list[tuple[names.Live, names.Stored]]:
        """The pairs that attributes give, checked against chosen names and completed by them."""
        ours = set(live)
        pairs = dict.fromkeys(pair for pair in by_attribute if pair[0] in ours)
        paired = {member for pair in pairs for member in pair}
        for pair in names.one_to_one(names.pair_by_name(live, stored)).items():
            if paired.isdisjoint(pair):
                pairs[pair] = None
            elif pair not in pairs:
                self.conflicts.append(
                    f"{pair[0]} has the name of {pair[1]}, but another attribute or index. Name "
                    "it as before"
                )
        return list(pairs)

    def _match_weights(self, pairs: list[tuple[Weight, StoredWeight]]) -> None:
        """Record one layer's weights. If one weight doesn't fit, none of them is loaded."""
        if misfits := {weight: stored for weight, stored in pairs if not _fits(weight, stored)}:
            self.misfits |= misfits
            return
        for weight, stored in pairs:
            if (first := self.sources.setdefault(weight, stored)) is not stored:
                self.conflicts.append(
                    f"{weight} is shared, but the checkpoint has both {first} and {stored} for it. "
                    "Give each use a layer of its own"
                )


def _pair_by_key(container: Container, stored: StoredObject) -> list[tuple[Item, Stored]]:
    """The items that have the same attribute, key or index on both sides."""
    ours, theirs = container.items, stored.children
    if container.length is not None:
        filled = {
            index: child
            for index, child in theirs.items()
            if index.isdecimal() and (isinstance(child, StoredWeight) or child.weights)
        }
        if not (ours.keys() <= filled.keys() or filled.keys() <= ours.keys()):
            # The indices have shifted, as when a weightless layer was taken out of the list.
            if len(ours) == len(filled) and container.length != len(theirs):
                return list(zip(ours.values(), filled.values(), strict=True))
            return []
    return [(item, theirs[name]) for name, item in ours.items() if name in theirs]


def _fits(weight: Weight, stored: StoredWeight) -> bool:
    return weight.shape == stored.shape and _number_type(weight.dtype) == _number_type(
        stored.array.dtype.name
    )


def _number_type(dtype: str) -> str:
    return "float" if "float" in dtype else "int" if "int" in dtype else dtype
