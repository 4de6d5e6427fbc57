"""The passes that tidy the graph: drop what nothing needs, and give each output its own node."""

from __future__ import annotations

import re
from collections.abc import Iterable

from tfckpt.graphdef.families import PLACEHOLDERS
from tfckpt.graphdef.flow import has_branches
from tfckpt.graphdef.functions import ARGUMENT
from tfckpt.graphdef.nodes import Namer, Node, Nodes, in_order, upstream
from tfckpt.graphdef.op_defs import Ops
from tfckpt.graphs.freeze.model import Model
from tfckpt.messages.graph import AttrValue


def drop_unused(model: Model) -> None:
    ops = model.graph.ops
    model.nodes = _needed(model.nodes, model.roots(), ops)
    model.values = {name: value for name, value in model.values.items() if name in model.nodes}
    for function in model.functions.values():
        effects = [name for name, node in function.nodes.items() if ops.has_effect(node)]
        roots = [*(ref.node for ref in function.outputs), *function.controls.values(), *effects]
        function.nodes = _needed(function.nodes, roots, ops)


def _needed(nodes: Nodes, roots: Iterable[str], ops: Ops) -> Nodes:
    """What the roots need, in order, less the control edges that no longer wait for anything."""
    nodes = dict(in_order(nodes))
    if not has_branches(nodes):
        after_effect: set[str] = set()  # the nodes that have an effect or wait for one
        for name, node in nodes.items():
            has_effect = node.op != ARGUMENT and ops.has_effect(node)
            if has_effect or not after_effect.isdisjoint(node.sources):
                after_effect.add(name)
            if node.controls:
                controls = tuple(filter(after_effect.__contains__, node.controls))
                nodes[name] = node._replace(controls=controls)
    return upstream(nodes, roots)


def name_outputs(model: Model) -> None:
    """Readers such as OpenVINO take the nodes that nothing uses for the outputs.

    Nodes are only added here, so the original names stay valid.
    """
    ops = model.graph.ops
    model.new_name = Namer(model.nodes)  # the names of dropped nodes are free again
    used = {name for node in model.nodes.values() for name in node.sources}
    for ref, info in zip(model.outputs, model.output_infos, strict=True):
        node = model.nodes[ref.node]
        if ops.count(node) == 0:  # a node to run, with no value
            continue
        dtype = ops.dtype(node, ref.port)
        keys = model.output_keys.get(info.name) or [info.name.replace(":", "_")]
        is_leaf = node.name not in used and ops.count(node) == 1 and node.op not in PLACEHOLDERS
        for key in keys:
            name = _valid_name(key)
            if not dtype or (is_leaf and keys == [node.name]):  # an Identity needs a dtype
                leaf = ref
            else:
                name = f"{name}/output" if name in model.nodes else name
                leaf = model.add(Node(name, "Identity", (ref,), attrs={"T": AttrValue(type=dtype)}))
            model.leaves[key] = info._replace(name=str(leaf))


def _valid_name(key: str) -> str:
    name = re.sub(r"[^A-Za-z0-9_./>-]", "_", key)
    return name if re.match(r"[A-Za-z0-9.]", name) else f"output{name}"
