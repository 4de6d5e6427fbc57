"""Change the object graph to match renamed and dropped tensors, or refuse the edit.

There are three steps. Dropped tensors lose their nodes. Each remaining attribute gets its new key.
Then the objects move (move.py), so that the path in each new key leads to its variable.
"""

from collections.abc import Mapping

from tfckpt.objectgraph import keys
from tfckpt.objectgraph.add import add_keys
from tfckpt.objectgraph.graph import ObjectGraph, ObjectNode, Owner, Slot, refuse
from tfckpt.objectgraph.keys import Key, Path
from tfckpt.objectgraph.move import relocate
from tfckpt.util import text
from tfckpt.util.locks import cached_property

Renames = Mapping[ObjectNode, tuple[Key, Key]]  # the old key and the new, of each node that is kept


def apply_name_map(graph: ObjectGraph, name_map: Mapping[str, str | None]) -> None:
    """`name_map` has each tensor's new name, or None if it is dropped."""
    owners = graph.owners(name_map)
    owned = {name for owner in owners for name in owner.names}
    unmatched = {
        name: new_name
        for name, new_name in name_map.items()
        if name not in owned and new_name != name
    }
    if unmatched and any(node.proto.registered_saver.name for node in graph.nodes):
        refuse("an object with a saver of its own may need it. Leave it as it is.", min(unmatched))

    new_keys = [(owner, _new_key(owner, name_map)) for owner in owners]
    _drop(graph, [owner for owner, key in new_keys if key is None])
    renames = _rename_keys([(owner, key) for owner, key in new_keys if key is not None])
    if any(old != new for old, new in renames.values()):
        relocate(graph, _moves(graph, renames))
        for optimizer in graph.nodes:
            optimizer.slots = [_renamed_slot(graph, slot, renames) for slot in optimizer.slots]
    add_keys(graph, filter(None, unmatched.values()))


def _new_key(owner: Owner, name_map: Mapping[str, str | None]) -> str | None:
    """The attribute's key after the edit, or None if it is dropped.

    An attribute with several tensors, such as a hash table, must be renamed or dropped as a whole.
    """
    found = set()
    for name in owner.names:
        new_name, ending = name_map[name], name[len(owner.attribute.checkpoint_key) :]
        if new_name is not None and not new_name.endswith(ending):
            refuse(f"its new name must end in '{ending}' too.", name)
        found.add(new_name and new_name.removesuffix(ending))
    if len(found) > 1:
        refuse(f"{text.quoted(owner.names)} are one object. Keep, drop or rename them together.")
    return found.pop()


def _drop(graph: ObjectGraph, dropped: list[Owner]) -> None:
    """Remove the values and the edges to them.

    If an edge stayed, TensorFlow would report its variable as restored.
    """
    attributes = {id(owner.attribute) for owner in dropped}
    for node in {owner.node for owner in dropped}:
        node.attributes = [each for each in node.attributes if id(each) not in attributes]
    gone = {n for n, _, _ in dropped if not (n.attributes or n.children or n.slots)}
    for node in graph.nodes:
        node.children = {name: child for name, child in node.children.items() if child not in gone}
        for slot in node.slots:
            if slot.variable in gone:  # nothing can reach the slot any more
                slot.node.attributes = []
        node.slots = [s for s in node.slots if s.variable not in gone and s.node not in gone]


def _rename_keys(new_keys: list[tuple[Owner, str]]) -> Renames:
    """Store the new keys. Only the paths in a key, and a slot's name, may change."""
    renames: dict[ObjectNode, tuple[Key, Key]] = {}
    for (node, attribute, _), new_key in new_keys:
        old_key, attribute.checkpoint_key = attribute.checkpoint_key, new_key
        old, new = keys.parse(old_key), keys.parse(new_key)
        if old and new and _same_kind(old, new):
            if renames.setdefault(node, (old, new))[1].path != new.path:
                refuse("it is one of several values of one object. Rename them together.", old_key)
        elif new_key != old_key:
            refuse(
                f"'{new_key}' must keep the old name's suffix, and a slot must stay a slot. "
                "To get a name-based checkpoint, give every tensor a plain name.",
                old_key,
            )
    return renames


def _same_kind(old: Key, new: Key) -> bool:
    return old.attribute == new.attribute and (old.optimizer is None) == (new.optimizer is None)


class _Paths:
    """Finds the paths of nodes in a graph that has not been changed yet."""

    def __init__(self, graph: ObjectGraph) -> None:
        self._graph = graph

    def of(self, node: ObjectNode, spelled: Path) -> Path | None:
        """The path that a key spells if that leads to the node, or else the shortest that does."""
        if self._graph.find(spelled) is node:
            return spelled
        names = []
        while node is not self._graph.root:
            if node not in self._edges:
                return None
            node, name = self._edges[node]
            names.append(name)
        return tuple(reversed(names))

    @cached_property
    def _edges(self) -> dict[ObjectNode, tuple[ObjectNode, str]]:
        """The last edge of each node's shortest path."""
        edges: dict[ObjectNode, tuple[ObjectNode, str]] = {}
        for parent in self._graph.root.reach():
            for name, child in parent.children.items():
                edges.setdefault(child, (parent, name))
        return edges


def _moves(graph: ObjectGraph, renames: Renames) -> dict[Path, Path]:
    """The old and the new path of each object that a key names. They are equal if it stays."""
    moves, paths = {}, _Paths(graph)
    for node, (old, new) in renames.items():
        if old.optimizer is None and (path := paths.of(node, old.path)) is not None:
            moves[path] = path if old == new else new.path
    for node in graph.nodes:
        if node.slots:
            moves |= _optimizer_move(paths, node, renames, moves)
        elif node.proto.registered_saver.name:  # such an object's tensors are never renamed
            path = paths.of(node, keys.split(node.proto.registered_saver.object_name))
            moves |= {} if path is None else {path: path}
    return moves


def _optimizer_move(
    paths: _Paths, optimizer: ObjectNode, renames: Renames, moves: Mapping[Path, Path]
) -> dict[Path, Path]:
    """An optimizer's move, as the keys of its slots give it.

    Renaming `w/.OPTIMIZER_SLOT/opt/m` to `w/.OPTIMIZER_SLOT/new/m` moves `opt` to `new`. If that
    part of the keys is unchanged, it follows its own variables (`opt/iter`) or else its parent.
    """
    slots = [renames[slot.node] for slot in optimizer.slots if slot.node in renames]
    path = paths.of(optimizer, slots[0][0].optimizer or ()) if slots else None
    if path is None:
        return {}
    own = [new for old, new in moves.items() if old[: len(path)] == path]
    if all(old.optimizer == new.optimizer for old, new in slots):
        # A top-level optimizer with no variable of its own stays where it is, even if all other
        # objects move under a new scope.
        return {path: path} if len(path) == 1 and not own else {}
    target, *others = {new.optimizer or () for _, new in slots}
    if others or any(new[: len(target)] != target for new in own):
        refuse(
            f"the optimizer '{'/'.join(path)}' would be split. Give it the same new name in all "
            "of its slots and its own variables."
        )
    return {path: target}


def _renamed_slot(graph: ObjectGraph, slot: Slot, renames: Renames) -> Slot:
    """The slot under its new name. Its key must still spell the path of its variable."""
    if slot.node not in renames:
        return slot
    old, new = renames[slot.node]
    if new.path != old.path and graph.find(new.path) is not slot.variable:
        name = slot.node.attributes[0].checkpoint_key
        refuse("a slot must be renamed together with its variable.", name)
    return slot._replace(name=new.slot) if new.slot != old.slot else slot
