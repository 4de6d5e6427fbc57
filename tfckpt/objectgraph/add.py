"""Add to the object graph: nodes for new keys, or all of another graph."""

from collections.abc import Iterable

from tfckpt.messages import TrackableObject
from tfckpt.objectgraph import keys
from tfckpt.objectgraph.graph import ObjectGraph, ObjectNode, Slot, refuse
from tfckpt.objectgraph.keys import Key


def add_keys(graph: ObjectGraph, names: Iterable[str]) -> None:
    """Give each name that has `/.ATTRIBUTES/` its node. Plain names need none."""
    slots = _Slots(graph)
    parsed = {name: key for name in names if (key := keys.parse(name))}
    # Slots come last, as each refers to its variable.
    for name, key in sorted(parsed.items(), key=lambda item: item[1].optimizer is not None):
        attribute, stored = key.attribute, name
        if attribute in ("table-keys", "table-values"):
            attribute, stored = "table", name.rpartition("-")[0]
            if not {f"{stored}-keys", f"{stored}-values"} <= parsed.keys():
                refuse("a hash table needs both its keys and its values.", name)
        node = graph.make(key.path) if key.optimizer is None else slots.named(name, key)
        same = [other for other in node.attributes if other.name == attribute]
        if key.optimizer is None:
            _require_room(graph, name, key, node)
        if same and same[0].checkpoint_key != stored:
            refuse("its place is taken, perhaps by a tied variable. Use that one's name.", name)
        if not same:
            node.attributes.append(TrackableObject.Attribute(name=attribute, checkpoint_key=stored))


class _Slots:
    """Finds the node of a slot, and adds it if it is not there."""

    def __init__(self, graph: ObjectGraph) -> None:
        self._graph = graph
        self._nodes = {
            (optimizer, slot.variable, slot.name): slot.node
            for optimizer in graph.nodes
            for slot in optimizer.slots
        }

    def named(self, name: str, key: Key) -> ObjectNode:
        variable = self._graph.find(key.path)
        if variable is None or not variable.attributes:
            refuse("it is the slot of a variable that is not there. Add that too.", name)
        return self.node(self._graph.make(key.optimizer or ()), variable, key.slot)

    def node(self, optimizer: ObjectNode, variable: ObjectNode, name: str) -> ObjectNode:
        if (optimizer, variable, name) not in self._nodes:
            optimizer.slots.append(Slot(variable, name, self._graph.new_node()))
            self._nodes[optimizer, variable, name] = optimizer.slots[-1].node
        return self._nodes[optimizer, variable, name]


def graft(graph: ObjectGraph, other: ObjectGraph) -> None:
    """Merge another checkpoint's graph into this one, with its tied variables and slots."""
    slots = _Slots(graph)
    same_as = {other.root: graph.root}  # for each node of `other`, its counterpart in `graph`
    for theirs in other.root.reach():
        for name, child in theirs.children.items():
            ours = same_as[theirs].children.get(name) or same_as.get(child) or graph.new_node()
            same_as[theirs].children[name] = ours
            if same_as.setdefault(child, ours) is not ours and child.attributes:
                refuse(f"'{name}' is tied to another variable in only one of the checkpoints.")
    for theirs, ours in list(same_as.items()):
        for slot in theirs.slots:
            if slot.variable in same_as:
                same_as[slot.node] = slots.node(ours, same_as[slot.variable], slot.name)
    for theirs, ours in same_as.items():
        for attribute in theirs.attributes:
            key = keys.parse(attribute.checkpoint_key)
            if key and other.find(key.path) is theirs:
                _require_room(graph, attribute.checkpoint_key, key, ours)
        _copy_contents(theirs, ours)


def _require_room(graph: ObjectGraph, name: str, key: Key, node: ObjectNode) -> None:
    """Refuse a new value whose path doesn't lead to `node`, or that clashes with other values."""
    if graph.find(key.path) is not node:
        refuse("it lies in an object that only one of the checkpoints shares. Rename it.", name)
    if node.attributes:
        return
    above = graph.root
    for step in key.path:
        if above.is_variable:
            refuse("it would lie inside a variable. Pick another name.", name)
        above = above.children[step]
    if key.attribute == keys.VALUE and any(below.attributes for below in node.reach()):
        refuse("its place is taken by an object that holds variables. Pick another name.", name)


def _copy_contents(theirs: ObjectNode, ours: ObjectNode) -> None:
    """Add the values that our node lacks. Those that both have must have the same key."""
    ours.proto.ClearField("has_checkpoint_values")
    if theirs.proto.HasField("registered_saver"):
        ours.proto.registered_saver.CopyFrom(theirs.proto.registered_saver)
    known = {attribute.name: attribute.checkpoint_key for attribute in ours.attributes}
    for attribute in theirs.attributes:
        if attribute.name not in known:
            ours.attributes.append(attribute)
        elif known[attribute.name] != attribute.checkpoint_key:
            refuse(
                f"the other checkpoint calls this variable '{known[attribute.name]}'. "
                "Rename one to match.",
                attribute.checkpoint_key,
            )
