"""The pass that turns variables into Consts, and the ops on variables into ops on values.

What flowed from a variable as a handle is now its value. Each op that passed the handle on is
retyped, each read becomes an `Identity`, and each write is dropped. A function that gets a handle
is copied, with the value's dtype for that argument.
"""

from __future__ import annotations

import functools
import re

from tfckpt.errors import InvalidError
from tfckpt.graphdef import constants
from tfckpt.graphdef.families import MERGES, VARIABLES
from tfckpt.graphdef.flow import anchor
from tfckpt.graphdef.functions import CALLERS, Function, callees, with_callees
from tfckpt.graphdef.nodes import (
    Namer,
    Node,
    Nodes,
    Origins,
    Ref,
    Subgraph,
    in_order,
    inconsistent,
    shape_proto,
)
from tfckpt.graphdef.op_defs import BOOL, INT32, Ops
from tfckpt.graphdef.restores import shared_name
from tfckpt.graphs.freeze import hazards
from tfckpt.graphs.freeze.hazards import Call, HandleKind, Rewritten, VariableHandle, cannot_freeze
from tfckpt.graphs.freeze.model import Model
from tfckpt.messages.graph import AttrValue
from tfckpt.util import text

MAX_CHOICES = 200  # of variables that one handle may stand for, after Merges


# The ops that pass on their first input, and from how many outputs.
_FORWARDERS = {"Identity": 1, "Switch": 2, "Enter": 1, "Exit": 1, "NextIteration": 1}
_FORWARDERS |= {f"Ref{op}": count for op, count in _FORWARDERS.items()}
_REFERENCE_WRITES = ("Assign", "AssignAdd", "AssignSub")
_RESOURCE_WRITES = ("AssignVariableOp", "AssignAddVariableOp", "AssignSubVariableOp")
_NEEDS_A_VARIABLE = re.compile(
    r"\w*VariableOp|_\w*Var\w+Op|Resource(Gather|Scatter|Apply|Sparse)\w*"
)


def make_constants(model: Model) -> None:
    written = rewrite_variable_ops(model)
    if written and model.request.inference is False:  # otherwise state.py has seen to them
        model.warnings.append(
            f"dropped the updates of {text.quoted(written, 100)}: each run of the frozen graph "
            "starts from the checkpoint's values"
        )
    for node in [node for node in model.nodes.values() if node.op in VARIABLES]:
        attrs = {"dtype": node.attr("dtype")}
        if node.name in model.state:
            attrs["shape"] = AttrValue(shape=shape_proto(model.input_infos[node.name].shape))
            model.nodes[node.name] = node._replace(op="Placeholder", attrs=attrs)
        else:
            model.nodes[node.name] = node._replace(op="Const", attrs=attrs)
            model.unbound.append(node)


def rewrite_variable_ops(model: Model) -> list[str]:
    """Returns the variables whose writes it dropped."""
    variables = [node for node in model.nodes.values() if node.op in VARIABLES]
    first_nodes: Nodes = {}  # several nodes can stand for one variable
    handles = {}
    for node in variables:
        first = first_nodes.setdefault(shared_name(node), node)
        kind = HandleKind.RESOURCE if node.op == "VarHandleOp" else HandleKind.REFERENCE
        _, dtype, shape, _, _ = model.variables.of(node)
        handles[Ref(node.name)] = VariableHandle(frozenset([first.name]), kind, dtype, shape)

    handles |= _half_frozen(model)

    retyper = _Retyper(model)
    rewritten = retyper.rewrite(model, handles)
    model.functions = retyper.functions
    flags = functools.cache(lambda name: model.stored_flag(model.nodes[name]))
    return hazards.check(rewritten, model.graph.ops, flags, model.predicts)


