"""Give each variable of a graph its value: the checkpoint's or, failing that, the init op's."""

from __future__ import annotations

import functools

from tfckpt.errors import InvalidError
from tfckpt.graphdef.freeze.handles import Handle, Kind
from tfckpt.graphdef.freeze.values import Value, Weights
from tfckpt.graphdef.load import GraphFile
from tfckpt.graphdef.nodes import Node, Nodes
from tfckpt.graphdef.ops import BOOL
from tfckpt.graphdef.summary.restores import Restore, shared_name
from tfckpt.graphdef.summary.variables import Variables
from tfckpt.lazy.context import ReadOptions
from tfckpt.lazy.load import load_array
from tfckpt.util import text


class Bindings:
    def __init__(self, graph: GraphFile, weights: Weights, assets: Nodes) -> None:
        self._graph, self._weights = graph, weights
        self._first_nodes: dict[str, Node] = {}  # of each variable, which may have several
        self._by_name: Nodes = {}
        self.assets = dict(assets)  # the nodes that hold the path of one
        self.values: dict[str, Value] = {}
        self.warnings: list[str] = []
        self.flag = functools.cache(self._flag)

    @functools.cached_property
    def _variables(self) -> Variables:
        return Variables(self._graph, self._weights.arrays)

    def restore_of(self, node: Node) -> Restore | None:
        return self._variables.restore(node)

    def handle(self, node: Node) -> Handle:
        kind = Kind.RESOURCE if node.op == "VarHandleOp" else Kind.REFERENCE
        first = self._first_nodes.setdefault(shared_name(node), node)
        self._by_name[first.name] = first
        variable = self._variables.of(node)
        return Handle(frozenset([first.name]), kind, variable.dtype, variable.shape)

    def _flag(self, name: str) -> bool | None:
        """The value of a variable that holds one bool."""
        node = self._by_name[name]
        _, dtype, shape, stored, _ = self._variables.of(node)
        if dtype != BOOL or shape != () or not stored or stored.key not in self._weights.arrays:
            return None
        value = self._weights.value(node, stored, dtype, shape)
        return bool(load_array(value.key, value.array, None, ReadOptions()))

    def bind(
        self, frozen: Nodes, nodes: list[Node], assigned: dict[str, tuple[Node, Node]]
    ) -> None:
        """Fill `values` for these variables. `assigned` is what the init op does to any of them."""
        found = []
        for node in nodes:
            _, dtype, shape, stored, problem = self._variables.of(node)
            is_saved = stored is not None and stored.key in self._weights.arrays
            is_local = not is_saved and self.restore_of(node) is None
            _, value = assigned.get(node.name, (None, None))
            if value and value.op == "Const" and (is_local or value.name in self.assets):
                frozen[node.name] = frozen[node.name]._replace(attrs=value.attrs)
                if value.name in self.assets:
                    self.assets[node.name] = value
                continue
            if stored is None:
                raise InvalidError(
                    f"{node} can't be frozen: {problem}. Choose outputs that don't depend on it, "
                    "or pass another graph of the model."
                )
            found.append((node, stored, dtype, shape))
        self._weights.require([(node, stored) for node, stored, _, _ in found])
        for node, stored, dtype, shape in found:
            self.values[node.name] = self._weights.value(node, stored, dtype, shape)
        if overwritten := [name for name in self.values if name in assigned]:
            self.warnings.append(
                f"the model's init op sets {text.quoted(overwritten)} after loading, and the "
                "frozen graph has the checkpoint's values instead"
            )
