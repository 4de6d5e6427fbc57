"""The object graph in memory: nodes that refer to each other, in place of the stored numbers."""

from __future__ import annotations

import itertools
from collections.abc import Container, Iterable, Iterator, Mapping
from typing import NamedTuple, NoReturn

from tfckpt.errors import CorruptCheckpointError, InvalidError, Malformed
from tfckpt.lazy.array import LazyArray, LazyArrays
from tfckpt.lazy.context import ReadOptions
from tfckpt.lazy.dtypes import STRING
from tfckpt.lazy.load import load_array
from tfckpt.lazy.memory import as_lazy_array
from tfckpt.messages import TrackableObject, TrackableObjectGraph, wire
from tfckpt.objectgraph import keys
from tfckpt.objectgraph.keys import GRAPH, Path
from tfckpt.util import text

# Two bytes in the file make an object that takes hundreds in memory, so a graph has limits.
MAX_BYTES = 64_000_000
MAX_OBJECTS = 250_000
MAX_ENTRIES = 1_000_000  # of all objects together: edges, stored values and slots


class TooLargeError(InvalidError):
    """The object graph is over a limit."""


def _too_large(file: str | None = None) -> TooLargeError:
    problem = (
        f"the object graph is over the limit of {text.size(MAX_BYTES)}, {MAX_OBJECTS:,} "
        f"objects or {MAX_ENTRIES:,} edges, values and slots. The other tensors still read; "
        "to edit them, first give them all plain names, which drops the graph."
    )
    return TooLargeError(problem, file, GRAPH)


def check_objects(count: int) -> None:
    if count > MAX_OBJECTS:
        raise _too_large()


def _check_size(data: bytes) -> None:
    """Refuse a serialized graph that is over a limit, without parsing it."""
    if len(data) > MAX_BYTES:
        raise _too_large()
    if len(data) <= 2 * MAX_OBJECTS:
        return

    def read(start: int, stop: int) -> bytes:
        return data[start:stop]

    entries = 0
    for objects, node in enumerate(wire.fields(read, 0, len(data)), 1):
        check_objects(objects)
        for _ in wire.fields(read, node.start, node.stop):
            entries += 1
            if entries > MAX_ENTRIES:
                raise _too_large()


def refuse(why: str, name: str | None = None) -> NoReturn:
    raise InvalidError(f"the object graph can't express this: {why}", tensor=name)


class Slot(NamedTuple):
    """What an optimizer keeps for one variable, such as Adam's `m`. `node` holds its value."""

    variable: ObjectNode
    name: str
    node: ObjectNode


class ObjectNode:
    """One Python object: a model, a layer, a list or a variable. Attributes are its values."""

    __slots__ = ("attributes", "children", "proto", "slots")

    def __init__(self, proto: TrackableObject | None = None) -> None:
        self.proto = TrackableObject() if proto is None else proto  # keeps what we don't edit
        self.attributes = list(self.proto.attributes)
        self.children: dict[str, ObjectNode] = {}
        self.slots: list[Slot] = []

    @property
    def is_variable(self) -> bool:
        return any(attribute.name == keys.VALUE for attribute in self.attributes)

    def has_only_variables(self, names: Container[str]) -> bool:
        """Whether it has variables, all with these names, and no object below it has others."""
        own = {name: child for name, child in self.children.items() if child.is_variable}
        if not own or not all(name in names for name in own):
            return False
        # Such an object is small. Stopping early keeps a search of all objects linear.
        below = itertools.islice(self.reach(), 1000)
        return all(node in own.values() for node in below if node.is_variable)

    def reach(self, avoiding: Container[ObjectNode] = ()) -> Iterator[ObjectNode]:
        """This node and all below it, nearest first."""
        queue, seen = [self], {self}
        for node in queue:
            yield node
            for child in node.children.values():
                if child not in seen and child not in avoiding:
                    seen.add(child)
                    queue.append(child)


class Owner(NamedTuple):
    """An attribute, its node, and its tensors' names: one for a variable, two for a hash table."""

    node: ObjectNode
    attribute: TrackableObject.Attribute
    names: list[str]


class ObjectGraph:
    def __init__(self, data: bytes = b"") -> None:
        _check_size(data)
        proto = wire.parse(TrackableObjectGraph, data)
        self.nodes = [ObjectNode(node) for node in proto.nodes] or [ObjectNode()]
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
    def of(cls, arrays: LazyArrays) -> ObjectGraph:
        array = arrays[GRAPH]
        file = next((range.source.label for range in array.ranges()), None)
        try:
            if array.dtype is not STRING or array.shape:
                raise Malformed("it is not one string")
            if array.nbytes > MAX_BYTES:
                raise _too_large()
            return cls(load_array(GRAPH, array, None, ReadOptions()).item())
        except TooLargeError:
            raise _too_large(file) from None
        except Malformed as error:
            raise CorruptCheckpointError(
                f"the object graph is unreadable: {error}. Rename to plain names to drop it.",
                file,
                GRAPH,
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
        """The attributes that these tensors belong to."""
        by_key = {
            attribute.checkpoint_key: Owner(node, attribute, [])
            for node in self.nodes
            for attribute in node.attributes
        }
        lengths = set(map(len, by_key))
        for name in names:
            # A key may be only the start of a name, as `.../table` is of `.../table-keys`.
            shortest = name.rfind(keys.ATTRIBUTES) + len(keys.ATTRIBUTES)
            ends = range(len(name), shortest, -1) if keys.ATTRIBUTES in name else [len(name)]
            starts = (name[:end] for end in ends if end in lengths)
            if owner := next((by_key[start] for start in starts if start in by_key), None):
                owner.names.append(name)
        return [owner for owner in by_key.values() if owner.names]

    def find(self, path: Path) -> ObjectNode | None:
        node: ObjectNode | None = self.root
        for name in path:
            node = node and node.children.get(name)
        return node

    def replace(self, copies: Mapping[ObjectNode, ObjectNode], tree: ObjectGraph) -> None:
        """Take `tree`'s root as ours, and redirect each edge to a node in `copies` to its copy."""
        self.root = tree.root
        self.nodes = tree.nodes + [node for node in self.nodes if node not in copies]
        for node in self.nodes:
            node.children = {name: copies.get(to, to) for name, to in node.children.items()}
            node.slots = [
                s._replace(variable=copies.get(s.variable, s.variable)) for s in node.slots
            ]
            node.proto.ClearField("has_checkpoint_values")  # a hint, which may no longer hold

    def new_node(self) -> ObjectNode:
        check_objects(len(self.nodes) + 1)
        self.nodes.append(ObjectNode())
        return self.nodes[-1]

    def make(self, path: Path, start: ObjectNode | None = None) -> ObjectNode:
        """The node at a path, which is made if need be, as are those on the way."""
        node = start or self.root
        for name in path:
            if name not in node.children:
                node.children[name] = self.new_node()
            node = node.children[name]
            if node.proto.HasField("has_checkpoint_values"):
                node.proto.has_checkpoint_values.value = True
        return node
