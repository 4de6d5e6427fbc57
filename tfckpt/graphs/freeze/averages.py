"""Put batch norm's moving averages in the place of the batch's statistics.

The moving average of a statistic is the variable that an update mixes it into, such as with
`v -= (v - statistic) * rate`.
"""

from __future__ import annotations

import collections
import functools
from collections.abc import Container, Iterable

import numpy as np

from tfckpt.graphdef import constants
from tfckpt.graphdef.families import PASSES_ON, SWITCHES, VARIABLES, WRITES
from tfckpt.graphdef.flow import ControlFlow, has_branches
from tfckpt.graphdef.functions import ARGUMENT
from tfckpt.graphdef.nodes import Node, Nodes, Origins, Ref, Subgraph, consumers, upstream, walk
from tfckpt.graphdef.op_defs import INT32, RESOURCE
from tfckpt.graphs import forward
from tfckpt.graphs.freeze.batch_norm import (
    DIVISIONS,
    FUSED,
    LINEAR,
    MAX_FORMULA,
    READS,
    REDUCTIONS,
    SCALINGS,
    BatchNorm,
    Statistics,
    is_training,
)
from tfckpt.graphs.freeze.model import Model
from tfckpt.messages.graph import AttrValue

_RESHAPES = ("Reshape", "Squeeze")


def find_updates(nodes: Nodes, needed: Nodes) -> list[str]:
    """The writes that may update a moving average. The outputs usually don't depend on them."""
    starts = [n.name for n in needed.values() if n.op in REDUCTIONS or is_training(n)]
    if not starts:
        return []
    users = consumers(nodes)

    def step(name: str) -> Iterable[str]:
        for user in map(nodes.__getitem__, users[name]):
            # With `zero_debias`, one update follows another through a control edge.
            follows = user.op in LINEAR or user.op in WRITES or name not in user.controls
            if follows and not forward.MACHINERY_NAME.search(user.name):
                yield user.name

    after = walk(starts, step)
    return [name for name in nodes if name in after and nodes[name].op in WRITES]


def were_never_updated(model: Model, averages: Iterable[Node]) -> bool:
    """Whether the checkpoint lacks one of them, or a mean and a variance are as they began.

    A mean begins at 0. A variance begins at 1, or at 0 with `ExponentialMovingAverage`.
    """
    zeros = ones = count = 0
    for node in averages:
        if (values := model.read_stored(node)) is None:
            return True
        zeros += bool((values == 0).all())
        ones += bool((values == 1).all())
        count += 1
    return zeros > 0 and zeros + ones >= min(count, 2)


