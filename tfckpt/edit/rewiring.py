"""Make the object graph follow its keys, or refuse: no variable may silently go unrestored."""

from __future__ import annotations

import re
from collections.abc import Iterable, Mapping
from typing import NamedTuple, NoReturn

from tfckpt import text
from tfckpt.edit import keys
from tfckpt.edit.graph import Graph, Node, Owner, Slot
from tfckpt.edit.keys import Key, Path
from tfckpt.errors import InvalidError
from tfckpt.messages import TrackableObject

_KERAS_ALIAS = re.compile(r"layer-\d+")


class _Move(NamedTuple):
    old: Path
    new: Path
    node: Node


def _refuse(why: str, name: str | None = None) -> NoReturn:
    raise InvalidError(f"the object graph can't express this: {why}", tensor=name)


def follow(graph: Graph, fates: Mapping[str, str | None]) -> None:
    """Apply each tensor's fate: its new name, or None if it is dropped."""
    owners = graph.owners(fates)
    owned = {name for owner in owners for name in owner.names}
    if any(node.proto.registered_saver.name for node in graph.nodes):
        for name, fate in fates.items():
            if name not in owned and fate != name:
                _refuse("an object with a saver of its own may need it. Leave it as it is.", name)

    dropped, moves, slots = [], [], {}
    for owner in owners:
        old_key, new_key = owner.attribute.checkpoint_key, _new_key(owner, fates)
        if new_key is None:
            dropped.append(owner)
            continue
        old, new = keys.parse(old_key), keys.parse(new_key)
        if new_key != old_key and not (old and new and _same_kind(old, new)):
            _refuse(
                f"'{new_key}' must keep the old name's suffix, and a slot must stay a slot. "
                "To get a name-based checkpoint, give every tensor a plain name.",
                old_key,
            )
        owner.attribute.checkpoint_key = new_key
        if old and new and old.optimizer is None:
            moves.append(_Move(old.path, new.path, owner.node))
        elif old and new:
            slots[owner.node] = old, new

    _drop(graph, dropped)
    for optimizer in graph.nodes:
        paths = {
            (slots[s.node][0].optimizer, slots[s.node][1].optimizer)
            for s in optimizer.slots
            if s.node in slots
        }
        moves += [_Move(old or (), new or (), optimizer) for old, new in paths if old != new]
    _move(graph, moves)
    for optimizer in graph.nodes:
        optimizer.slots = [_renamed_slot(graph, slot, slots) for slot in optimizer.slots]
    add(
        graph, [fate for name, fate in fates.items() if name not in owned and fate and fate != name]
    )


def _same_kind(old: Key, new: Key) -> bool:
    return old.attribute == new.attribute and (old.optimizer is None) == (new.optimizer is None)


def _new_key(owner: Owner, fates: Mapping[str, str | None]) -> str | None:
    """The attribute's key after the edit. All of its tensors have to agree."""
    found = set()
    for name in owner.names:
        fate, ending = fates[name], name[len(owner.attribute.checkpoint_key) :]
        if fate is not None and not fate.endswith(ending):
            _refuse(f"its new name must end in '{ending}' too.", name)
        found.add(fate and fate.removesuffix(ending))
    if len(found) > 1:
        _refuse(f"{text.quoted(owner.names)} are one object. Keep, drop or rename them together.")
    return found.pop()


def _drop(graph: Graph, dropped: list[Owner]) -> None:
    """With its edge left in place, a variable would pass for restored."""
    for node, attribute, _ in dropped:
        node.attributes = [other for other in node.attributes if other is not attribute]
    gone = {n for n, _, _ in dropped if not (n.attributes or n.children or n.slots)}
    for node in graph.nodes:
        node.children = {name: child for name, child in node.children.items() if child not in gone}
        for slot in node.slots:
            if slot.variable in gone:  # nothing can reach the slot any more
                slot.node.attributes = []
        node.slots = [s for s in node.slots if s.variable not in gone and s.node not in gone]


def _move(graph: Graph, moves: list[_Move]) -> None:
    """Move the largest objects that move whole, so that their aliases and slots come along."""
    destinations: dict[Path, Path | None] = {}
    for old, new, _ in moves:
        for depth in range(1, len(old) + 1):
            kept = len(new) - (len(old) - depth)
            target = new[:kept] if kept > 0 and new[kept:] == old[depth:] else None
            if destinations.setdefault(old[:depth], target) != target:
                destinations[old[:depth]] = None

    edges: dict[Path, tuple[Node, Node, Path]] = {}
    for old, new, node in moves:
        if old != new and old and graph.find(old) is node:
            top = next((old[:i] for i in range(1, len(old)) if destinations[old[:i]]), old)
            parent = graph.make(top[:-1])
            edges[top] = parent, parent.children[top[-1]], destinations[top] or new
    for top, (parent, node, _) in edges.items():
        # Keras lists a layer a second time by position, which would now point at the wrong one.
        stale = [k for k, v in parent.children.items() if v is node and _KERAS_ALIAS.fullmatch(k)]
        for name in top[-1], *stale:
            parent.children.pop(name, None)
    for _, node, target in sorted(edges.values(), key=lambda edge: len(edge[2])):
        _attach(graph, target, node, set())

    # What an ancestor's move carried off, and what had no edge to begin with.
    for old, new, node in moves:
        displaced = old != new or any(old[:depth] in edges for depth in range(1, len(old)))
        if displaced and (node.attributes or node.slots):
            _attach(graph, new, node, set())


