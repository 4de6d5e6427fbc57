"""What ops produce. A graph file's own definitions come first, then our table of TensorFlow's."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import NamedTuple

from tfckpt.graphdef.families import RANDOM
from tfckpt.graphdef.nodes import Attrs, Node, Nodes, PartialShape, inconsistent, shape_of
from tfckpt.messages.graph import AttrValue, MetaGraphDef, OpDef, OpList
from tfckpt.messages.pool import packaged

INT32, STRING, INT64, BOOL, RESOURCE, VARIANT = 3, 7, 9, 10, 20, 21  # numbers of dtypes
_REF = 100  # added to a dtype's number for a reference to a variable
# Up to this version of a graph's producer, an empty `shape` means unknown, not scalar.
_LAST_WITHOUT_SCALARS = 21


class Output(NamedTuple):
    """A named output of an op, which stands for `size` tensors."""

    name: str
    size: int
    dtypes: Sequence[int]  # one for each tensor, or one for all
    is_ref: bool


@functools.cache
def _standard() -> dict[str, OpDef]:
    return {op.name: op for op in OpList.FromString(packaged("ops.binpb")).op}


class Ops:
    def __init__(self, meta: MetaGraphDef) -> None:
        self._own = {op.name: op for op in meta.meta_info_def.stripped_op_list.op}
        self._functions = {f.signature.name: f.signature for f in meta.graph_def.library.function}
        self._all = _standard() | self._own | self._functions
        self._producer = meta.graph_def.versions.producer or meta.graph_def.version
        self._stateless = {name for name, op in self._all.items() if not op.is_stateful}
        self._defaults: dict[str, Attrs] = {}

    def is_stateful(self, node: Node) -> bool:
        """Whether running it can matter apart from its outputs. True for an unknown op."""
        return node.op not in self._stateless

    def has_effect(self, node: Node) -> bool:
        """Whether it must run even if nothing uses its outputs. Drawing numbers has no effect."""
        return self.is_stateful(node) and not RANDOM.fullmatch(node.op)

    def is_custom(self, node: Node) -> bool:
        """Whether it is neither one of TensorFlow's ops nor a function of the file."""
        is_known = node.op in _standard() or node.op in self._functions
        return not is_known and not node.op.startswith("_")

    def changes_input(self, node: Node, position: int) -> bool:
        """Whether this input takes a TF1 variable by reference, so that the op can write to it."""
        args = list(self._all[node.op].input_arg) if node.op in self._all else []
        if position >= len(args):  # a list of tensors counts as one argument
            return bool(args) and args[-1].is_ref
        return args[position].is_ref

    def defaults(self, op: str) -> Attrs:
        """The default attributes by the file's own definition. TF2 leaves them out of nodes."""
        if op not in self._defaults:
            attrs = self._own[op].attr if op in self._own else ()
            self._defaults[op] = {
                attr.name: attr.default_value for attr in attrs if attr.HasField("default_value")
            }
        return self._defaults[op]

    def outputs(self, node: Node) -> list[Output] | None:
        """The node's outputs, or None if neither the file nor our table defines its op."""
        if (op := self._all.get(node.op)) is None:
            return None

        def attr(name: str) -> AttrValue:
            if name in node.attrs:
                return node.attrs[name]
            return next((each.default_value for each in op.attr if each.name == name), AttrValue())

        outputs = []
        for arg in op.output_arg:
            if arg.type_list_attr:
                # Don't copy the list: a Saver's op has an output for each variable, so it is long.
                dtypes: Sequence[int] = attr(arg.type_list_attr).list.type
                size = len(dtypes)
            else:
                dtypes = [attr(arg.type_attr).type if arg.type_attr else arg.type]
                size = max(attr(arg.number_attr).i, 0) if arg.number_attr else 1
            outputs.append(Output(arg.name, size, dtypes, arg.is_ref))
        return outputs

    def count(self, node: Node) -> int | None:
        outputs = self.outputs(node)
        return None if outputs is None else sum(output.size for output in outputs)

    def locate(self, node: Node, port: int) -> tuple[Output, int] | None:
        """The named output that holds a tensor, and the tensor's place in it."""
        if (outputs := self.outputs(node)) is None:
            return None
        place = port
        for output in outputs:
            if place < output.size:
                return output, place
            place -= output.size
        raise inconsistent(f"{node} has no output {port}")

    def require_outputs(self, nodes: Nodes) -> None:
        """Raise if a node takes an output that its source doesn't have."""
        for name, port in {ref for node in nodes.values() for ref in node.inputs if ref.port}:
            self.locate(nodes[name], port)

    def dtype(self, node: Node, port: int) -> int:
        """The number of a tensor's dtype, or 0 if it is unknown."""
        if (found := self.locate(node, port)) is None:
            listed = node.attr("output_types").list.type  # as TF 1.12's prefetch buffer has
            return listed[port] if port < len(listed) else 0
        output, place = found
        number = output.dtypes[min(place, len(output.dtypes) - 1)]
        return number - _REF if _REF < number < 2 * _REF else number

    def shape(self, node: Node, port: int) -> PartialShape:
        """A tensor's shape, as far as the file records it."""
        for name in "_output_shapes", "output_shapes":
            shapes = node.attr(name).list.shape
            if port < len(shapes) and not shapes[port].unknown_rank:
                return shape_of(shapes[port])
        if node.op == "Const":
            return shape_of(node.attr("value").tensor.tensor_shape)
        if "shape" not in node.attrs or not node.op.startswith(("Placeholder", "Var")):
            return None
        shape = shape_of(node.attr("shape").shape)
        is_old = node.op == "Placeholder" and self._producer <= _LAST_WITHOUT_SCALARS
        return None if shape == () and (is_old or node.op == "Variable") else shape

    def tensor_name(self, node: Node, port: int) -> str:
        """The shortest name that says which tensor is meant: `x`, but `queue:0`."""
        return f"{node.name}:{port}" if port or (self.count(node) or 0) > 1 else node.name
