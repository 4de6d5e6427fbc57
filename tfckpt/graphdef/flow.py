"""Where each node lies in TF1's conds and loops, made of Switch, Merge, Enter and Exit."""

from __future__ import annotations

import collections
from collections.abc import Iterable, Mapping
from typing import NamedTuple

from tfckpt.errors import InvalidError
from tfckpt.graphdef.nodes import (
    ENTERS,
    EXITS,
    MERGES,
    SWITCHES,
    Node,
    Nodes,
    Origins,
    Ref,
    in_order,
)

Guard = tuple[Ref, int]  # a predicate, and the value that it has
Guards = frozenset[Guard]

MAX_DEPTH = 200  # of conds inside conds


class Place(NamedTuple):
    guards: Guards = frozenset()  # all of these hold whenever the node runs
    depth: int = 0  # of loops
    loop: bytes = b""  # the outermost one


class Flow:
    def __init__(self, nodes: Nodes) -> None:
        self._nodes = nodes
        self._predicate = Origins(nodes, {"Identity", "Squeeze", *SWITCHES, *ENTERS})
        self.places: dict[str, Place] = {}
        for name, node in in_order(nodes).items():
            self.places[name] = self._place(node)

    def guard(self, predicate: Ref, value: int) -> Guard:
        return self._predicate(predicate), value

    def of(self, ref: Ref) -> Place:
        node, place = self._nodes[ref.node], self.places[ref.node]
        if node.op not in SWITCHES or self._nodes[node.input(1).node].op == "LoopCond":
            return place
        return place._replace(guards=place.guards | {self.guard(node.input(1), ref.port)})

    def exclude_each_other(self, first: Guards, second: Guards) -> bool:
        """Whether no run takes both branches. Inside a loop, a predicate can take both values."""
        return any(
            (predicate, 1 - value) in second and not self.places[predicate.node].depth
            for predicate, value in first
        )

    def _place(self, node: Node) -> Place:
        sources = [self.of(ref) for ref in node.inputs if ref.node in self.places]
        if node.op not in MERGES:
            sources += [self.places[name] for name in node.controls]
        place = max(sources, key=lambda source: source.depth, default=Place())
        if any(source.guards != place.guards for source in sources):
            join = frozenset.intersection if node.op in MERGES else frozenset.union
            place = place._replace(guards=join(*(source.guards for source in sources)))
        if len(place.guards) > MAX_DEPTH:
            raise InvalidError(f"{node} is inside more than {MAX_DEPTH} conds, which is the limit.")
        if node.op in ENTERS:
            return Place(place.guards, place.depth + 1, place.loop or node.attr("frame_name").s)
        if node.op in EXITS and place.depth:
            return Place(place.guards, place.depth - 1, place.loop if place.depth > 1 else b"")
        return place


def spread(
    bits: Mapping[str, int], users: Mapping[str, list[str]], order: Iterable[str]
) -> dict[str, int]:
    """For each node, the union of the bits of all nodes upstream of it, loops included."""
    earlier = dict.fromkeys(order, 0)
    todo, waiting = collections.deque(earlier), set(earlier)
    while todo:
        waiting.remove(name := todo.popleft())
        passed = earlier[name] | bits[name] if name in bits else earlier[name]
        for user in users[name] if passed else ():
            if passed & ~earlier[user]:
                # A chain of nodes shares one number, which may be long.
                earlier[user] = passed | earlier[user] if earlier[user] else passed
                if user not in waiting:
                    waiting.add(user)
                    todo.append(user)
    return earlier
