"""The tensors that a training graph takes from its input pipeline, and what they stand for."""

from __future__ import annotations

import collections
import re
from collections.abc import Collection, Iterable

from tfckpt.graphdef.families import QUEUES
from tfckpt.graphdef.flow import ControlFlow, has_branches
from tfckpt.graphdef.load import GraphFile
from tfckpt.graphdef.nodes import Ref, consumers, reachable, upstream, walk
from tfckpt.graphdef.op_defs import VARIANT

# An Estimator reads each feature in a scope of the feature's name, directly below one of these.
_COLUMNS = re.compile(
    r"(input_layer|input_from_feature_columns|linear_model|dense_features)(_\d+)?"
)
_COLUMN_KIND = re.compile(r"(_bucketized|_indicator|_shared_embedding|_embedding)+(_\d+)?\Z")


def find_inputs(graph: GraphFile, outputs: list[Ref], inputs: Iterable[Ref]) -> list[Ref]:
    """The tensors to feed in the place of the queues that are still needed with these `inputs`.

    Where a queue only gives a placeholder its default, that placeholder is the one to feed.
    """
    nodes, fed = graph.nodes, set(inputs)
    queues = {name for name, node in nodes.items() if QUEUES.fullmatch(node.op)}
    if not queues:
        return []
    from_queue = reachable(consumers(nodes, controls=False), queues)
    ends = queues | {name for name in from_queue if nodes[name].op == "PlaceholderWithDefault"}

    def step(ref: Ref) -> Iterable[Ref]:
        node = nodes[ref.node]
        if ref in fed or ref.node in ends:
            return ()
        return *node.inputs, *(Ref(name) for name in node.controls if name not in ends)

    found = sorted(ref for ref in walk(outputs, step) - fed if ref.node in ends)
    # A variant can't be fed, nor can a tensor in a cond or loop. Freezing refuses what is left.
    found = [ref for ref in found if graph.ops.dtype(nodes[ref.node], ref.port) != VARIANT]
    before = upstream(nodes, [ref.node for ref in found])
    if has_branches(before):
        flow = ControlFlow(before)
        found = [ref for ref in found if not flow.of(ref).guards and not flow.of(ref).depth]
    return found


def features(graph: GraphFile, inputs: Collection[Ref]) -> dict[Ref, str]:
    """The name of the feature that each tensor from a queue is, where the graph tells."""
    queued = {ref for ref in inputs if QUEUES.fullmatch(graph.nodes[ref.node].op)}
    if not queued:
        return {}
    names = collections.defaultdict(set)
    for node in graph.nodes.values():
        for ref in queued.intersection(node.inputs):
            scopes = node.name.split("/")[:-1]
            below = [at + 1 for at, scope in enumerate(scopes) if _COLUMNS.fullmatch(scope)]
            if below and below[-1] < len(scopes) and "_X_" not in scopes[below[-1]]:  # a cross
                names[ref].add(_COLUMN_KIND.sub("", scopes[below[-1]]))
    return {ref: each.pop() for ref, each in names.items() if len(each) == 1}
