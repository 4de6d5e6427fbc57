"""Nodes as plain, immutable values, and walks over them. No walk uses recursion."""

from __future__ import annotations

import dataclasses
import graphlib
from collections.abc import Callable, Container, Iterable, Mapping
from typing import Any, NamedTuple, TypeVar

from tfckpt.errors import CheckpointError, CorruptCheckpointError
from tfckpt.graphdef.families import BACK_EDGES, MERGES
from tfckpt.messages.graph import AttrValue, NodeDef, TensorShapeProto
from tfckpt.util import text

T = TypeVar("T")
Attrs = Mapping[str, AttrValue]
PartialShape = tuple[int | None, ...] | None  # None is an unknown size, or an unknown rank

_UNSET = AttrValue()


class Ref(NamedTuple):
    """A tensor: one output of a node."""

    node: str
    port: int = 0

    @classmethod
    def parse(cls, name: str) -> Ref:
        node, colon, port = name.rpartition(":")
        is_port = colon and port.isascii() and port.isdigit() and len(port) < 10
        return cls(node, int(port)) if is_port else cls(name)

    def __str__(self) -> str:
        return f"{self.node}:{self.port}" if self.port else self.node


class Node(NamedTuple):
    name: str
    op: str
    inputs: tuple[Ref, ...] = ()
    controls: tuple[str, ...] = ()  # nodes that must run first
    attrs: Attrs = {}  # noqa: RUF012 (shared with the file's messages, so never changed)

    def attr(self, name: str) -> AttrValue:
        """An attribute, or an empty value. Indexing protobuf's own map would add the key."""
        return self.attrs.get(name, _UNSET)

    def input(self, position: int) -> Ref:
        if position >= len(self.inputs):
            raise inconsistent(f"{self} has too few inputs")
        return self.inputs[position]

    @property
    def feeders(self) -> list[str]:
        """The nodes that it takes data from."""
        return [ref.node for ref in self.inputs]

    @property
    def sources(self) -> list[str]:
        """The nodes that it takes data or control from."""
        return [*self.feeders, *self.controls]

    def with_attrs(self, **attrs: AttrValue) -> Node:
        return self._replace(attrs={**self.attrs, **attrs})

    def __str__(self) -> str:
        return f"node '{text.shorten(self.name)}' ({text.shorten(self.op)})"


Nodes = dict[str, Node]


def inconsistent(problem: str) -> CheckpointError:
    return CorruptCheckpointError(
        f"the graph is inconsistent: {problem}. Copy it again, or export it again from its source."
    )


def by_name(nodes: Iterable[Node]) -> Nodes:
    named: Nodes = {}
    for node in nodes:
        if named.setdefault(node.name, node) is not node:
            raise inconsistent(f"two nodes are named '{text.shorten(node.name)}'")
    return named


def from_proto(proto: NodeDef) -> Node:
    names = list(proto.input)
    inputs = tuple([Ref.parse(name) for name in names if name[:1] != "^"])
    controls = tuple([name[1:] for name in names if name[:1] == "^"])
    return Node(proto.name, proto.op, inputs, controls, proto.attr)


def require_sources(nodes: Nodes) -> None:
    for node in nodes.values():
        for name in node.sources:
            if name not in nodes:
                raise inconsistent(
                    f"{node} takes '{text.shorten(name)}', and no node has that name"
                )


def walk(roots: Iterable[T], step: Callable[[T], Iterable[T]]) -> set[T]:
    """The roots and all that repeated `step`s reach from them. `step` is called once per item."""
    todo = list(dict.fromkeys(roots))
    seen = set(todo)
    while todo:
        for item in step(todo.pop()):
            if item not in seen:
                seen.add(item)
                todo.append(item)
    return seen


def upstream(nodes: Nodes, roots: Iterable[str], controls: bool = True) -> Nodes:
    """The roots and all that they need, in the graph's order."""
    needed = walk(roots, lambda name: nodes[name].sources if controls else nodes[name].feeders)
    return {name: node for name, node in nodes.items() if name in needed}


