"""Carry the rewrite into the functions that stay: branches, loop bodies and calls not inlined.

A function that gets a variable's handle is copied, with the value's dtype for that argument.
"""

from __future__ import annotations

from typing import NamedTuple

from tfckpt.errors import InvalidError
from tfckpt.graphdef.functions import CALLS
from tfckpt.graphdef.handles import Access, Call, Handle, Kind, Scope, cannot_freeze
from tfckpt.graphdef.inline import Budget, inline
from tfckpt.graphdef.load import GraphFile
from tfckpt.graphdef.nodes import Namer, Node, Nodes, Ref, inconsistent, shape_proto
from tfckpt.graphdef.rewrite import retyped, rewrite
from tfckpt.messages.graph import AttrValue, NameAttrList

MAX_DEPTH = 64  # of functions inside functions, not counting those that are inlined


class _Caller(NamedTuple):
    functions: tuple[str, ...]  # the names of attributes, like the next two
    argument_types: str
    result_types: str
    first_argument: int  # among the node's inputs


_CALLERS = {
    "If": _Caller(("else_branch", "then_branch"), "Tin", "Tout", 1),
    "Case": _Caller(("branches",), "Tin", "Tout", 1),
    "While": _Caller(("cond", "body"), "T", "T", 0),
}
_CALLERS |= {f"Stateless{op}": caller for op, caller in _CALLERS.items()}
_CALLERS |= dict.fromkeys(CALLS, _Caller(("f",), "Tin", "Tout", 0))


class Retyper:
    def __init__(self, graph: GraphFile, budget: Budget) -> None:
        self._graph, self._budget, self._depth = graph, budget, 0
        self._namer = Namer(graph.library.protos)
        self._copies: dict[tuple[str, tuple[tuple[int, Handle], ...]], Scope] = {}

    @property
    def functions(self) -> dict[str, Scope]:
        return {scope.name: scope for scope in self._copies.values()}

    def main(self, nodes: Nodes, handles: dict[Ref, Handle], namer: Namer) -> Scope:
        scope = Scope(dict(nodes), dict(handles))
        rewrite(scope, self._graph.ops, namer, lambda node: self._call(scope, node))
        return scope

    def _function(self, name: str, handles: dict[int, Handle], caller: Node) -> Scope:
        key = name, tuple(handles.items())
        if key in self._copies:
            return self._copies[key]
        if self._depth >= MAX_DEPTH:
            raise InvalidError(
                f"{caller} is inside more than {MAX_DEPTH} branches or loops, which is the limit."
            )
        body = self._graph.library.body(name)
        if handles and max(handles) >= len(body.arguments):
            raise inconsistent(f"{caller} passes more arguments than its function takes")
        self._budget.spend(body, caller)
        namer = Namer(body.nodes)
        scope = Scope(
            inline(self._graph, body.nodes, namer, self._budget),
            {Ref(body.arguments[position]): handle for position, handle in handles.items()},
            self._namer(f"{name}_frozen") if handles else name,
            body,
        )
        self._depth += 1
        rewrite(scope, self._graph.ops, namer, lambda node: self._call(scope, node))
        self._depth -= 1
        return self._copies.setdefault(key, scope)

    def _call(self, scope: Scope, node: Node) -> Node | None:
        """The rewritten node, if it passes handles to functions."""
        library, caller = self._graph.library, _CALLERS.get(node.op)
        passed = {
            position: handle
            for position, ref in enumerate(node.inputs[caller.first_argument :] if caller else ())
            if (handle := scope.handles.get(ref)) and handle.kind is Kind.RESOURCE
        }
        if not caller or not passed:
            for name in library.called_by(node):
                if not library.is_template(name):
                    self._function(name, {}, node)
            return None

        for ref in node.inputs:
            if (handle := scope.handles.get(ref)) and handle.kind is Kind.REFERENCE:
                scope.reads += [Access(name, node, node.name) for name in sorted(handle.variables)]
        copies = []
        for attr in caller.functions:
            value, functions = node.attr(attr), []
            for function in value.list.func or [value.func]:
                if function.name not in library.protos or library.is_template(function.name):
                    raise cannot_freeze(node, next(iter(passed.values())))
                copies.append(self._function(function.name, passed, node))
                functions.append(NameAttrList(name=copies[-1].name, attr=function.attr))
            as_list = AttrValue(list=AttrValue.ListValue(func=functions))
            node = node.with_attrs(
                **{attr: as_list if value.list.func else AttrValue(func=functions[0])}
            )
        for position, copy in enumerate(copies):
            branch = (node.input(0), position) if node.op.endswith("If") else None
            scope.calls.append(Call(node, copy, branch))

        is_loop = node.op.endswith("While")
        returned = [_returned(copy) for copy in (copies[1:] if is_loop else copies)]
        if any(each != (passed if is_loop else returned[0]) for each in returned):
            raise cannot_freeze(
                node, next(iter(passed.values())), "it chooses at run time whether to use"
            )
        scope.handles |= {Ref(node.name, port): handle for port, handle in returned[0].items()}
        node = retyped(
            retyped(node, caller.argument_types, passed), caller.result_types, returned[0]
        )
        if shapes := list(node.attr("output_shapes").list.shape):
            for port in returned[0].keys() & range(len(shapes)):
                shapes[port] = shape_proto(returned[0][port].shape)
            node = node.with_attrs(output_shapes=AttrValue(list=AttrValue.ListValue(shape=shapes)))
        return node


def _returned(scope: Scope) -> dict[int, Handle]:
    results = enumerate(scope.body.results if scope.body else ())
    return {port: scope.handles[ref] for port, ref in results if ref in scope.handles}
