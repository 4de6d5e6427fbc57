"""Work out the single numbers that are known before a graph runs: flags, rates and predicates."""

from __future__ import annotations

import contextlib
from collections.abc import Callable
from typing import Any

import numpy as np

from tfckpt.graphdef import constants
from tfckpt.graphdef.families import PASSES_ON
from tfckpt.graphdef.load import GraphFile
from tfckpt.graphdef.nodes import Node, Ref, Subgraph
from tfckpt.lazy import dtypes

Scalar = Any  # a NumPy scalar or bytes, or None if it is unknown

_UNCHANGED = PASSES_ON | {"ReadVariableOp", "Reshape", "Snapshot", "Squeeze", "StopGradient"}
_FUNCTIONS: dict[str, Callable[..., Scalar]] = {
    "Add": np.add,
    "AddV2": np.add,
    "Sub": np.subtract,
    "Mul": np.multiply,
    "Div": lambda x, y: np.divide(x, y, dtype=x.dtype),  # raises TypeError for integers
    "RealDiv": np.divide,
    "Equal": lambda x, y: np.bool_(x == y),
    "NotEqual": lambda x, y: np.bool_(x != y),
    "Less": np.less,
    "LessEqual": np.less_equal,
    "Greater": np.greater,
    "GreaterEqual": np.greater_equal,
    "LogicalNot": np.logical_not,
    "LogicalAnd": np.logical_and,
    "LogicalOr": np.logical_or,
}
_DECISIVE = {"LogicalAnd": False, "LogicalOr": True}  # one such operand is enough
_MAX_STEPS = 100  # what lies further back counts as unknown, which bounds the recursion


def operands(node: Node, port: int) -> tuple[Ref, ...]:
    """The inputs from which `Scalars` computes an output of a node. Empty if it can't."""
    if node.op == "IdentityN":
        return (node.input(port),)
    if node.op in _UNCHANGED or node.op == "Cast":
        return (node.input(0),)
    return node.inputs if node.op in _FUNCTIONS else ()


class Scalars:
    """Call it with a tensor, for its number. `assume` gives the number of any other source."""

    def __init__(
        self, graph: GraphFile, subgraph: Subgraph, assume: Callable[[], Scalar] = lambda: None
    ) -> None:
        self._source, self._subgraph, self._assume = graph.source, subgraph, assume
        self._known: dict[Ref, Scalar] = {}

    def __call__(self, ref: Ref, steps: int = 0) -> Scalar:
        if ref in self._subgraph.pinned:
            return self._subgraph.pinned[ref]
        if ref not in self._known and steps < _MAX_STEPS:
            node = self._subgraph.nodes[ref.node]
            values = [self(operand, steps + 1) for operand in operands(node, ref.port)]
            self._known[ref] = self._compute(node, values) if values else self._of_source(node)
        return self._known.get(ref)

    def _of_source(self, node: Node) -> Scalar:
        values = constants.small_values(node, self._source)
        return values[0] if values is not None and len(values) == 1 else self._assume()

    def _compute(self, node: Node, values: list[Scalar]) -> Scalar:
        known = [value for value in values if value is not None]
        if node.op in _DECISIVE and _DECISIVE[node.op] in known:
            return np.bool_(_DECISIVE[node.op])
        if len(known) < len(values):
            return None
        # In a damaged graph, the operands may not fit the op.
        with contextlib.suppress(TypeError, ValueError, AttributeError), np.errstate(all="ignore"):
            if node.op == "Cast":
                dtype = dtypes.by_number(node.attr("DstT").type)
                return values[0].astype(dtype.numpy) if dtype.itemsize else None
            return _FUNCTIONS[node.op](*values[:2]) if node.op in _FUNCTIONS else values[0]
        return None
