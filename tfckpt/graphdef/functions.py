"""TF2's functions, as graphs like the main one.

In a function's message, an input is `argument` or `node:output_name:index`. Here arguments become
nodes, and the index counts over all outputs of its node, so the same code can rewrite both.
"""

from __future__ import annotations

import dataclasses
import graphlib
from collections.abc import Iterable, Iterator, Mapping
from typing import NamedTuple

from tfckpt.errors import InvalidError
from tfckpt.graphdef.nodes import (
    Attrs,
    Namer,
    Node,
    Nodes,
    PartialShape,
    Ref,
    Subgraph,
    by_name,
    inconsistent,
    reachable,
    require_sources,
    walk,
)
from tfckpt.graphdef.op_defs import Ops
from tfckpt.messages.graph import AttrValue, FunctionDef, FunctionDefLibrary, NodeDef
from tfckpt.util import text

ARGUMENT = "_Arg"
CALLS = frozenset({"PartitionedCall", "StatefulPartitionedCall"})


class Caller(NamedTuple):
    """How an op passes its inputs to functions."""

    functions: tuple[str, ...]  # this field and the next two hold names of the op's attributes
    argument_types: str
    result_types: str
    first_argument: int  # among the node's inputs


CALLERS = {
    "If": Caller(("else_branch", "then_branch"), "Tin", "Tout", 1),
    "Case": Caller(("branches",), "Tin", "Tout", 1),
    "While": Caller(("cond", "body"), "T", "T", 0),
}
CALLERS |= {f"Stateless{op}": caller for op, caller in CALLERS.items()}
CALLERS |= dict.fromkeys(CALLS, Caller(("f",), "Tin", "Tout", 0))


@dataclasses.dataclass(eq=False)
class Function(Subgraph):
    name: str
    proto: FunctionDef  # as it is in the file; a copy of a function has another `name`
    arguments: list[str]  # the nodes that stand for them
    controls: dict[str, str]  # the nodes that run even if no output needs them
    # Nothing tells the order of an undefined op's outputs. They get ports in the order of their
    # use, and this has the `output_name:index` of each. Such a function can't be inlined.
    undefined: dict[Ref, str]
    # The dtype and shape of each tensor that was a variable's handle, and is now its value.
    retyped: Mapping[Ref, tuple[int, PartialShape]] = dataclasses.field(default_factory=dict)

    def copy(self, name: str) -> Function:
        nodes = dict(self.nodes)
        return dataclasses.replace(self, name=name, nodes=nodes, new_name=Namer(nodes))


class Library:
    def __init__(self, proto: FunctionDefLibrary, ops: Ops) -> None:
        self.protos = {function.signature.name: function for function in proto.function}
        self.gradients = {each.function_name: each.gradient_func for each in proto.gradient}
        self._ops = ops
        self._functions: dict[str, Function] = {}

    def called_by(self, node: Node | NodeDef) -> list[str]:
        """The functions that a node refers to, by its op or in its attributes."""
        if not self.protos and node.op not in CALLERS:
            return []
        attrs = node.attrs if isinstance(node, Node) else node.attr
        named = list(function_names(attrs))
        for name in named:
            if name not in self.protos and self._ops.outputs(Node(name, name)) is None:
                raise inconsistent(
                    f"node '{text.shorten(node.name)}' calls the function '{text.shorten(name)}', "
                    "which the file doesn't hold"
                )
        return [name for name in (node.op, *named) if name in self.protos]

    def reached(self, nodes: Iterable[Node]) -> list[str]:
        """The functions that the nodes call at any depth, each after those that it calls."""
        calls: dict[str, list[str]] = {}

        def callees(name: str) -> list[str]:
            body = self.protos[name].node_def
            calls[name] = [callee for node in body for callee in self.called_by(node)]
            return calls[name]

        walk([name for node in nodes for name in self.called_by(node)], callees)
        try:
            return list(graphlib.TopologicalSorter(calls).static_order())
        except graphlib.CycleError as error:
            cycle = text.quoted(error.args[1][1:], 6)
            raise inconsistent(f"its functions call themselves in a cycle: {cycle}") from None

    def callers_of(self, nodes: Nodes, ops: frozenset[str]) -> list[str]:
        """The nodes that have one of these ops, or call a function that has one at any depth."""
        callers: dict[str, list[str]] = {name: [] for name in self.protos}
        found = set()
        for name, function in self.protos.items():
            for proto in function.node_def:
                if proto.op in ops:
                    found.add(name)
                callers.get(self.callee(proto) or "", []).append(name)
        found = reachable(callers, found)
        return [n.name for n in nodes.values() if n.op in ops or self.callee(n) in found]

    def callee(self, node: Node | NodeDef) -> str | None:
        """The function that a plain call runs."""
        if node.op not in CALLS:
            return node.op if node.op in self.protos else None
        attrs = node.attrs if isinstance(node, Node) else node.attr
        name = attrs["f"].func.name if "f" in attrs else None
        return name if name in self.protos else None

    def is_template(self, name: str) -> bool:
        """Whether the function's dtypes depend on its caller. TF1's gradients can have these."""
        return len(self.protos[name].signature.attr) > 0

    def function(self, name: str) -> Function:
        """The function as nodes. Change only a `copy` of it."""
        if name not in self._functions:
            self._functions[name] = _flatten(self.protos[name], self._ops)
        return self._functions[name]