def _attach(graph: Graph, path: Path, node: Node, seen: set[Node]) -> None:
    """Put a node at a path. If a container is there already, pour the one into the other."""
    there = graph.find(path)
    if there is node or node in seen:
        return
    if there is None:
        parent = graph.make(path[:-1])
        if any(attribute.name == keys.VALUE for attribute in parent.attributes):
            _refuse(f"'{'/'.join(path[:-1])}' is a variable, and can't hold others.")
        parent.children[path[-1]] = node
        return
    if node.attributes or any(attribute.name == keys.VALUE for attribute in there.attributes):
        if not path or there.attributes or there.children or there.slots:
            _refuse(f"'{'/'.join(path)}' is taken, perhaps by a tied variable. Pick another name.")
        graph.make(path[:-1]).children[path[-1]] = node
        return
    there.slots, node.slots = there.slots + node.slots, []
    for name, child in list(node.children.items()):
        _attach(graph, (*path, name), child, seen | {node})


def _renamed_slot(graph: Graph, slot: Slot, renames: Mapping[Node, tuple[Key, Key]]) -> Slot:
    if slot.node not in renames:
        return slot
    old, new = renames[slot.node]
    if new.path != old.path and graph.find(new.path) is not slot.variable:
        name = slot.node.attributes[0].checkpoint_key
        _refuse("a slot must be renamed together with its variable.", name)
    return slot._replace(name=new.slot) if new.slot != old.slot else slot


def add(graph: Graph, names: Iterable[str]) -> None:
    """Give each object-style name its node. Plain names need none."""
    parsed = {name: key for name in names if (key := keys.parse(name))}
    for name, key in sorted(parsed.items(), key=lambda item: item[1].optimizer is not None):
        attribute, stored = key.attribute, name
        if attribute in ("table-keys", "table-values"):
            attribute, stored = "table", name.rpartition("-")[0]
            if not {f"{stored}-keys", f"{stored}-values"} <= parsed.keys():
                _refuse("a hash table needs both its keys and its values.", name)
        node = graph.make(key.path) if key.optimizer is None else _slot_node(graph, name, key)
        same = [other for other in node.attributes if other.name == attribute]
        if (same and same[0].checkpoint_key != stored) or (
            attribute == keys.VALUE and node.children
        ):
            _refuse("its place is taken, perhaps by a tied variable. Use that one's name.", name)
        if not same:
            node.attributes.append(TrackableObject.Attribute(name=attribute, checkpoint_key=stored))


def _slot_node(graph: Graph, name: str, key: Key) -> Node:
    variable = graph.find(key.path)
    if variable is None or not variable.attributes:
        _refuse("it is the slot of a variable that is not there. Add that too.", name)
    return _slot_of(graph, graph.make(key.optimizer or ()), variable, key.slot)


def _slot_of(graph: Graph, optimizer: Node, variable: Node, name: str) -> Node:
    for slot in optimizer.slots:
        if slot.variable is variable and slot.name == name:
            return slot.node
    optimizer.slots.append(Slot(variable, name, graph.new_node()))
    return optimizer.slots[-1].node


def graft(graph: Graph, other: Graph) -> None:
    """Merge another checkpoint's graph into this one, with its tied variables and slots."""
    twins, queue = {other.root: graph.root}, [other.root]
    for theirs in queue:
        for name, child in theirs.children.items():
            ours = twins[theirs].children.get(name) or twins.get(child) or graph.new_node()
            twins[theirs].children[name] = ours
            if child not in twins:
                twins[child] = ours
                queue.append(child)
            elif twins[child] is not ours and child.attributes:
                _refuse(f"'{name}' is tied to another variable in only one of the checkpoints.")
    for theirs in queue:
        for slot in theirs.slots:
            if slot.variable in twins:
                twins[slot.node] = _slot_of(graph, twins[theirs], twins[slot.variable], slot.name)
    for theirs, ours in twins.items():
        ours.proto.ClearField("has_checkpoint_values")
        if theirs.proto.HasField("registered_saver"):
            ours.proto.registered_saver.CopyFrom(theirs.proto.registered_saver)
        known = {attribute.name: attribute.checkpoint_key for attribute in ours.attributes}
        for attribute in theirs.attributes:
            if attribute.name not in known:
                ours.attributes.append(attribute)
            elif known[attribute.name] != attribute.checkpoint_key:
                _refuse(
                    f"the other checkpoint calls this variable '{known[attribute.name]}'. "
                    "Rename one to match.",
                    attribute.checkpoint_key,
                )
