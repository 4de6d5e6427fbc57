"""Guess a graph's inputs and outputs where no signature names them.

In a training graph the wanted node is rarely the last, because the loss consumes it. So the
training machinery goes first, and then all that depends on a label. Of what is left, the best
outputs are the last nodes that depend on the inputs and on the most weights.
"""

from __future__ import annotations

import functools
import operator
import re
from collections.abc import Iterable

from tfckpt.graphdef.constants import weights
from tfckpt.graphdef.flow import ControlFlow, has_branches, spread
from tfckpt.graphdef.load import GraphFile
from tfckpt.graphdef.nodes import (
    EXITS,
    MERGES,
    PLACEHOLDERS,
    QUEUES,
    VARIABLES,
    Node,
    Nodes,
    Ref,
    consumers,
    reachable,
    upstream,
)
from tfckpt.graphdef.ops import BOOL
from tfckpt.graphdef.summary import roles
from tfckpt.graphdef.summary.restores import RESTORES
from tfckpt.graphdef.summary.variables import members

MAX_OUTPUTS = 10
_BITS = 2048  # beyond so many, inputs or weights share a bit, which keeps memory linear

_SAVERS = RESTORES | {"Save", "SaveSlices", "SaveV2"}
_NO_OUTPUTS = PLACEHOLDERS | VARIABLES
_MACHINERY_OP = re.compile(
    rf"{roles.APPLY.pattern}|Save\w*|Restore\w*|Sharded\w+|Assign\w*"
    r"|(Resource)?Scatter(Add|Sub|Update)|\w*CrossEntropy\w*|CTCLoss|InTopK\w*"
    r"|\w*Summary\w*|IsVariableInitialized|VarIsInitializedOp|Queue(Enqueue|Size|Close)\w*|L2Loss"
)
_MACHINERY_NAME = re.compile(r"(^|/)(gradients|gradient_tape|zero_fraction|Regularizer)(_\d+)?/")
_SHAPES = frozenset({"Shape", "ShapeN", "Size", "Rank", "ZerosLike", "OnesLike", "VariableShape"})
_SUMS = frozenset({"Add", "AddV2", "AddN", "Merge"})  # how a penalty on weights joins the loss
_STARTS_OF_LOSSES = frozenset({"Log", "Log1p", "Maximum", "Minimum", "ClipByValue", "Neg", "Abs"})
# After one of these, the user may as well want its first input.
_LAST_STEPS = frozenset(
    {"ArgMax", "Cast", "ExpandDims", "Identity", "Reshape", "Round", "Sigmoid", "Slice", "Softmax"}
    | {"Squeeze", "StridedSlice", "TopKV2", "Greater", "GreaterEqual", "LogSoftmax", "Transpose"}
    | {"Exp", *_STARTS_OF_LOSSES}
)
_OUTPUT_NAME = re.compile(
    r"out(put)?s?\b|out(put)?_|pred|prob|logit|score|softmax|infer|embeddings|^y(_|$)", re.I
)
_LOSS_NAME = re.compile(r"loss|cost|entropy|xent|accuracy|metric|auc|assert|moments", re.I)


def inputs(graph: GraphFile, outputs: list[Ref]) -> list[Ref]:
    """The placeholders, and the outputs of queues and iterators, that these outputs need."""
    nodes, every = graph.nodes, _sources(graph)
    if not outputs:
        return every
    edges = {n.name: [] if QUEUES.fullmatch(n.op) else n.sources for n in nodes.values()}
    needed = reachable(edges, (ref.node for ref in outputs))
    read = {*outputs, *(ref for name in needed for ref in nodes[name].inputs)}
    return [ref for ref in every if ref.node in needed and ref in read]


