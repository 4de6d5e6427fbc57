"""Change the graph for the new shapes of its inputs, by what walk.py has found."""

from __future__ import annotations

from collections.abc import Iterable, Mapping

import numpy as np

from tfckpt.graphdef import constants
from tfckpt.graphdef.flow import anchor, has_branches
from tfckpt.graphdef.functions import Function
from tfckpt.graphdef.nodes import Node, Ref, Subgraph, shape_of, shape_proto
from tfckpt.graphdef.op_defs import INT32
from tfckpt.graphs.freeze.model import Model
from tfckpt.graphs.freeze.resize.sizes import Findings, ShapeEntry, Size
from tfckpt.graphs.freeze.resize.walk import Shape, check_sizes
from tfckpt.lazy import dtypes
from tfckpt.messages.graph import AttrValue, FunctionDef

# Attributes that state a shape. TensorFlow checks it, or relies on it.
_STATED_SHAPES = ("shape", "element_shape", "element_shape_except0", "output_shapes")


def resize(model: Model, old_shapes: Mapping[str, Shape]) -> None:
    """The inputs have their new shapes already. Make the rest of the graph fit, or refuse."""
    findings, outputs = check_sizes(model, old_shapes)
    if not old_shapes:
        return
    for subgraph, node in findings.stale_checks:
        controls = (*node.controls, anchor(subgraph, node.input(0)))
        subgraph.nodes[node.name] = Node(node.name, "NoOp", controls=controls)
    for key, sizes in findings.item_shapes.items():
        if (loose := _without_old_sizes(findings, sizes)) != sizes:
            _replace_shape(model, *key, loose)
    for key, sizes in findings.new_shapes.items():
        _replace_shape(model, *key, sizes)
    for entry, size in findings.freed.items():
        _follow_batch(model, entry, size, findings.batches[size.batch].old)
    for subgraph in model.subgraphs():
        _forget_stated_sizes(model, subgraph, findings)
    for position, output in enumerate(outputs):
        shape = None if output.sizes is None else tuple(size.new for size in output.sizes)
        model.output_infos[position] = model.output_infos[position]._replace(shape=shape)


def _without_old_sizes(findings: Findings, sizes: Iterable[int | None]) -> list[int]:
    old = findings.old_sizes
    return [-1 if size is None or size in old or None in old else size for size in sizes]


def _add_integers(subgraph: Subgraph, name: str, dtype: int, numbers: object, after: Ref) -> Ref:
    """A new Const, in the same cond and loop as the tensor `after`."""
    values = np.array(numbers, dtypes.by_number(dtype).numpy)
    controls = (anchor(subgraph, after),) if has_branches(subgraph.nodes) else ()
    return subgraph.add(constants.of_values(name, dtype, values)._replace(controls=controls))


def _dtype_of_shape(model: Model, subgraph: Subgraph, shape: Ref) -> int:
    source = subgraph.nodes[shape.node]
    return model.graph.ops.dtype(source, shape.port) or source.attr("T").type or INT32


def _with_input(node: Node, position: int, ref: Ref) -> Node:
    return node._replace(inputs=(*node.inputs[:position], ref, *node.inputs[position + 1 :]))


def _replace_shape(
    model: Model, subgraph: Subgraph, name: str, position: int, sizes: list[int]
) -> None:
    node = subgraph.nodes[name]
    dtype = _dtype_of_shape(model, subgraph, node.input(position))
    shape = _add_integers(subgraph, f"{name}/any_size", dtype, sizes, node.input(position))
    subgraph.nodes[name] = _with_input(node, position, shape)


def _follow_batch(model: Model, entry: ShapeEntry, size: Size, old_batch: int) -> None:
    """Make one number in a shape follow the batch: [32, 128] gets `+ (batch - 32) * [1, 0]`."""
    node, source, position = model.nodes[entry.node], Ref(size.batch), entry.input or 0
    if node.op == "Const":
        node = _as_fill(model, node, source)
    old = node.input(position)
    dtype = _dtype_of_shape(model, model, old)
    kind = AttrValue(type=dtype)

    def add(op: str, *inputs: Ref, **attrs: AttrValue) -> Ref:
        return model.add(Node(f"{node.name}/batch/{op}", op, inputs, attrs=attrs or {"T": kind}))

    def constant(numbers: object) -> Ref:
        return _add_integers(model, f"{node.name}/batch/Const", dtype, numbers, source)

    shape = add("Shape", source, T=model.nodes[size.batch].attr("dtype"), out_type=kind)
    batch = add("Slice", shape, constant([0]), constant([1]), T=kind, Index=kind)
    factors = [size.old // old_batch * (axis == entry.axis) for axis in range(entry.rank)]
    change = add("Mul", add("Sub", batch, constant(old_batch)), constant(factors))
    model.nodes[node.name] = _with_input(node, position, add("Add", old, change))


def _as_fill(model: Model, node: Node, after: Ref) -> Node:
    """Turn a Const like `zeros([32, 128])` into a Fill, whose shape is an input."""
    array, dtype = (
        constants.array(node.attr("value").tensor, model.graph.source),
        node.attr("dtype"),
    )
    value = np.array(constants.repeated_value(array), array.dtype.numpy)
    inputs = (
        _add_integers(model, f"{node.name}/shape", INT32, array.shape, after),
        model.add(constants.of_values(f"{node.name}/value", dtype.type, value)),
    )
    return Node(node.name, "Fill", inputs, node.controls, {"T": dtype})


def _forget_stated_sizes(model: Model, subgraph: Subgraph, findings: Findings) -> None:
    for name, node in subgraph.nodes.items():
        if subgraph is model and name in model.input_infos and not node.inputs:
            continue
        for key in node.attrs.keys() & _STATED_SHAPES:
            value = AttrValue()
            value.CopyFrom(node.attr(key))
            shapes = [value.shape] if value.HasField("shape") else value.list.shape
            for stated in shapes:
                if shape := shape_of(stated):
                    stated.CopyFrom(shape_proto(tuple(_without_old_sizes(findings, shape))))
            node = node.with_attrs(**{key: value})
        if node.op == "TensorListStack" and node.attr("num_elements").i in findings.old_sizes:
            node = node.with_attrs(num_elements=AttrValue(i=-1))
        subgraph.nodes[name] = node
    if isinstance(subgraph, Function):
        proto = FunctionDef()
        proto.CopyFrom(subgraph.proto)
        proto.ClearField("arg_attr")
        proto.attr.pop("_input_shapes", None)
        subgraph.proto = proto