def consumers(nodes: Nodes, controls: bool = True) -> dict[str, list[str]]:
    users: dict[str, list[str]] = {name: [] for name in nodes}
    for node in nodes.values():
        sources = node.sources if controls else node.feeders
        for name in sources:
            users[name].append(node.name)
    return users


def reachable(edges: Mapping[str, list[str]], roots: Iterable[str]) -> set[str]:
    return walk(roots, edges.__getitem__)


def in_order(nodes: Nodes) -> Nodes:
    """Each node after its sources, except for the edges that close a TF1 loop."""
    seen: set[str] = set()
    needs = {}
    is_sorted = True
    for name, node in nodes.items():
        sources = node.sources
        if node.op in MERGES:
            sources = [source for source in sources if nodes[source].op not in BACK_EDGES]
        needs[name] = sources
        is_sorted = is_sorted and seen.issuperset(sources)
        seen.add(name)
    if is_sorted:
        return nodes
    try:
        return {name: nodes[name] for name in graphlib.TopologicalSorter(needs).static_order()}
    except graphlib.CycleError as error:
        raise inconsistent(f"these nodes form a cycle: {text.quoted(error.args[1], 6)}") from None


class Origins:
    """Follows a tensor back through the ops that pass their input on unchanged."""

    def __init__(self, nodes: Nodes, through: Container[str] = ("Identity",)) -> None:
        self._nodes, self._through = nodes, through
        self._known: dict[Ref, Ref] = {}

    def __call__(self, ref: Ref) -> Ref:
        path: dict[Ref, None] = {}
        while ref not in self._known:
            node = self._nodes[ref.node]
            if node.op != "IdentityN" and node.op not in self._through:
                break
            if ref in path:
                raise inconsistent(f"{node} is its own input")
            path[ref] = None
            ref = node.input(ref.port if node.op == "IdentityN" else 0)
        origin = self._known.get(ref, ref)
        self._known.update(dict.fromkeys(path, origin))
        return origin

    def node(self, ref: Ref) -> Node:
        return self._nodes[self(ref).node]


class Namer:
    """Gives out names that no node has."""

    def __init__(self, taken: Iterable[str]) -> None:
        self._taken = dict.fromkeys(taken, 0)

    def __call__(self, wanted: str) -> str:
        name = wanted
        while name in self._taken:
            self._taken[wanted] += 1
            name = f"{wanted}_{self._taken[wanted]}"
        self._taken[name] = 0
        return name


@dataclasses.dataclass(eq=False)
class Subgraph:
    """The main graph or the body of a function, while it is being changed."""

    nodes: Nodes
    outputs: list[Ref]
    new_name: Namer
    # The variables and arguments that are known to hold one number, and that number.
    pinned: Mapping[Ref, Any] = dataclasses.field(default_factory=dict, kw_only=True)

    def add(self, node: Node) -> Ref:
        """Add a node under its own name or, if that is taken, a similar one."""
        name = self.new_name(node.name)
        self.nodes[name] = node._replace(name=name)
        return Ref(name)

    def replace_uses(self, new: Mapping[Ref, Ref]) -> None:
        """Wherever a key of `new` is an input or an output, put its value.

        A value is not looked up in `new` again, and control edges stay as they are.
        """
        for name, node in self.nodes.items():
            if any(ref in new for ref in node.inputs):
                inputs = tuple([new.get(ref, ref) for ref in node.inputs])
                self.nodes[name] = node._replace(inputs=inputs)
        self.outputs = [new.get(ref, ref) for ref in self.outputs]


def shape_of(proto: TensorShapeProto) -> PartialShape:
    return None if proto.unknown_rank else tuple(d.size if d.size >= 0 else None for d in proto.dim)


def shape_proto(shape: PartialShape) -> TensorShapeProto:
    dims = [TensorShapeProto.Dim(size=-1 if size is None else size) for size in shape or ()]
    return TensorShapeProto(dim=dims, unknown_rank=shape is None)


def shape_text(shape: PartialShape) -> str:
    if shape is None:
        return "unknown"
    return text.shorten(f"[{', '.join('?' if size is None else str(size) for size in shape)}]")
