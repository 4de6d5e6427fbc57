"""Turn rewritten nodes back into messages, without what would stop other programs reading them."""

from __future__ import annotations

from collections.abc import Callable, Iterable

from tfckpt.graphdef.freeze.handles import Scope
from tfckpt.graphdef.functions import ARGUMENT, function_names, input_name
from tfckpt.graphdef.inline import has_branches
from tfckpt.graphdef.load import GraphFile
from tfckpt.graphdef.nodes import Node, Nodes, Ref, in_order, shape_proto, upstream
from tfckpt.graphdef.ops import Ops
from tfckpt.messages.graph import FunctionDef, NodeDef

# These name nodes that may be gone, or describe handles that are now values.
_STALE = frozenset(
    {"_class", "_output_shapes", "_handle_dtypes", "_handle_shapes", "_read_only_resource_inputs"}
)


def simplified(nodes: Nodes, roots: Iterable[str], ops: Ops) -> Nodes:
    """What the roots need, in order, less the control edges that no longer wait for anything."""
    nodes = in_order(nodes)
    if not has_branches(nodes):
        acting = _acting(nodes, ops)
        nodes = {
            name: node._replace(controls=tuple(filter(acting.__contains__, node.controls)))
            if node.controls
            else node
            for name, node in nodes.items()
        }
    return upstream(nodes, roots)


def _acting(nodes: Nodes, ops: Ops) -> set[str]:
    """The nodes, given in order, that have an effect or wait for one."""
    acting: set[str] = set()
    for name, node in nodes.items():
        if (node.op != ARGUMENT and ops.is_stateful(node)) or not acting.isdisjoint(node.sources):
            acting.add(name)
    return acting


def node_proto(node: Node, ops: Ops, name_of: Callable[[Ref], str] = str) -> NodeDef:
    """The node without its device, and with the attributes that were left at their defaults."""
    controls = [f"^{name}" for name in dict.fromkeys(node.controls)]
    proto = NodeDef(name=node.name, op=node.op, input=[*map(name_of, node.inputs), *controls])
    for key, value in {**ops.defaults(node.op), **node.attrs}.items():
        if key not in _STALE:
            proto.attr[key].CopyFrom(value)
    return proto


def library(graph: GraphFile, nodes: Nodes, rewritten: dict[str, Scope]) -> list[FunctionDef]:
    """The functions that the nodes reach."""
    functions: dict[str, FunctionDef] = {}
    todo = [name for node in nodes.values() for name in (node.op, *function_names(node.attrs))]
    while todo:
        name = todo.pop()
        if name in functions or (name not in rewritten and name not in graph.library.protos):
            continue
        function = functions[name] = FunctionDef()
        if name in rewritten:
            _fill(function, rewritten[name], graph.ops)
        else:
            function.CopyFrom(graph.library.protos[name])
        todo += [
            name for node in function.node_def for name in (node.op, *function_names(node.attr))
        ]
    return [functions[name] for name in sorted(functions)]


def _fill(function: FunctionDef, scope: Scope, ops: Ops) -> None:
    body = scope.body
    assert body is not None
    function.CopyFrom(body.proto)
    for field in "node_def", "ret", "resource_arg_unique_id":
        function.ClearField(field)
    signature = function.signature
    signature.name = scope.name

    shapes = function.attr["_input_shapes"].list.shape if "_input_shapes" in function.attr else ()
    for position, name in enumerate(body.arguments):
        if handle := scope.handles.get(Ref(name)):
            signature.input_arg[position].Clear()
            signature.input_arg[position].name = name
            signature.input_arg[position].type = handle.dtype
            if position in function.arg_attr:
                del function.arg_attr[position]
            if position < len(shapes):
                shapes[position].CopyFrom(shape_proto(handle.shape))

    stateful = [name for name, node in scope.nodes.items() if ops.is_stateful(node)]
    roots = [*(ref.node for ref in body.results), *body.controls.values(), *stateful]
    body = body._replace(nodes=simplified(scope.nodes, roots, ops))
    for node in body.nodes.values():
        if node.op != ARGUMENT:
            function.node_def.append(node_proto(node, ops, lambda ref: input_name(body, ref, ops)))
    for arg, ref in zip(signature.output_arg, body.results, strict=True):
        function.ret[name := arg.name] = input_name(body, ref, ops)
        if handle := scope.handles.get(ref):
            arg.Clear()
            arg.name, arg.type = name, handle.dtype
