"""Find batch norm by its structure, and put its moving averages in the place of the statistics.

A statistic is computed from reductions over axis 0, the batch. Layer norm and instance norm reduce
over other axes. The moving average of a statistic is the variable that an update mixes it into,
such as with `v -= (v - statistic) * rate`. A reduction that an update takes is a statistic whatever
its axes are, as the graph may compute them, or have the batch on another axis.
"""

from __future__ import annotations

import collections
import enum
import functools
from collections.abc import Iterable
from typing import NamedTuple

from tfckpt.graphdef import constants
from tfckpt.graphdef.families import (
    BACK_EDGES,
    PASSES_ON,
    PLACEHOLDERS,
    SHAPES,
    SWITCHES,
    VARIABLES,
)
from tfckpt.graphdef.flow import ControlFlow, has_branches
from tfckpt.graphdef.functions import ARGUMENT
from tfckpt.graphdef.load import GraphFile
from tfckpt.graphdef.nodes import (
    Node,
    Nodes,
    Origins,
    Ref,
    Subgraph,
    consumers,
    in_order,
    reachable,
    walk,
)
from tfckpt.graphdef.op_defs import RESOURCE
from tfckpt.messages.graph import AttrValue

WRITES = frozenset(
    f"Assign{how}{kind}" for how in ("", "Add", "Sub") for kind in ("", "VariableOp")
)
FUSED = ("FusedBatchNorm", "FusedBatchNormV2", "FusedBatchNormV3")
_REDUCTIONS = ("Mean", "Sum")
_ROOTS = ("Rsqrt", "Sqrt", "Pow")
_SQUARES = ("SquaredDifference", "Square", "Pow", "Mul")
_DIVISIONS = ("Div", "RealDiv")
_SCALINGS = ("Mul", *_DIVISIONS)
_READS = PASSES_ON | {"ReadVariableOp", "Cast"}
_LINEAR = _READS | {"Add", "AddV2", "AddN", "Sub", "StopGradient", *_SCALINGS}
_MAX_FORMULA = 100  # nodes in the formula of a variance or an update


class _Varies(enum.IntEnum):
    NEVER = 0  # weights, constants and shapes
    BY_BATCH = 1  # a statistic
    BY_EXAMPLE = 2


class BatchNorm(NamedTuple):
    name: str  # of the fused op, or of the root of the variance
    reductions: list[str]  # the batch norm is in training while the outputs use one of these


def updates(nodes: Nodes, forward: Nodes) -> list[str]:
    """The writes that may update a moving average. The outputs usually don't depend on them."""
    starts = [n.name for n in forward.values() if n.op in _REDUCTIONS or _is_training(n)]
    if not starts:
        return []
    users = consumers(nodes)
    after = reachable(users, starts) & forward.keys()
    linear = walk(after, lambda name: [u for u in users[name] if nodes[u].op in _LINEAR | WRITES])
    return [name for name in nodes if name in linear and nodes[name].op in WRITES]


def may_be_in(nodes: Nodes) -> bool:
    """Whether the nodes have a variance, or a reduction and an update, as batch norm has."""
    ops = {node.op for node in nodes.values()}
    has_variance = not ops.isdisjoint((*_ROOTS, "SquaredDifference"))
    has_average = not ops.isdisjoint(_REDUCTIONS) and not ops.isdisjoint(WRITES)
    return has_variance or has_average or any(map(_is_training, nodes.values()))


def _is_training(node: Node) -> bool:
    """Whether it is a fused batch norm that takes its input's statistics, which is the default."""
    return node.op in FUSED and ("is_training" not in node.attrs or node.attr("is_training").b)


