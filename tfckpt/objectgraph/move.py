"""Move objects within the graph.

The paths that the keys spell form a tree, which is built anew from the new keys, so each key is
found where its name says. The other edges, such as the second path to a tied variable, stay with
the object that holds them.
"""

import re
from collections.abc import Mapping

from tfckpt.objectgraph.graph import Graph, Node, refuse
from tfckpt.objectgraph.keys import Path

_KERAS_POSITION = re.compile(r"layer-\d+")
_COUNTER = ("save_counter",)  # belongs to tf.train.Checkpoint, not to the model


def relocate(graph: Graph, moves: Mapping[Path, Path]) -> None:
    """`moves` has the old and the new path of each object that a key names, moved or not."""
    nodes = {path: node for path in _prefixes(moves) if (node := graph.find(path))}
    new_paths = _new_paths(moves)
    variables = {new for old, new in moves.items() if nodes[old].is_variable}
    for old, new in moves.items():
        was_inside = any(nodes[path].is_variable for path in _above(old))
        if not (was_inside or variables.isdisjoint(_above(new))):
            refuse(f"'{_join(new)}' would lie inside a variable. Pick another name.")
    _cut(nodes, new_paths)

    tree, twins = Graph(), dict[Node, Node]()
    for old, node in nodes.items():
        # An object that its contents have left gives way to a variable.
        gives_way = old not in moves and not variables.isdisjoint(
            [new_paths[old], *_above(new_paths[old])]
        )
        if node not in twins and not gives_way:
            twins[node] = _merge_into(node, tree.make(new_paths[old]), new_paths[old])
    for old, node in nodes.items():
        if node in twins:
            _carry_edges(node, twins[node], new_paths[old], twins, set())
        if node.slots and old not in moves:
            _keep_optimizer_in_reach(tree, twins, node, _with_parent(old, new_paths))
    if len({old[:1] for old in moves if old != _COUNTER}) == 1:
        # One object moved into a new scope, or the whole model did: allow for either.
        tree.root.children = graph.root.children | tree.root.children
    graph.replace(twins, tree)


def _above(path: Path) -> list[Path]:
    return [path[:depth] for depth in range(len(path))]


def _prefixes(paths: Mapping[Path, Path]) -> list[Path]:
    """Parents come before their children."""
    return list(dict.fromkeys(each for path in paths for each in (*_above(path), path)))


def _new_paths(moves: Mapping[Path, Path]) -> dict[Path, Path]:
    """Where each object goes: with its contents if they move as one, else with its parent."""
    votes: dict[Path, set[Path | None]] = {(): set()}
    for old, new in moves.items():
        for depth in range(old == new == _COUNTER, len(old)):
            kept = len(new) - (len(old) - depth)
            agrees = kept >= 0 and new[kept:] == old[depth:]
            votes.setdefault(old[:depth], set()).add(new[:kept] if agrees else None)
    new_paths: dict[Path, Path] = {}
    for path in _prefixes(moves):
        wanted = {moves[path]} if path in moves else votes[path]
        new_path = next(iter(wanted)) if len(wanted) == 1 else None
        new_paths[path] = _with_parent(path, new_paths) if new_path is None else new_path
    return new_paths


def _cut(nodes: Mapping[Path, Node], new_paths: Mapping[Path, Path]) -> None:
    """Remove the edges that the keys spell, which leaves the others."""
    for path in filter(None, nodes):
        nodes[path[:-1]].children.pop(path[-1], None)
    # Keras lists a layer again by position, which after a move would mean another layer.
    moved = {
        (nodes[path[:-1]], nodes[path])
        for path in nodes
        if path and new_paths[path] != _with_parent(path, new_paths)
    }
    for node in nodes.values():
        for name, child in list(node.children.items()):
            if (node, child) in moved and _KERAS_POSITION.fullmatch(name):
                del node.children[name]


def _with_parent(path: Path, new_paths: Mapping[Path, Path]) -> Path:
    """Where an object would be if it only went along with its parent."""
    return (*new_paths[path[:-1]], path[-1]) if path else ()


def _merge_into(node: Node, twin: Node, new_path: Path) -> Node:
    if (node.attributes and twin.attributes) or (node.slots and twin.slots):
        refuse(f"two objects would both be '{_join(new_path)}'. Keep them apart.")
    twin.attributes += node.attributes
    twin.slots += node.slots
    if node.proto.HasField("registered_saver"):
        twin.proto.registered_saver.CopyFrom(node.proto.registered_saver)
    return twin


def _carry_edges(
    node: Node, twin: Node, new_path: Path, twins: Mapping[Node, Node], seen: set[Node]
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
                f"'{_join((*new_path, name))}' is taken by a second path to a tied variable or a "
                "shared object. Pick another name."
            )
        else:
            _carry_edges(child, there, (*new_path, name), twins, seen | {child})


def _leads_to_values(start: Node, twins: Mapping[Node, Node]) -> bool:
    return any(node in twins or node.attributes or node.slots for node in start.reach())


def _keep_optimizer_in_reach(
    tree: Graph, twins: Mapping[Node, Node], node: Node, path: Path
) -> None:
    """If its own variables moved but its slots' names did not, it may be meant at either place."""
    twin = twins.get(node, node)
    if tree.find(path) is twin or not path:
        return
    if tree.find(path) or list(twins.values()).count(twin) != 1:
        refuse(f"the optimizer '{_join(path)}' would lose its slots. Rename it in their names too.")
    tree.make(path[:-1]).children[path[-1]] = twin


def _join(path: Path) -> str:
    return "/".join(path)
