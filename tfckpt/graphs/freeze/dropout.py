"""Find dropout by its structure, as a layer can have any name.

With `u` uniform between 0 and 1, TensorFlow has written it in these ways:

    (x / keep) * floor(keep + u)
    (x * scale) * cast(u >= rate)        or with x / (1 - rate)
    select(u >= rate, x * scale, 0)
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from tfckpt.graphdef.families import PASSES_ON, SELECTS
from tfckpt.graphdef.load import GraphFile
from tfckpt.graphdef.nodes import Node, Nodes, Origins, Ref, Subgraph
from tfckpt.graphs.freeze.scalars import Scalars

UNIFORM = frozenset({"RandomUniform", "StatelessRandomUniform", "StatelessRandomUniformV2"})
_ADDS = ("Add", "AddV2")


class Dropout(NamedTuple):
    node: Node  # the one that gives the result
    scaling: Node
    x: Ref
    threshold: Ref  # the rate, or the share to keep
    is_off: bool  # it is known to keep everything

    def remove(self, subgraph: Subgraph) -> None:
        node, controls = self.node, (*self.node.controls, *self.scaling.controls)
        attrs = {"T": node.attr("T")}
        subgraph.nodes[node.name] = Node(node.name, "Identity", (self.x,), controls, attrs)


def find(graph: GraphFile, subgraph: Subgraph, live: Nodes) -> list[Dropout]:
    if not any(node.op in UNIFORM for node in live.values()):
        return []
    matcher = _Matcher(graph, subgraph)
    return [found for node in live.values() for found in itertools.islice(matcher.at(node), 1)]


class _Matcher:
    def __init__(self, graph: GraphFile, subgraph: Subgraph) -> None:
        self._graph, self._subgraph, self._scalar = graph, subgraph, Scalars(graph, subgraph)
        self._origin = Origins(subgraph.nodes, PASSES_ON | {"Cast", "StopGradient"})

    def at(self, node: Node) -> Iterator[Dropout]:
        pairs = _either_order(node) if node.op == "Mul" else []
        if node.op in SELECTS and self._is_zero(node.input(2)):
            pairs = [(node.input(0), node.input(1))]
        for mask, scaled in pairs:
            scaling = self._subgraph.nodes[scaled.node]
            for threshold, is_rate in self._thresholds(self._origin.node(mask)):
                if x := self._unscaled(scaling, threshold, is_rate):
                    is_off = self._scalar(threshold) == (0 if is_rate else 1)
                    yield Dropout(node, scaling, x, threshold, bool(is_off))

    def _thresholds(self, mask: Node) -> Iterator[tuple[Ref, bool]]:
        """If the node makes a mask: what sets its share of zeros, and whether that is the rate."""
        if mask.op == "Floor" and (total := self._origin.node(mask.input(0))).op in _ADDS:
            yield from ((keep, False) for u, keep in _either_order(total) if self._is_uniform(u))
        elif mask.op.startswith(("Greater", "Less")) and self._is_uniform(mask.input(0)):
            yield mask.input(1), mask.op.startswith("Greater")

    def _is_uniform(self, ref: Ref) -> bool:
        """tf.random.uniform computes `u * (high - low) + low`, also for 0 and 1."""
        node = self._origin.node(ref)
        for ops, neutral in (_ADDS, 0), (("Mul",), 1):
            if node.op in ops and self._scalar(node.input(1)) == neutral:
                node = self._origin.node(node.input(0))
        return node.op in UNIFORM

    def _is_zero(self, ref: Ref) -> bool:
        return self._origin.node(ref).op == "ZerosLike" or bool(self._scalar(ref) == 0)

    def _unscaled(self, scaling: Node, threshold: Ref, is_rate: bool) -> Ref | None:
        """The `x` of a node that divides `x` by the share to keep.

        That share may be fed. So each unknown gets some number, and the two must then agree.
        """
        if scaling.op not in ("Mul", "Div", "RealDiv"):
            return None
        numbers = (np.float32(0.1 + 0.8 * (n * 0.618 % 1)) for n in itertools.count())
        example = Scalars(self._graph, self._subgraph, numbers.__next__)
        is_product = scaling.op == "Mul"
        for x, factor in _either_order(scaling)[: 2 if is_product else 1]:
            try:
                limit, number = float(example(threshold)), float(example(factor))
            except (TypeError, ValueError):
                continue
            keep = 1 - limit if is_rate else limit
            ratio = keep * number if is_product else keep / (number or math.inf)
            if keep == 0 or abs(ratio - 1) < 0.01:  # bfloat16 has only two digits
                return x
        return None


def _either_order(node: Node) -> list[tuple[Ref, Ref]]:
    return [(node.input(0), node.input(1)), (node.input(1), node.input(0))]
