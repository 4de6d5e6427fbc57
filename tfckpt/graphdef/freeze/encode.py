"""Turn nodes and functions back into messages, less what would stop others from reading them."""

from __future__ import annotations

from collections.abc import Callable

from tfckpt.graphdef.freeze.model import Model
from tfckpt.graphdef.functions import ARGUMENT, Function, function_names, input_name
from tfckpt.graphdef.nodes import Node, Ref, shape_proto, walk
from tfckpt.graphdef.ops import Ops
from tfckpt.messages.graph import FunctionDef, NodeDef

# These name nodes that may be gone, or describe handles that are now values.
_STALE = frozenset(
    {"_class", "_output_shapes", "_handle_dtypes", "_handle_shapes", "_read_only_resource_inputs"}
)


def node_proto(node: Node, ops: Ops, name_of: Callable[[Ref], str] = str) -> NodeDef:
    """The node without its device, and with the attributes that were left at their defaults."""
    controls = [f"^{name}" for name in dict.fromkeys(node.controls)]
    proto = NodeDef(name=node.name, op=node.op, input=[*map(name_of, node.inputs), *controls])
    for key, value in {**ops.defaults(node.op), **node.attrs}.items():
        if key not in _STALE:
            proto.attr[key].CopyFrom(value)
    return proto


def function_protos(model: Model) -> list[FunctionDef]:
    """The functions that the main graph reaches. Those that no pass took up are as in the file."""
    in_file, protos = model.graph.library.protos, {}

    def add(name: str) -> list[str]:
        if name in model.functions:
            protos[name] = _function_proto(model.functions[name], model.graph.ops)
        elif name in in_file:
            protos[name] = FunctionDef()
            protos[name].CopyFrom(in_file[name])
        body = protos[name].node_def if name in protos else ()
        callees = [callee for node in body for callee in (node.op, *function_names(node.attr))]
        return [*callees, model.graph.library.gradients.get(name, name)]

    walk([name for n in model.nodes.values() for name in (n.op, *function_names(n.attrs))], add)
    return [protos[name] for name in sorted(protos)]


def _function_proto(function: Function, ops: Ops) -> FunctionDef:
    proto = FunctionDef()
    proto.CopyFrom(function.proto)
    for field in "node_def", "ret", "resource_arg_unique_id":
        proto.ClearField(field)
    signature = proto.signature
    signature.name = function.name

    shapes = proto.attr["_input_shapes"].list.shape if "_input_shapes" in proto.attr else ()
    for position, name in enumerate(function.arguments):
        if Ref(name) in function.retyped:
            dtype, shape = function.retyped[Ref(name)]
            signature.input_arg[position].Clear()
            signature.input_arg[position].name = name
            signature.input_arg[position].type = dtype
            if position in proto.arg_attr:
                del proto.arg_attr[position]
            if position < len(shapes):
                shapes[position].CopyFrom(shape_proto(shape))

    def name_of(ref: Ref) -> str:
        return input_name(function, ref, ops)

    for node in function.nodes.values():
        if node.op != ARGUMENT:
            proto.node_def.append(node_proto(node, ops, name_of))
    for arg, ref in zip(signature.output_arg, function.outputs, strict=True):
        proto.ret[name := arg.name] = name_of(ref)
        if ref in function.retyped:
            arg.Clear()
            arg.name, arg.type = name, function.retyped[ref][0]
    return proto