def callees(node: Node) -> list[str]:
    """The functions of one of the `CALLERS`: `else` before `then`, and `cond` before `body`."""
    values = map(node.attr, CALLERS[node.op].functions if node.op in CALLERS else ())
    return [function.name for value in values for function in value.list.func or [value.func]]


def with_callees(node: Node, names: Iterable[str]) -> Node:
    """The node with other functions in the places of its `callees`."""
    remaining = iter(names)
    for key in CALLERS[node.op].functions:
        value = AttrValue()
        value.CopyFrom(node.attr(key))
        for function in value.list.func or [value.func]:
            function.name = next(remaining)
        node = node.with_attrs(**{key: value})
    return node


def is_compiled(attrs: Attrs) -> bool:
    """Whether a function or a call with these attributes must be run by XLA (`jit_compile`)."""
    return "_XlaMustCompile" in attrs and attrs["_XlaMustCompile"].b


def function_names(attrs: Attrs) -> Iterator[str]:
    for _, value in sorted(attrs.items()):
        kind = value.WhichOneof("value")
        if kind in ("func", "list"):
            functions = [value.func] if kind == "func" else value.list.func
            for function in functions:
                if function.name:
                    yield function.name
                yield from function_names(function.attr)


def _flatten(proto: FunctionDef, ops: Ops) -> Function:
    signature = proto.signature
    where = f"the function '{text.shorten(signature.name)}'"
    if proto.node and not proto.node_def:
        raise InvalidError(
            f"{where} is in the format of TensorFlow 0.12 and before, which neither tfckpt nor "
            "today's TensorFlow reads. Choose outputs before its call, or an input after it."
        )
    arguments = [
        Node(a.name, ARGUMENT, attrs={"T": AttrValue(type=a.type)}) for a in signature.input_arg
    ]
    bare = by_name([*arguments, *(Node(n.name, n.op, attrs=n.attr) for n in proto.node_def)])
    undefined: dict[str, dict[str, int]] = {}

    def ref(name: str) -> Ref:
        source, _, output = name.partition(":")
        if source in bare and bare[source].op == ARGUMENT:
            return Ref(source)
        if source in bare and output:
            if (outputs := ops.outputs(bare[source])) is None:
                ports = undefined.setdefault(source, {})
                return Ref(source, ports.setdefault(output, len(ports)))
            (wanted, place), first = Ref.parse(output), 0
            for each in outputs:
                if each.name == wanted and place < each.size:
                    return Ref(source, first + place)
                first += each.size
        raise inconsistent(f"{where} uses '{text.shorten(name)}', which it doesn't have")

    nodes = dict(bare)
    for node in proto.node_def:
        inputs = tuple([ref(name) for name in node.input if name[:1] != "^"])
        controls = tuple([name[1:] for name in node.input if name[:1] == "^"])
        nodes[node.name] = bare[node.name]._replace(inputs=inputs, controls=controls)
    require_sources(nodes)
    results = [ref(proto.ret.get(arg.name, "")) for arg in signature.output_arg]
    if not all(name in nodes for name in proto.control_ret.values()):
        raise inconsistent(f"{where} must run a node that it doesn't have")
    names = {
        Ref(n, port): output for n, ports in undefined.items() for output, port in ports.items()
    }
    must_run = dict(sorted(proto.control_ret.items()))
    return Function(
        nodes,
        outputs=results,
        new_name=Namer(nodes),
        name=signature.name,
        proto=proto,
        arguments=[node.name for node in arguments],
        controls=must_run,
        undefined=names,
    )


def input_name(function: Function, ref: Ref, ops: Ops) -> str:
    """A tensor's name inside a function's message."""
    node = function.nodes[ref.node]
    if node.op == ARGUMENT:
        return node.name
    if (found := ops.locate(node, ref.port)) is None:
        return f"{node.name}:{function.undefined[ref]}"
    return f"{node.name}:{found[0].name}:{found[1]}"
