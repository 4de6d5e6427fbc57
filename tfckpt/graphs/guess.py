"""Guess a graph's inputs and outputs where no signature names them.

In a training graph the wanted node is rarely the last, because the loss consumes it. It lies in the
model's *head*: from the last layer, where data meets a weight, up to where the loss begins. So the
guess is what the loss takes from a head, or what a head ends in.
"""

from __future__ import annotations

import re

from tfckpt.graphdef import roles
from tfckpt.graphdef.constants import weights as constant_weights
from tfckpt.graphdef.families import QUEUES, SHAPES, SWITCHES, VARIABLES
from tfckpt.graphdef.flow import ControlFlow, has_branches, spread
from tfckpt.graphdef.load import GraphFile
from tfckpt.graphdef.nodes import Ref, reachable, upstream, walk
from tfckpt.graphdef.variables import members
from tfckpt.graphs import forward

MAX_OUTPUTS = 10
_BITS = 2048  # beyond so many, weights share a bit, which keeps memory linear

_REDUCTIONS = frozenset({"Sum", "Mean", "Max", "Min", "L2Loss"})
_LOSSES = re.compile(r"\w*CrossEntropy\w*|\w*Loss\w*|InTopK\w*|EditDistance|Equal")  # and metrics
_COMPARISONS = frozenset({"Sub", "SquaredDifference", "Log", "Log1p", "Neg"})
_SELECTIONS = re.compile(r"Mul|Gather\w*")  # how labels pick among predictions
_ACTIVATIONS = {"Softmax": 2.25, "LogSoftmax": 2.0, "Sigmoid": 2.0, "Tanh": 2.0}  # with points
_CONVERSIONS = re.compile(r"Reshape|Squeeze|ExpandDims|Identity|Cast|ArgMax|Round|Greater\w*")
_NAMES = re.compile(r"(^|_)(out|y)(_|$)|output|pred|prob|logit|score|infer|result|embeddings")


def inputs(graph: GraphFile, outputs: list[Ref]) -> list[Ref]:
    """The placeholders, and the outputs of queues and iterators, that these outputs need."""
    nodes, every = graph.nodes, forward.sources(graph)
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
    variables = [name for name, node in graph.nodes.items() if node.op in VARIABLES]
    used = {name for node in graph.nodes.values() for name in node.sources}
    used |= {name for name in graph.nodes if name.endswith("/control_dependency")}  # a Saver's end
    unused = [node for node in graph.nodes.values() if node.name not in used]
    leaves = {node.name: 0.0 for node in [n for n in unused if n.inputs] or unused}
    if not variables:  # Freezing has cut the graph at its outputs.
        constants = sorted(constant_weights(graph.meta.graph_def.node))
        return _ranked(_Flow(graph, constants, set()), leaves)
    trainable = roles.updates(graph).trained or members(graph, "trainable_variables")
    weights = [name for name in variables if name in trainable] or variables
    flow = _Flow(graph, weights, forward.machinery(graph))
    return (_ranked(flow, _candidates(flow)) or _ranked(flow, leaves))[:MAX_OUTPUTS]


class _Flow:
    """Where values flow among the nodes that are not `dropped`."""

    def __init__(self, graph: GraphFile, weights: list[str], dropped: set[str]) -> None:
        self.graph, self.weights = graph, [name for name in weights if name not in dropped]
        self.nodes = {n: node for n, node in graph.sorted_nodes.items() if n not in dropped}
        self.feeders: dict[str, list[str]] = {}
        self.users: dict[str, list[str]] = {name: [] for name in self.nodes}
        for name, node in self.nodes.items():  # A shape or a cond's predicate carries no value.
            count = 0 if node.op in SHAPES else 1 if node.op in SWITCHES else None
            self.feeders[name] = [f for f in node.feeders[:count] if f not in dropped]
            for feeder in self.feeders[name]:
                self.users[feeder].append(name)

        # Data comes from the inputs, or from noise that is not a weight's initial value.
        initial = upstream(graph.nodes, {f"{w}/Assign" for w in weights} & graph.nodes.keys())
        noise = {n for n, node in self.nodes.items() if "Random" in node.op and n not in initial}
        fed = {ref.node for ref in forward.sources(graph)} - dropped
        self.data = reachable(self.users, fed | noise)

        # For each node, find the weights that it depends on, as a bit mask.
        own = {name: 1 << at % _BITS for at, name in enumerate(self.weights)}
        self.bits = spread(own, self.users, self.nodes) | own


def _ranked(flow: _Flow, points: dict[str, float]) -> list[Ref]:
    """Best first, by these points, by the share of weights upstream, and by a telling name."""
    names = [n for n, node in flow.nodes.items() if n in points and flow.graph.ops.count(node) != 0]
    if has_branches(flow.nodes):  # What is inside a cond or a loop can't be fetched.
        contexts = ControlFlow(flow.graph.nodes).contexts
        names = [name for name in names if not contexts[name].guards and not contexts[name].depth]
    most = max((flow.bits[name].bit_count() for name in names), default=0) or 1

    def score(name: str) -> float:
        share = flow.bits[name].bit_count() / most
        return points[name] + 4 * share + 2 * (name in flow.data) + 2.5 * _is_named(name)

    return [Ref(name) for name in sorted(names, key=score, reverse=True)]


