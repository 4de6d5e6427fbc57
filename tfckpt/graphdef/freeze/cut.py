"""Find the tensors that a user names, and cut the graph at its inputs."""

from __future__ import annotations

import re
from collections.abc import Iterable
from typing import NamedTuple

from tfckpt.errors import CheckpointError, InvalidError
from tfckpt.graphdef.flow import Flow
from tfckpt.graphdef.inline import has_branches
from tfckpt.graphdef.load import GraphFile
from tfckpt.graphdef.nodes import PLACEHOLDERS, Namer, Node, Nodes, Ref, shape_proto, upstream
from tfckpt.graphdef.ops import RESOURCE
from tfckpt.messages.graph import AttrValue
from tfckpt.util import text


class Cut(NamedTuple):
    nodes: Nodes  # all of them, including those that the outputs don't need
    outputs: list[Ref]
    placeholders: dict[Ref, str]  # by the tensor that each stands for


def find(graph: GraphFile, name: str) -> Ref:
    """The tensor that `node` or `node:1` means."""
    ref = Ref(name) if name in graph.nodes else Ref.parse(name.strip())
    if ref.node not in graph.nodes:
        raise _no_such_node(graph, ref.node)
    node = graph.nodes[ref.node]
    count = graph.ops.count(node)
    if ref.port and count is not None and ref.port >= count:
        has = text.count(count, "output")
        raise InvalidError(
            f"there is no tensor '{text.shorten(name)}': {node} has {has}, counted from 0."
        )
    return ref


def _no_such_node(graph: GraphFile, name: str) -> CheckpointError:
    import difflib

    by_key = {
        key: info.name
        for signature in graph.meta.signature_def.values()
        for key, info in (*signature.inputs.items(), *signature.outputs.items())
    }
    # difflib is slow, so it sees only the names that share the most words.
    wanted, words = name.lower()[:200], set(re.split(r"[/_]", name.lower()))
    pool = sorted(
        (other for other in graph.nodes if len(other) < 2 * len(wanted) + 200),
        key=lambda other: (
            -len(words.intersection(re.split(r"[/_]", other.lower()))),
            abs(len(other) - len(name)),
        ),
    )
    lower = {other.lower(): other for other in reversed(pool[:3000])}
    near = [by_key[name]] if by_key.get(name) else []
    near += [lower[match] for match in difflib.get_close_matches(wanted, lower)]
    inside = sorted((other for other in graph.nodes if wanted in other.lower()), key=len)
    near = list(dict.fromkeys(near + inside[:3]))
    advice = f"Did you mean {text.quoted(near)}? " if near and name else ""
    return InvalidError(
        f"the graph has no node '{text.shorten(name)}'. {advice}`tfckpt graph` lists the inputs "
        "and the likely outputs."
    )


def cut(graph: GraphFile, inputs: Iterable[Ref], outputs: list[Ref]) -> Cut:
    """Put a placeholder in the place of each input."""
    nodes, ops = graph.nodes, graph.ops
    wanted = [
        ref
        for ref in dict.fromkeys(inputs)
        if nodes[ref.node].op not in PLACEHOLDERS - {"PlaceholderWithDefault"}
    ]
    if not wanted:
        return Cut(nodes, outputs, {})
    _refuse_inside_branches(upstream(nodes, [ref.node for ref in wanted]), wanted)
    names = {ref: ops.tensor_name(nodes[ref.node], ref.port).replace(":", "_") for ref in wanted}

    # `split:1` becomes `split_1`, which another node may be called already. That one gives way.
    namer, named = Namer([*nodes, *names.values()]), {ref.node for ref in outputs}
    renamed = {}
    for ref, name in names.items():
        if name in nodes and name != ref.node:
            if name in named or names.get(Ref(name)) == name or nodes[name].op in PLACEHOLDERS:
                raise InvalidError(
                    f"the input '{ref.node}:{ref.port}' would become '{name}', and {nodes[name]} "
                    "needs that name. Name a node after it as the input."
                )
            renamed[name] = namer(name)
    stand_ins = renamed | {ref.node: name for ref, name in names.items()}

    def moved(ref: Ref) -> Ref:
        return Ref(names[ref]) if ref in names else Ref(renamed.get(ref.node, ref.node), ref.port)

    result = {}
    for name, node in nodes.items():
        if not stand_ins.keys().isdisjoint(node.sources):
            controls = tuple(stand_ins.get(source, source) for source in node.controls)
            node = node._replace(inputs=tuple(map(moved, node.inputs)), controls=controls)
        if name in renamed:
            # Checkpoint keys and tables are found by name, so a resource must keep its own.
            if ops.is_stateful(node) and not node.inputs:
                raise InvalidError(f"an input would take the name of {node}. Name another one.")
            node = node._replace(name=renamed[name])
        result[node.name] = node
    for ref, name in names.items():
        result[name] = _placeholder(graph, ref, name)
    return Cut(result, [moved(ref) for ref in outputs], names)


def _refuse_inside_branches(nodes: Nodes, inputs: list[Ref]) -> None:
    """A placeholder always has a value, so it would make its branch the one that is taken."""
    flow = Flow(nodes) if has_branches(nodes) else None
    for ref in inputs:
        if flow and (flow.of(ref).guards or flow.of(ref).depth):
            raise InvalidError(
                f"{nodes[ref.node]} is inside a cond or a loop, so it can't be an input. Name a "
                "tensor before or after that."
            )


def _placeholder(graph: GraphFile, ref: Ref, name: str) -> Node:
    node, ops = graph.nodes[ref.node], graph.ops
    if ops.count(node) == 0:
        raise InvalidError(f"{node} has no output, so it can't be an input.")
    found, dtype = ops.locate(node, ref.port), ops.dtype(node, ref.port)
    if dtype == RESOURCE or (found and found[0].is_ref):
        raise InvalidError(
            f"{node} gives a variable or another resource, so it can't be an input. Name the node "
            "that reads it."
        )
    if not dtype:
        raise InvalidError(
            f"the file doesn't say which dtype {node} gives, so it can't be an input. Name a "
            "node after it."
        )
    shape = AttrValue(shape=shape_proto(ops.shape(node, ref.port)))
    return Node(name, "Placeholder", attrs={"dtype": AttrValue(type=dtype), "shape": shape})