def outputs(graph: GraphFile) -> list[Ref]:
    """The likely outputs, best first."""
    if graph.meta.object_graph_def.nodes:  # TF2 puts only signatures into the main graph
        return []
    nodes = graph.sorted_nodes
    is_frozen = not any(node.op in VARIABLES for node in nodes.values())
    users = consumers(nodes, controls=False)
    # The gradient of a TF2 loop adds inputs to the loop itself.
    onward = {
        n: [u for u in used if not nodes[u].op.endswith("While")] for n, used in users.items()
    }
    dropped = reachable(onward, _machinery(graph))
    dropped |= {name for name, used in users.items() if _is_an_update(nodes, name, used)}

    # Each input and each weight gets a bit, and each node the bits of those that it depends on.
    users = {name: [u for u in used if nodes[u].op not in _SHAPES] for name, used in users.items()}
    sources = {ref: 1 << at % _BITS for at, ref in enumerate(_sources(graph))}
    direct = {
        name: _union(sources.get(ref, 0) for ref in node.inputs)
        for name, node in nodes.items()
        if node.op not in _SHAPES and not sources.keys().isdisjoint(node.inputs)
    }
    fed = {name: bits | direct.get(name, 0) for name, bits in spread(direct, users, nodes).items()}
    trainable = {name: 1 << at % _BITS for at, name in enumerate(_trainable(graph))}
    weighted = spread(trainable, users, nodes)

    # An input that never meets a weight is a label.
    features = 0
    for name, node in nodes.items():
        if name not in dropped and node.op not in _SUMS and fed[name] & ~features:
            others = (ref.node for ref in node.inputs if not fed[ref.node])
            if any(weighted[other] or other in trainable for other in others):
                features |= fed[name]
    if features and not is_frozen:
        features |= _union(bit for ref, bit in sources.items() if _is_setting(graph, ref))
        dropped |= {name for name, bits in fed.items() if bits & ~features}

    dropped |= {name for name, node in nodes.items() if node.op in _NO_OUTPUTS}
    left = [name for name in nodes if name not in dropped]
    kept = (
        [name for name in left if fed[name] and (weighted[name] or is_frozen)]
        or [name for name in left if weighted[name]]
        or [name for name in left if fed[name]]
        or left
    )
    counts = {name: weighted[name].bit_count() for name in kept}
    last = [name for name in kept if counts.keys().isdisjoint(users[name])]
    scores = _scores(nodes, counts, last, is_frozen)
    for name in scores:  # Prefer what the loss uses to a loose end, such as an RNN's last state.
        scores[name] += 0.75 * any(fed[user] & ~features for user in users[name] if features)
    best = [name for name in scores if graph.ops.count(nodes[name]) != 0]
    if has_branches(nodes):  # What is inside a cond or a loop can't be fetched.
        contexts = ControlFlow(nodes).contexts
        best = [name for name in best if not contexts[name].guards and not contexts[name].depth]
    return [Ref(name) for name in sorted(best, key=lambda name: -scores[name])[:MAX_OUTPUTS]]


def _union(bits: Iterable[int]) -> int:
    return functools.reduce(operator.or_, bits, 0)


def _machinery(graph: GraphFile) -> list[str]:
    """The nodes that save, initialize, train and log."""
    return graph.library.callers_of(graph.nodes, _SAVERS) + [
        name
        for name, node in graph.nodes.items()
        if _MACHINERY_OP.fullmatch(node.op) or _MACHINERY_NAME.search(name)
    ]


def _is_an_update(nodes: Nodes, name: str, users: list[str]) -> bool:
    """Whether a node only computes a variable's next value."""
    is_assigned = bool(users) and all(nodes[user].op.startswith("Assign") for user in users)
    return is_assigned or "AssignMovingAvg" in name


def _scores(
    nodes: Nodes, counts: dict[str, int], last: list[str], is_frozen: bool
) -> dict[str, float]:
    """Points for being last, for the `counts` of weights upstream, and for a telling name."""
    most = max(counts.values(), default=0) or 1
    scores = dict.fromkeys(last, 2.0)
    if not is_frozen:
        for name in last:
            for step in range(1, 5):
                node = nodes[name]
                if node.op not in _LAST_STEPS or (name := node.input(0).node) not in counts:
                    break
                scores[name] = max(scores.get(name, 0), 2 - step / 4)
        for name, count in counts.items():
            if 2 * count >= most and _is_named_as_output(nodes[name]):
                scores.setdefault(name, 0.5)
    for name in scores:
        scores[name] += 4 * counts[name] / most + 1.5 * _is_named_as_output(nodes[name])
        scores[name] += bool(_OUTPUT_NAME.search(name)) - 3 * bool(_LOSS_NAME.search(name))
        scores[name] -= nodes[name].op in _STARTS_OF_LOSSES or nodes[name].op in EXITS | MERGES
    return scores


def _is_named_as_output(node: Node) -> bool:
    return bool(_OUTPUT_NAME.search(node.name.rpartition("/")[2]))


def _is_setting(graph: GraphFile, ref: Ref) -> bool:
    """Whether an input is a setting, such as `is_training` or `keep_prob`, and so no label."""
    node = graph.nodes[ref.node]
    is_scalar = node.op in PLACEHOLDERS and graph.ops.shape(node, 0) == ()
    return is_scalar or graph.ops.dtype(node, ref.port) == BOOL or "keep" in node.name


def _trainable(graph: GraphFile) -> list[str]:
    variables = [name for name, node in graph.nodes.items() if node.op in VARIABLES]
    if not variables:
        return sorted(weights(graph.meta.graph_def.node))
    trainable = members(graph, "trainable_variables") or roles.updates(graph).trained
    return [name for name in variables if name in trainable] or variables


def _sources(graph: GraphFile) -> list[Ref]:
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