def _half_frozen(model: Model) -> dict[Ref, VariableHandle]:
    """The Consts that ops still treat as variables, as TensorFlow's own freezer leaves them."""
    ops, origin, handles = model.graph.ops, Origins(model.nodes, _FORWARDERS), {}
    for node in model.nodes.values():
        if node.inputs and ops.changes_input(node, 0):
            inputs = node.inputs if node.op in MERGES else node.inputs[:1]
            for source in map(origin.node, inputs):
                if source.op == "Const":
                    dtype, shape = source.attr("dtype").type, ops.shape(source, 0)
                    name = frozenset([source.name])
                    handles[Ref(source.name)] = VariableHandle(
                        name, HandleKind.REFERENCE, dtype, shape
                    )
    return handles


class _Retyper:
    """Rewrites the nodes that call functions, and leaves the others to `_Rewriter`."""

    def __init__(self, model: Model) -> None:
        self._model = model
        self._new_name = Namer([*model.graph.library.protos, *model.functions])
        self._copies: dict[
            tuple[str, tuple[tuple[int, VariableHandle], ...]], tuple[str, Rewritten]
        ] = {}
        self.functions: dict[str, Function] = {}

    def rewrite(self, subgraph: Subgraph, handles: dict[Ref, VariableHandle]) -> Rewritten:
        """Rewrite the subgraph's nodes, given the handles that enter it."""
        rewritten = Rewritten(subgraph, handles)
        rewriter = _Rewriter(rewritten, self._model.graph.ops)
        original = list(in_order(subgraph.nodes).values())
        for node in original:
            subgraph.nodes[node.name] = self._call(rewritten, node) or rewriter.node(node)
        for node in original:
            if node.op in MERGES:
                rewriter.check_merge(node)
        return rewritten

    def _function(
        self, name: str, handles: dict[int, VariableHandle], caller: Node
    ) -> tuple[str, Rewritten]:
        """Copy a function so that it takes these variables' values instead of their handles."""
        key, original = (name, tuple(handles.items())), self._model.functions[name]
        if key not in self._copies:
            if handles and max(handles) >= len(original.arguments):
                raise inconsistent(f"{caller} passes more arguments than its function takes")
            self._model.budget.spend(original, caller)
            function = original.copy(self._new_name(f"{name}_frozen") if handles else name)
            passed = {Ref(function.arguments[i]): handle for i, handle in handles.items()}
            rewritten = self.rewrite(function, passed)
            function.retyped = {ref: (h.dtype, h.shape) for ref, h in rewritten.handles.items()}
            self.functions[function.name] = function
            self._copies[key] = function.name, rewritten
        return self._copies[key]

    def _call(self, rewritten: Rewritten, node: Node) -> Node | None:
        """The rewritten node, if it passes handles to functions."""
        caller = CALLERS.get(node.op)
        passed = {
            position: handle
            for position, ref in enumerate(node.inputs[caller.first_argument :] if caller else ())
            if (handle := rewritten.handles.get(ref)) and handle.kind is HandleKind.RESOURCE
        }
        if not caller or not passed:
            # Other ops name functions too, as `MapDataset` does. Those can't take a variable.
            for name in self._model.called_by({node.name: node}):
                for handle in filter(None, map(rewritten.handles.get, node.inputs)):
                    if handle.kind is HandleKind.RESOURCE:
                        problem = "only plain calls, branches and while loops can be rewritten, and"
                        raise cannot_freeze(node, handle, f"{problem} its function captures")
                self._function(name, {}, node)
            return None

        for ref in node.inputs:
            if (handle := rewritten.handles.get(ref)) and handle.kind is HandleKind.REFERENCE:
                rewritten.add_read(node, handle)
        if not all(name in self._model.functions for name in callees(node)):
            raise cannot_freeze(node, next(iter(passed.values())))
        names, copies = zip(*(self._function(n, passed, node) for n in callees(node)), strict=True)
        node = with_callees(node, names)
        for position, copy in enumerate(copies):
            branch = (node.input(0), position) if node.op.endswith("If") else None
            rewritten.calls.append(Call(node, copy, branch))

        is_loop = node.op.endswith("While")
        returned = [_returned(copy) for copy in (copies[1:] if is_loop else copies)]
        if any(each != (passed if is_loop else returned[0]) for each in returned):
            raise cannot_freeze(
                node, next(iter(passed.values())), "it chooses at run time whether to use"
            )
        rewritten.handles |= {Ref(node.name, port): handle for port, handle in returned[0].items()}
        node = _retyped(node, caller.argument_types, passed)
        node = _retyped(node, caller.result_types, returned[0])
        if shapes := list(node.attr("output_shapes").list.shape):
            for port in returned[0].keys() & range(len(shapes)):
                shapes[port] = shape_proto(returned[0][port].shape)
            node = node.with_attrs(output_shapes=AttrValue(list=AttrValue.ListValue(shape=shapes)))
        return node


