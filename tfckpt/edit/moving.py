"""Move objects within the graph.

The paths that the keys spell form a tree, which is built anew from the new keys, so each key is
found where its name says. The other edges, such as the second path to a tied variable, stay with
the object that holds them.
"""

from __future__ import annotations

import re
from collections.abc import Mapping

from tfckpt.edit.graph import Graph, Node, refuse
from tfckpt.edit.keys import Path

_KERAS_POSITION = re.compile(r"layer-\d+")
_COUNTER = ("save_counter",)  # belongs to tf.train.Checkpoint, not to the model


def relocate(graph: Graph, moves: Mapping[Path, Path]) -> None:
    """`moves` has the old and the new path of each object that a key names, moved or not."""
    nodes = {path: node for path in _prefixes(moves) if (node := graph.find(path))}
    homes = _homes(moves)
    variables = {new for old, new in moves.items() if nodes[old].is_variable}
    for old, new in moves.items():
        if any(new[:depth] in variables for depth in range(len(new))) and not any(
            nodes[old[:depth]].is_variable for depth in range(len(old))
        ):
            refuse(f"'{_spell(new)}' would lie inside a variable. Pick another name.")
    _cut(nodes, homes)

    tree = Graph()
    twins: dict[Node, Node] = {}
    for old, node in nodes.items():
        home = homes[old]
        in_the_way = old not in moves and home in variables  # what was in it has left
        if node not in twins and not in_the_way:
            twins[node] = _settle(node, tree.make(home), home)
    for old, node in nodes.items():
        if node in twins:
            _carry_edges(node, twins[node], homes[old], twins, set())
    if len({old[:1] for old in moves if old != _COUNTER}) == 1:
        # One object moved into a new scope, or the whole model did: allow for either.
        tree.root.children = graph.root.children | tree.root.children
    for old, node in nodes.items():
        if (
            node.slots
            and node in twins
            and old
            and old not in moves
            and homes[old] != (*homes[old[:-1]], old[-1])
        ):
            _keep_optimizer_in_reach(tree, twins, node, (*homes[old[:-1]], old[-1]))
    graph.replace(twins, tree)


def _prefixes(paths: Mapping[Path, Path]) -> list[Path]:
    """Parents come before their children."""
    return list(dict.fromkeys(path[:depth] for path in paths for depth in range(len(path) + 1)))


def _homes(moves: Mapping[Path, Path]) -> dict[Path, Path]:
    """Where each object goes: with its contents if they move as one, else with its parent."""
    votes: dict[Path, set[Path | None]] = {(): set()}
    for old, new in moves.items():
        for depth in range(old == new == _COUNTER, len(old)):
            kept = len(new) - (len(old) - depth)
            agrees = kept >= 0 and new[kept:] == old[depth:]
            votes.setdefault(old[:depth], set()).add(new[:kept] if agrees else None)
    homes: dict[Path, Path] = {}
    for path in _prefixes(moves):
        wanted = {moves[path]} if path in moves else votes[path]
        home = next(iter(wanted)) if len(wanted) == 1 else None
        if home is None:
            home = (*homes[path[:-1]], path[-1]) if path else ()
        homes[path] = home
    return homes


def _cut(nodes: Mapping[Path, Node], homes: Mapping[Path, Path]) -> None:
    """Remove the edges that the keys spell, which leaves the others."""
    for path, node in nodes.items():
        if path:
            edges = nodes[path[:-1]].children
            edges.pop(path[-1], None)
            if homes[path] != (*homes[path[:-1]], path[-1]):
                # Keras lists a layer again by position, which would now mean another layer.
                for name in [k for k, v in edges.items() if v is node]:
                    if _KERAS_POSITION.fullmatch(name):
                        del edges[name]


def _settle(node: Node, twin: Node, home: Path) -> Node:
    if (node.attributes and twin.attributes) or (node.slots and twin.slots):
        refuse(f"two objects would both be '{_spell(home)}'. Keep them apart.")
    twin.attributes += node.attributes
    twin.slots += node.slots
    if node.proto.HasField("registered_saver"):
        twin.proto.registered_saver.CopyFrom(node.proto.registered_saver)
    return twin


def _carry_edges(
    node: Node, twin: Node, home: Path, twins: Mapping[Node, Node], seen: set[Node]
) -> None:
    for name, child in node.children.items():
        there = twin.children.setdefault(name, child)
        if twins.get(there, there) is twins.get(child, child) or child in seen:
            continue
        if not _leads_to_values(child, twins):
            continue
        if not (there in twins.values() or _leads_to_values(there, twins)):
            twin.children[name] = child
        elif (
            child in twins or child.attributes or child.slots or there.attributes or there in twins
        ):
            refuse(
                f"'{_spell((*home, name))}' is taken by a second path to a tied variable or a "
                "shared object. Pick another name."
            )
        else:
            _carry_edges(child, there, (*home, name), twins, seen | {child})


def _leads_to_values(start: Node, twins: Mapping[Node, Node]) -> bool:
    return any(node in twins or node.attributes or node.slots for node in start.reach())


def _keep_optimizer_in_reach(
    tree: Graph, twins: Mapping[Node, Node], node: Node, path: Path
) -> None:
    """Its own variables moved, but its slots' names did not: it may be meant at either place."""
    if sum(twin is twins[node] for twin in twins.values()) > 1:
        refuse(
            f"the optimizer '{_spell(path)}' would lose its slots. Rename it in their names too."
        )
    tree.make(path[:-1]).children.setdefault(path[-1], twins[node])


def _spell(path: Path) -> str:
    return "/".join(path)
