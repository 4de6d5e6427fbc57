"""Add to the object graph: nodes for new keys, or all of another graph."""

from collections.abc import Iterable

from tfckpt.messages import TrackableObject
from tfckpt.objectgraph import keys
from tfckpt.objectgraph.graph import Graph, Node, Slot, refuse
from tfckpt.objectgraph.keys import Key


def add_keys(graph: Graph, names: Iterable[str]) -> None:
    """Give each object-style name its node. Plain names need none."""
    parsed = {name: key for name in names if (key := keys.parse(name))}
    for name, key in sorted(parsed.items(), key=lambda item: item[1].optimizer is not None):
        attribute, stored = key.attribute, name
        if attribute in ("table-keys", "table-values"):
            attribute, stored = "table", name.rpartition("-")[0]
            if not {f"{stored}-keys", f"{stored}-values"} <= parsed.keys():
                refuse("a hash table needs both its keys and its values.", name)
        node = graph.make(key.path) if key.optimizer is None else _slot_node(graph, name, key)
        same = [other for other in node.attributes if other.name == attribute]
        if key.optimizer is None:
            _require_room(graph, name, key, node)
        if same and same[0].checkpoint_key != stored:
            refuse("its place is taken, perhaps by a tied variable. Use that one's name.", name)
        if not same:
            node.attributes.append(TrackableObject.Attribute(name=attribute, checkpoint_key=stored))


def _slot_node(graph: Graph, name: str, key: Key) -> Node:
    variable = graph.find(key.path)
    if variable is None or not variable.attributes:
        refuse("it is the slot of a variable that is not there. Add that too.", name)
    return _slot_of(graph, graph.make(key.optimizer or ()), variable, key.slot)


def _slot_of(graph: Graph, optimizer: Node, variable: Node, name: str) -> Node:
    for slot in optimizer.slots:
        if slot.variable is variable and slot.name == name:
            return slot.node
    optimizer.slots.append(Slot(variable, name, graph.new_node()))
    return optimizer.slots[-1].node


def graft(graph: Graph, other: Graph) -> None:
    """Merge another checkpoint's graph into this one, with its tied variables and slots."""
    twins = {other.root: graph.root}
    for theirs in other.root.reach():
        for name, child in theirs.children.items():
            ours = twins[theirs].children.get(name) or twins.get(child) or graph.new_node()
            twins[theirs].children[name] = ours
            if twins.setdefault(child, ours) is not ours and child.attributes:
                refuse(f"'{name}' is tied to another variable in only one of the checkpoints.")
    for theirs, ours in list(twins.items()):
        for slot in theirs.slots:
            if slot.variable in twins:
                twins[slot.node] = _slot_of(graph, ours, twins[slot.variable], slot.name)
    for theirs, ours in twins.items():
        for attribute in theirs.attributes:
            key = keys.parse(attribute.checkpoint_key)
            if key and other.find(key.path) is theirs:
                _require_room(graph, attribute.checkpoint_key, key, ours)
        _copy_contents(theirs, ours)


def _require_room(graph: Graph, name: str, key: Key, node: Node) -> None:
    above = [graph.find(key.path[:depth]) for depth in range(len(key.path))]
    if graph.find(key.path) is not node:
        refuse("it lies in an object that only one of the checkpoints shares. Rename it.", name)
    if node.attributes:
        return
    if any(parent and parent.is_variable for parent in above):
        refuse("it would lie inside a variable. Pick another name.", name)
    if key.attribute == keys.VALUE and any(below.attributes for below in node.reach()):
        refuse("its place is taken by an object that holds variables. Pick another name.", name)


def _copy_contents(theirs: Node, ours: Node) -> None:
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
