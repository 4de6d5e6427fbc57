"""The object graph, through which TensorFlow 2 restores: it matches edges, not names."""

from __future__ import annotations

from collections.abc import Container, Iterable, Iterator, Mapping
from typing import NamedTuple, NoReturn

from tfckpt.errors import CorruptCheckpointError, InvalidError, Malformed
from tfckpt.lazy.array import LazyArray, LazyArrays
from tfckpt.lazy.context import ReadOptions
from tfckpt.lazy.dtypes import STRING
from tfckpt.lazy.load import load_array
from tfckpt.lazy.memory import as_lazy_array
from tfckpt.messages import TrackableObject, TrackableObjectGraph
from tfckpt.messages.parsing import parse
from tfckpt.objectgraph import keys
from tfckpt.objectgraph.keys import GRAPH, Path


def refuse(why: str, name: str | None = None) -> NoReturn:
    raise InvalidError(f"the object graph can't express this: {why}", tensor=name)


class Slot(NamedTuple):
    variable: Node
    name: str
    node: Node


class Node:
    def __init__(self, proto: TrackableObject | None = None) -> None:
        self.proto = TrackableObject() if proto is None else proto  # keeps what we don't edit
        self.attributes = list(self.proto.attributes)
        self.children: dict[str, Node] = {}
        self.slots: list[Slot] = []

    @property
    def is_variable(self) -> bool:
        return any(attribute.name == keys.VALUE for attribute in self.attributes)

    def reach(self, avoiding: Container[Node] = ()) -> Iterator[Node]:
        """This node and all below it, nearest first."""
        queue, seen = [self], {self}
        for node in queue:
            yield node
            for child in node.children.values():
                if child not in seen and child not in avoiding:
                    seen.add(child)
                    queue.append(child)


class Owner(NamedTuple):
    """The attribute that some tensors store: one for a variable, two for a hash table."""

    node: Node
    attribute: TrackableObject.Attribute
    names: list[str]


class Graph:
    def __init__(self, data: bytes = b"") -> None:
        proto = parse(TrackableObjectGraph, data)
        self.nodes = [Node(node) for node in proto.nodes] or [Node()]
        self.root = self.nodes[0]
        by_id = dict(enumerate(self.nodes))
        try:
            for node in self.nodes:
                node.children = {e.local_name: by_id[e.node_id] for e in node.proto.children}
                node.slots = [
                    Slot(
                        by_id[s.original_variable_node_id],
                        s.slot_name,
                        by_id[s.slot_variable_node_id],
                    )
                    for s in node.proto.slot_variables
                ]
        except KeyError:
            raise Malformed("an edge leads to no node") from None

    @classmethod
    def of(cls, arrays: LazyArrays) -> Graph:
        array = arrays[GRAPH]
        try:
            if array.dtype is not STRING or array.shape:
                raise Malformed("it is not one string")
            return cls(load_array(GRAPH, array, None, ReadOptions()).item())
        except Malformed as error:
            raise CorruptCheckpointError(
                f"the object graph is unreadable: {error}. Rename to plain names to drop it.",
                tensor=GRAPH,
            ) from None

    def to_array(self) -> LazyArray:
        ids = {node: number for number, node in enumerate(self.nodes)}
        graph = TrackableObjectGraph()
        for node in self.nodes:
            out = graph.nodes.add()
            out.CopyFrom(node.proto)
            del out.children[:], out.attributes[:], out.slot_variables[:]
            out.attributes.extend(node.attributes)
            for name, child in node.children.items():
                out.children.add(node_id=ids[child], local_name=name)
            for slot in node.slots:
                out.slot_variables.add(
                    original_variable_node_id=ids[slot.variable],
                    slot_name=slot.name,
                    slot_variable_node_id=ids[slot.node],
                )
        return as_lazy_array(graph.SerializeToString())

    def owners(self, names: Iterable[str]) -> list[Owner]:
        by_key = {
            attribute.checkpoint_key: Owner(node, attribute, [])
            for node in self.nodes
            for attribute in node.attributes
        }
        for name in names:
            # A key may be only the start of its tensors' names.
            shortest = name.rfind(keys.ATTRIBUTES) + len(keys.ATTRIBUTES)
            ends = range(len(name), shortest, -1) if keys.ATTRIBUTES in name else [len(name)]
            if owner := next((by_key[name[:end]] for end in ends if name[:end] in by_key), None):
                owner.names.append(name)
        return [owner for owner in by_key.values() if owner.names]

    def find(self, path: Path) -> Node | None:
        node: Node | None = self.root
        for name in path:
            node = node and node.children.get(name)
        return node

    def path_to(self, wanted: Node, spelled: Path) -> Path | None:
        """The path that a key spells if that leads to the node, else the shortest that does."""
        if self.find(spelled) is wanted:
            return spelled
        paths: dict[Node, Path] = {self.root: ()}
        for node in self.root.reach():
            for name, child in node.children.items():
                paths.setdefault(child, (*paths[node], name))
        return paths.get(wanted)

    def replace(self, twins: Mapping[Node, Node], tree: Graph) -> None:
        """Take another graph's root and nodes, some of which stand in for nodes of this one."""
        self.root = tree.root
        self.nodes = tree.nodes + [node for node in self.nodes if node not in twins]
        for node in self.nodes:
            node.children = {name: twins.get(to, to) for name, to in node.children.items()}
            node.slots = [
                s._replace(variable=twins.get(s.variable, s.variable)) for s in node.slots
            ]
            node.proto.ClearField("has_checkpoint_values")  # a hint, which may no longer hold

    def new_node(self) -> Node:
        self.nodes.append(Node())
        return self.nodes[-1]

    def make(self, path: Path) -> Node:
        """The node at a path, with any that are missing on the way."""
        node = self.root
        for name in path:
            if name not in node.children:
                node.children[name] = self.new_node()
            node = node.children[name]
            if node.proto.HasField("has_checkpoint_values"):
                node.proto.has_checkpoint_values.value = True
        return node
