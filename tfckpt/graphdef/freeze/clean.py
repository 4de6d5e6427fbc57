"""The pass that drops what nothing needs: nodes, control edges and functions."""

from __future__ import annotations

from collections.abc import Iterable

from tfckpt.graphdef.flow import has_branches
from tfckpt.graphdef.freeze.model import Model
from tfckpt.graphdef.functions import ARGUMENT
from tfckpt.graphdef.nodes import Nodes, in_order, upstream
from tfckpt.graphdef.ops import Ops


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