def _is_named(name: str) -> bool:
    return bool(_NAMES.search(name.rpartition("/")[2].lower()))


def _candidates(flow: _Flow) -> dict[str, float]:
    """Points for each prediction, such as a softmax, and fewer for others, such as its logits."""
    layers, generated = _layers(flow)

    def earlier(name: str) -> list[str]:
        return [feeder for feeder in flow.feeders[name] if feeder not in generated]

    body = walk((feeder for layer in layers for feeder in earlier(layer)), earlier)
    last = layers - body or layers or flow.weights  # In a loop, each layer also precedes itself.
    after = reachable(flow.users, last) - body
    loss = _loss(flow, after - layers)
    head = {name for name in after - loss if flow.feeders[name]}
    taken = {name for name in head if name in generated or not loss.isdisjoint(flow.users[name])}
    ends = {name for name in head if not flow.users[name]}

    points = {n: -2.0 for n in flow.data - after if flow.bits[n] and _is_named(n)}
    points |= {name: 0.0 for name in head if name in ends or _is_named(name)}
    meant = _predictions(flow, head, taken)
    for name in meant:
        if name in taken or name in ends:
            prediction = flow.nodes[meant[name]]
            worth = _ACTIVATIONS.get(prediction.op, 1.5 if name in taken else 1.0)
            worth += 5 * (name in generated)  # This outweighs the discriminator's further weights.
            points[prediction.name] = max(points.get(prediction.name, 0), worth)
            if logits := prediction.op in _ACTIVATIONS and meant.get(prediction.input(0).node):
                points.setdefault(logits, 0)
    return points


def _predictions(flow: _Flow, head: set[str], taken: set[str]) -> dict[str, str]:
    """For each node of the heads, the prediction that it is or stands for.

    An `ArgMax` or a `Reshape` stands for its source. So does whatever only adjusts a finished
    prediction, which is one that an activation gives or that the loss has `taken`.
    """
    meant: dict[str, str] = {}
    finished: set[str] = set()
    for name in filter(head.__contains__, flow.nodes):
        op = flow.nodes[name].op
        origins = [meant.get(f, name) for f in flow.feeders[name] if f in flow.data or f in head]
        adjusts = len(set(origins)) == 1 and origins[0] in finished and op not in _ACTIVATIONS
        meant[name] = origins[0] if origins and (adjusts or _CONVERSIONS.fullmatch(op)) else name
        if name in taken or op in _ACTIVATIONS:
            finished.add(meant[name])
    return meant


def _layers(flow: _Flow) -> tuple[set[str], set[str]]:
    """The nodes where data meets a weight, and the outputs of a GAN's generator."""
    nodes, users, bits, data = flow.nodes, flow.users, flow.bits, flow.data
    # A sliced or normalized weight is still a weight. The sum of one is a regularization loss.
    others = data | {name for name in nodes if nodes[name].op in _REDUCTIONS}
    weights = walk(flow.weights, lambda name: [u for u in users[name] if u not in others])
    scored = reachable(users, (name for name in data if "CrossEntropy" in nodes[name].op))
    layers = {user for name in weights for user in users[name] if user in data} - scored

    # A GAN's discriminator uses its first weight twice: on a real input, and on generated data.
    pairs = [flow.feeders[name] for name in layers if len(flow.feeders[name]) == 2]
    uses = [(x, bits[w]) for x, w in pairs if w in weights]
    first = {weight for x, weight in uses if not bits[x]}
    return layers, {x for x, weight in uses if weight in first and bits[x] and not bits[x] & weight}


def _loss(flow: _Flow, after: set[str]) -> set[str]:
    """Among the nodes `after` the last layers, those that compute a loss or a metric."""
    nodes, shape = flow.nodes, flow.graph.ops.shape
    totals = {n for n in after if nodes[n].op in _REDUCTIONS and not shape(nodes[n], 0)}
    starts = totals | {name for name in after if _LOSSES.fullmatch(nodes[name].op)}
    # A `Sub` or a `Log` can be part of the model too. It begins the loss only if a scalar total or
    # the optimizer depends on it.
    machinery = flow.graph.nodes.keys() - nodes.keys()
    labels = {name for name in flow.data if not flow.bits[name] and shape(nodes[name], 0) != ()}
    for name in after & upstream(flow.graph.nodes, starts | machinery, controls=False).keys():
        op = nodes[name].op
        if op in _COMPARISONS or (_SELECTIONS.fullmatch(op) and labels & {*flow.feeders[name]}):
            starts.add(name)
    return walk(starts, lambda name: [user for user in flow.users[name] if user in after])