class Statistics:
    """The statistics of the batch in one subgraph, of whose nodes the outputs use `live`."""

    def __init__(self, graph: GraphFile, subgraph: Subgraph, live: Nodes) -> None:
        self._graph, self._subgraph, self._nodes, self._live = graph, subgraph, subgraph.nodes, live
        self._origin = Origins(self._nodes, PASSES_ON | {"Cast", "StopGradient"})
        self._variable = Origins(self._nodes, _READS | WRITES)
        self._writes = [node for node in self._nodes.values() if node.op in WRITES]
        self._in_updates = self._taken_by_updates()
        self._reductions = {n.name for n in live.values() if self._reduces_the_batch(n)}
        self._fused = {
            n.name: n for n in live.values() if _is_training(n) and not self._is_layer_norm(n)
        }
        self._varies = self._how_each_varies() if self._reductions else {}

        # `_applied` has the statistics that go back into each example, unlike those of a loss.
        def statistics(name: str) -> list[str]:
            return [n for n in live[name].feeders if self._varies.get(n) is _Varies.BY_BATCH]

        examples = [name for name in live if self._varies.get(name) is _Varies.BY_EXAMPLE]
        self._applied = walk(examples, lambda n: filter(live.__contains__, statistics(n)))
        self._applied.difference_update(examples)

    def batch_norms(self) -> list[BatchNorm]:
        found = [BatchNorm(name, [name]) for name in self._fused]
        # A layer may compute its mean twice: once to subtract, and once inside the variance.
        of_tensor = collections.defaultdict(list)
        for name in self._reductions & self._applied:
            of_tensor[self._origin(self._nodes[name].input(0))].append(name)
        for node in self._live.values():
            # A fused op that is not in training may be given the batch's variance.
            root = self._nodes[node.input(4).node] if node.op in FUSED else node
            if (node.op in _ROOTS or node.op in FUSED) and root.name in self._applied:
                formula = self._formula(root)
                reductions = [each.name for each in formula if each.name in self._reductions]
                ops = {each.op for each in formula}
                is_centred = "SquaredDifference" in ops or "Sub" in ops
                if is_centred and len(reductions) > 1 and not self._reduces_all(reductions[0]):
                    reduced = {self._origin(self._nodes[name].input(0)) for name in reductions}
                    twins = [name for tensor in reduced for name in of_tensor[tensor]]
                    found.append(BatchNorm(node.name, reductions + twins))
        # Some models only subtract the mean. Then only its update shows what it is.
        means = sorted(n for n in self._reductions & self._applied if Ref(n) in self._in_updates)
        return found or [BatchNorm(name, [name]) for name in means]

    def is_used(self, batch_norm: BatchNorm) -> bool:
        return any(n in self._fused or n in self._reductions for n in batch_norm.reductions)

    def use_moving_averages(self) -> None:
        if not self._fused and not self._applied:
            return
        reads = {}
        for statistic, writes in self._averages().items():
            # Batch renormalization keeps two averages of its mean, and computes another formula.
            is_clear = len({self._variable(write.input(0)) for write in writes}) == 1
            if is_clear and (read := self._read(writes[0], statistic)):
                reads[statistic] = read
        for name, node in self._fused.items():
            mean, variance = reads.pop(Ref(name, 1), None), reads.pop(Ref(name, 2), None)
            if mean and variance:
                node = node._replace(inputs=(*node.inputs[:3], mean, variance))
                self._nodes[name] = node.with_attrs(is_training=AttrValue(b=False))
        self._subgraph.replace_uses(reads)

    def _taken_by_updates(self) -> set[Ref]:
        """The tensors that updates add up, as far back as those that the outputs use too."""
        origin = Origins(self._nodes, PASSES_ON | {"Cast", "StopGradient", "Squeeze"})

        def step(ref: Ref) -> Iterable[Ref]:
            node = self._nodes[ref.node]
            is_update = node.op in _LINEAR and node.name not in self._live
            return map(origin, node.inputs if is_update else ())

        return walk([origin(write.input(1)) for write in self._writes], step)

    def _reduces_the_batch(self, node: Node) -> bool:
        if node.op not in _REDUCTIONS:
            return False
        if Ref(node.name) in self._in_updates:
            return True
        axes, rank = self._axes(node), self._rank(node.input(0))
        return 0 in axes or (rank is not None and -rank in axes)

    def _reduces_all(self, name: str) -> bool:
        """Whether it is over a whole tensor, as in the standardization of a single image."""
        node = self._nodes[name]
        return len(self._axes(node)) == self._rank(node.input(0)) != 1

    def _axes(self, reduction: Node) -> list[int]:
        axes = constants.small_values(self._origin.node(reduction.input(1)), self._graph.source)
        return [] if axes is None else list(axes)

    def _rank(self, ref: Ref) -> int | None:
        shape = self._graph.ops.shape(self._nodes[ref.node], ref.port)
        return None if shape is None else len(shape)

    def _is_layer_norm(self, fused: Node) -> bool:
        """Keras 2 reshapes to a batch of one, with each row as a channel, to use the fused op."""
        if any(self._origin.node(ref).op not in ("Const", "Fill") for ref in fused.inputs[1:3]):
            return False  # Layer norm applies its scale and offset later, and passes 1 and 0 here.
        reshape = self._origin.node(fused.input(0))
        if reshape.op != "Reshape" or fused.attr("data_format").s != b"NCHW":
            return False
        return constants.first_size(reshape.input(1), self._origin, self._graph.source) == 1

    def _how_each_varies(self) -> dict[str, _Varies]:
        ops, found = self._graph.ops, dict[str, _Varies]()
        for name, node in in_order(self._nodes).items():
            if node.op in VARIABLES or node.op in SHAPES or node.op == "Const":
                found[name] = _Varies.NEVER
            elif node.op in PLACEHOLDERS or node.op == ARGUMENT:
                is_setting = ops.shape(node, 0) == () or node.attr("T").type == RESOURCE
                found[name] = _Varies.NEVER if is_setting else _Varies.BY_EXAMPLE
            elif ops.is_stateful(node) and not node.op.startswith(("ReadVariable", "Resource")):
                found[name] = _Varies.BY_EXAMPLE  # a queue, or random numbers
            else:
                data = node.feeders[:1] if node.op in SWITCHES else node.feeders
                levels = [
                    _Varies.BY_EXAMPLE if self._nodes[n].op in BACK_EDGES else found[n]
                    for n in data
                ]
                most = max(levels, default=_Varies.NEVER)
                found[name] = min(most, _Varies.BY_BATCH) if name in self._reductions else most
        return found

    def _formula(self, root: Node) -> list[Node]:
        """The nodes from the batch's values to the root of their variance."""
        formula: list[Node] = []

        def step(name: str) -> Iterable[str]:
            formula.append(node := self._nodes[name])
            sources = [self._origin.node(ref) for ref in node.inputs]
            # The variance is a mean of squares of `x - mean`, so also follow those two ops.
            between: tuple[str, ...] = _SQUARES if name in self._reductions else ()
            if self._varies[name] is _Varies.BY_EXAMPLE and node.op in _SQUARES:
                between = () if node.op == "SquaredDifference" else ("Sub",)
            is_part = (
                s.name
                for s in sources
                if self._varies[s.name] is _Varies.BY_BATCH or s.op in between
            )
            return is_part if len(formula) < _MAX_FORMULA else ()

        walk([root.name], step)
        return formula

    def _is_statistic(self, ref: Ref) -> bool:
        return ref.node in self._applied or (ref.node in self._fused and ref.port in (1, 2))

    def _averages(self) -> dict[Ref, list[Node]]:
        """The updates of each statistic's moving average. They are turned off here."""
        terms = {write.name: self._terms(write) for write in self._writes}
        # With `zero_debias`, a hidden variable gets the average, and the real one a quotient of it.
        debiased = {
            self._variable(self._nodes[ref.node].input(0)): write
            for write in self._writes
            for ref, _ in terms[write.name]
            if self._nodes[ref.node].op in _DIVISIONS
        }
        found = collections.defaultdict(list)
        for write in self._writes:
            if statistic := self._averaged(write, terms[write.name]):
                final = debiased.get(self._variable(write.input(0)), write)
                found[statistic].append(final)
                for each in write, final:
                    turn_off(self._subgraph, each)
        return found

    def _terms(self, write: Node) -> set[tuple[Ref, bool]]:
        """The tensors that an update adds up, and for each whether it is scaled on the way."""
        steps = iter(range(_MAX_FORMULA))

        def step(term: tuple[Ref, bool]) -> list[tuple[Ref, bool]]:
            (ref, is_scaled), node = term, self._nodes[term[0].node]
            if self._is_statistic(ref) or node.op not in _LINEAR or next(steps, None) is None:
                return []
            inputs = node.inputs[:1] if node.op in SWITCHES else node.inputs
            return [(each, is_scaled or node.op in _SCALINGS) for each in inputs]

        return walk([(write.input(1), False)], step)

    def _averaged(self, write: Node, terms: set[tuple[Ref, bool]]) -> Ref | None:
        """The statistic that a write mixes into its variable, if it does."""
        statistics = [term for term in terms if self._is_statistic(term[0])]
        if len(statistics) != 1:
            return None
        [(statistic, is_scaled)], variable = statistics, self._variable(write.input(0))
        if statistic.node in self._fused and not is_scaled:  # TF2's op takes the average itself
            given = self._fused[statistic.node].input(statistic.port + 2)
            return statistic if self._variable(given) == variable else None
        decays = any(scaled and self._variable(ref) == variable for ref, scaled in terms)
        return Origins(self._nodes)(statistic) if is_scaled and decays else None

    @functools.cached_property
    def _flow(self) -> ControlFlow | None:
        return ControlFlow(self._nodes) if has_branches(self._nodes) else None

    def _read(self, write: Node, statistic: Ref) -> Ref | None:
        """A new read of the written variable, in the same cond and loop as the statistic."""
        handle, flow = write.input(0), self._flow
        while flow and flow.of(handle) != flow.of(statistic):
            if self._nodes[handle.node].op not in PASSES_ON:
                return None
            handle = self._nodes[handle.node].input(0)
        is_resource = write.op.endswith("VariableOp")
        op, key = ("ReadVariableOp", "dtype") if is_resource else ("Identity", "T")
        name, stored = f"{self._variable(handle).node}/moving", write.attr(key)
        read = self._subgraph.add(Node(name, op, (handle,), attrs={key: stored}))
        wanted = self._graph.ops.dtype(self._nodes[statistic.node], statistic.port)
        if wanted in (0, stored.type):
            return read
        attrs = {"SrcT": stored, "DstT": AttrValue(type=wanted)}
        return self._subgraph.add(Node(f"{name}/Cast", "Cast", (read,), attrs=attrs))


def turn_off(subgraph: Subgraph, write: Node) -> None:
    """Make a write pass its variable on unchanged."""
    dtype = AttrValue(type=RESOURCE) if write.op.endswith("VariableOp") else write.attr("T")
    subgraph.nodes[write.name] = Node(write.name, "Identity", (write.input(0),), attrs={"T": dtype})
