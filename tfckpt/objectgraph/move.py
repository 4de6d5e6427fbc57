"""Move objects within the graph, so that each renamed key is found where its name says.

The graph has two kinds of edge. Those that the keys spell out form a tree, which is built anew from
the new keys. The extra edges, such as a second path to a tied variable, stay with the object that
holds them and keep their target. With `enc/w` renamed to `net/enc/w`:

    before    root -enc-> E -w-> W               root -dec-> D -tied-> W
    after     root -net-> N -enc-> E' -w-> W'    root -dec-> D -tied-> W'

E' and W' are the copies of E and W in the new tree.
"""

from __future__ import annotations

import collections
import re
from collections.abc import Container, Iterable, Iterator, Mapping

from tfckpt.objectgraph.graph import ObjectGraph, ObjectNode, check_objects, refuse
from tfckpt.objectgraph.keys import Path

_KERAS_POSITION = re.compile(r"layer-\d+")
_SAVE_COUNTER = ("save_counter",)  # belongs to tf.train.Checkpoint, not to the model


class Place:
    """A path in the tree of objects, stored as its last name and a link to its parent.

    With tuples, the ancestors of one path would take memory in the square of its depth.
    """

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
    """Where each object goes. Only paths are looked at here, never the graph.

    `moves` has the old and the new path of each object that a key names, moved or not. The new
    paths of the objects above those have to be worked out:

        a/x/w -> b/x/w, a/x/v -> b/x/v   `a/x` goes to `b/x` and `a` to `b`, with their contents
        a/x/w -> b/x/w, a/y/v stays      `a/x` goes to `b/x`; `a` stays, as its contents split up
    """

    def __init__(self, moves: Mapping[Path, Path]) -> None:
        self.root = Place(None, "")
        self._places: dict[tuple[Place, str], Place] = {}  # one for each path, parents first
        named = list(map(self._at, moves))
        self.old = [self.root, *self._places.values()]  # the objects that keys name or pass through
        self.named = dict(zip(named, map(self._at, moves.values()), strict=True))
        self.new: dict[Place, Place] = {}  # for each of `old`
        implied = self._implied_places(self._at(_SAVE_COUNTER))
        for place in self.old:
            target = self.named.get(place) or implied.get(place)
            self.new[place] = target or self.with_parent(place)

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

    def _implied_places(self, counter: Place) -> dict[Place, Place | None]:
        """For each object, the new place that all keys below it imply; None if they differ."""
        implied: dict[Place, Place | None] = {}
        for old, target in self.named.items():
            if old is target is counter:
                continue
            new: Place | None = target
            for place, above in old.upward():
                # Renaming a/w to b/w moves the object `a` to `b`. Renaming a/w to b/v does not,
                # as the part of the path below the object has changed too.
                new = new.above if new and new.name == place.name else None
                if implied.setdefault(above, new) is not new:
                    implied[above] = None
        return implied

    def _at(self, path: Path) -> Place:
        place = self.root
        for name in path:
            place = self._below(place, name)
        return place

    def _below(self, place: Place, name: str) -> Place:
        if (place, name) not in self._places:
            check_objects(len(self._places) // 3)  # each object has up to three places
            self._places[place, name] = Place(place, name)
        return self._places[place, name]


Nodes = Mapping[Place, ObjectNode]  # the old nodes, by their old paths
Copies = Mapping[ObjectNode, ObjectNode]  # an old node, and its copy in the new tree


def relocate(graph: ObjectGraph, moves: Mapping[Path, Path]) -> None:
    """`moves` has the old and the new path of each object that a key names, moved or not."""
    plan = Plan(moves)
    nodes = {plan.root: graph.root}
    for place in plan.old:
        if place.above:
            nodes[place] = nodes[place.above].children[place.name]
    taken = _taken_by_variables(plan, nodes)
    _remove_spelled_edges(plan, nodes)

    tree, copies = _NewTree(plan.root), dict[ObjectNode, ObjectNode]()
    for old, node in nodes.items():
        # After `a/w` is renamed to `a`, the variable takes the place `a`. The object that was there
        # is now empty, and gets no copy.
        is_displaced = old not in plan.named and plan.new[old] in taken
        if node not in copies and not is_displaced:
            copies[node] = _copy_into(node, tree.node_at(plan.new[old]), plan.new[old])

    in_use = _leading_to_values([*graph.nodes, *tree.nodes], {*copies, *copies.values()})
    originals = collections.Counter(copies.values())
    for old, node in nodes.items():
        if node in copies:
            _copy_extra_edges(node, plan.new[old], copies, in_use)
        if node.slots and old not in plan.named and old.above:
            optimizer = copies.get(node, node)
            _link_optimizer(tree, optimizer, plan.with_parent(old), originals[optimizer] == 1)
    if len({old[:1] for old in moves if old != _SAVE_COUNTER}) == 1:
        # With one top-level object, `a/w` -> `net/a/w` may mean that `a` moved or that the whole
        # model did. Keep the root's extra edges at the top too, so that either one restores.
        tree.root.children = graph.root.children | tree.root.children
    graph.replace(copies, tree)


class _NewTree(ObjectGraph):
    def __init__(self, root: Place) -> None:
        super().__init__()
        self._at = {root: self.root}

    def node_at(self, place: Place) -> ObjectNode:
        """The node at a place, made if need be. Unlike `make`, it doesn't walk from the root."""
        steps = []
        for step, above in place.upward():
            if step in self._at:
                break
            steps.append((step, above))
        for step, above in reversed(steps):
            self._at[step] = self.make((step.name,), self._at[above])
        return self._at[place]


def _taken_by_variables(plan: Plan, nodes: Nodes) -> set[Place]:
    """The new places of the variables, and all places inside them."""
    variables = {new for old, new in plan.named.items() if nodes[old].is_variable}
    inside = plan.inside(variables)
    were_inside = plan.inside(place for place, node in nodes.items() if node.is_variable)
    for old, new in plan.named.items():
        if new in inside and old not in were_inside:
            refuse(f"'{new}' would lie inside a variable. Pick another name.")
    return variables | inside


def _remove_spelled_edges(plan: Plan, nodes: Nodes) -> None:
    """Remove from the old nodes the edges that the keys spell out, leaving the extra edges."""
    moved_out = set()
    for place, node in nodes.items():
        if place.above:
            nodes[place.above].children.pop(place.name, None)
            if plan.new[place] is not plan.with_parent(place):
                moved_out.add((nodes[place.above], node))
    # Keras also has an edge to each layer by position, such as `layer-2`. Drop it if the layer
    # moves out of its model, where that position may now be another layer's.
    for parent in {parent for parent, _ in moved_out}:
        for name, child in list(parent.children.items()):
            if (parent, child) in moved_out and _KERAS_POSITION.fullmatch(name):
                del parent.children[name]


def _copy_into(node: ObjectNode, copy: ObjectNode, place: Place) -> ObjectNode:
    """Add a node's values and slots to its copy.

    Several objects may share one copy, if at most one has values and at most one has slots.
    """
    if (node.attributes and copy.attributes) or (node.slots and copy.slots):
        refuse(f"two objects would both be '{place}'. Keep them apart.")
    copy.attributes += node.attributes
    copy.slots += node.slots
    if node.proto.HasField("registered_saver"):
        copy.proto.registered_saver.CopyFrom(node.proto.registered_saver)
    return copy


def _leading_to_values(
    nodes: Iterable[ObjectNode], moved: Container[ObjectNode]
) -> set[ObjectNode]:
    """The nodes from which a stored value, a slot or a moved object can be reached."""
    parents, queue = collections.defaultdict(list), []
    for node in nodes:
        for child in node.children.values():
            parents[child].append(node)
        if node in moved or node.attributes or node.slots:
            queue.append(node)
    found = set(queue)
    for node in queue:
        queue += (new := set(parents[node]) - found)
        found |= new
    return found


def _copy_extra_edges(
    start: ObjectNode, place: Place, copies: Copies, in_use: set[ObjectNode]
) -> None:
    """Give a node's extra edges to its copy, which may already have edges of the same names.

    Of two such edges, one that leads to no value is dropped. If both targets only hold other
    objects, they are merged. Anything else would lose a variable, and is refused.
    """
    pending, seen = [(start, copies[start], place)], set()
    while pending:
        node, copy, place = pending.pop()
        for name, child in node.children.items():
            there = copy.children.setdefault(name, child)
            is_same = copies.get(there, there) is copies.get(child, child)
            if is_same or child not in in_use or (child, there) in seen:
                continue
            if there not in in_use:
                copy.children[name] = child
            elif (
                child in copies
                or there in copies
                or child.attributes
                or child.slots
                or there.attributes
            ):
                refuse(
                    f"'{Place(place, name)}' is taken by a second path to a tied variable or a "
                    "shared object. Pick another name."
                )
            else:
                seen.add((child, there))
                check_objects(len(seen))
                pending.append((child, there, Place(place, name)))


def _link_optimizer(tree: _NewTree, optimizer: ObjectNode, place: Place, is_unmerged: bool) -> None:
    """Keep an optimizer at the place that its slots' keys still name.

    After `opt/iter` is renamed to `new/iter`, the slots are still `w/.OPTIMIZER_SLOT/opt/m`. The
    user may mean either name, so both get an edge to the one optimizer.
    """
    assert place.above
    parent = tree.node_at(place.above)
    if parent.children.get(place.name) is optimizer:
        return
    if place.name in parent.children or not is_unmerged:
        refuse(f"the optimizer '{place}' would lose its slots. Rename it in their names too.")
    parent.children[place.name] = optimizer
