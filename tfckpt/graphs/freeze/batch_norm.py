"""Find batch norm by its structure. averages.py then switches it to its moving averages.

A statistic is computed from reductions over axis 0, the batch. Layer norm and instance norm reduce
over other axes. A reduction that the update of a variable takes is a statistic whatever its axes
are, as the graph may compute them, or have the batch on another axis.
"""

from __future__ import annotations

import collections
import enum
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
    WRITES,
)
from tfckpt.graphdef.functions import ARGUMENT
from tfckpt.graphdef.load import GraphFile
from tfckpt.graphdef.nodes import Node, Nodes, Origins, Ref, Subgraph, in_order, walk
from tfckpt.graphdef.op_defs import RESOURCE

FUSED = ("FusedBatchNorm", "FusedBatchNormV2", "FusedBatchNormV3")
REDUCTIONS = ("Mean", "Sum")
_ROOTS = ("Rsqrt", "Sqrt", "Pow")
_SQUARES = ("SquaredDifference", "Square", "Pow", "Mul")
DIVISIONS = ("Div", "RealDiv")
SCALINGS = ("Mul", *DIVISIONS)
READS = PASSES_ON | {"ReadVariableOp", "Cast"}
LINEAR = READS | {"Add", "AddV2", "AddN", "Sub", "StopGradient", *SCALINGS}
MAX_FORMULA = 100  # nodes in the formula of a variance or an update


class _Varies(enum.IntEnum):
    NEVER = 0  # weights, constants and shapes
    BY_BATCH = 1  # a statistic
    BY_EXAMPLE = 2


class BatchNorm(NamedTuple):
    name: str  # of the fused op, or of the root of the variance
    reductions: list[str]  # the batch norm is in training while the outputs use one of these


def may_be_in(nodes: Nodes) -> bool:
    """Whether the nodes have a variance, or a reduction and an update, as batch norm has."""
    ops = {node.op for node in nodes.values()}
    has_variance = not ops.isdisjoint((*_ROOTS, "SquaredDifference"))
    has_average = not ops.isdisjoint(REDUCTIONS) and not ops.isdisjoint(WRITES)
    return has_variance or has_average or any(map(is_training, nodes.values()))


def is_training(node: Node) -> bool:
    """Whether it is a fused batch norm that takes its input's statistics, which is the default."""
    return node.op in FUSED and ("is_training" not in node.attrs or node.attr("is_training").b)


class Statistics:
    """The statistics of the batch in one subgraph, of whose nodes the outputs use `live`."""

    def __init__(self, graph: GraphFile, subgraph: Subgraph, live: Nodes) -> None:
        self._graph, self._subgraph, self._nodes, self._live = graph, subgraph, subgraph.nodes, live
        self._origin = Origins(self._nodes, PASSES_ON | {"Cast", "StopGradient"})
        self._writes = [node for node in self._nodes.values() if node.op in WRITES]
        self._in_updates = self._taken_by_updates()
        self._reductions = {n.name for n in live.values() if self._reduces_the_batch(n)}
        self.fused = {
            n.name: n for n in live.values() if is_training(n) and not self._is_layer_norm(n)
        }
        self._varies = self._how_each_varies() if self._reductions else {}

        # `_applied` has the statistics that go back into each example, unlike those of a loss.
        def statistics(name: str) -> list[str]:
            return [n for n in live[name].feeders if self._varies.get(n) is _Varies.BY_BATCH]

        examples = [name for name in live if self._varies.get(name) is _Varies.BY_EXAMPLE]
        self._applied = walk(examples, lambda n: filter(live.__contains__, statistics(n)))
        self._applied.difference_update(examples)

    def batch_norms(self) -> list[BatchNorm]:
        found = [BatchNorm(name, [name]) for name in self.fused]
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
        return any(n in self.fused or n in self._reductions for n in batch_norm.reductions)

    def has(self, ref: Ref) -> bool:
        return ref.node in self._applied or (ref.node in self.fused and ref.port in (1, 2))

    def behind(self, value: Ref) -> set[str]:
        """The reductions and fused ops whose statistics a value is computed from."""

        def step(ref: Ref) -> Iterable[Ref]:
            is_example = self._varies.get(ref.node, _Varies.BY_EXAMPLE) is _Varies.BY_EXAMPLE
            return () if is_example and ref.node in self._live else self._nodes[ref.node].inputs

        return {ref.node for ref in walk([value], step) if self.has(ref)}

    def _taken_by_updates(self) -> set[Ref]:
        """The terms of each update's sum. The search stops at tensors that the outputs use."""
        origin = Origins(self._nodes, PASSES_ON | {"Cast", "StopGradient", "Squeeze", "Reshape"})

        def step(ref: Ref) -> Iterable[Ref]:
            node = self._nodes[ref.node]
            is_update = node.op in LINEAR and node.name not in self._live
            return map(origin, node.inputs if is_update else ())

        return walk([origin(write.input(1)) for write in self._writes], step)

    def _reduces_the_batch(self, node: Node) -> bool:
        if node.op not in REDUCTIONS:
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
            return is_part if len(formula) < MAX_FORMULA else ()

        walk([root.name], step)
        return formula