def _returned(rewritten: Rewritten) -> dict[int, VariableHandle]:
    results = enumerate(rewritten.subgraph.outputs)
    return {port: rewritten.handles[ref] for port, ref in results if ref in rewritten.handles}


class _Rewriter:
    def __init__(self, rewritten: Rewritten, ops: Ops) -> None:
        self._rewritten, self._ops = rewritten, ops
        self._subgraph, self._handles = rewritten.subgraph, rewritten.handles

    def node(self, node: Node) -> Node:
        held = {i: self._handles[ref] for i, ref in enumerate(node.inputs) if ref in self._handles}
        if not held:
            is_stray = node.op in VARIABLES and Ref(node.name) not in self._handles
            if is_stray or _NEEDS_A_VARIABLE.fullmatch(node.op):
                raise InvalidError(
                    f"{node} can't be frozen: its variable is none that the checkpoint restores. "
                    "Choose outputs that don't depend on it, or cut it off with an input."
                )
            return node
        if node.op in MERGES:
            return self._merge(node, held)
        if node.op == "IdentityN":
            return self._identity_n(node, held)
        first = held.pop(0, None)
        for position, handle in held.items():
            self._read_value(node, position, handle)
        if first is None:
            return node
        if node.op in _FORWARDERS:
            return self._forward(node, first)
        if first.kind is HandleKind.RESOURCE:
            return self._on_resource(node, first)
        return self._on_reference(node, first)

    def check_merge(self, node: Node) -> None:
        """Run last, when the edges that close loops are known."""
        merged = self._handles.get(Ref(node.name))
        for ref in node.inputs:
            handle = self._handles.get(ref)
            resources = [
                each for each in (merged, handle) if each and each.kind is HandleKind.RESOURCE
            ]
            if resources and not (merged and handle and handle.variables <= merged.variables):
                raise cannot_freeze(node, resources[0], "it chooses between another resource and")

    def _read_value(self, node: Node, position: int, handle: VariableHandle) -> None:
        if handle.kind is HandleKind.RESOURCE or self._ops.changes_input(node, position):
            raise cannot_freeze(node, handle)
        if handle.kind is HandleKind.REFERENCE:
            self._rewritten.add_read(node, handle)

    def _forward(self, node: Node, handle: VariableHandle) -> Node:
        op = node.op.removeprefix("Ref")
        if op == "Identity" and handle.kind is HandleKind.REFERENCE:
            self._rewritten.add_read(node, handle)
        self._handles.update({Ref(node.name, port): handle for port in range(_FORWARDERS[op])})
        return node._replace(op=op).with_attrs(T=AttrValue(type=handle.dtype))

    def _identity_n(self, node: Node, held: dict[int, VariableHandle]) -> Node:
        for position, handle in held.items():
            self._handles[Ref(node.name, position)] = handle
            if handle.kind is HandleKind.REFERENCE:
                self._rewritten.add_read(node, handle)
        return _retyped(node, "T", held)

    def _merge(self, node: Node, held: dict[int, VariableHandle]) -> Node:
        first = next(iter(held.values()))
        for position, handle in held.items():
            if handle.dtype != first.dtype:
                raise cannot_freeze(node, handle, "it chooses between another dtype and that of")
            if handle.kind is HandleKind.REFERENCE:
                self._rewritten.add_read(node, handle, node.inputs[position])
        # A plain Merge of TF1 variables gives a value, through which nothing can be written.
        if first.kind is HandleKind.RESOURCE or node.op == "RefMerge":
            variables = frozenset().union(*(handle.variables for handle in held.values()))
            if len(variables) > MAX_CHOICES:
                problem = f"it chooses among more than {MAX_CHOICES} variables, the limit, such as"
                raise cannot_freeze(node, first, problem)
            kind = HandleKind.RESOURCE if first.kind is HandleKind.RESOURCE else HandleKind.RESULT
            self._handles[Ref(node.name)] = VariableHandle(variables, kind, first.dtype, None)
        return node._replace(op="Merge").with_attrs(T=AttrValue(type=first.dtype))

    def _on_reference(self, node: Node, handle: VariableHandle) -> Node:
        if node.op == "IsVariableInitialized":
            return self._true(node)
        if node.op not in _REFERENCE_WRITES:
            self._read_value(node, 0, handle)
            return node
        self._rewritten.add_write(node, handle)
        self._handles[Ref(node.name)] = handle._replace(kind=HandleKind.RESULT)
        attrs = {"T": AttrValue(type=handle.dtype)}
        if node.op == "Assign":  # Its result is the new value, and the old one is not needed.
            controls = self._after(node, node.inputs[:1])
            return Node(node.name, "Identity", (node.input(1),), controls, attrs)
        return node._replace(op=node.op.removeprefix("Assign"), attrs=attrs)

    def _on_resource(self, node: Node, handle: VariableHandle) -> Node:
        dtype = AttrValue(type=handle.dtype)
        if node.op in _RESOURCE_WRITES or node.op == "DisableCopyOnRead":
            if node.op in _RESOURCE_WRITES:
                self._rewritten.add_write(node, handle)
            return Node(node.name, "NoOp", controls=self._after(node, node.inputs))
        if node.op == "VarIsInitializedOp":
            return self._true(node)
        if node.op not in ("ReadVariableOp", "VariableShape", "ResourceGather", "ResourceGatherNd"):
            raise cannot_freeze(node, handle)
        if node.attr("dtype").type not in (0, handle.dtype):
            raise cannot_freeze(node, handle, "it expects another dtype than that of")
        if node.op == "VariableShape":
            if handle.shape is None or None in handle.shape:  # then a write can change the shape
                self._rewritten.add_read(node, handle)
            out_type = AttrValue(type=node.attr("out_type").type or INT32)
            return node._replace(op="Shape", attrs={"T": dtype, "out_type": out_type})
        self._rewritten.add_read(node, handle)
        if node.op == "ReadVariableOp":
            return node._replace(op="Identity", attrs={"T": dtype})
        attrs = {"Tparams": dtype, "Tindices": node.attr("Tindices")}
        if node.op == "ResourceGatherNd":
            return node._replace(op="GatherNd", attrs=attrs)
        # The control edge puts the new Const into the same loop as the gather.
        constant = constants.scalar(f"{node.name}/axis", INT32, node.attr("batch_dims").i)
        axis = self._subgraph.add(constant._replace(controls=(node.inputs[0].node,)))
        attrs["Taxis"] = AttrValue(type=INT32)
        if "batch_dims" in node.attrs:
            attrs["batch_dims"] = node.attr("batch_dims")
        return node._replace(op="GatherV2", inputs=(*node.inputs, axis), attrs=attrs)

    def _true(self, node: Node) -> Node:
        controls = self._after(node, node.inputs)
        return constants.scalar(node.name, BOOL, True)._replace(controls=controls)

    def _after(self, node: Node, lost: tuple[Ref, ...]) -> tuple[str, ...]:
        """Control edges in place of lost inputs, so that a node stays in its branch and loop."""
        return (*node.controls, *(anchor(self._subgraph, ref) for ref in lost))


def _retyped(node: Node, attr: str, handles: dict[int, VariableHandle]) -> Node:
    """The node with the values' dtypes at those places of a list of dtypes."""
    old = node.attr(attr).list.type
    dtypes = [handles[i].dtype if i in handles else dtype for i, dtype in enumerate(old)]
    return node.with_attrs(**{attr: AttrValue(list=AttrValue.ListValue(type=dtypes))})
