"""Which nodes the values of the outputs are computed from, inside functions too."""

from __future__ import annotations

import collections
from collections.abc import Iterator

from tfckpt.graphdef.freeze.model import Model
from tfckpt.graphdef.functions import ARGUMENT, CALLERS, Function, callees
from tfckpt.graphdef.nodes import SWITCHES, Node, Nodes, Ref, Subgraph, walk

_Tensor = tuple[Subgraph, Ref]


def live_nodes(model: Model) -> dict[Subgraph, Nodes]:
    """In each subgraph. Control edges and a function's unused results don't count."""
    callers: dict[Subgraph, list[tuple[Subgraph, Node]]] = collections.defaultdict(list)
    for subgraph in model.subgraphs():
        for node in subgraph.nodes.values():
            for function in _functions(model, node):
                callers[function].append((subgraph, node))

    def step(tensor: _Tensor) -> Iterator[_Tensor]:
        subgraph, (name, port) = tensor
        node = subgraph.nodes[name]
        if node.op == ARGUMENT and isinstance(subgraph, Function):
            position = subgraph.arguments.index(name)
            for outer, caller in callers[subgraph]:
                passed = caller.inputs[CALLERS[caller.op].first_argument + position :][:1]
                yield from ((outer, ref) for ref in passed)
                if caller.op.endswith("While"):  # later iterations get the body's result
                    yield outer, Ref(caller.name, position)
        elif functions := _functions(model, node):
            yield from ((subgraph, ref) for ref in node.inputs[: CALLERS[node.op].first_argument])
            if node.op.endswith("While"):
                cond, *functions = functions
                yield from ((cond, ref) for ref in cond.outputs)
                yield subgraph, node.input(port)
            yield from ((f, ref) for f in functions for ref in f.outputs[port : port + 1])
        else:
            inputs = [node.input(port)] if node.op == "IdentityN" else node.inputs
            yield from ((subgraph, ref) for ref in inputs)
        # In a TF1 cond, a constant depends on the predicate only through a control edge.
        for pivot in map(subgraph.nodes.__getitem__, node.controls):
            if pivot.op == "Identity" and subgraph.nodes[pivot.input(0).node].op in SWITCHES:
                yield subgraph, Ref(pivot.name)

    names: dict[Subgraph, set[str]] = {subgraph: set() for subgraph in (model, *callers)}
    outputs: list[_Tensor] = [(model, ref) for ref in model.outputs]
    for subgraph, ref in walk(outputs, step):
        names[subgraph].add(ref.node)
    return {s: {n: node for n, node in s.nodes.items() if n in names[s]} for s in names}


def _functions(model: Model, node: Node) -> list[Function]:
    names = callees(node)
    return [model.functions[n] for n in names] if model.functions.keys() >= set(names) else []
