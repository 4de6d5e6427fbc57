"""The forward pass: what a graph computes from its inputs, without the machinery of training."""

from __future__ import annotations

import re
from collections.abc import Mapping
from typing import NamedTuple

from tfckpt.errors import CheckpointError
from tfckpt.graphdef import roles
from tfckpt.graphdef.families import PLACEHOLDERS, QUEUES
from tfckpt.graphdef.inline import Budget, inline
from tfckpt.graphdef.load import GraphFile
from tfckpt.graphdef.nodes import (
    Namer,
    Nodes,
    Origins,
    PartialShape,
    Ref,
    Subgraph,
    consumers,
    in_order,
    reachable,
    upstream,
    walk,
)
from tfckpt.graphdef.restores import RESTORES
from tfckpt.graphs.signatures import dtype_name

_SAVERS = RESTORES | {"Save", "SaveSlices", "SaveV2"}
_MACHINERY_OP = re.compile(
    rf"{roles.APPLY.pattern}|Save\w*|Restore\w*|Sharded\w+|\w*Summary\w*|Queue(Enqueue|Size)\w*"
)
MACHINERY_NAME = re.compile(r"(^|/)(gradients|gradient_tape|zero_fraction)(_\d+)?/")
_UPDATE_OP = re.compile(r"Assign\w*|(Resource)?Scatter(Add|Sub|Update)|\w+IsInitializedOp")


class NodeInfo(NamedTuple):
    """A node, with the dtype and shape of its first output."""

    name: str
    op: str
    inputs: tuple[str, ...]
    dtype: str | None
    shape: PartialShape


def sources(graph: GraphFile) -> list[Ref]:
    """All that a user could feed, except a Saver's file name."""
    nodes = graph.nodes
    savers = [nodes[name] for name in graph.library.callers_of(nodes, _SAVERS)]
    paths = [node.inputs[0].node for node in savers if node.inputs]
    skipped = {*upstream(nodes, paths, controls=False)}
    skipped.add(Ref.parse(graph.meta.saver_def.filename_tensor_name).node)
    placeholders = [
        n.name for n in nodes.values() if n.op in PLACEHOLDERS and n.name not in skipped
    ]
    read = {ref for node in nodes.values() for ref in node.inputs}
    return [*map(Ref, placeholders), *sorted(r for r in read if QUEUES.fullmatch(nodes[r.node].op))]


def machinery(graph: GraphFile) -> set[str]:
    """The nodes that save, initialize, train and log."""
    nodes = graph.nodes
    roots = graph.library.callers_of(nodes, _SAVERS) + [
        name
        for name, node in nodes.items()
        if _MACHINERY_OP.fullmatch(node.op) or MACHINERY_NAME.search(name)
    ]
    users = consumers(nodes, controls=False)
    # The gradient of a TF2 loop adds inputs to the loop itself.
    found = walk(roots, lambda name: [u for u in users[name] if not nodes[u].op.endswith("While")])
    # What follows an update stays, as a model may use the value that it has just assigned.
    return found | {
        name
        for name, node in nodes.items()
        if _UPDATE_OP.fullmatch(node.op) or "AssignMovingAvg" in name
    }


def listing(
    graph: GraphFile, outputs: list[str], sizes: Mapping[str, int]
) -> tuple[list[NodeInfo], dict[str, int]]:
    """The forward pass in order, and how many parameters each node uses on the way to the outputs.

    `sizes` has the number of values in each weight. A shared weight counts at its first use.
    """
    is_tf2 = bool(graph.meta.object_graph_def.nodes)
    nodes = _inlined(graph, outputs) if is_tf2 else graph.sorted_nodes
    users = consumers(nodes, controls=False)
    inputs = {ref.node for ref in sources(graph)} & nodes.keys()
    fed = reachable(users, inputs)
    needed = upstream(nodes, outputs, controls=False).keys()
    if fed.isdisjoint(outputs):  # The data are constants or noise, so all that is computed counts.
        fed |= {name for name in needed if nodes[name].inputs}

    # Leave out what is computed only for the machinery, such as the statistics for TensorBoard.
    # Keep the loss, though only the machinery uses it. It depends on both an input and a label.
    dropped = set() if is_tf2 else machinery(graph) - needed
    for_machinery = upstream(nodes, dropped, controls=False).keys()
    losses = reachable(users, inputs - needed) & reachable(users, inputs & needed)
    wanted = (fed - for_machinery) | losses
    kept = (upstream(nodes, (wanted - dropped) | needed, controls=False).keys() & fed) - dropped

    infos: dict[Ref, NodeInfo] = {}
    parameters, counted = {}, set(fed)

    def uncounted(name: str) -> list[str]:
        found = set(nodes[name].feeders) - counted
        counted.update(found)
        return list(found)

    for name, node in nodes.items():
        if name in kept and graph.ops.count(node) != 0:
            dtype, shape = dtype_name(graph.ops.dtype(node, 0)), graph.ops.shape(node, 0)
            if shape is None and node.op.startswith("Identity") and node.input(0) in infos:
                shape = infos[node.input(0)].shape  # An inlined call records none.
            infos[Ref(name)] = NodeInfo(name, node.op, tuple(map(str, node.inputs)), dtype, shape)
            if name in needed:
                parameters[name] = sum(sizes.get(each, 0) for each in walk([name], uncounted))
    return list(infos.values()), parameters


def _inlined(graph: GraphFile, outputs: list[str]) -> Nodes:
    """What the outputs need, with each call replaced by its nodes, named as freezing names them."""
    nodes = upstream(graph.sorted_nodes, outputs)
    subgraph = Subgraph(dict(nodes), [], Namer(graph.nodes))
    try:
        inline(graph, subgraph, Budget(graph))
        # Skip the node that gathers a call's results, so that the unused results drop out.
        origin = Origins(subgraph.nodes, through=())
        subgraph.replace_uses({r: origin(r) for n in subgraph.nodes.values() for r in n.inputs})
        return upstream(in_order(subgraph.nodes), outputs, controls=False)
    except CheckpointError:  # A graph that can't be frozen still has a summary.
        return nodes