class Averages:
    """The moving averages of the statistics in one subgraph."""

    def __init__(self, model: Model, subgraph: Subgraph, statistics: Statistics) -> None:
        self._ops, self._subgraph, self._nodes = model.graph.ops, subgraph, subgraph.nodes
        self._statistics, self._fused = statistics, statistics.fused
        self._variable = Origins(self._nodes, READS | WRITES)
        self._writes = [node for node in self._nodes.values() if node.op in WRITES]
        self._written_from = collections.defaultdict(list)
        for write in self._writes:
            for name in statistics.behind(write.input(1)):
                self._written_from[name].append(self._variable(write.input(0)))

    def variables(self, batch_norm: BatchNorm) -> set[Ref]:
        """The variables that get its statistics, by whatever formula."""
        found = {ref for name in batch_norm.reductions for ref in self._written_from[name]}
        return found | {*map(self._variable, self._given(self._nodes[batch_norm.name]))}

    def switch(self, others: Iterable[BatchNorm]) -> None:
        """Use the averages, except in the `others`, which keep the batch's statistics."""
        kept, reads = {name for each in others for name in each.reductions}, {}
        for statistic, writes in self._updates().items():
            # Batch renormalization keeps two averages of its mean, and computes another formula.
            is_plain = len({self._variable(write.input(0)) for write in writes}) == 1
            is_wanted = kept.isdisjoint(self._statistics.behind(statistic))
            if is_plain and is_wanted and (read := self._read(writes[0], statistic)):
                reads[statistic] = read
        for name in self._fused:
            node, inputs = self._nodes[name], self._nodes[name].inputs[:3]
            given = self._given(node)
            averages = [reads.pop(Ref(name, port)) for port in (1, 2) if Ref(name, port) in reads]
            if given and name in kept:
                # The result doesn't depend on these two, and the checkpoint may lack them.
                self._nodes[name] = node._replace(inputs=(*inputs, node.input(1), node.input(1)))
            elif len(averages := averages or given) == 2:
                node = node._replace(inputs=(*inputs, *averages))
                self._nodes[name] = node.with_attrs(is_training=AttrValue(b=False))
        self._subgraph.replace_uses(reads)

    def _given(self, node: Node) -> list[Ref]:
        """The averages that TF2 passes to a fused batch norm, in training too."""
        given = node.inputs[3:] if node.op in FUSED and is_training(node) else ()
        return [ref for ref in given if self._variable.node(ref).op in VARIABLES | {ARGUMENT}]

    def _updates(self) -> dict[Ref, list[Node]]:
        """The updates of each statistic's moving average. They are turned off here."""
        terms = {write.name: self._terms(write) for write in self._writes}
        # With `zero_debias`, a hidden variable gets the average, and the real one a quotient of it.
        debiased = {
            self._variable(self._nodes[ref.node].input(0)): write
            for write in self._writes
            for ref, _ in terms[write.name]
            if self._nodes[ref.node].op in DIVISIONS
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
        steps = iter(range(MAX_FORMULA))

        def step(term: tuple[Ref, bool]) -> list[tuple[Ref, bool]]:
            (ref, is_scaled), node = term, self._nodes[term[0].node]
            if self._statistics.has(ref) or next(steps, None) is None:
                return []
            inputs = node.inputs if node.op in LINEAR else ()
            if node.op in SWITCHES or node.op in _RESHAPES:
                inputs = node.inputs[:1]
            return [(each, is_scaled or node.op in SCALINGS) for each in inputs]

        return walk([(write.input(1), False)], step)

    def _averaged(self, write: Node, terms: set[tuple[Ref, bool]]) -> Ref | None:
        """The statistic that a write mixes into its variable, if it does."""
        statistics = [term for term in terms if self._statistics.has(term[0])]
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
        shape = self._ops.shape(self._nodes[statistic.node], statistic.port)
        if self._is_reshaped(write):
            if shape is None or None in shape:
                return None
            sizes = constants.of_values(f"{name}/shape", INT32, np.array(shape, np.int32))
            inputs = read, self._subgraph.add(sizes._replace(controls=(read.node,)))
            read = self._subgraph.add(Node(f"{name}/Reshape", "Reshape", inputs, (), {"T": stored}))
        wanted = self._ops.dtype(self._nodes[statistic.node], statistic.port)
        if wanted in (0, stored.type):
            return read
        attrs = {"SrcT": stored, "DstT": AttrValue(type=wanted)}
        return self._subgraph.add(Node(f"{name}/Cast", "Cast", (read,), attrs=attrs))

    def _is_reshaped(self, write: Node) -> bool:
        """Whether the update changes the shape of its statistic, as after `keepdims=True`."""
        others = (ref for ref, _ in self._terms(write) if not self._statistics.has(ref))
        return any(self._nodes[ref.node].op in _RESHAPES for ref in others)


def turn_off_updates(model: Model, live: Nodes, averages: Container[str] = ()) -> None:
    """Only training needs to write a moving average, or what nothing reads, like dropout's seed."""
    variable = Origins(model.nodes, READS)
    fused = (node for node in live.values() if node.op in FUSED)
    given = {variable(ref).node for node in fused for ref in node.inputs[3:]}
    for node in upstream(model.nodes, [ref.node for ref in model.outputs]).values():
        if node.op in WRITES:
            written = variable(node.input(0)).node
            if written in averages or written in given or written not in live:
                turn_off(model, node)


def turn_off(subgraph: Subgraph, write: Node) -> None:
    """Make a write pass its variable on unchanged."""
    dtype = AttrValue(type=RESOURCE) if write.op.endswith("VariableOp") else write.attr("T")
    subgraph.nodes[write.name] = Node(write.name, "Identity", (write.input(0),), attrs={"T": dtype})
